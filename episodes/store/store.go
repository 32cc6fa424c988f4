// Package store keeps a run's episodes, exactly once each, in a folder or a bucket, as the Parquet
// tables episodes, steps and events.
package store

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"

	"github.com/reprise/reprise/internal/blob"
)

// tableVersion is carried by every Parquet file that this package writes, and objectVersion by every other object.
const tableVersion, objectVersion = 1, 2

// ErrCorrupt marks a stored object that is damaged, or is missing although the run had it.
var ErrCorrupt = errors.New("corrupt")

// Store is one run's records.
//
// A worker commits finished episodes as a batch, which is one object in the journal. Creating that
// object claims the batch's key, so a second commit of the key changes nothing. A flush moves
// batches into the next part: one Parquet file of the same number in each table. It claims the
// number by creating the part's manifest, which lists the batches, and deletes them once the part
// is whole. Manifests stay, to keep their keys claimed and to show that a part should be there.
// Parts never change, except that Repair replaces a damaged one.
//
// An episode may be committed under several keys, and only its first copy reaches a part. To know
// which are there, each Store keeps an index in memory, which it extends by reading new parts.
//
// An episode that ended in error claims nothing, since a resume tries it again. It is set aside,
// outside the journal. Finish publishes these as errors.parquet in each table, and Reopen forgets them.
// Only CommitFinal, for a run that is streamed, puts an error in the journal like any other episode.
//
// There is no lock between processes. Every step is the creation of an object that only one of them
// can win, or can be repeated with the same result. So any number may use a run at once, and any
// may be killed at any moment. A Store is safe for concurrent use, and needs no closing.
type Store struct {
	location string
	blobs    blob.Store
	// partBytes caps the journal that goes into one part, and partWidth the parts that are written at
	// once. Together they bound the memory of a flush.
	partBytes, partWidth int

	flushing sync.Mutex // Held while this Store changes the tables.

	claimed index // The manifest that names each batch's key.
	flushed index // The part that holds each episode.

	journal, aside outlines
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
	return &Store{location: location, blobs: blobs, partBytes: 16 << 20, partWidth: min(max(runtime.GOMAXPROCS(0), 3), 8)}, nil
}

// Location returns what was given to Open.
func (s *Store) Location() string { return s.location }

// named says which object an error is about and, if it is damage that Repair mends, how to run that.
func (s *Store) named(key string, err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("%s: %w", blob.Join(s.location, key), err)
	if !errors.Is(err, ErrCorrupt) || strings.HasPrefix(key, logsDir) || strings.HasPrefix(key, openDir) {
		return err
	}
	return fmt.Errorf("%w; mend the run with: reprise repair %s", err, s.location)
}

func corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}

func checkVersion(version, newest int) error {
	if version > newest {
		return fmt.Errorf("it has format version %d, and this Reprise reads up to %d: upgrade Reprise", version, newest)
	}
	return nil
}
