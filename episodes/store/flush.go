package store

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"

	"golang.org/x/sync/errgroup"

	"github.com/reprise/reprise/internal/blob"
)

// manifest fixes what goes into the part of the same number. A flush has three stages:
//
//  1. Create manifest N, once manifest N-1 is there. Of several flushers only one can.
//  2. Create part N of steps and events, and lastly of episodes, once part N-1 is whole. The rows follow
//     from the manifest and the earlier parts alone, so any flusher may do this, or finish it, and
//     gets the same rows.
//  3. Delete the journal objects. Manifests stay, as the record of committed keys.
type manifest struct {
	Journal []string `json:"journal"`
}

func (m manifest) names() (names []digest) {
	for _, key := range m.Journal {
		names = append(names, digestOf(key))
	}
	return names
}

const manifestFormat = "manifests/%06d.manifest"

func manifestKey(number int) string { return fmt.Sprintf(manifestFormat, number) }

// Flush moves all that was committed before the call into the tables, except errors that are set aside.
// It returns the counts of the whole run.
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
	aside, err := s.countErrors(ctx, s.flushed.has)
	counts.Error += aside
	return counts, err
}

func (s *Store) flush(ctx context.Context) error {
	listed, err := s.listBatches(ctx, journalDir)
	if err != nil {
		return err
	}
	// The logs are listed while the parts are written. Those of the listed batches are complete.
	var lister errgroup.Group
	var logs []blob.Entry
	if len(listed) > 0 {
		lister.Go(func() (err error) {
			logs, err = s.blobs.List(ctx, logsDir)
			return err
		})
	}
	done, err := s.flushListed(ctx, listed)
	if err = cmp.Or(err, lister.Wait()); err != nil {
		return err
	}
	// The logs go first, so that a kill between the two leaves a reason to come back.
	if err := s.deleteListedLogs(ctx, logs); err != nil {
		return err
	}
	return s.blobs.Delete(ctx, keysOf(done)...)
}

// flushListed moves batches into parts, and returns those that are in one.
func (s *Store) flushListed(ctx context.Context, listed []blob.Entry) (done []blob.Entry, _ error) {
	for waiting := listed; ; {
		parts, manifests, err := s.catchUp(ctx)
		if err != nil {
			return nil, err
		}
		_, waiting = s.splitFlushed(waiting, parts)
		switch {
		case manifests > parts:
			err = s.completePart(ctx, parts+1)
		case manifests < parts:
			err = s.named(manifestKey(manifests+1), errMissing)
		case len(waiting) > 0:
			// Losing a part to another flusher is no error. What is then left of waiting shows in the manifests.
			if err = s.startParts(ctx, parts+1, waiting); err == nil {
				waiting = nil
			}
			err = ignore(fs.ErrExist, err)
		default:
			done, _ = s.splitFlushed(listed, parts)
			return done, nil
		}
		if err != nil {
			return nil, err
		}
	}
}

// completePart writes the part of a manifest whose flusher died, or is still at work.
func (s *Store) completePart(ctx context.Context, number int) error {
	batches, err := s.unwrittenBatches(ctx, number)
	if err != nil {
		return ignore(fs.ErrExist, err)
	}
	return s.writePart(ctx, s.newDraft(number, batches, nil), s.blobs.Create)
}

// unwrittenBatches returns the batches from which a part is still to be written. It fails with
// fs.ErrNotExist if the part has no manifest, with fs.ErrExist if it is whole, and with errMissing if
// it has been deleted. That shows by its batches being gone, as they are removed only once it is whole.
func (s *Store) unwrittenBatches(ctx context.Context, number int) ([]batch, error) {
	var m manifest
	if _, err := s.readJSON(ctx, manifestKey(number), &m); err != nil {
		return nil, err
	}
	batches, err := s.readManifested(ctx, m)
	if err != nil {
		return nil, err
	}
	// The part is looked for last: once it is whole, stale workers may put other batches in the place of its own.
	key := episodesTable.key(partName(number))
	if whole, err := s.blobs.Exists(ctx, key); whole || err != nil {
		return nil, cmp.Or(err, fs.ErrExist)
	}
	if len(batches) < len(m.Journal) {
		return nil, s.named(key, errMissing)
	}
	return batches, nil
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
		if err := ignore(fs.ErrExist, s.createJSON(ctx, manifestKey(1), manifest{})); err != nil {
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
		if _, unpublished, err := s.openErrors(ctx); err != nil || len(unpublished) == 0 {
			return err
		}
	}
	_, err = s.Finish(ctx)
	return err
}
