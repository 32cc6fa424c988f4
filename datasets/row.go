package datasets

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/reprise/reprise/internal/textfile"
)

var (
	// labelNames are the fields that become a task's metadata.
	labelNames = []string{"difficulty", "level", "category", "subject", "topic", "type", "source", "split", "language"}

	errUngradable = errors.New("cannot be graded")
)

// Parse reads one dataset row, a JSON object. A row without an id gets "0".
func Parse(row []byte) (Task, error) { return Options{}.Parse(row) }

// Parse is the function Parse with options.
func (o Options) Parse(row []byte) (Task, error) {
	row = bytes.Clone(row)
	values, err := textfile.ParseFields(row)
	if err != nil {
		return Task{}, err
	}
	return o.parse(row, values, "0")
}

// parse keeps row in the task. With errUngradable it still returns the task's id.
func (o Options) parse(row []byte, values textfile.Fields, defaultID string) (Task, error) {
	id, err := values.ID()
	if err != nil {
		return Task{}, err
	}
	task := Task{ID: cmp.Or(id, defaultID), Row: row, Metadata: labels(values)}
	f := &Row{Fields: values}
	format, err := o.rowFormat(f)
	if (err != nil || o.Format != "") && f.promptFromMessages() {
		format, err = o.rowFormat(f)
	}
	if err != nil {
		return Task{}, err
	}
	task.Format = format.Name
	format.Read(f, &task)
	if len(task.ID) > 512 || strings.ContainsFunc(task.ID, unicode.IsControl) {
		return Task{}, errors.New("a task's id must be one line of at most 512 bytes")
	}
	if errors.As(f.err, new(*UnsupportedError)) { // It names the task.
		return task, f.err
	} else if f.err != nil {
		return task, fmt.Errorf("task %q: %w", task.ID, f.err)
	}
	err = task.setDigest(values)
	if o.Legacy {
		task.Prompt, task.Messages = task.Text(), nil
		return task, err
	}
	f.systemColumn(&task) // Like --system-prompt, it does not make the question another.
	if o.Format == "" {
		task.Unread = f.unreadTests(format)
	}
	return task, err
}

// labels picks the short scalar values that results can be grouped by.
func labels(row textfile.Fields) map[string]string {
	var found map[string]string
	take := func(from textfile.Fields, names []string) {
		for _, name := range names {
			value, err := from.Scalar(name)
			if value = strings.TrimSpace(value); err == nil && value != "" && len(value) <= 200 {
				if found == nil {
					found = map[string]string{}
				}
				found[name] = value
			}
		}
	}
	take(row, labelNames)
	if nested, err := textfile.ParseFields(row.Unwrapped("metadata")); err == nil {
		take(nested, slices.Collect(maps.Keys(nested)))
	}
	return found
}

// Row gives a Format the values of one dataset row. It keeps the first fault that a read meets, and
// the row is then refused with it, so that a Format need not check each read.
type Row struct {
	textfile.Fields
	err error
	// reply is the assistant's message that ends the row's chat, if one does.
	reply string
}

func (f *Row) has(name string) bool { return f.Fields[name] != nil }

func (f *Row) fail(err error) {
	if f.err == nil {
		f.err = err
	}
}

func (f *Row) text(name string) string {
	s, err := f.Text(name)
	f.fail(err)
	return s
}

func (f *Row) required(name string) string {
	s := f.text(name)
	if strings.TrimSpace(s) == "" {
		f.fail(fmt.Errorf("%q is missing or empty", name))
	}
	return s
}

func (f *Row) list(name string) []string {
	list, err := f.List(name)
	f.fail(err)
	return list
}
