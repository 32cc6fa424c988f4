package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path"

	"github.com/reprise/reprise/episodes"
)

// openDir holds the steps of a service's open episodes, as numbered objects in a folder for each.
const openDir = "open/"

func openKey(episodeID string, number int) string {
	return fmt.Sprintf("%s%s/%06d", openDir, url.PathEscape(episodeID), number)
}

// SaveOpen durably adds to an episode that is still open. The record has the row that the episode
// is to have if it never ends, and the steps and events since the record numbered one less.
func (s *Store) SaveOpen(ctx context.Context, number int, record episodes.Record) error {
	return ignore(fs.ErrExist, s.createJSON(ctx, openKey(record.Episode.EpisodeID, number), record))
}

// ForgetOpen removes the first count records that SaveOpen stored of an episode, once it is committed.
func (s *Store) ForgetOpen(ctx context.Context, episodeID string, count int) error {
	keys := make([]string, count)
	for number := range keys {
		keys[number] = openKey(episodeID, number)
	}
	return s.blobs.Delete(ctx, keys...)
}

// RecoverOpen commits the episodes that were open when their service died. It must not be running.
func (s *Store) RecoverOpen(ctx context.Context) error {
	entries, err := s.blobs.List(ctx, openDir)
	if err != nil || len(entries) == 0 {
		return err
	}
	var keys []string
	var records []episodes.Record
	for _, entry := range entries {
		var part episodes.Record
		if _, err := s.readJSON(ctx, entry.Key, &part); errors.Is(err, fs.ErrNotExist) { // Another process has recovered it.
			return nil
		} else if err != nil {
			return err
		}
		keys = append(keys, entry.Key)
		switch last := len(records) - 1; {
		case path.Base(entry.Key) == path.Base(openKey("", 0)):
			records = append(records, part)
		case last >= 0 && records[last].Episode.EpisodeID == part.Episode.EpisodeID: // Otherwise it was being forgotten.
			whole := &records[last]
			whole.Episode, whole.Steps, whole.Events = part.Episode, append(whole.Steps, part.Steps...), append(whole.Events, part.Events...)
		}
	}
	// One that had been committed keeps that outcome, since an error claims nothing.
	if err := s.Commit(ctx, rand.Text(), records); err != nil {
		return err
	}
	return s.blobs.Delete(ctx, keys...)
}
