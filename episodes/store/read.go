package store

import (
	"context"
	"fmt"
	"io/fs"
	"iter"

	"github.com/reprise/reprise/episodes"
)

// Episodes yields the rows of the episodes table: those of the parts in order, and then, if the run
// has stopped, its errors. With columns named, the other fields may be left zero. A failure is yielded last.
func (s *Store) Episodes(ctx context.Context, columns ...string) iter.Seq2[episodes.Row, error] {
	return func(yield func(episodes.Row, error) bool) {
		for part, err := range s.Parts(ctx, 0, columns...) {
			if err != nil {
				yield(episodes.Row{}, err)
				return
			}
			for i := range len(part.Rows) - part.unpublished {
				if !yield(part.Rows[i], nil) {
					return
				}
			}
		}
	}
}

// VisitRows calls visit with every row of the parts, and then with every error. Unlike Parts, it
// does not read the parts' steps and events. With columns named, the other fields may be left zero.
func (s *Store) VisitRows(ctx context.Context, visit func(*episodes.Row), columns ...string) error {
	last, err := s.lastPart(ctx)
	for number := 1; err == nil && number <= last; number++ {
		var p part
		p, err = s.openPart(ctx, partName(number), []string{episodesTable.name}, columns...)
		for i := range p.rows {
			visit(&p.rows[i])
		}
	}
	if err != nil {
		return err
	}
	published, unpublished, err := s.openErrors(ctx)
	for i := range published.rows {
		visit(&published.rows[i])
	}
	for i := range unpublished {
		visit(&unpublished[i].Episode)
	}
	return err
}

// Part is the rows of one file of the episodes table.
type Part struct {
	// Number counts from 1. It is 0 for the errors, which alone may change or go away.
	Number int
	Rows   []episodes.Row
	// unpublished counts the rows at the end that are errors and are in no file yet.
	unpublished int
}

// Parts yields the parts after the first few, which a reader that follows a run has already. Then it
// yields all episodes that ended in error, whether the tables have them yet or not. It verifies each
// part's steps and events too. With columns named, the other fields may be left zero. A failure is yielded last.
func (s *Store) Parts(ctx context.Context, after int, columns ...string) iter.Seq2[Part, error] {
	return func(yield func(Part, error) bool) {
		last, err := s.lastPart(ctx)
		for number := after + 1; err == nil && number <= last; number++ {
			var p part
			if p, err = s.openPart(ctx, partName(number), tableNames, columns...); err == nil && !yield(Part{Number: number, Rows: p.rows}, nil) {
				return
			}
		}
		if err != nil {
			yield(Part{}, err)
			return
		}
		published, unpublished, err := s.openErrors(ctx)
		for i := range unpublished {
			published.rows = append(published.rows, unpublished[i].Episode)
		}
		yield(Part{Rows: published.rows, unpublished: len(unpublished)}, err)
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
// Errors that are set aside have no lasting place, and come from Errors. A failure is yielded last.
func (s *Store) Records(ctx context.Context, from Cursor) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		last, err := s.lastPart(ctx)
		for number := max(from.Part, 1); err == nil && number <= last; number++ {
			var records []episodes.Record
			records, err = s.readRecords(ctx, number)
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
			yield(Item{}, err)
		}
	}
}

// Errors returns the errors that are set aside, whether the tables have them yet or not. There are none after Reopen.
func (s *Store) Errors(ctx context.Context) ([]episodes.Record, error) {
	published, unpublished, err := s.openErrors(ctx)
	if err != nil {
		return nil, err
	}
	records, err := s.join(ctx, published)
	return append(records, unpublished...), err
}

// All yields every episode of Records, and then those of Errors. A failure is yielded last.
func (s *Store) All(ctx context.Context) iter.Seq2[episodes.Record, error] {
	return func(yield func(episodes.Record, error) bool) {
		for item, err := range s.Records(ctx, Cursor{}) {
			if !yield(item.Record, err) || err != nil {
				return
			}
		}
		errored, err := s.Errors(ctx)
		for _, record := range errored {
			if !yield(record, nil) {
				return
			}
		}
		if err != nil {
			yield(episodes.Record{}, err)
		}
	}
}

// Record returns one episode of the parts or of Errors, with its steps and events, or fs.ErrNotExist.
// It reads the steps and events of only the part that holds the episode.
func (s *Store) Record(ctx context.Context, episodeID string) (episodes.Record, error) {
	var records []episodes.Record
	err := s.readFlushed(ctx)
	if number := s.flushed.find(digestOf(episodeID)); number > 0 {
		records, err = s.readRecords(ctx, number)
	} else if err == nil {
		records, err = s.Errors(ctx)
	}
	if err != nil {
		return episodes.Record{}, err
	}
	for _, record := range records {
		if record.Episode.EpisodeID == episodeID {
			return record, nil
		}
	}
	return episodes.Record{}, fmt.Errorf("%s has no episode %q: %w", s.location, episodeID, fs.ErrNotExist)
}
