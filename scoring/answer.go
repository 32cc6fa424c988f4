package scoring

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/scoring/internal/final"
	"github.com/reprise/reprise/scoring/internal/maths"
)

// finalLine matches a whole line in the form that the default prompt asks for.
var finalLine = regexp.MustCompile(`(?m)^####[ \t]*[-+$\d.,/]+[ \t\r]*\n`)

// answerGrader compares a reply's final answer with the task's.
func answerGrader(task *datasets.Task, _ Options) *Grader {
	if task.Answer == nil {
		return nil
	}
	return &Grader{
		Name:     "answer",
		Instruct: func(prompt string) string { return prompt + "\n\n" + answerInstruction(task.Answer) },
		Grade: func(_ context.Context, attempt *Attempt) (Score, error) {
			said, wentOn := final.CutAtNextQuestion(final.Tail(WithoutReasoning(attempt.Reply)))
			if attempt.CutOff && !wentOn {
				return gradeCutOffAnswer(task, attempt.Reply, attempt.Reasoned), nil
			}
			return gradeSaid(task.Answer, said), nil
		},
	}
}

func answerInstruction(answer *datasets.Answer) string {
	if !answer.Boxed {
		return `Work it out step by step. End with a line that holds only "#### " and the final answer.`
	}
	instruction := `Work it out step by step, and put your final answer within \boxed{}.`
	if answer.Multiple {
		instruction += " It has several values: put them all in one box, separated by commas."
	}
	if answer.Unit != "" {
		instruction += " Leave its unit out of the box."
	}
	return instruction
}

// gradeAnswer passes a reply whose final answer means the same as any that the task accepts.
func gradeAnswer(task *datasets.Task, reply string) Score {
	return gradeSaid(task.Answer, final.Tail(WithoutReasoning(reply)))
}

// gradeSaid is gradeAnswer for the part of a reply that is searched.
func gradeSaid(answer *datasets.Answer, said string) Score {
	found := final.Find(said, answer.Boxed)
	if found.Empty() {
		return binary(false, fmt.Sprintf("the reply gives no answer outside its reasoning; expected %.200s", answer.Value))
	}
	got, right := found.Matches(maths.Expected{Text: answer.Value, Multiple: answer.Multiple, Tolerances: answer.Tolerances})
	for _, other := range answer.Others {
		if got, ok := found.Matches(maths.Expected{Text: other}); ok {
			return answered(true, got, other)
		}
	}
	return answered(right, got, answer.Value)
}

// gradeCutOffAnswer is gradeAnswer for a reply that the token limit ended. Where it stopped is no answer, and
// all of it may be reasoning that its chat template opened. So it needs a whole line "#### N" or,
// once the reasoning is over, any marked answer on a whole line. reasoned says that the server
// returned the reasoning apart.
func gradeCutOffAnswer(task *datasets.Task, reply string, reasoned bool) Score {
	lines, over := wholeLines(reply, reasoned)
	if over && final.Find(lines, task.Answer.Boxed).Marked {
		return gradeAnswer(task, lines)
	}
	if found := finalLine.FindAllString(lines, -1); found != nil {
		return gradeAnswer(task, found[len(found)-1])
	}
	return cutOffScore(task.Answer.Value)
}

// wholeLines returns the lines that a reply finished outside its reasoning. over says that its reasoning is known to have ended.
func wholeLines(reply string, reasoned bool) (lines string, over bool) {
	start, end := answerSpan(reply)
	return final.Tail(reply[start : start+strings.LastIndexByte(reply[start:end], '\n')+1]), reasoned || start > 0
}

func answered(right bool, got, want string) Score {
	return binary(right, fmt.Sprintf("answered %.200q; expected %.200q", got, want))
}

func cutOffScore(want string) Score {
	return binary(false, fmt.Sprintf("the reply reached the token limit before it gave an answer; expected %.200s", want))
}
