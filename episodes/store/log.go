package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/blob"
)

const logsDir, calibrationsDir = "logs/", "calibrations/"

// log keeps each entry as an object: a line that is unique to the write, then the entry.
type log struct {
	store *Store
	dir   string
}

// Log returns the log of an episode in progress. It is removed once the episode has passed or failed
// and is in a part. The log of an episode that ended in error stays, for the retry to continue from.
func (s *Store) Log(episodeID string) episodes.Log {
	id := digestOf(episodeID)
	return log{s, logsDir + hex.EncodeToString(id[:]) + "/"}
}

// Calibration returns the log that holds one of the run's calibrations. It is never removed.
func (s *Store) Calibration(name string) episodes.Log { return log{s, calibrationsDir + name + "/"} }

func (l log) key(number int) string { return fmt.Sprintf("%s%06d", l.dir, number) }

func (l log) Read(ctx context.Context) ([][]byte, error) {
	var entries [][]byte
	for {
		body, err := l.store.readSealed(ctx, l.key(len(entries)))
		if errors.Is(err, fs.ErrNotExist) {
			return entries, nil
		}
		if err != nil {
			return nil, err
		}
		_, entry, _ := bytes.Cut(body, []byte("\n"))
		entries = append(entries, entry)
	}
}

func (l log) Append(ctx context.Context, number int, entry []byte) error {
	data := seal(append([]byte(rand.Text()+"\n"), entry...))
	err := l.store.blobs.Create(ctx, l.key(number), data)
	if errors.Is(err, fs.ErrExist) {
		// A request that was repeated after its answer was lost finds its own entry.
		if stored, readErr := l.store.blobs.ReadFile(ctx, l.key(number)); readErr == nil && bytes.Equal(stored, data) {
			return nil
		}
	}
	return err
}

// deleteLogs removes the logs of the episodes that are in a part, which will not run again.
func (s *Store) deleteLogs(ctx context.Context) error {
	entries, err := s.blobs.List(ctx, logsDir)
	if err != nil {
		return err
	}
	return s.deleteListedLogs(ctx, entries)
}

func (s *Store) deleteListedLogs(ctx context.Context, entries []blob.Entry) error {
	var keys []string
	for _, entry := range entries {
		dir, _, _ := strings.Cut(strings.TrimPrefix(entry.Key, logsDir), "/")
		if id, err := hex.DecodeString(dir); err == nil && len(id) == len(digest{}) && s.flushed.has(digest(id)) {
			keys = append(keys, entry.Key)
		}
	}
	return s.blobs.Delete(ctx, keys...)
}
