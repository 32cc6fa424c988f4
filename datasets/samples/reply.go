package samples

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/textfile"
)

// replyNames are the fields that may hold the model's reply, the likeliest first.
var replyNames = []string{"completion", "response", "solution"}

// rivalNames are fields in which other tools keep the model's reply.
var rivalNames = strings.Fields(`generation generations generated generated_text generated_solution prediction predictions pred output
	outputs reply resps responses completions model_answer model_output model_response model_solution`)

// Reply is a row's candidates for the model's reply. A row is often a copy of the dataset's with
// the reply added, and datasets use the same names for their own solutions.
type Reply struct {
	// Texts has an entry for each of the row's replyNames, which is nil if the field is null.
	Texts map[string]*string
	// Others says that the row has text in another field, beside its id. Rival names one of rivalNames that does.
	Others bool
	Rival  string
	// Question is the row's copy of the question, if it has one.
	Question string
	// FinishReason is why the model stopped, if the row says.
	FinishReason string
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
			text := !slices.Contains(textfile.IDNames, name) && (value[0] == '"' || value[0] == '[')
			if r.Others = r.Others || text; text && slices.Contains(rivalNames, name) {
				r.Rival = max(r.Rival, name)
			}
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
	// Either may be missing, or not be text.
	_ = json.Unmarshal(fields[fields.First("question", "problem")], &r.Question)
	_ = json.Unmarshal(fields["finish_reason"], &r.FinishReason)
	return r, nil
}

// Empty reports whether no field holds a reply.
func (r Reply) Empty() bool {
	return !slices.ContainsFunc(replyNames, func(name string) bool { return r.Texts[name] != nil })
}

// Choose returns the first candidate that is not a copy of the task's own field of that name, or
// else the first. It refuses a row whose reply may be elsewhere, or be to another question. The
// Reply must not be Empty.
func (r Reply) Choose(task *datasets.Task) (text string, err error) {
	own := ownFieldsOf(task)
	name, copied := r.choose(own)
	return *r.Texts[name], r.check(own, name, copied)
}

// ownFields are those fields of a task's row that a sample's row may repeat.
type ownFields struct {
	Completion, Response, Solution any
	Question, Problem              any
	// code says that the task asks for code, whose samples are commonly named "solution".
	code bool
	// solutionFirst says that the task's own evaluator grades a sample's "solution", whatever else it has.
	solutionFirst bool
}

func ownFieldsOf(task *datasets.Task) (own ownFields) {
	_ = json.Unmarshal(task.Row, &own) // A task folder has no row, and so no fields.
	own.code = task.Function != nil || task.Cases != nil || task.Program != nil
	own.solutionFirst = task.Format == "evalplus" || strings.HasPrefix(task.Format, "bigcodebench")
	return own
}

// choose names the field to grade. A copy may have lost its spacing on the way through a table.
func (r Reply) choose(own ownFields) (name string, copied bool) {
	if own.solutionFirst && own.Solution == nil && r.Texts["solution"] != nil {
		return "solution", false
	}
	for i, field := range []any{own.Completion, own.Response, own.Solution} {
		switch theirs, isText := field.(string); {
		case r.Texts[replyNames[i]] == nil:
		case !isText || !slices.Equal(strings.Fields(theirs), strings.Fields(*r.Texts[replyNames[i]])):
			return replyNames[i], false
		case !copied:
			name, copied = replyNames[i], true
		}
	}
	return name, copied
}

// check takes what choose returned.
func (r Reply) check(own ownFields, chosen string, copied bool) error {
	for _, name := range replyNames {
		if text, given := r.Texts[name]; copied && given && text == nil {
			return fmt.Errorf("has a null %q, and its %q is the dataset's own", name, chosen)
		}
	}
	switch {
	case chosen == "solution" && copied && r.Others:
		return errCopied(chosen)
	case chosen == "solution" && r.Rival != "" && (own.Solution != nil || !own.code):
		return fmt.Errorf(`has both "solution" and %q, and either may be the reply: name the field to be graded "completion"`, r.Rival)
	case !own.mayAsk(r.Question):
		return fmt.Errorf("answers another question than the dataset's: %.60q", r.Question)
	}
	return nil
}

// mayAsk reports whether a text may be the task's question, perhaps shortened or inside a prompt.
func (own ownFields) mayAsk(text string) bool {
	question, isText := own.Question.(string)
	if !isText {
		question, _ = own.Problem.(string)
	}
	if text == "" || text == question {
		return true
	}
	question, text = alphanumerics(question), alphanumerics(text)
	return strings.Contains(text, question) || strings.Contains(question, text)
}

func alphanumerics(text string) string {
	return strings.Join(strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }), "")
}

func errCopied(name string) error {
	free := "completion"
	if name == free {
		free = "response"
	}
	return fmt.Errorf("has the dataset's own %q, and no reply: name the field to be graded %q", name, free)
}
