package scoring

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/reprise/reprise/runner"
)

// shareMark starts the last line of tests that exit with exitPartly. It gives how many passed, and of how many.
const shareMark = "\n\x1eshare: "

// setShare makes the reward the share of tests that passed.
func (s *Score) setShare(passed, total int) {
	s.Reward = float64(passed) / float64(total)
	s.Scores["reward"] = s.Reward
}

// partly reads the output of tests that exited with exitPartly.
func partly(output string, fraction bool) Score {
	at := strings.LastIndex(output, shareMark)
	if at < 0 {
		return binary(false, output)
	}
	score, passed, total := binary(false, output[:at]), 0, 0
	if _, err := fmt.Sscan(output[at+len(shareMark):], &passed, &total); err == nil && fraction && 0 <= passed && passed < total {
		score.setShare(passed, total)
	}
	return score
}

// policyBroke returns the score of code that broke its sandbox, as by using up its memory, if err says that it did.
func policyBroke(err error) (Score, bool) {
	broken, ok := errors.AsType[runner.BrokenError](err)
	if !ok || broken == "crashed" { // The episode finds out whose fault a crash is.
		return Score{}, false
	}
	return Failed(string(broken), broken.Error()), true
}

// then has a grader pass each of its scores through amend. Code that broke its sandbox has one too.
func (g *Grader) then(amend func(ctx context.Context, attempt *Attempt, score Score) (Score, error)) *Grader {
	grade := g.Grade
	g.Grade = func(ctx context.Context, attempt *Attempt) (Score, error) {
		score, err := grade(ctx, attempt)
		if broken, ok := policyBroke(err); ok {
			score, err = broken, nil
		}
		if score.Scores == nil {
			return score, err
		}
		score, amendErr := amend(ctx, attempt, score)
		if amendErr != nil {
			return score, amendErr
		}
		return score, err
	}
	return g
}

// counting has a grader whose reward is the share of tests passed give that as a named score too.
func (g *Grader) counting(options Options) *Grader {
	if !options.Fraction {
		return g
	}
	return g.then(func(_ context.Context, _ *Attempt, score Score) (Score, error) {
		score.Scores["tests_passed"] = score.Reward
		return score, nil
	})
}
