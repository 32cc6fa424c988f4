// Package samples reads files of recorded attempts: completions, or lists of shell commands.
package samples

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/textfile"
)

// Sample is one attempt at a task.
type Sample struct {
	Completion string
	// FinishReason is why the model stopped, if the row says.
	FinishReason string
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

// entry locates a sample's text: its actions as JSON, a reply that is all its row says, or else its whole Reply as JSON.
type entry struct {
	text    span
	line    int
	actions bool
	// field names the only reply, and others is as in Reply.
	field  string
	others bool
}

var columns = slices.Concat(textfile.IDNames, replyNames, []string{"actions"})

// Read reads a samples file, and stops early if ctx ends. Its errors are of the form "file:line: cause".
func Read(ctx context.Context, path string) (*File, error) {
	f := &File{path: path, tasks: map[string][]entry{}}
	err := textfile.Rows(path, columns, func(row textfile.Row) error { return cmp.Or(ctx.Err(), f.add(row)) })
	if err != nil {
		return nil, err
	}
	f.texts.seal()
	return f, nil
}

func (f *File) add(row textfile.Row) error {
	var fields textfile.Fields
	_ = json.Unmarshal(row.JSON, &fields) // A Row is always an object.
	reply, replyErr := readReply(fields)
	fields.DropNulls()
	id, idErr := fields.ID()
	actions, err := fields.List("actions")
	e, name := entry{line: row.Line, actions: actions != nil, others: reply.Others}, fields.First(replyNames...)
	switch {
	case idErr != nil:
		return idErr
	case id == "":
		return errors.New(`the row has no "task_id"`)
	case replyErr != nil, err != nil:
		return cmp.Or(replyErr, err)
	case actions == nil && name == "":
		return errors.New(`the row needs a "completion" (or "solution" or "response"), or "actions"`)
	case actions != nil && name != "" && *reply.Texts[name] != "":
		return fmt.Errorf(`the row has both %q and "actions"; keep one`, name)
	case actions != nil:
		e.text = f.texts.add(string(fields.Unwrapped("actions")))
	case len(reply.Texts) == 1 && reply.Rival+reply.Question+reply.FinishReason == "":
		e.text, e.field = f.texts.add(*reply.Texts[name]), name
	default:
		whole, _ := json.Marshal(reply) // It holds only text.
		e.text = f.texts.add(string(whole))
	}
	f.tasks[id] = append(f.tasks[id], e)
	return nil
}

func (f *File) reply(e entry) (r Reply) {
	if e.field != "" {
		return Reply{Texts: map[string]*string{e.field: new(string(f.texts.get(e.text)))}, Others: e.others}
	}
	_ = json.Unmarshal(f.texts.get(e.text), &r) // add has encoded it.
	return r
}

// Attempts returns how many rows a task has.
func (f *File) Attempts(taskID string) int { return len(f.tasks[taskID]) }

// Get returns a task's row, counted in file order from 0. If there is none, it returns the zero
// Sample, whose Line is 0.
func (f *File) Get(task *datasets.Task, attempt int) Sample {
	if attempt < 0 || attempt >= f.Attempts(task.ID) {
		return Sample{}
	}
	e := f.tasks[task.ID][attempt]
	s := Sample{Line: e.line}
	switch {
	case e.actions:
		s.Actions = []string{}
		_ = json.Unmarshal(f.texts.get(e.text), &s.Actions) // Read has checked it.
	case e.field != "":
		s.Completion = string(f.texts.get(e.text))
	default:
		reply := f.reply(e)
		s.Completion, _ = reply.Choose(task) // Check reports the error.
		s.FinishReason = reply.FinishReason
	}
	return s
}
