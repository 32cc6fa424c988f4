// Package samples reads files of recorded attempts: completions, or lists of shell commands.
package samples

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/textfile"
)

// Sample is one attempt at a task.
type Sample struct {
	Completion string
	// Actions is not nil if the row gives shell commands, even if it gives none.
	Actions []string
	// Line is where the row starts in its file.
	Line int
}

// File holds a file's samples. It is safe for concurrent use.
type File struct {
	path  string
	tasks map[string][]entry
	texts arena
}

// entry locates a sample's text: its completion, or its actions as JSON.
type entry struct {
	text    span
	line    int
	actions bool
}

var (
	idNames         = []string{"task_id", "problem_id", "id"}
	completionNames = []string{"completion", "solution", "response"}
	columns         = slices.Concat(idNames, completionNames, []string{"actions"})
)

// Read reads a samples file. Its errors are of the form "file:line: cause".
func Read(path string) (*File, error) {
	f := &File{path: path, tasks: map[string][]entry{}}
	if err := textfile.Rows(path, columns, f.add); err != nil {
		return nil, err
	}
	f.texts.seal()
	return f, nil
}

func (f *File) add(row textfile.Row) error {
	fields, err := textfile.ParseFields(row.JSON)
	if err != nil {
		return err
	}
	id, err := fields.ID(fields.First(idNames...))
	if err != nil {
		return err
	}
	if id == "" {
		return errors.New(`the row has no "task_id"`)
	}
	name := fields.First(completionNames...)
	text, err := fields.Text(name)
	if err != nil {
		return err
	}
	actions, err := fields.List("actions")
	switch {
	case err != nil:
		return err
	case actions == nil && name == "":
		return errors.New(`the row needs a "completion" (or "solution" or "response"), or "actions"`)
	case actions != nil && text != "":
		return fmt.Errorf(`the row has both %q and "actions"; keep one`, name)
	case actions != nil:
		text = string(fields.Unwrapped("actions"))
	}
	f.tasks[id] = append(f.tasks[id], entry{text: f.texts.add(text), line: row.Line, actions: actions != nil})
	return nil
}

// Attempts returns how many rows a task has.
func (f *File) Attempts(taskID string) int { return len(f.tasks[taskID]) }

// Get returns a task's row, counted in file order from 0. If there is none, it returns the zero
// Sample, whose Line is 0.
func (f *File) Get(taskID string, attempt int) Sample {
	if attempt < 0 || attempt >= f.Attempts(taskID) {
		return Sample{}
	}
	e := f.tasks[taskID][attempt]
	text := f.texts.get(e.text)
	if !e.actions {
		return Sample{Completion: string(text), Line: e.line}
	}
	s := Sample{Actions: []string{}, Line: e.line}
	_ = json.Unmarshal(text, &s.Actions) // Read has checked it.
	return s
}

// Check reports the first row whose task is in none of the datasets, or takes the other kind of sample.
func (f *File) Check(sets ...*datasets.Dataset) error {
	var first firstFault
	var names []string
	known := map[string]bool{}
	for _, set := range sets {
		name := set.Name
		if set.Path != "" {
			name = filepath.Base(set.Path)
		}
		names = append(names, name)
		for i := range set.Tasks {
			task := &set.Tasks[i]
			known[task.ID] = true
			for _, e := range f.tasks[task.ID] {
				if cause := mismatch(task, e); cause != "" {
					first.note(e.line, task.ID, cause)
				}
			}
		}
		// A task that its dataset had to leave out is no fault of the samples.
		for _, skipped := range set.Skipped {
			known[skipped.ID] = true
		}
	}
	for id, entries := range f.tasks {
		if !known[id] {
			first.note(entries[0].line, id, "is not in "+strings.Join(names, " or "))
		}
	}
	if first.line == 0 {
		return nil
	}
	return fmt.Errorf("%s:%d: task %q %s", f.path, first.line, first.id, first.cause)
}

func mismatch(task *datasets.Task, e entry) string {
	switch {
	case e.actions && task.Agent == nil:
		return `is answered with a "completion", not with "actions"`
	case !e.actions && task.Agent != nil && task.Agent.Rubric == "":
		return `is an agent task, which takes "actions", not a "completion"`
	}
	return ""
}

// firstFault keeps the earliest of the faults that it is told of.
type firstFault struct {
	line      int
	id, cause string
}

func (f *firstFault) note(line int, id, cause string) {
	if f.line == 0 || line < f.line || line == f.line && id < f.id {
		*f = firstFault{line, id, cause}
	}
}
