package scoring

import (
	"context"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/scoring/internal/final"
)

// choiceGrader compares the letter that a reply chooses with the right one.
func choiceGrader(task *datasets.Task, _ Options) *Grader {
	answer := task.Answer
	if answer == nil || answer.Options == nil {
		return nil
	}
	return &Grader{
		Name: "choice",
		Instruct: func(prompt string) string {
			return prompt + "\n\nWork it out step by step. End with \"The answer is (X)\", where X is the letter of the one right option."
		},
		Grade: func(_ context.Context, attempt *Attempt) (Score, error) { return gradeChoice(answer, attempt), nil },
	}
}

func gradeChoice(answer *datasets.Answer, attempt *Attempt) Score {
	reply, over := final.Tail(WithoutReasoning(attempt.Reply)), true
	if attempt.CutOff {
		reply, over = wholeLines(attempt.Reply, attempt.Reasoned)
	}
	reply, wentOn := final.CutAtNextQuestion(reply)
	options := final.Options(answer.Options)
	got := options.Stated(reply)
	if attempt.CutOff && (!over && !wentOn || got == "") {
		return cutOffScore(answer.Value)
	} else if got == "" {
		got = options.Implied(reply)
	}
	if got == "" {
		return binary(false, "the reply chooses no option outside its reasoning; expected "+answer.Value)
	}
	return answered(got == answer.Value, got, answer.Value)
}
