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
	"github.com/reprise/reprise/scoring/usercode"
)

// defaultCustomTimeout limits a user's grader where the run does not.
const defaultCustomTimeout = time.Minute

// graderFile is what tracebacks call the user's grader.
const graderFile = "grader.py"

func customTimeout(options Options) time.Duration {
	return cmp.Or(options.Timeout, options.Multiplier.Scale(defaultCustomTimeout))
}

// customGrader calls grade(task, completion) of the user's Python source.
func customGrader(task *datasets.Task, options Options) *Grader {
	if options.Source == "" {
		return nil
	} else if options.HasSandbox {
		return episodeGrader(task, options)
	}
	return &Grader{
		Name: "grader", Needs: Needs{Sandbox: Python},
		Check: func(ctx context.Context, sandbox *runner.Sandbox) error {
			return checkCustom(ctx, sandbox, options.Source)
		},
		Grade: func(ctx context.Context, attempt *Attempt) (Score, error) {
			input := request{Role: "grader", Seed: attempt.Seed, Workdir: workdir, Tests: options.Source, Task: task.Row, Code: DropUnfinished(attempt.Reply)}
			if strings.Contains(options.Source, "messages") {
				var err error
				if input.Messages, err = attempt.Messages(); err != nil {
					return Score{}, err
				}
			}
			return attempt.InSandbox(ctx, func(sandbox *runner.Sandbox) (Score, error) {
				return gradeCustom(ctx, sandbox, input, customTimeout(options))
			})
		},
	}
}

// gradeCustom reads what the user's function returns: a number, a boolean or a dict of them. A
// grader that raises is an error. One that hangs, exits or breaks the sandbox is ErrNoReward, since
// it may have run the completion.
func gradeCustom(ctx context.Context, sandbox *runner.Sandbox, input request, timeout time.Duration) (Score, error) {
	result, err := sandbox.Python(ctx, runner.Program{Input: input.encode(), Timeout: timeout, MaxOutput: 1 << 20})
	output := lastBytes(result.Stderr.Text(), maxGraderOutput)
	if score, err := unfinished(result, err, output); err != nil {
		return score, err
	}
	switch result.ExitCode {
	case exitPassed:
	case exitBroken:
		return Score{Output: output}, &usercode.BugError{What: "the grader", Detail: output[max(0, strings.Index(output, "Traceback (most")):]}
	default:
		return binary(false, output), fmt.Errorf("%w: it exited with code %d", ErrNoReward, result.ExitCode)
	}
	return parseCustom(result.Stdout.Text(), output)
}

// parseCustom reads the JSON of what the user's function has returned. output is what it printed.
func parseCustom(text, output string) (Score, error) {
	var value any
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		return Score{Output: output}, fmt.Errorf("the grader returned %.100q, not a finite number", text)
	}
	score, err := fromJSON(value)
	if score.Output = output; err != nil {
		err = fmt.Errorf("the grader's result: %w", err)
	}
	return score, err
}

// checkCustom loads the user's grader without calling it. A fault of the sandbox is not the
// grader's, and is left for the episodes to meet.
func checkCustom(ctx context.Context, sandbox *runner.Sandbox, source string) error {
	result, err := sandbox.Python(ctx, runner.Program{Input: request{Role: "grader", Workdir: workdir, Tests: source}.encode()})
	if err != nil || result.ExitCode != exitBroken {
		return nil
	}
	trace := result.Stderr.Text()
	return fmt.Errorf("--grader does not load in the sandbox: %s", strings.TrimSpace(trace[max(0, strings.Index(trace, `File "grader.py"`)):]))
}

// unfinished turns a grader's timeout or broken sandbox into ErrNoReward, and passes other errors on.
func unfinished(result runner.Result, err error, output string) (Score, error) {
	if broken, ok := errors.AsType[runner.BrokenError](err); ok {
		return Failed(string(broken), output), fmt.Errorf("%w: %s", ErrNoReward, broken.Error())
	}
	if err == nil && result.TimedOut {
		return Failed("timeout", output), fmt.Errorf("%w: it timed out", ErrNoReward)
	}
	return Score{}, err
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return lastBytes(text[strings.LastIndexByte(text, '\n')+1:], 300)
}
