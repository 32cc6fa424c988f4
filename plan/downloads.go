package plan

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/runner/egress/downloads"
)

// location reads a bucket, or a folder, which it makes absolute so that it means the same to every process.
func location(words []string) (string, error) {
	if words[0] == "" {
		return "", errors.New("is empty")
	}
	if _, err := blob.Open(context.Background(), words[0]); err != nil || blob.IsBucket(words[0]) {
		return words[0], err
	}
	return filepath.Abs(words[0])
}

// downloadLocations lists the sets of recorded downloads that the settings name.
func (s Spec) downloadLocations() (locations []string) {
	for _, values := range s.layers() {
		settings, _ := values.Settings() // They have been parsed before.
		if at := settings.Episode.Downloads; at != "" && !slices.Contains(locations, at) {
			locations = append(locations, at)
		}
	}
	return locations
}

// NameDownloads notes what each of the run's sets of recorded downloads holds, and makes any that is missing.
// It fails if one is damaged, or is not the set that the run began with.
func (m *Manifest) NameDownloads(ctx context.Context) error {
	var named []downloads.Summary
	for _, at := range m.downloadLocations() {
		var id string
		if !m.IsService() { // A service may be started again with other settings.
			id = m.downloadsID(at)
		}
		set, err := downloads.Open(ctx, at, id, "")
		if err != nil {
			return err
		}
		summary, err := set.Summarize(ctx, "")
		if err != nil {
			return err
		}
		named = append(named, summary)
	}
	m.Downloads = named
	return nil
}

func (m *Manifest) downloadsID(location string) string {
	for _, set := range m.Downloads {
		if set.Location == location {
			return set.ID
		}
	}
	return ""
}

// pinDownloads makes a worker's plan use the very sets that the run names.
func (m *Manifest) pinDownloads(p *Plan) {
	for _, c := range p.Combinations {
		c.downloadsID = m.downloadsID(c.Settings.Episode.Downloads)
	}
}
