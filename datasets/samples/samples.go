// Package samples reads files of recorded attempts: completions, patches, or lists of shell commands.
package samples

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/spool"
	"github.com/reprise/reprise/internal/textfile"
)

// Sample is one attempt at a task.
type Sample struct {
	Completion string
	// FinishReason is why the model stopped, if the row says.
	FinishReason string
	// Actions is not nil if the row has a list of them, even an empty one.
	Actions []Action
	// Line is where the row starts in its file.
	Line int
}

// File holds the samples of a file, or of a folder of files. It knows tasks by the names that its rows
// give them, and For returns one that knows a dataset's by their ids. The samples are in a spool, so the
// files are never read again. It is safe for concurrent use, and needs no teardown.
type File struct {
	// Conversing tells Check the datasets to whose rows the run gives tools or a user, so that they take actions too.
	Conversing map[*datasets.Index]bool
	// Repeated names the first key that a prediction, or an object of them, has twice. Only its last value is read,
	// which a stored run depends on. A new run must refuse the file.
	Repeated error

	path string
	// entries has the samples in file order. names numbers the tasks, and nameOf gives that number for each entry, unless For made the File.
	entries  *spool.List
	names    *spool.Names
	nameOf   []int32
	attempts groups
	// starts holds, for each file that was read, the number of lines before it. Entries count their lines through all.
	starts []start
	// key is the one of datasets.KeyNames by which the rows name tasks, if they have no ids.
	key string
	// lists counts the rows of a file that is a list of lists. Their names are their positions.
	lists int
}

type start struct {
	path string
	line int
}

var reader = textfile.Reader{Columns: slices.Concat(textfile.IDNames, replyNames, []string{"actions", instanceField, patchField}, datasets.KeyNames, listNames), Lists: true}

// Read reads a samples file or a folder of them, and stops early if ctx ends. Its errors are of the form "file:line: cause".
// spoolDir is as in spool.List.
func Read(ctx context.Context, path, spoolDir string) (*File, error) {
	files, err := Files(path)
	if err != nil {
		return nil, err
	}
	f, line := &File{path: path, entries: &spool.List{Dir: spoolDir}, names: spool.NewNames(spoolDir)}, 0
	for _, file := range files {
		before := line
		f.starts = append(f.starts, start{file, before})
		reader, first := reader, &members{values: spool.List{Dir: spoolDir}, numbers: map[string]int{}}
		reader.Members = func(name string, value []byte) error { return cmp.Or(ctx.Err(), first.add(name, value)) }
		err := reader.Rows(file, func(row textfile.Row) error {
			line = before + row.Line
			if taken := first; taken.values.Len() > 0 {
				first = &members{}
				return f.addMembers(ctx, taken, line)
			}
			return cmp.Or(ctx.Err(), f.add(row.JSON, line))
		})
		if err != nil {
			return nil, err
		}
	}
	f.attempts = group(f.names.Len(), f.nameOf, func(name int32) int32 { return name })
	return f, nil
}

// Files returns a file itself, or the JSON files in a folder, where MultiPL-E writes one for each task beside its results.
func Files(path string) (files []string, err error) {
	entries, err := os.ReadDir(path + "/")
	if err != nil {
		return []string{path}, nil // Reading it says what is wrong.
	}
	for _, entry := range entries {
		if name := entry.Name(); jsonFile.MatchString(name) && !strings.Contains(name, ".results.") {
			files = append(files, filepath.Join(path, name))
		}
	}
	if files == nil {
		return nil, fmt.Errorf("%s: the folder has no .json or .jsonl file of samples", path)
	}
	return files, nil
}

var jsonFile = regexp.MustCompile(`^[^.].*\.jsonl?(?:\.gz|\.zst)?$`)

// where names a line as "file:line".
func (f *File) where(line int) string {
	in := f.starts[sort.Search(len(f.starts), func(i int) bool { return f.starts[i].line >= line })-1]
	return fmt.Sprintf("%s:%d", in.path, line-in.line)
}

var errMixedLists = errors.New("lists of completions, which go by position, must have a file to themselves")

func (f *File) add(row []byte, line int) error {
	if isList := row[0] == '['; isList != (f.lists > 0) && f.lists+f.names.Len() > 0 || isList && len(f.starts) > 1 {
		return errMixedLists
	} else if isList {
		f.lists++
		return f.addList(strconv.Itoa(f.lists-1), fmt.Sprintf("list %d", f.lists), row, line)
	}
	var fields textfile.Fields
	_ = json.Unmarshal(row, &fields) // It is an object.
	if fields[patchField] != nil || holdsPredictions(fields) {
		f.noteRepeat(repeatedKey(row), line)
	}
	return f.addFields(fields, line)
}

