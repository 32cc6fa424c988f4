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

// part is the files of one name, in memory and verified. Only its rows of episodes are decoded yet.
type part struct {
	name  string
	files map[string]*pqarrow.FileReader // By the name of their table.
	rows  []episodes.Row
}

// openPart reads the file of one name from each of the tables, and decodes the named columns of
// episodes, or all if none is named. It fails with ErrCorrupt unless all the files are there, are
// intact, and were written for this name and for each other.
func (s *Store) openPart(ctx context.Context, name string, tables []string, columns ...string) (p part, err error) {
	p = part{name: name, files: map[string]*pqarrow.FileReader{}}
	labels := map[string]bool{}
	for _, table := range tables {
		key := path.Join(table, name)
		data, err := s.blobs.ReadFile(ctx, key)
		if errors.Is(err, fs.ErrNotExist) {
			return part{}, s.named(key, errMissing)
		} else if err != nil {
			return part{}, err
		}
		if p.files[table], err = openParquet(data); err != nil {
			return part{}, s.named(key, err)
		}
		// Files from earlier releases do not say where they belong.
		if origin := p.files[table].ParquetReader().MetaData().KeyValueMetadata().FindValue(originKey); origin != nil {
			writtenAs, label, _ := strings.Cut(*origin, " ")
			labels[label] = true
			if writtenAs != key || len(labels) > 1 {
				return part{}, s.named(key, corrupt("it, or another table's %s, was copied from another part or run", name))
			}
		}
	}
	p.rows, err = episodesTable.read(ctx, s, p, columns...)
	return p, err
}

// join gives each row of a part its steps and events.
func (s *Store) join(ctx context.Context, p part) ([]episodes.Record, error) {
	if len(p.rows) == 0 {
		return nil, nil
	}
	steps, stepsErr := stepsTable.read(ctx, s, p)
	events, eventsErr := eventsTable.read(ctx, s, p)
	if err := errors.Join(stepsErr, eventsErr); err != nil {
		return nil, err
	}
	records := make([]episodes.Record, len(p.rows))
	byID := make(map[string]*episodes.Record, len(p.rows))
	for i, row := range p.rows {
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
	p, err := s.openPart(ctx, partName(number), tableNames)
	if err != nil {
		return nil, err
	}
	return s.join(ctx, p)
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
