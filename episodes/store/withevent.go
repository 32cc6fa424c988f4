package store

import (
	"context"
	"slices"

	"github.com/apache/arrow/go/v15/parquet/pqarrow"

	"github.com/reprise/reprise/episodes"
)

// WithEvent returns the ids of the episodes that have an event of a kind, among those of a part that
// Parts has yielded. It decodes no steps, and of the events only their kind and episode.
func (s *Store) WithEvent(ctx context.Context, number int, kind string) (map[string]bool, error) {
	p, unpublished, err := s.openEvents(ctx, number)
	if err != nil {
		return nil, err
	}
	ids := map[string]bool{}
	for _, record := range unpublished {
		if slices.ContainsFunc(record.Events, func(event episodes.Event) bool { return event.Kind == kind }) {
			ids[record.Episode.EpisodeID] = true
		}
	}
	if p.files[eventsTable.name] == nil { // No errors have been published.
		return ids, nil
	}
	events, err := eventsTable.read(ctx, s, p, "episode_id", "kind")
	for _, event := range events {
		if event.Kind == kind {
			ids[event.EpisodeID] = true
		}
	}
	return ids, err
}

// openEvents opens a part's file of events. Number 0 stands for the errors, as in Part.
func (s *Store) openEvents(ctx context.Context, number int) (p part, unpublished []episodes.Record, err error) {
	if number == 0 {
		return s.openErrors(ctx)
	}
	p.name = partName(number)
	data, err := s.blobs.ReadFile(ctx, eventsTable.key(p.name))
	if err != nil {
		return part{}, nil, err
	}
	file, err := openParquet(data)
	p.files = map[string]*pqarrow.FileReader{eventsTable.name: file}
	return p, nil, s.named(eventsTable.key(p.name), err)
}
