package datasets

import (
	"cmp"
	"errors"
	"strings"
)

// Answer is a question that is graded by its final answer, as in GSM8K.
type Answer struct {
	Value string
	// Others are further answers, each as right as Value.
	Others []string
}

// digested returns what goes into a task's Digest.
func (a *Answer) digested() []string { return append([]string{"answer", a.Value}, a.Others...) }

var questionNames = []string{"question", "problem", "prompt"}

// answerFormat is a question that is graded by its final answer, as in GSM8K.
var answerFormat = Format{
	Name: "answer", Fields: append([]string{"answer"}, questionNames...), Read: readAnswer,
	Recognizes: func(f *Row) bool {
		// Beside a prompt, an answer that is a list or an object is for the user's grader.
		_, structured := f.Scalar("answer")
		return f.has("answer") && f.First(questionNames...) != "" && (structured == nil || !f.has("prompt"))
	},
}

// readAnswer reads a question whose answer stands alone, or after "####" at the end of a worked solution.
func readAnswer(f *Row, task *Task) {
	f.prompt(task, f.First(questionNames...))
	answer, err := f.Scalar("answer")
	f.fail(err)
	value := answer
	if i := strings.LastIndex(answer, "####"); i >= 0 {
		value, task.Reference = answer[i+len("####"):], answer
	}
	if value = strings.TrimSpace(value); value == "" {
		f.fail(errors.New(`"answer" is empty`))
	}
	task.Reference = cmp.Or(task.Reference, "#### "+value)
	task.Answer = &Answer{Value: value}
}
