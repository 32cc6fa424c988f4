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

// OpenPart is what an episode that is still open adds to its last one.
type OpenPart struct {
	episodes.Record
	Prompts []episodes.PackedPrompt `json:"prompts,omitempty"`
}

// NewOpenPart takes the row that the episode is to have if it never ends, and the steps and events since
// the part before. coder is the episode's own, and every part that it has made must be saved, in order.
func NewOpenPart(record episodes.Record, coder *episodes.PromptCoder) OpenPart {
	part := OpenPart{Record: record}
	part.Steps, part.Prompts = coder.Pack(record.Steps)
	return part
}

// SaveOpen durably adds a part to an episode that is still open. Its parts are numbered from 0.
func (s *Store) SaveOpen(ctx context.Context, number int, part OpenPart) error {
	return ignore(fs.ErrExist, s.createJSON(ctx, openKey(part.Episode.EpisodeID, number), part))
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
	var coder episodes.PromptCoder
	for _, entry := range entries {
		var part OpenPart
		if _, err := s.readJSON(ctx, entry.Key, &part); errors.Is(err, fs.ErrNotExist) { // Another process has recovered it.
			return nil
		} else if err != nil {
			return err
		}
		keys = append(keys, entry.Key)
		if path.Base(entry.Key) == path.Base(openKey("", 0)) {
			records, coder = append(records, episodes.Record{Episode: part.Episode}), episodes.PromptCoder{}
		}
		// If an earlier part is gone, the episode has been committed and was being forgotten.
		if len(records) == 0 || records[len(records)-1].Episode.EpisodeID != part.Episode.EpisodeID || coder.Unpack(part.Steps, part.Prompts) != nil {
			continue
		}
		whole := &records[len(records)-1]
		whole.Episode, whole.Steps, whole.Events = part.Episode, append(whole.Steps, part.Steps...), append(whole.Events, part.Events...)
	}
	// One that had been committed keeps that outcome, since an error claims nothing.
	if err := s.Commit(ctx, rand.Text(), records); err != nil {
		return err
	}
	return s.blobs.Delete(ctx, keys...)
}
