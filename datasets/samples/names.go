package samples

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/spool"
)

// Lists counts the rows of a file that is a list of lists, and is 0 for any other. Each answers the dataset's row at its position.
func (f *File) Lists() int { return f.lists }

// match says which of a dataset's tasks a file's rows answer.
type match struct {
	file *File
	set  *datasets.Index
	// positions gives that of the task for each of the file's names, or none. attempts groups the entries by it.
	positions []int32
	attempts  groups
	// rivals has a second position for each name that may stand for two tasks.
	rivals map[int]int
}

// For returns the samples of a dataset's tasks, by their ids. It refuses a name that may stand for two tasks.
func (f *File) For(ctx context.Context, set *datasets.Index) (*File, error) {
	m, err := f.match(ctx, set)
	if err != nil {
		return nil, err
	}
	view := *f
	view.names, view.nameOf, view.attempts = spool.NewNames(f.entries.Dir), nil, m.attempts
	return &view, set.EachIdentity(ctx, func(_ int, task datasets.Identity) error {
		_, isNew, err := view.names.Add(task.ID)
		if err == nil && !isNew { // Its number must be its position.
			return fmt.Errorf("%s has two tasks with the id %q", datasetName(set), task.ID)
		}
		return err
	})
}

func (f *File) match(ctx context.Context, set *datasets.Index) (*match, error) {
	if key, err := f.rivalKey(ctx, set); err != nil {
		return nil, err
	} else if key != "" {
		return nil, fmt.Errorf("%s: each id may be a position in %s or its %q, which are other tasks; name the tasks in a field %[3]q", f.path, datasetName(set), key)
	}
	m := &match{file: f, set: set, positions: slices.Repeat([]int32{none}, f.names.Len()), rivals: map[int]int{}}
	if err := m.findPositions(ctx); err != nil {
		return nil, err
	}
	if len(m.rivals) > 0 {
		return nil, m.doubt(slices.Min(slices.Collect(maps.Keys(m.rivals))))
	}
	m.attempts = group(set.Len(), f.nameOf, func(name int32) int32 { return m.positions[name] })
	return m, nil
}

// doubt returns the error for one of the rivals.
func (m *match) doubt(name int) error {
	one, oneErr := m.set.Identity(int(m.positions[name]))
	other, otherErr := m.set.Identity(m.rivals[name])
	var first firstFault
	err := m.file.blame(&first, name, fmt.Sprintf("may be %q or %q of %s; name each task by its id alone", one.ID, other.ID, datasetName(m.set)))
	if err := cmp.Or(oneErr, otherErr, err); err != nil {
		return err
	}
	return m.file.fault(first)
}

// rivalKey returns a field that the rows' ids fit as well as they do the positions of a dataset without ids, or "".
func (f *File) rivalKey(ctx context.Context, set *datasets.Index) (string, error) {
	if f.key != "" || f.lists > 0 || f.names.Len() >= set.Len() {
		return "", nil
	}
	for _, key := range datasets.KeyNames {
		named, differs := make([]bool, f.names.Len()), false
		for position := range set.Len() {
			task, err := set.Identity(position)
			if err != nil || ctx.Err() != nil || task.ID != strconv.Itoa(position) {
				return "", cmp.Or(err, ctx.Err())
			}
			if name, err := f.names.Find(task.Keys[key]); err != nil {
				return "", err
			} else if name != none {
				named[name], differs = true, differs || task.Keys[key] != task.ID
			}
		}
		if differs && !slices.Contains(named, false) {
			return key, nil
		}
	}
	return "", nil
}

// findPositions fills in the positions and the rivals. Aliases count only in a file that needs
// them, so that one which names every task by its id is never in doubt.
func (m *match) findPositions(ctx context.Context) error {
	f := m.file
	err := m.set.EachIdentity(ctx, func(position int, task datasets.Identity) error {
		name, hasKey := task.Keys[f.key]
		if f.lists > 0 {
			name = strconv.Itoa(position)
		} else if !hasKey {
			name = task.ID
		}
		number, err := f.names.Find(name)
		m.note(number, position)
		return err
	})
	if err != nil || f.lists > 0 || !slices.Contains(m.positions, none) {
		return err
	}
	needed := false
	if err := m.eachAlias(ctx, func(name, _ int) { needed = needed || m.positions[name] == none }); err != nil || !needed {
		return err
	}
	return m.eachAlias(ctx, m.note)
}

// eachAlias visits those of the file's names that are an alias of the task at a position.
func (m *match) eachAlias(ctx context.Context, visit func(name, position int)) error {
	return m.set.EachIdentity(ctx, func(position int, task datasets.Identity) error {
		if _, hasKey := task.Keys[m.file.key]; hasKey {
			return nil
		}
		for _, alias := range task.Aliases {
			if name, err := m.file.names.Find(alias); err != nil {
				return err
			} else if name != none {
				visit(name, position)
			}
		}
		return nil
	})
}

// note records that a name, which may be none, may stand for the task at a position.
func (m *match) note(name, position int) {
	switch _, inDoubt := m.rivals[name]; {
	case name == none || inDoubt || int(m.positions[name]) == position:
	case m.positions[name] == none:
		m.positions[name] = int32(position)
	default:
		m.rivals[name] = position
	}
}

// isGraded reports whether a name stands for a task that its dataset has not left out.
func (m *match) isGraded(name int) bool {
	return m.positions[name] != none && !m.set.IsSkipped(int(m.positions[name]))
}

// eachTask visits, in the dataset's order, each task that has samples, with the numbers of their entries.
func (m *match) eachTask(ctx context.Context, visit func(task *datasets.Task, numbers []int32) error) error {
	for position := range m.set.Len() {
		numbers := m.attempts.of(position)
		if len(numbers) == 0 || m.set.IsSkipped(position) {
			continue
		}
		task, err := m.set.Task(position)
		if err == nil {
			err = cmp.Or(ctx.Err(), visit(task, numbers))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
