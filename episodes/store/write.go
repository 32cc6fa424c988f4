package store

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/blob"
)

// draft is a part on its way from the journal into the tables.
type draft struct {
	number int
	// records are dropped once they are encoded. ids and counts describe them.
	records []episodes.Record
	ids     map[digest]bool
	counts  Counts
	// after, unless it is nil, is closed when the part before is whole, and whole when this one is.
	after, whole chan struct{}
}

// newDraft takes the first copy of each episode in the batches that no earlier part has. The index must
// cover those parts, but for the ones that are still drafts.
func (s *Store) newDraft(number int, batches []batch, earlier []*draft) *draft {
	d := &draft{number: number, ids: map[digest]bool{}, whole: make(chan struct{})}
	if len(earlier) > 0 {
		d.after = earlier[len(earlier)-1].whole
	}
	for _, b := range batches {
		for _, record := range b.Records {
			id := digestOf(record.Episode.EpisodeID)
			if d.ids[id] || s.flushed.within(id, number-1) || slices.ContainsFunc(earlier, func(e *draft) bool { return e.ids[id] }) {
				continue
			}
			d.ids[id], d.records = true, append(d.records, record)
			d.counts.count(record.Episode.Verdict)
		}
	}
	return d
}

// startParts makes parts of the waiting batches, from a number on, and writes several at a time. It
// fails with fs.ErrExist if another flusher takes one of the numbers.
func (s *Store) startParts(ctx context.Context, number int, waiting []blob.Entry) error {
	// A part that replaces a published error writes errors.parquet again, which two must not do at once.
	width := max(1, s.partWidth)
	if published, err := s.errorsPublished(ctx); err != nil {
		return err
	} else if published {
		width = 1
	}
	writers, ctx := errgroup.WithContext(ctx)
	writers.SetLimit(width)
	var recent []*draft // Any part before these is whole.
	var stopped error
	for batches, err := range s.readParts(ctx, waiting) {
		if err == nil {
			err = s.claimPart(ctx, number, batches)
		}
		if stopped = err; err != nil {
			break
		}
		d := s.newDraft(number, batches, recent)
		writers.Go(func() error { return s.writePart(ctx, d, s.blobs.Create) })
		if recent = append(recent, d); len(recent) > width {
			recent = slices.Delete(recent, 0, 1)
		}
		number++
	}
	return cmp.Or(writers.Wait(), stopped)
}

// claimPart creates the manifest that gives the batches to a part.
func (s *Store) claimPart(ctx context.Context, number int, batches []batch) error {
	var m manifest
	for _, b := range batches {
		m.Journal = append(m.Journal, b.key)
	}
	err := s.createJSON(ctx, manifestKey(number), m)
	if err == nil {
		s.claimed.add(number, m.names(), Counts{})
	}
	return err
}

// writePart stores a draft's files with write, and adds it to the index.
func (s *Store) writePart(ctx context.Context, d *draft, write func(context.Context, string, []byte) error) error {
	var files fileSet
	if len(d.records) > 0 {
		files.label = d.records[len(d.records)-1].Episode.EpisodeID
	}
	err := files.add(d.records)
	d.records = nil
	if err != nil {
		return err
	}
	// A commit that comes after Finish may replace an error, and the two must not show together.
	withdrawn, err := s.withdrawErrorsOf(ctx, d.ids)
	if err != nil {
		return err
	}
	err = files.save(ctx, partName(d.number), func(ctx context.Context, key string, data []byte) error {
		if d.after != nil && key == episodesTable.key(partName(d.number)) {
			select {
			case <-d.after:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return write(ctx, key, data)
	})
	if err != nil {
		return err
	}
	s.flushed.add(d.number, slices.Collect(maps.Keys(d.ids)), d.counts)
	close(d.whole)
	// Finish may have run in another process meanwhile.
	late, err := s.withdrawErrorsOf(ctx, d.ids)
	if err != nil || !withdrawn && !late {
		return err
	}
	return s.publishErrors(ctx)
}