// addFields takes a row with its nulls.
func (f *File) addFields(fields textfile.Fields, line int) error {
	if fields[patchField] != nil {
		return f.addPrediction(fields, "", line)
	} else if holdsPredictions(fields) {
		return f.addPredictions(fields, line)
	}
	reply, replyErr := readReply(fields)
	fields.DropNulls()
	id, idErr := f.taskName(fields)
	actions, err := readActions(fields)
	e, name := entry{line: line, actions: actions != nil, others: reply.Others}, fields.First(replyNames...)
	switch list := fields.First(listNames...); {
	case idErr != nil:
		return idErr
	case replyErr != nil, err != nil:
		return cmp.Or(replyErr, err)
	case actions == nil && name == "" && list != "":
		return f.addList(id, strconv.Quote(list), fields.Unwrapped(list), line)
	case actions == nil && name == "":
		return errors.New(`the row needs a "completion" (or "solution" or "response"), a list of them in "completions" or "output_list", "actions", or a "model_patch"`)
	case actions != nil:
		e.text = fields.Unwrapped("actions")
		if name != "" {
			e.reply = *reply.Texts[name]
		}
	case len(reply.Texts) == 1 && reply.Rival+reply.Question+reply.FinishReason == "":
		e.text, e.field = []byte(*reply.Texts[name]), name
	default:
		e.text, _ = json.Marshal(reply) // It holds only text.
	}
	return f.keep(id, e)
}

// taskName returns what a row calls its task: its id, or else its value of a key that all rows must then use.
func (f *File) taskName(fields textfile.Fields) (name string, err error) {
	key := ""
	if name, err = fields.ID(); name == "" && err == nil {
		name, err = fields.Scalar(instanceField)
	}
	if name == "" && err == nil {
		key = fields.First(datasets.KeyNames...)
		name, err = fields.Scalar(key)
	}
	switch name = strings.TrimSpace(name); {
	case err != nil:
		return "", err
	case name == "" || key != "" && key != f.key && f.names.Len() > 0:
		return "", fmt.Errorf("the row has no %q", cmp.Or(f.key, "task_id"))
	case key == "" && f.key != "":
		return "", fmt.Errorf("the row names its task by an id, and those before it by %q", f.key)
	}
	f.key = key
	return name, nil
}

// listNames are the fields that hold all of a task's replies: LiveCodeBench's, then the code that it took from those, and MultiPL-E's.
var listNames = []string{"output_list", "code_list", "completions"}

// addList adds an attempt for each item of a list, which is a text or has one. what names the list.
func (f *File) addList(task, what string, list []byte, line int) error {
	var items []json.RawMessage
	if json.Unmarshal(list, &items) != nil {
		return fmt.Errorf("%s must be a JSON list of strings", what)
	}
	for i, item := range items {
		var sample struct{ Text *string }
		if json.Unmarshal(item, &sample.Text) != nil {
			sample.Text = nil
			_ = json.Unmarshal(item, &sample)
		}
		if sample.Text == nil {
			return fmt.Errorf("item %d of %s must be text, not %#.40q", i+1, what, item)
		}
		if err := f.keep(task, entry{text: []byte(*sample.Text), line: line, field: "completion"}); err != nil {
			return err
		}
	}
	return nil
}

// Attempts returns how many rows a task has.
func (f *File) Attempts(taskID string) (int, error) {
	numbers, err := f.entriesOf(taskID)
	return len(numbers), err
}

// Get returns a task's row, counted in file order from 0. If there is none, it returns the zero
// Sample, whose Line is 0.
func (f *File) Get(task *datasets.Task, attempt int) (Sample, error) {
	numbers, err := f.entriesOf(task.ID)
	if err != nil || attempt < 0 || attempt >= len(numbers) {
		return Sample{}, err
	}
	e, err := f.entry(numbers[attempt])
	if err != nil {
		return Sample{}, err
	}
	s := Sample{Line: e.line}
	switch {
	case e.actions:
		s.Actions, s.Completion = e.actionsFor(task), e.reply
	case e.field != "":
		s.Completion = string(e.text)
	default:
		reply := e.wholeReply()
		s.Completion, _ = reply.Choose(task) // Check reports the error.
		s.FinishReason = reply.FinishReason
	}
	return s, nil
}
