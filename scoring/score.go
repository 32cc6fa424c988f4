// Package scoring grades what a policy did. A failure of the policy is a Score of 0; an error is
// a failure to grade.
package scoring

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
)

// ErrNoReward says that a grader ended without a reward. The policy may have broken it, or it may
// be broken anyway: the task's calibration tells which.
var ErrNoReward = errors.New("the grader gave no reward")

// ErrCounts says that a grader gave named numbers that are not rewards, and no reward beside them.
// Whatever the policy did, that is the grader's fault.
var ErrCounts = errors.New("these are counts, costs or points, and their mean is no reward")

// countName matches the names of numbers for which 1 does not mean success.
var countName = regexp.MustCompile(`(?i)^(?:tests?_)?(?:failed|fails|failures?|errors?|errored|skipped|warnings)(?:_tests)?$|` +
	`^(?:n|num|max)_|_count$|^(?:count|out_of|exit_code|return_?code|total_tests|tests_total|tests_run)$|` +
	`(?:^|_)(?:(?:error|failure)_rate|timed_out|loss|cost|latency|runtime|duration|elapsed|sec|secs|seconds|ms)$`)

// maxRewards bounds the named rewards of one episode.
const maxRewards = 1000

// Score is the outcome of grading.
type Score struct {
	Reward float64
	// Scores holds every named reward.
	Scores map[string]float64
	// StopReason is set if the graded code did not run to its end.
	StopReason string
	// Output is the grader's words.
	Output string
	// Findings lists where a strict rule came into play, and Guarded the Trusts that would let all of the
	// policy's files through.
	Findings []Finding
	Guarded  []string
	// Imported says that a verifier's Python tests have loaded the policy's code into their own process.
	Imported bool
}

// Add takes over the named scores that another grader gave, but none that s has already.
func (s *Score) Add(other Score) {
	named := map[string]float64{}
	maps.Copy(named, other.Scores)
	maps.Copy(named, s.Scores)
	s.Scores = named
}

func binary(passed bool, output string) Score {
	reward := 0.0
	if passed {
		reward = 1
	}
	return Score{Reward: reward, Scores: map[string]float64{"reward": reward}, Output: output}
}

// Failed is the score of a policy that was stopped for the given reason.
func Failed(stopReason, output string) Score {
	score := binary(false, output)
	score.StopReason = stopReason
	return score
}

// fromJSON reads a decoded number, boolean, or object of them. Of several rewards the one named
// "reward" counts, or else their mean. With ErrCounts it still returns the Scores.
func fromJSON(value any) (Score, error) {
	named, isObject := value.(map[string]any)
	if !isObject {
		named = map[string]any{"reward": value}
	}
	if len(named) == 0 || len(named) > maxRewards {
		return Score{}, fmt.Errorf("%d rewards, and there must be from 1 to %d", len(named), maxRewards)
	}
	score := Score{Scores: map[string]float64{}}
	for name, value := range named {
		number, ok := value.(float64)
		if flag, isFlag := value.(bool); isFlag {
			number, ok = binary(flag, "").Reward, true
		}
		if !ok || math.IsNaN(number) || math.IsInf(number, 0) {
			if text, isText := value.(string); isText {
				value = fmt.Sprintf("the text %q", text)
			}
			return Score{}, fmt.Errorf("%.100q is %.100s, not a finite number", name, fmt.Sprint(value))
		}
		score.Scores[name] = number
	}
	for _, name := range []string{"reward", "Reward", "REWARD"} {
		if reward, found := score.Scores[name]; found {
			score.Reward = reward
			return score, nil
		}
	}
	for _, name := range slices.Sorted(maps.Keys(score.Scores)) {
		tally := name == "total" && (named["passed"] != nil || named["correct"] != nil)
		if value := score.Scores[name]; value > 1 || tally || countName.MatchString(name) {
			return score, fmt.Errorf(`%.100q is %g: %w; add one named "reward"`, name, value, ErrCounts)
		}
	}
	score.Reward = mean(score.Scores)
	return score, nil
}

// mean adds in a fixed order, so that the same rewards always give the same bits.
func mean(scores map[string]float64) float64 {
	var sum, shares float64
	for _, value := range slices.Sorted(maps.Values(scores)) {
		sum, shares = sum+value, shares+value/float64(len(scores))
	}
	if math.IsInf(sum, 0) {
		return shares
	}
	return sum / float64(len(scores))
}
