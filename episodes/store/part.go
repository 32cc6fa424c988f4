package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/apache/arrow/go/v15/parquet/pqarrow"

	"github.com/reprise/reprise/episodes"
)

const partFormat = "part-%06d.parquet"

func partName(number int) string { return fmt.Sprintf(partFormat, number) }

// tableNames starts with episodes, whose file is the last to be written and the first to be removed.
var tableNames = []string{episodesTable.name, stepsTable.name, eventsTable.name}

// partKeys returns the keys of the files of one name, in the order of tableNames.
func partKeys(name string) []string {
	return []string{episodesTable.key(name), stepsTable.key(name), eventsTable.key(name)}
}

// errMissing is the damage of an object that should be there and is not. Unlike fs.ErrNotExist, no
// caller can take it for a run that has fewer episodes.
var errMissing = corrupt("it is missing")

// part holds the files of one name, in memory and verified but not yet decoded.
type part struct {
	store *Store
	name  string
	files map[string]*pqarrow.FileReader // By the name of their table.
}

// openPart reads the file of one name from each of the tables. It fails with ErrCorrupt unless all
// of them are there, are intact, and were written for this name and for each other.
func (s *Store) openPart(ctx context.Context, name string, tables ...string) (*part, error) {
	p := &part{s, name, map[string]*pqarrow.FileReader{}}
	labels := map[string]bool{}
	for _, table := range tables {
		key := path.Join(table, name)
		data, err := s.blobs.ReadFile(ctx, key)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, s.named(key, errMissing)
		} else if err != nil {
			return nil, err
		}
		if p.files[table], err = openParquet(data); err != nil {
			return nil, s.named(key, err)
		}
		// Files from earlier releases do not say where they belong.
		if origin := p.files[table].ParquetReader().MetaData().KeyValueMetadata().FindValue(originKey); origin != nil {
			writtenAs, label, _ := strings.Cut(*origin, " ")
			labels[label] = true
			if writtenAs != key || len(labels) > 1 {
				return nil, s.named(key, corrupt("it, or another table's %s, was copied from another part or run", name))
			}
		}
	}
	return p, nil
}

// records decodes the three tables and joins them.
func (p *part) records(ctx context.Context) ([]episodes.Record, error) {
	rows, rowsErr := episodesTable.read(ctx, p)
	steps, stepsErr := stepsTable.read(ctx, p)
	events, eventsErr := eventsTable.read(ctx, p)
	if err := errors.Join(rowsErr, stepsErr, eventsErr); err != nil {
		return nil, err
	}
	records := make([]episodes.Record, len(rows))
	byID := make(map[string]*episodes.Record, len(rows))
	for i, row := range rows {
		records[i].Episode = row
		byID[row.EpisodeID] = &records[i]
	}
	for _, step := range steps {
		if record := byID[step.EpisodeID]; record != nil {
			record.Steps = append(record.Steps, step)
		}
	}
	for _, event := range events {
		if record := byID[event.EpisodeID]; record != nil {
			record.Events = append(record.Events, event)
		}
	}
	return records, nil
}

// readRecords returns the episodes of a part, with their steps and events.
func (s *Store) readRecords(ctx context.Context, number int) ([]episodes.Record, error) {
	p, err := s.openPart(ctx, partName(number), tableNames...)
	if err != nil {
		return nil, err
	}
	return p.records(ctx)
}

// highest returns the highest number among the objects whose keys have a format, or 0.
func (s *Store) highest(ctx context.Context, format string) (last int, err error) {
	entries, err := s.blobs.List(ctx, path.Dir(format)+"/")
	for _, entry := range entries {
		var number int
		if _, err := fmt.Sscanf(entry.Key, format, &number); err == nil {
			last = max(last, number)
		}
	}
	return last, err
}

// lastPart returns the highest number among the parts, or 0. It fails if a higher one has been lost.
func (s *Store) lastPart(ctx context.Context) (int, error) {
	last, err := s.highest(ctx, episodesTable.key(partFormat))
	if err != nil {
		return 0, err
	}
	return last, s.checkNotLost(ctx, last+1)
}

// checkNotLost fails if a part that was not found has been deleted, rather than not yet written.
func (s *Store) checkNotLost(ctx context.Context, number int) error {
	_, err := s.unwrittenBatches(ctx, number)
	return ignore(fs.ErrNotExist, ignore(fs.ErrExist, err))
}
