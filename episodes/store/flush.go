package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"

	"github.com/reprise/reprise/episodes"
)

// manifest fixes what goes into the part of the same number. A flush has three stages:
//
//  1. Create manifest N, once part N-1 is whole. Of several flushers only one can.
//  2. Create part N of steps, events and lastly episodes. The rows follow from the manifest and the
//     earlier parts alone, so any flusher may do this, or finish it, and gets the same rows.
//  3. Delete the journal objects. Manifests stay, as the record of committed keys.
type manifest struct {
	Journal []string `json:"journal"`
}

func manifestKey(number int) string { return fmt.Sprintf("manifests/%06d.manifest", number) }

// Flush moves all that was committed before the call into the tables, except errors. It returns the
// counts of the whole run.
func (s *Store) Flush(ctx context.Context) (Counts, error) {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	if err := s.flush(ctx); err != nil {
		return Counts{}, err
	}
	return s.counts(ctx)
}

func (s *Store) counts(ctx context.Context) (counts Counts, err error) {
	_, counts = s.flushed.state()
	counts.Error, err = s.countErrors(ctx, s.flushed.has)
	return counts, err
}

func (s *Store) flush(ctx context.Context) error {
	listed, err := s.listBatches(ctx, journalDir)
	if err != nil {
		return err
	}
	for waiting := listed; ; {
		parts, manifests, err := s.catchUp(ctx)
		if err != nil {
			return err
		}
		_, waiting = s.splitFlushed(waiting, parts)
		switch {
		case manifests > parts:
			err = s.completePart(ctx, parts+1)
		case manifests < parts:
			err = s.named(manifestKey(manifests+1), corrupt("it is missing"))
		case len(waiting) > 0:
			waiting, err = s.startPart(ctx, parts+1, waiting)
		default:
			done, _ := s.splitFlushed(listed, parts)
			return s.deleteFlushed(ctx, done)
		}
		if err != nil {
			return err
		}
	}
}

// deleteFlushed removes journal objects, after the logs, so that a kill between them leaves a reason to come back.
func (s *Store) deleteFlushed(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	if err := s.deleteLogs(ctx); err != nil {
		return err
	}
	return s.blobs.Delete(ctx, keys...)
}

// startPart makes a part from the front of waiting, and returns the keys that are still to be
// checked against the manifests. Losing the part to another flusher is no error.
func (s *Store) startPart(ctx context.Context, number int, waiting []string) ([]string, error) {
	batches, rest, err := s.readBatches(ctx, waiting, s.partBytes)
	if err != nil || len(batches) == 0 {
		return rest, err
	}
	var m manifest
	for _, b := range batches {
		m.Journal = append(m.Journal, b.key)
	}
	switch err := s.createJSON(ctx, manifestKey(number), m); {
	case errors.Is(err, fs.ErrExist):
		return waiting, nil
	case err != nil:
		return nil, err
	}
	return rest, s.writePart(ctx, number, batches)
}

// completePart writes the part of a manifest whose flusher died, or is still at work.
func (s *Store) completePart(ctx context.Context, number int) error {
	var m manifest
	if _, err := s.readJSON(ctx, manifestKey(number), &m); err != nil {
		return err
	}
	batches, _, err := s.readBatches(ctx, m.Journal, math.MaxInt)
	if err != nil {
		return err
	}
	// Once the part is whole its journal objects go, and stale workers may put others in their place.
	key := episodesTable.key(partName(number))
	if whole, err := s.blobs.Exists(ctx, key); whole || err != nil {
		return err
	}
	if len(batches) < len(m.Journal) {
		return s.named(key, corrupt("it is missing, and so is the journal that it is made from"))
	}
	return s.writePart(ctx, number, batches)
}

func (s *Store) writePart(ctx context.Context, number int, batches []batch) error {
	var records []episodes.Record
	taken := map[digest]bool{}
	for _, b := range batches {
		for _, record := range b.Records {
			if id := digestOf(record.Episode.EpisodeID); !taken[id] && !s.flushed.within(id, number-1) {
				taken[id] = true
				records = append(records, record)
			}
		}
	}
	var files fileSet
	if err := files.add(records); err != nil {
		return err
	}
	// A commit that comes after Finish may replace an error, and the two must not show together.
	withdrawn, err := s.withdrawErrorsOf(ctx, taken)
	if err != nil {
		return err
	}
	err = files.save(partName(number), func(key string, data []byte) error {
		return ignoreExist(s.blobs.Create(ctx, key, data))
	})
	if err != nil {
		return err
	}
	// Finish may have run in another process meanwhile.
	late, err := s.withdrawErrorsOf(ctx, taken)
	if err != nil || !withdrawn && !late {
		return err
	}
	return s.publishErrors(ctx)
}

// Finish flushes, and writes errors.parquet in each table if any episode has only errors.
// Afterwards every table has a file, if only one without rows.
func (s *Store) Finish(ctx context.Context) (Counts, error) {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	if err := s.flush(ctx); err != nil {
		return Counts{}, err
	}
	if parts, _ := s.flushed.state(); parts == 0 {
		if err := ignoreExist(s.createJSON(ctx, manifestKey(1), manifest{})); err != nil {
			return Counts{}, err
		}
		if err := s.flush(ctx); err != nil {
			return Counts{}, err
		}
	}
	if err := s.publishErrors(ctx); err != nil {
		return Counts{}, err
	}
	if err := s.deleteLogs(ctx); err != nil {
		return Counts{}, err
	}
	return s.counts(ctx)
}

// Settle is Finish if anything that was committed is not in the tables. Otherwise it writes nothing.
func (s *Store) Settle(ctx context.Context) error {
	waiting, err := s.listBatches(ctx, journalDir)
	if err != nil {
		return err
	}
	if len(waiting) == 0 {
		if errored, err := s.Unpublished(ctx); err != nil || len(errored) == 0 {
			return err
		}
	}
	_, err = s.Finish(ctx)
	return err
}
