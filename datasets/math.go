package datasets

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/reprise/reprise/internal/boxed"
)

var (
	problemNames    = []string{"question", "problem", "Problem", "prompt"}
	mathAnswerNames = []string{"answer", "Answer", "final_answer", "expected_answer", "gt_answer"}
	solutionNames   = []string{"solution", "Solution"}
	// asksForBox matches a box in an instruction, and not one that a problem uses as a symbol.
	asksForBox = regexp.MustCompile(`(?i)\\boxed *(?:\{+ *\}|\{[^{}]*(?:answer|\.\.\.))|(?:answer|答案)[^.?]{0,80}\\boxed`)
)

// mathFormat is a problem whose answer is asked for in \boxed{}: MATH, AIME, OlympiadBench and their like.
var mathFormat = Format{
	Name: "math", Recognizes: isMath, Read: readMath,
	Fields: slices.Concat(problemNames, mathAnswerNames, solutionNames,
		[]string{"unique_id", "context", "is_multiple_answer", "unit", "answer_type", "error"}),
}

func isMath(f *Row) bool {
	question, name := f.First(problemNames...), f.First(mathAnswerNames...)
	answer, structured := f.Scalar(name)
	solution, _ := f.Text(f.First(solutionNames...))
	switch {
	case question == "" || strings.Contains(answer, "####"):
		return false
	case f.has("prompt") && (name != "answer" || structured != nil): // It is for the user's grader.
		return false
	case name == "":
		return f.has("is_multiple_answer") || solution != "" && (question != "question" || strings.Contains(solution, `\boxed`))
	}
	return name != "answer" && name != "Answer" || f.First("problem", "Problem") != "" ||
		strings.Contains(solution, `\boxed`) || strings.Contains(string(f.Fields[question]), `\\boxed`)
}

func readMath(f *Row, task *Task) {
	f.prompt(task, f.First(problemNames...))
	task.Verbatim = asksForBox.MatchString(task.Text())
	task.Answer = &Answer{Boxed: true}
	if alias, _ := f.Scalar(f.First("unique_id", "ID")); alias != "" {
		task.Aliases = []string{alias}
	}
	solution, _ := f.Text(f.First(solutionNames...))
	box, hasBox := boxed.Find(solution)
	switch name := f.First(mathAnswerNames...); {
	case f.has("is_multiple_answer"):
		readOlympiad(f, task)
	case name != "":
		task.Answer.Value = f.finalAnswer(name)
	case hasBox:
		task.Answer.Value = box.Last
	default:
		f.fail(fmt.Errorf(`it %w: it has no "answer", and its "solution" has no \boxed{} one`, errUngradable))
	}
	if task.Reference = solution; !hasBox {
		task.Reference = finalLine(task.Answer.Value)
	}
}

// finalAnswer reads text or a number. "final_answer" may be a list, of which OlympiadBench's judge reads the first item.
func (f *Row) finalAnswer(name string) string {
	value, err := f.Scalar(name)
	if list, notList := f.List(name); name == "final_answer" && notList == nil && len(list) > 0 {
		value, err = list[0], nil
	}
	f.fail(err)
	if value = strings.TrimSpace(value); value == "" {
		f.fail(fmt.Errorf("%q is empty", name))
	}
	return value
}

// readOlympiad reads the fields of OlympiadBench. Its proofs and its problems with figures are left out.
func readOlympiad(f *Row, task *Task) {
	if context := f.text("context"); strings.TrimSpace(context) != "" {
		task.Prompt = context + "\n" + task.Prompt
	}
	kind, name := f.text("answer_type"), f.First(mathAnswerNames...)
	if given := string(f.Unwrapped(name)); given == "" || given == "[]" || strings.Contains(kind, "Need_human_evaluate") {
		f.fail(fmt.Errorf(`it %w: it has no "final_answer" that a program can judge`, errUngradable))
	} else if strings.Contains(task.Prompt, "<img_") || f.has("image_1") {
		f.fail(fmt.Errorf("it %w: it needs a figure, and only text can be sent", errUngradable))
	}
	multiple, err := f.Scalar("is_multiple_answer")
	f.fail(err)
	answer := task.Answer
	answer.Value, answer.Multiple, answer.Unit = f.finalAnswer(name), strings.EqualFold(multiple, "true"), f.text("unit")
	tolerances, err := f.Scalar("error")
	if f.fail(err); tolerances == "" || strings.Contains(kind, "Tuple") {
		return
	}
	for text := range strings.SplitSeq(tolerances, ",") {
		tolerance, err := strconv.ParseFloat(cmp.Or(strings.TrimSpace(text), "0"), 64)
		if err != nil || !(tolerance >= 0) || tolerance > math.MaxFloat64/2 {
			f.fail(fmt.Errorf(`"error" must be tolerances with commas between them, such as "1e-1", not %.40q`, tolerances))
		}
		answer.Tolerances = append(answer.Tolerances, tolerance*1.01) // As the authors' judge allows.
	}
}
