package datasets

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// Answer is a question that is graded by its final answer, as in GSM8K, MATH and MMLU.
type Answer struct {
	Value string
	// Others are further answers, each as right as Value.
	Others []string
	// Options are those of a multiple-choice question, from A on. The Prompt shows them, and Value is a letter.
	Options []string
	// Boxed says that the answer is asked for in \boxed{}.
	Boxed bool
	// Multiple says that Value is a list, and Unit what it is measured in.
	Multiple bool
	Unit     string
	// Tolerances is by how much a number may be off: one for all of Value, or one for each of its items.
	Tolerances []float64
}

// digested returns what goes into a task's Digest.
func (a *Answer) digested() []string {
	parts := append([]string{"answer", a.Value}, a.Others...)
	if a.Tolerances != nil {
		parts = append(parts, fmt.Sprint(a.Tolerances))
	}
	return parts
}

var questionNames = []string{"question", "problem", "prompt"}

// answerFormat is a question that is graded by its final answer, as in GSM8K.
var answerFormat = Format{
	Name: "answer", Fields: append([]string{"answer"}, questionNames...), Read: readAnswer,
	Recognizes: func(f *Row) bool {
		// An answer that is a list or an object is for the user's grader.
		_, structured := f.Scalar("answer")
		return f.has("answer") && f.First(questionNames...) != "" && structured == nil
	},
}

// finalLine is a reply that gives an answer and nothing else.
func finalLine(answer string) string { return "#### " + strings.ReplaceAll(answer, "\n", " ") }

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
	task.Reference = cmp.Or(task.Reference, finalLine(value))
	task.Answer = &Answer{Value: value}
}
