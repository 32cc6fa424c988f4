package scoring

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/runner"
)

const (
	// baseMark starts the judge's output once the original benchmark's inputs have passed.
	baseMark = "\x1ebase\n"
	// allCallsTimeout is EvalPlus's limit for a whole task, and referenceTimeout ours for its reference.
	allCallsTimeout  = time.Minute
	referenceTimeout = 10 * time.Minute
	// firstLook is the CPU time after which a reference stops at first. Few wrong replies pass the inputs up to there.
	firstLook = 100 * time.Millisecond
	// unknown is the digest of an input that the reference has not reached.
	unknown = "?"
)

// expectation is what the reference solution gives for a task's inputs: a digest of each result, and the
// seconds of CPU that the slow calls took, by their index.
type expectation struct {
	Digests string             `json:"digests"`
	Slow    map[string]float64 `json:"slow"`
}

// inputsGrader compares a function's results with those of the task's reference, as EvalPlus does.
func inputsGrader(task *datasets.Task, options Options) *Grader {
	function := task.Function
	if function == nil || function.Inputs == nil {
		return nil
	}
	options.Timeout = cmp.Or(options.Timeout, task.Timeout)
	grader := &Grader{
		Name: isolated, Instruct: instructFunction(function),
		Needs: Needs{Sandbox: Python, Memory: evaluatorMemory, Requires: pythonRequirements(readSource(function.Prefix + task.Reference).modules)},
		Grade: func(ctx context.Context, attempt *Attempt) (Score, error) {
			if !options.Fraction {
				if score, whole, err := compareUpTo(ctx, firstLook, task, attempt, options); err != nil || whole || score.Reward < 1 {
					return score, err
				}
			}
			score, _, err := compareUpTo(ctx, referenceTimeout, task, attempt, options)
			return score, err
		},
	}
	grader.offer(function.Offered)
	return grader.counting(options)
}

// compareUpTo grades by the original benchmark's inputs, and the others that the reference gets through in
// budget. whole says that those are all.
func compareUpTo(ctx context.Context, budget time.Duration, task *datasets.Task, attempt *Attempt, options Options) (score Score, whole bool, err error) {
	expected, err := expect(ctx, budget, task, attempt)
	if err != nil {
		return Score{}, false, err
	}
	score, err = attempt.InSandbox(ctx, func(sandbox *runner.Sandbox) (Score, error) {
		program := compareProgram(task, expected, attempt, options)
		result, err := sandbox.Python(ctx, program)
		return comparedScore(result, err, program.Timeout, options.Fraction)
	})
	return score, !strings.HasSuffix(expected.Digests, unknown), err
}

// callsRequest returns the request for a role that calls the function in code.
func callsRequest(role string, function *datasets.Function, code string) request {
	inputs := function.Inputs
	return request{
		Role: role, Workdir: workdir, EntryPoint: function.EntryPoint, Prefix: function.Prefix, Code: code, Whole: isWhole(code, function.EntryPoint),
		Calls: inputs.Calls, Base: inputs.Base, Tolerance: inputs.Tolerance, MBPP: inputs.MBPP,
	}
}

// expect runs the task's reference, unless that has been done in this snapshot before.
func expect(ctx context.Context, budget time.Duration, task *datasets.Task, attempt *Attempt) (expected expectation, err error) {
	reference := callsRequest("reference", task.Function, task.Reference)
	reference.Limit = budget.Seconds()
	input := reference.encode()
	text, err := attempt.Recall(ctx, input, func() (text []byte, err error) {
		_, err = attempt.InSandbox(ctx, func(sandbox *runner.Sandbox) (Score, error) {
			result, err := sandbox.Python(ctx, runner.Program{Input: input, Timeout: referenceTimeout, MaxOutput: 64 << 20})
			if broken, ok := policyBroke(err); ok {
				return Score{}, errors.New("the reference solution failed: " + broken.Output)
			} else if err == nil && result.ExitCode != exitPassed {
				err = errors.New("the reference solution failed: " + cmp.Or(lastLine(result.Stderr.Text()), "it did not end"))
			}
			text = []byte(result.Stdout.Text())
			return Score{}, err
		})
		return text, err
	})
	if err == nil {
		err = json.Unmarshal(text, &expected)
	}
	return expected, err
}

func compareProgram(task *datasets.Task, expected expectation, attempt *Attempt, options Options) runner.Program {
	candidate := callsRequest("called", task.Function, wantedOf(task.Function).extract(attempt.Reply))
	candidate.Seed, candidate.Limit, candidate.Slow = attempt.Seed, options.Timeout.Seconds(), expected.Slow
	judge := callsRequest("comparing", task.Function, task.Reference)
	judge.Digests, judge.Fraction = &expected.Digests, options.Fraction
	// The judge may run the reference again, and the candidate is not charged for that.
	timeout := max(options.Multiplier.Scale(allCallsTimeout), options.Timeout)
	for _, seconds := range expected.Slow {
		timeout += time.Duration(seconds * float64(time.Second))
	}
	return runner.Program{Input: candidate.encode(), Tests: judge.encode(), Timeout: max(timeout.Round(time.Second), time.Second), MaxOutput: maxGraderOutput}
}

func comparedScore(result runner.Result, err error, timeout time.Duration, fraction bool) (Score, error) {
	output, basePassed := strings.CutPrefix(result.Stdout.Text(), baseMark)
	score, isBroken := policyBroke(err)
	switch {
	case isBroken:
	case err != nil:
		return Score{}, err
	case result.TimedOut:
		score = Failed("timeout", fmt.Sprintf("timed out after %s", timeout))
	case result.ExitCode == exitBroken:
		return Score{}, errors.New(output)
	case result.ExitCode == exitPassed:
		score, basePassed = binary(true, ""), true
	default:
		score = partly(output, fraction)
		if _, cause, _ := strings.Cut(output, ": "); strings.HasPrefix(cause, "TimedOut:") {
			score.StopReason = "timeout"
		}
	}
	score.Scores["base"] = binary(basePassed, "").Reward
	return score, nil
}
