package samples

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/textfile"
)

// replyNames are the fields that may hold the model's reply, the likeliest first.
var replyNames = []string{"completion", "response", "solution"}

// Reply is a row's candidates for the model's reply. A row is often a copy of the dataset's with
// the reply added, and datasets use the same names for their own solutions.
type Reply struct {
	// Texts has an entry for each of the row's replyNames, which is nil if the field is null.
	Texts map[string]*string
	// Others says that the row has text in another field, beside its id.
	Others bool
}

// ParseReply reads a row, which is a JSON object.
func ParseReply(row []byte) (Reply, error) {
	var fields textfile.Fields
	if err := json.Unmarshal(row, &fields); err != nil {
		return Reply{}, errors.New("the row is not a JSON object")
	}
	return readReply(fields)
}

// readReply takes fields that include those that are null.
func readReply(fields textfile.Fields) (Reply, error) {
	r := Reply{Texts: map[string]*string{}}
	for name, value := range fields {
		switch {
		case !slices.Contains(replyNames, name):
			r.Others = r.Others || !slices.Contains(idNames, name) && (value[0] == '"' || value[0] == '[')
		case string(value) == "null":
			r.Texts[name] = nil
		default:
			text, err := fields.Text(name)
			if err != nil {
				return r, err
			}
			r.Texts[name] = &text
		}
	}
	return r, nil
}

// Empty reports whether no field holds a reply.
func (r Reply) Empty() bool {
	return !slices.ContainsFunc(replyNames, func(name string) bool { return r.Texts[name] != nil })
}

// Choose returns the first candidate that is not a copy of the task's own field of that name. If
// all are copies it returns the first, and its name as copied. The Reply must not be Empty.
func (r Reply) Choose(task *datasets.Task) (text, copied string) {
	return r.choose(ownReplies(task))
}

// ownFields are those fields of a task's row that are named like a reply.
type ownFields struct{ Completion, Response, Solution any }

func ownReplies(task *datasets.Task) (own ownFields) {
	_ = json.Unmarshal(task.Row, &own) // A task folder has no row, and so no fields.
	return own
}

func (r Reply) choose(own ownFields) (text, copied string) {
	for i, theirs := range []any{own.Completion, own.Response, own.Solution} {
		switch candidate := r.Texts[replyNames[i]]; {
		case candidate == nil:
		case theirs != *candidate:
			return *candidate, ""
		case copied == "":
			text, copied = *candidate, replyNames[i]
		}
	}
	return text, copied
}

// Check refuses a reply that can only be the dataset's own solution, in a row that was made to hold
// something else. copied is what Choose returned.
func (r Reply) Check(copied string) error {
	for _, name := range replyNames {
		if text, given := r.Texts[name]; copied != "" && given && text == nil {
			return fmt.Errorf("has a null %q, and its %q is the dataset's own", name, copied)
		}
	}
	if copied == "solution" && r.Others {
		return errCopied(copied)
	}
	return nil
}

func errCopied(name string) error {
	free := "completion"
	if name == free {
		free = "response"
	}
	return fmt.Errorf("has the dataset's own %q, and no reply: name the field to be graded %q", name, free)
}
