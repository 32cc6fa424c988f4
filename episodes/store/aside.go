package store

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/blob"
)

const (
	// asideDir holds the episodes that ended in error, until a resume.
	asideDir   = "aside/"
	errorsName = "errors.parquet"
)

// readAside returns the objects of errors and the episodes in them.
func (s *Store) readAside(ctx context.Context) (listed []blob.Entry, ids map[digest]bool, err error) {
	if listed, err = s.listBatches(ctx, asideDir); err != nil {
		return nil, nil, err
	}
	outlines, err := s.aside.update(ctx, s, listed)
	ids = map[digest]bool{}
	for _, o := range outlines {
		for _, episode := range o.episodes {
			ids[episode.id] = true
		}
	}
	return listed, ids, err
}

func (s *Store) countErrors(ctx context.Context, recorded func(digest) bool) (count int, err error) {
	_, ids, err := s.readAside(ctx)
	for id := range ids {
		if !recorded(id) {
			count++
		}
	}
	return count, err
}

// walkErrors visits the latest error of each episode that is in no part and not among the rows of
// except. It hands over about a part's worth at a time.
func (s *Store) walkErrors(ctx context.Context, except []episodes.Row, visit func([]episodes.Record) error) error {
	listed, wanted, err := s.readAside(ctx)
	if err != nil || len(wanted) == 0 {
		return err
	}
	if err := s.readFlushed(ctx); err != nil {
		return err
	}
	maps.DeleteFunc(wanted, func(id digest, _ bool) bool { return s.flushed.has(id) })
	for i := range except {
		delete(wanted, digestOf(except[i].EpisodeID))
	}
	slices.Reverse(listed)
	for batches, err := range s.readParts(ctx, listed) {
		if err != nil || len(wanted) == 0 {
			return err
		}
		var records []episodes.Record
		for _, b := range slices.Backward(batches) {
			for _, record := range b.Records {
				if id := digestOf(record.Episode.EpisodeID); wanted[id] {
					delete(wanted, id)
					records = append(records, record)
				}
			}
		}
		if err := visit(records); err != nil {
			return err
		}
	}
	return nil
}

// openErrors returns errors.parquet, which is an empty part if there is none, and the errors that it
// lacks, as while the run is going or after it was killed. A score that left those out would be too high.
func (s *Store) openErrors(ctx context.Context) (published part, unpublished []episodes.Record, err error) {
	published, err = s.openPart(ctx, errorsName, tableNames)
	if errors.Is(err, errMissing) {
		// Without the file of episodes, the others are being written or withdrawn. With it, they may just have been finished.
		var found bool
		if found, err = s.blobs.Exists(ctx, episodesTable.key(errorsName)); found {
			published, err = s.openPart(ctx, errorsName, tableNames)
		}
	}
	if err != nil {
		return part{}, nil, err
	}
	err = s.walkErrors(ctx, published.rows, func(records []episodes.Record) error {
		unpublished = append(unpublished, records...)
		return nil
	})
	return published, unpublished, err
}

// publishErrors writes errors.parquet, again and again while other flushers add parts under it.
func (s *Store) publishErrors(ctx context.Context) error {
	for written := -1; ; {
		if err := s.readFlushed(ctx); err != nil {
			return err
		}
		parts, _ := s.flushed.state()
		if parts == written {
			return nil
		}
		var files fileSet
		if err := s.walkErrors(ctx, nil, files.add); err != nil {
			return err
		}
		if err := s.withdrawErrors(ctx); err != nil || files.count == 0 {
			return err
		}
		if err := files.save(ctx, errorsName, s.blobs.Put); err != nil {
			return err
		}
		written = parts
	}
}

// withdrawErrors removes errors.parquet, from episodes first so that no episode is without its steps.
func (s *Store) withdrawErrors(ctx context.Context) error {
	if err := s.blobs.Delete(ctx, episodesTable.key(errorsName)); err != nil {
		return err
	}
	return s.blobs.Delete(ctx, stepsTable.key(errorsName), eventsTable.key(errorsName))
}

// errorsPublished reports whether any table has errors.parquet. That of steps is the first to be written.
func (s *Store) errorsPublished(ctx context.Context) (bool, error) {
	return s.blobs.Exists(ctx, stepsTable.key(errorsName))
}

// withdrawErrorsOf removes errors.parquet if it may hold one of the episodes, and reports whether it did.
func (s *Store) withdrawErrorsOf(ctx context.Context, ids map[digest]bool) (bool, error) {
	published, err := s.errorsPublished(ctx)
	if err != nil || !published {
		return false, err
	}
	_, errored, err := s.readAside(ctx)
	for id := range errored {
		if ids[id] {
			return true, s.withdrawErrors(ctx)
		}
	}
	return false, err
}

// Reopen prepares a stopped run for a resume. It flushes, and forgets the episodes that ended in
// error so that they run again. Their logs stay: the retry continues from the replies that were paid for.
// If any file of a part is damaged it changes nothing, so that Repair finds the journal as it was.
func (s *Store) Reopen(ctx context.Context) error {
	s.flushing.Lock()
	defer s.flushing.Unlock()

	last, err := s.lastPart(ctx)
	for number := 1; err == nil && number <= last; number++ {
		_, err = s.openPart(ctx, partName(number), tableNames, "episode_id")
	}
	if err != nil {
		return err
	}
	if err := s.withdrawErrors(ctx); err != nil {
		return err
	}
	if err := s.flush(ctx); err != nil {
		return err
	}
	aside, err := s.listBatches(ctx, asideDir)
	if err != nil {
		return err
	}
	if err := s.deleteLogs(ctx); err != nil {
		return err
	}
	return s.blobs.Delete(ctx, keysOf(aside)...)
}
