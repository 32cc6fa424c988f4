package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"

	"github.com/reprise/reprise/episodes"
)

const partFormat = "part-%06d.parquet"

func partName(number int) string { return fmt.Sprintf(partFormat, number) }

// lastPart returns the highest number among the parts, or 0.
func (s *Store) lastPart(ctx context.Context) (last int, err error) {
	entries, err := s.blobs.List(ctx, episodesTable.key("part-"))
	for _, entry := range entries {
		var number int
		if _, err := fmt.Sscanf(entry.Key, episodesTable.key("part-%d.parquet"), &number); err == nil {
			last = max(last, number)
		}
	}
	return last, err
}

// required turns the absence of a file that must be there into damage.
func required(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return corrupt("a file of the run is missing: %v", err)
	}
	return err
}

// Episodes yields the rows of the episodes table: those of the parts in order, and then, if the run
// has stopped, its errors. With columns named, the other fields are left zero. A failure is yielded last.
func (s *Store) Episodes(ctx context.Context, columns ...string) iter.Seq2[episodes.Row, error] {
	return func(yield func(episodes.Row, error) bool) {
		for part, err := range s.Parts(ctx, 0, columns...) {
			if err != nil {
				yield(episodes.Row{}, err)
			}
			for i := range part.Rows {
				if !yield(part.Rows[i], nil) {
					return
				}
			}
		}
	}
}

// Part is one file of the episodes table.
type Part struct {
	// Number counts from 1. It is 0 for the file of errors, which alone may change or go away.
	Number int
	Rows   []episodes.Row
}

// Parts is Episodes a file at a time, for a reader that follows a run and has the first parts already.
func (s *Store) Parts(ctx context.Context, after int, columns ...string) iter.Seq2[Part, error] {
	return func(yield func(Part, error) bool) {
		var rows []episodes.Row
		last, err := s.lastPart(ctx)
		for number := after + 1; err == nil && number <= last; number++ {
			rows, err = episodesTable.read(ctx, s, partName(number), columns)
			if err = required(err); err == nil && !yield(Part{number, rows}, nil) {
				return
			}
		}
		if err == nil {
			rows, err = episodesTable.read(ctx, s, errorsName, columns)
		}
		if err == nil {
			yield(Part{0, rows}, nil)
		} else if !errors.Is(err, fs.ErrNotExist) {
			yield(Part{}, err)
		}
	}
}

// Cursor is a place in the order of the parts, which never changes. The zero Cursor is the start.
type Cursor struct {
	Part int `json:"part"`
	Row  int `json:"row"`
}

// Item is a record, with the cursor from which to read those after it.
type Item struct {
	episodes.Record
	Next Cursor
}

// Records yields the flushed episodes from a cursor on, holding one part in memory at a time.
// Those that ended in error have no lasting place, and come from Errors. A failure is yielded last.
func (s *Store) Records(ctx context.Context, from Cursor) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		last, err := s.lastPart(ctx)
		for number := max(from.Part, 1); err == nil && number <= last; number++ {
			var records []episodes.Record
			records, err = s.readRecords(ctx, partName(number))
			for row := range records {
				if number == from.Part && row < from.Row {
					continue
				}
				next := Cursor{number, row + 1}
				if next.Row == len(records) {
					next = Cursor{number + 1, 0}
				}
				if !yield(Item{records[row], next}, nil) {
					return
				}
			}
		}
		if err != nil {
			yield(Item{}, required(err))
		}
	}
}

// Errors returns the episodes that ended in error. There are none until Finish, nor after Reopen.
func (s *Store) Errors(ctx context.Context) ([]episodes.Record, error) {
	records, err := s.readRecords(ctx, errorsName)
	if !errors.Is(err, fs.ErrNotExist) {
		return records, err
	}
	if found, checkErr := s.blobs.Exists(ctx, episodesTable.key(errorsName)); !found {
		return nil, checkErr
	}
	return nil, required(err)
}

// Record returns one episode of the tables, or one that is Unpublished, with its steps and events, or fs.ErrNotExist.
// It reads the steps and events of only the part that holds the episode.
func (s *Store) Record(ctx context.Context, episodeID string) (episodes.Record, error) {
	var records []episodes.Record
	err := s.readFlushed(ctx)
	if number := s.flushed.find(digestOf(episodeID)); number > 0 {
		records, err = s.readRecords(ctx, partName(number))
	} else if err == nil {
		var unpublished []episodes.Record
		if unpublished, err = s.Unpublished(ctx); err == nil {
			records, err = s.Errors(ctx)
		}
		records = append(records, unpublished...)
	}
	if err != nil {
		return episodes.Record{}, required(err)
	}
	for _, record := range records {
		if record.Episode.EpisodeID == episodeID {
			return record, nil
		}
	}
	return episodes.Record{}, fmt.Errorf("%s has no episode %q: %w", s.location, episodeID, fs.ErrNotExist)
}

// readRecords joins the three files of one name.
func (s *Store) readRecords(ctx context.Context, name string) ([]episodes.Record, error) {
	rows, err := episodesTable.read(ctx, s, name, nil)
	if err != nil {
		return nil, err
	}
	steps, err := stepsTable.read(ctx, s, name, nil)
	if err != nil {
		return nil, err
	}
	events, err := eventsTable.read(ctx, s, name, nil)
	if err != nil {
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
