// Package store keeps a run's episodes, exactly once each, in a folder or a bucket.
//
// Workers commit batches to a journal. A flush moves them into numbered Parquet parts of the tables
// episodes, steps and events, which never change. Episodes that ended in error are set aside until
// the run stops, so that a resume can try them again. Any number of processes may use one run at
// once, and any of them may be killed at any moment.
package store

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/reprise/reprise/internal/blob"
)

// formatVersion is carried by every object that this package writes.
const formatVersion = 1

// ErrCorrupt marks a stored object that is damaged, or missing from among its fellows.
var ErrCorrupt = errors.New("corrupt")

// Store is one run's records. It is safe for concurrent use, and needs no closing.
type Store struct {
	location string
	blobs    blob.Store
	// partBytes caps the journal that goes into one part, and with it the memory of a flush.
	partBytes int

	flushing sync.Mutex // Held while this Store changes the tables.

	keys    index // Journal objects that a manifest names.
	flushed index // Episodes that are in a part.

	asideMu sync.Mutex
	aside   map[string][]digest // The episodes in each object of errors that has been read.
}

// Counts are numbers of distinct episodes by verdict.
type Counts struct {
	Pass  int `json:"pass"`
	Fail  int `json:"fail"`
	Error int `json:"error"`
}

// Total returns the number of episodes.
func (c Counts) Total() int { return c.Pass + c.Fail + c.Error }

// Open returns the store of the run at a folder or at s3://bucket/prefix. It writes nothing, and a
// run that does not exist yet is empty.
func Open(ctx context.Context, location string) (*Store, error) {
	blobs, err := blob.Open(ctx, location)
	if err != nil {
		return nil, err
	}
	return &Store{location: location, blobs: blobs, partBytes: 16 << 20}, nil
}

// Location returns what was given to Open.
func (s *Store) Location() string { return s.location }

// named says which object an error is about.
func (s *Store) named(key string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", blob.Join(s.location, key), err)
}

func corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}

func checkVersion(version int) error {
	if version > formatVersion {
		return fmt.Errorf("it has format version %d, and this Reprise reads up to %d: upgrade Reprise", version, formatVersion)
	}
	return nil
}
