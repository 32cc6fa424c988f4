package store

import (
	"context"
	"io/fs"
	"time"

	"github.com/reprise/reprise/episodes"
)

// streamedKey marks a run whose episodes a client reads while it goes on.
const streamedKey = "streamed"

// MarkStreamed tells the run's workers that a client reads its parts as they are written, as a
// trainer reads a rollout's. They then commit each episode as it ends, and with CommitFinal.
func (s *Store) MarkStreamed(ctx context.Context) error {
	return ignore(fs.ErrExist, s.createJSON(ctx, streamedKey, struct{}{}))
}

// Streamed reports whether MarkStreamed has been called on the run, by any process.
func (s *Store) Streamed(ctx context.Context) (bool, error) { return s.blobs.Exists(ctx, streamedKey) }

// CommitFinal is Commit, but an error claims its episode as a pass or a fail does. It gets a lasting
// place in a part, no later copy replaces it, and a resume does not try it again.
func (s *Store) CommitFinal(ctx context.Context, key string, records []episodes.Record) error {
	checked, err := checkBatch(key, records)
	if err != nil {
		return err
	}
	return ignore(fs.ErrExist, s.createBatch(ctx, journalKey(key), batch{Committed: time.Now().UTC(), Records: checked}))
}
