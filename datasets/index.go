package datasets

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"

	"github.com/reprise/reprise/internal/spool"
	"github.com/reprise/reprise/internal/textfile"
)

// Index gives a dataset's tasks by their positions, which count the skipped ones too. Every row has been checked.
//
// A small dataset is in memory. The rows or tasks of any other are in a spool, from which each
// is parsed again when it is asked for. The files that they came from are never read again, so nothing that happens
// to those changes a task. An Index is safe for concurrent use, and needs no teardown.
type Index struct {
	// Name, Path and Skipped are as in Dataset.
	Name, Path string
	Skipped    []Skipped
	// Formats lists those of the tasks, Checks is the most that any has, and Special says that some task is not plain.
	Formats []string
	Checks  Checks
	Special bool
	// Places lists the tasks' folders, and what their links lead to.
	Places []string

	skipped map[int]bool
	// positions and tasks have an entry for each position of a dataset that is in memory.
	positions []Identity
	tasks     []*Task
	// spooled is set for any other.
	spooled *spooledRows
}

// spooledRows has two records for each position.
type spooledRows struct {
	options Options
	// identities has the id, any aliases and keys as JSON, and the row's line. rows has the row and its table's separator.
	identities, rows spool.List
	// unpackable is nil unless the tasks are folders, whose rows are packedTasks. It has those that cannot be one.
	unpackable map[int]*Task
}

// Index returns that of a dataset in memory. Without Positions, the skipped tasks come last.
func (d *Dataset) Index() *Index {
	x := &Index{Name: d.Name, Path: d.Path, Skipped: d.Skipped, positions: d.Positions, skipped: map[int]bool{}}
	if d.Positions == nil {
		for _, task := range d.Tasks {
			x.positions = append(x.positions, Identity{ID: task.ID, Aliases: task.Aliases})
		}
		for _, task := range d.Skipped {
			x.positions = append(x.positions, Identity{ID: task.ID})
		}
	}
	x.tasks = make([]*Task, len(x.positions))
	next := 0
	for position, identity := range x.positions {
		if next == len(d.Tasks) || d.Tasks[next].ID != identity.ID {
			x.skipped[position] = true
			continue
		}
		x.tasks[position] = &d.Tasks[next]
		x.describe(&d.Tasks[next])
		next++
	}
	return x
}

// describe adds a task to what the index says of all.
func (x *Index) describe(task *Task) {
	if !slices.Contains(x.Formats, task.Format) {
		x.Formats = append(x.Formats, task.Format)
	}
	x.Checks, x.Special = max(x.Checks, task.Checks()), x.Special || !task.IsPlain()
	if task.Dir() != "" {
		x.Places = slices.AppendSeq(append(x.Places, task.Dir()), maps.Values(task.Links()))
	}
}

// Len returns the number of positions.
func (x *Index) Len() int {
	if x.spooled == nil {
		return len(x.positions)
	}
	return x.spooled.identities.Len()
}

// IsSkipped reports whether a position is that of one of the Skipped, and so has no Task.
func (x *Index) IsSkipped(position int) bool { return x.skipped[position] }

// Identity returns the names of the task at a position, which costs far less than the task.
func (x *Index) Identity(position int) (identity Identity, err error) {
	if x.spooled == nil {
		return x.positions[position], nil
	}
	fields, err := x.spooled.identities.Get(position)
	if err == nil && len(fields[1]) > 0 {
		err = json.Unmarshal(fields[1], &identity)
	}
	if err != nil {
		return Identity{}, fmt.Errorf("%s: %w", x.Path, err)
	}
	identity.ID = string(fields[0])
	return identity, nil
}

// EachIdentity visits every position in order. It stops at the first error, or when ctx ends.
func (x *Index) EachIdentity(ctx context.Context, visit func(position int, task Identity) error) error {
	for position := range x.Len() {
		identity, err := x.Identity(position)
		if err == nil {
			err = ctx.Err()
		}
		if err == nil {
			err = visit(position, identity)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Task returns the task at a position that is not skipped. The caller must not change it.
func (x *Index) Task(position int) (*Task, error) {
	if x.spooled == nil {
		return x.tasks[position], nil
	}
	task, err := x.spooled.task(position)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", x.Path, err)
	}
	return &task, nil
}

// EachTask visits every task in order. It stops at the first error, or when ctx ends.
func (x *Index) EachTask(ctx context.Context, visit func(*Task) error) error {
	for position := range x.Len() {
		if x.IsSkipped(position) {
			continue
		}
		task, err := x.Task(position)
		if err == nil {
			err = ctx.Err()
		}
		if err == nil {
			err = visit(task)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// CopyRows writes the Row of each task of a dataset of files, one after the other, without parsing any.
func (x *Index) CopyRows(w io.Writer) error {
	for position := range x.Len() {
		var row []byte
		if x.spooled != nil {
			fields, err := x.spooled.rows.Get(position)
			if err != nil {
				return err
			}
			row = fields[0]
		} else if !x.IsSkipped(position) {
			row = x.tasks[position].Row
		}
		if _, err := w.Write(row); err != nil {
			return err
		}
	}
	return nil
}

// add takes the next position's row, as the collector has parsed it. A skipped one needs no JSON.
func (s *spooledRows) add(identity Identity, row textfile.Row) error {
	var names []byte
	if identity.Aliases != nil || identity.Keys != nil {
		names, _ = json.Marshal(Identity{Aliases: identity.Aliases, Keys: identity.Keys}) // It holds only text.
	}
	if err := s.identities.Append([]byte(identity.ID), names, spool.Int(row.Line)); err != nil {
		return err
	}
	return s.rows.Append(row.JSON, spool.Int(int(row.Separator)))
}

// line returns the Line of the row at a position.
func (s *spooledRows) line(position int) (int, error) {
	fields, err := s.identities.Get(position)
	if err != nil {
		return 0, err
	}
	return spool.ParseInt(fields[2]), nil
}

func (s *spooledRows) task(position int) (Task, error) {
	if task := s.unpackable[position]; task != nil {
		return *task, nil
	}
	fields, err := s.rows.Get(position)
	if err != nil {
		return Task{}, err
	}
	if s.unpackable != nil {
		return unpackTask(fields[0])
	}
	values, err := textfile.ParseFields(fields[0])
	if err != nil {
		return Task{}, err
	}
	task, err := s.options.parse(fields[0], values, strconv.Itoa(position))
	if err != nil {
		return Task{}, err
	}
	// The other answers of a table can have one refused, but do not change how it is read.
	err = s.options.readDecimals(&task, rune(spool.ParseInt(fields[1])), &decimals{})
	return task, err
}
