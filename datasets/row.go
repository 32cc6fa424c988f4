package datasets

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/reprise/reprise/internal/textfile"
)

var (
	idNames       = []string{"task_id", "problem_id", "id"}
	questionNames = []string{"question", "problem", "prompt"}
	// labelNames are the fields that become a task's metadata.
	labelNames = []string{"difficulty", "level", "category", "subject", "topic", "type", "source", "split", "language"}
	// columns are the names by which a table's header is known.
	columns = slices.Concat(questionNames, idNames, []string{"answer"}, labelNames)

	errUngradable = errors.New("cannot be graded")
)

// Parse reads one dataset row, a JSON object. A row without an id gets "0".
func Parse(row []byte) (Task, error) {
	task, err := parse(bytes.Clone(row), "0")
	if err != nil {
		return Task{}, err
	}
	return task, nil
}

// parse keeps row in the task. With errUngradable it still returns the task's id.
func parse(row []byte, defaultID string) (Task, error) {
	values, err := textfile.ParseFields(row)
	if err != nil {
		return Task{}, err
	}
	task := Task{Row: row, Metadata: labels(values)}
	if task.ID, err = values.ID(values.First(idNames...)); err != nil {
		return Task{}, err
	}
	if task.ID == "" {
		task.ID = defaultID
	}
	if len(task.ID) > 512 || strings.ContainsFunc(task.ID, unicode.IsControl) {
		return Task{}, errors.New("a task's id must be one line of at most 512 bytes")
	}
	f := &fields{Fields: values}
	// Beside a prompt, an answer that is a list or an object is for the user's grader.
	_, structured := f.Scalar("answer")
	switch {
	case f.has("entry_point") && f.has("test"):
		readHumanEval(f, &task)
	case f.has("test_list"):
		readMBPP(f, &task)
	case f.has("input_output"):
		readAPPS(f, &task)
	case f.has("answer") && f.First(questionNames...) != "" && (structured == nil || !f.has("prompt")):
		readAnswer(f, &task)
	case f.has("prompt"):
		task.Prompt = f.prompt("prompt")
		task.Reference, _ = f.Text(f.First("reference", "canonical_solution", "solution")) // The grader's own business.
	default:
		return Task{}, fmt.Errorf(`the row is of no known format: it needs a "prompt", a "question" with an "answer", `+
			"or the fields of HumanEval, MBPP or APPS, but has %.20q", slices.Sorted(maps.Keys(values)))
	}
	if f.err != nil {
		return task, fmt.Errorf("task %q: %w", task.ID, f.err)
	}
	err = task.setDigest(values)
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

// fields reads a row's values, and keeps the first fault.
type fields struct {
	textfile.Fields
	err error
}

func (f *fields) has(name string) bool { return f.Fields[name] != nil }

func (f *fields) fail(err error) {
	if f.err == nil {
		f.err = err
	}
}

func (f *fields) text(name string) string {
	s, err := f.Text(name)
	f.fail(err)
	return s
}

func (f *fields) required(name string) string {
	s := f.text(name)
	if strings.TrimSpace(s) == "" {
		f.fail(fmt.Errorf("%q is missing or empty", name))
	}
	return s
}

func (f *fields) list(name string) []string {
	list, err := f.List(name)
	f.fail(err)
	return list
}

// prompt reads text, or the chat form of it that RL datasets use: system and user messages, which it joins.
func (f *fields) prompt(name string) string {
	var messages []struct{ Role, Content string }
	if json.Unmarshal(f.Fields[name], &messages) != nil || len(messages) == 0 {
		return f.required(name)
	}
	var parts []string
	for _, m := range messages {
		if m.Role != "system" && m.Role != "user" || m.Content == "" {
			f.fail(fmt.Errorf("%q may hold only system and user messages, each with content", name))
		}
		parts = append(parts, m.Content)
	}
	return strings.Join(parts, "\n\n")
}

// readAnswer reads a question whose answer stands alone, or after "####" at the end of a worked solution.
func readAnswer(f *fields, task *Task) {
	task.Prompt = f.prompt(f.First(questionNames...))
	answer, err := f.Scalar("answer")
	f.fail(err)
	value := answer
	if i := strings.LastIndex(answer, "####"); i >= 0 {
		value, task.Reference = answer[i+len("####"):], answer
	}
	if value = strings.TrimSpace(value); value == "" {
		f.fail(errors.New(`"answer" is empty`))
	}
	if task.Reference == "" {
		task.Reference = "#### " + value
	}
	task.Answer = &Answer{Value: value}
}
