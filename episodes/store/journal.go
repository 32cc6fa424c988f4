package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/blob"
)

const (
	journalDir  = "journal/"
	batchSuffix = ".batch"
	// leastRecord is what even the smallest episode counts for towards a part, as it takes about that
	// much memory on its way there.
	leastRecord = 8 << 10
)

// batch is an object of the journal, or of the errors that are set aside.
type batch struct {
	Committed time.Time         `json:"committed"`
	Records   []episodes.Record `json:"records"`
	// Prompts holds what is packed of the Records' steps, by the record's index, while the batch is stored.
	Prompts map[int][]episodes.PackedPrompt `json:"prompts,omitempty"`

	key string
}

func journalKey(key string) string { return journalDir + url.PathEscape(key) + batchSuffix }

// Commit durably records a batch of finished episodes. A second commit of a key changes nothing,
// and of an episode that comes under several keys the first copy is kept.
//
// An error claims nothing: its episode may be committed again, and so may the key of a batch that
// holds one. The rest of such a batch is recorded as usual.
func (s *Store) Commit(ctx context.Context, key string, records []episodes.Record) error {
	checked, err := checkBatch(key, records)
	if err != nil {
		return err
	}
	now := time.Now().UTC()
	scored, errored := batch{Committed: now}, batch{Committed: now}
	for _, record := range checked {
		if record.Episode.Verdict == episodes.Error {
			errored.Records = append(errored.Records, record)
		} else {
			scored.Records = append(scored.Records, record)
		}
	}
	if len(errored.Records) == 0 {
		return ignore(fs.ErrExist, s.createBatch(ctx, journalKey(key), scored))
	}
	if done, err := s.Committed(ctx, key); done || err != nil {
		return err
	}
	// No escaped key holds a comma, so this name claims none.
	name := url.PathEscape(key) + "," + rand.Text() + batchSuffix
	if len(scored.Records) > 0 {
		if err := ignore(fs.ErrExist, s.createBatch(ctx, journalDir+name, scored)); err != nil {
			return err
		}
	}
	return ignore(fs.ErrExist, s.createBatch(ctx, asideDir+name, errored))
}

// checkBatch refuses what cannot be committed, and returns a copy of the records in which no error has a reward.
func checkBatch(key string, records []episodes.Record) ([]episodes.Record, error) {
	if key == "" {
		return nil, errors.New("commit: the key is empty")
	}
	records = slices.Clone(records)
	for i := range records {
		row := &records[i].Episode
		if err := checkEpisode(row); err != nil {
			return nil, fmt.Errorf("commit %s: %w", key, err)
		}
		if row.Verdict == episodes.Error {
			row.Reward = nil
		}
	}
	return records, nil
}

func checkEpisode(e *episodes.Row) error {
	switch {
	case e.EpisodeID == "" || !utf8.ValidString(e.EpisodeID):
		return fmt.Errorf("an episode of task %q has the unusable id %q", e.TaskID, e.EpisodeID)
	case e.Verdict != episodes.Pass && e.Verdict != episodes.Fail && e.Verdict != episodes.Error:
		return fmt.Errorf("episode %s has the unknown verdict %q", e.EpisodeID, e.Verdict)
	case e.Verdict != episodes.Error && e.Reward == nil:
		return fmt.Errorf("episode %s has verdict %s but no reward", e.EpisodeID, e.Verdict)
	}
	return nil
}

// ignore returns nil if err is the expected error, and otherwise err.
func ignore(expected, err error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}

// Committed reports whether a batch without errors was committed under key, flushed or not.
func (s *Store) Committed(ctx context.Context, key string) (bool, error) {
	name := journalKey(key)
	if s.claimed.has(digestOf(name)) {
		return true, nil
	}
	// The journal comes first: an object leaves it only after a manifest names it.
	if found, err := s.blobs.Exists(ctx, name); found || err != nil {
		return found, err
	}
	err := s.readManifests(ctx)
	return s.claimed.has(digestOf(name)), err
}

// listBatches returns the batches under dir, oldest first.
func (s *Store) listBatches(ctx context.Context, dir string) ([]blob.Entry, error) {
	entries, err := s.blobs.List(ctx, dir)
	entries = slices.DeleteFunc(entries, func(entry blob.Entry) bool { return !strings.HasSuffix(entry.Key, batchSuffix) })
	slices.SortStableFunc(entries, func(a, b blob.Entry) int { return a.Modified.Compare(b.Modified) })
	return entries, err
}

func keysOf(entries []blob.Entry) []string {
	keys := make([]string, len(entries))
	for i, entry := range entries {
		keys[i] = entry.Key
	}
	return keys
}
