package store

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"github.com/reprise/reprise/episodes"
)

const (
	// asideDir holds the episodes that ended in error, until a resume.
	asideDir   = "aside/"
	errorsName = "errors.parquet"
)

// readAside returns the objects of errors and the episodes in them. It reads each object once.
func (s *Store) readAside(ctx context.Context) (keys []string, ids map[digest]bool, err error) {
	s.asideMu.Lock()
	defer s.asideMu.Unlock()
	if keys, err = s.listBatches(ctx, asideDir); err != nil {
		return nil, nil, err
	}
	current := make(map[string][]digest, len(keys))
	ids = map[digest]bool{}
	for _, key := range keys {
		held, known := s.aside[key]
		if !known {
			var b batch
			if _, err := s.readJSON(ctx, key, &b); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return nil, nil, err
			}
			for i := range b.Records {
				held = append(held, digestOf(b.Records[i].Episode.EpisodeID))
			}
		}
		current[key] = held
		for _, id := range held {
			ids[id] = true
		}
	}
	s.aside = current
	return keys, ids, nil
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

// Unpublished returns the episodes that ended in error and are in no table yet, as while their run
// is going or after it was killed. A score that left them out would be too high.
func (s *Store) Unpublished(ctx context.Context) ([]episodes.Record, error) {
	keys, ids, err := s.readAside(ctx)
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	published, err := episodesTable.read(ctx, s, errorsName, []string{"episode_id"})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for i := range published {
		delete(ids, digestOf(published[i].EpisodeID))
	}
	if err := s.readFlushed(ctx); err != nil {
		return nil, err
	}
	maps.DeleteFunc(ids, func(id digest, _ bool) bool { return s.flushed.has(id) })
	var records []episodes.Record
	slices.Reverse(keys)
	for len(keys) > 0 && len(ids) > 0 {
		var batches []batch
		if batches, keys, err = s.readBatches(ctx, keys, s.partBytes); err != nil {
			return nil, err
		}
		for _, b := range slices.Backward(batches) {
			for _, record := range b.Records {
				if id := digestOf(record.Episode.EpisodeID); ids[id] {
					delete(ids, id)
					records = append(records, record)
				}
			}
		}
	}
	return records, nil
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
		files, count, err := s.encodeErrors(ctx)
		if err != nil {
			return err
		}
		if err := s.withdrawErrors(ctx); err != nil || count == 0 {
			return err
		}
		if err := files.save(errorsName, func(key string, data []byte) error { return s.blobs.Put(ctx, key, data) }); err != nil {
			return err
		}
		written = parts
	}
}

// encodeErrors takes the latest error of each episode that is in no part.
func (s *Store) encodeErrors(ctx context.Context) (*fileSet, int, error) {
	keys, err := s.listBatches(ctx, asideDir)
	if err != nil {
		return nil, 0, err
	}
	slices.Reverse(keys)
	files, taken := &fileSet{}, map[digest]bool{}
	for len(keys) > 0 {
		var batches []batch
		if batches, keys, err = s.readBatches(ctx, keys, s.partBytes); err != nil {
			return nil, 0, err
		}
		var records []episodes.Record
		for _, b := range slices.Backward(batches) {
			for _, record := range b.Records {
				if id := digestOf(record.Episode.EpisodeID); !taken[id] && !s.flushed.has(id) {
					taken[id] = true
					records = append(records, record)
				}
			}
		}
		if err := files.add(records); err != nil {
			return nil, 0, err
		}
	}
	return files, len(taken), nil
}

// withdrawErrors removes errors.parquet, from episodes first so that no episode is without its steps.
func (s *Store) withdrawErrors(ctx context.Context) error {
	if err := s.blobs.Delete(ctx, episodesTable.key(errorsName)); err != nil {
		return err
	}
	return s.blobs.Delete(ctx, stepsTable.key(errorsName), eventsTable.key(errorsName))
}

// withdrawErrorsOf removes errors.parquet if it may hold one of the episodes, and reports whether it did.
func (s *Store) withdrawErrorsOf(ctx context.Context, ids map[digest]bool) (bool, error) {
	// The file of steps is the first to be written.
	published, err := s.blobs.Exists(ctx, stepsTable.key(errorsName))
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
func (s *Store) Reopen(ctx context.Context) error {
	s.flushing.Lock()
	defer s.flushing.Unlock()

	if err := s.withdrawErrors(ctx); err != nil {
		return err
	}
	if err := s.flush(ctx); err != nil {
		return err
	}
	keys, err := s.listBatches(ctx, asideDir)
	if err != nil {
		return err
	}
	if err := s.deleteLogs(ctx); err != nil {
		return err
	}
	return s.blobs.Delete(ctx, keys...)
}
