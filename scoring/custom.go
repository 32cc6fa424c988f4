package scoring

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/runner"
)

// Custom calls grade(task, completion) of the user's Python source, in a sandbox that has Warm
// loaded. It may return a number, a boolean or a dict of them. A grader that raises is an error;
// one that hangs, exits or wrecks the sandbox is ErrNoReward, since it may have run the completion.
func Custom(ctx context.Context, sandbox *runner.Sandbox, source string, task *datasets.Task, completion string, options Options) (Score, error) {
	input := request{Role: "grader", Seed: options.Seed, Workdir: workdir, Tests: source, Task: task.Row, Code: DropUnfinished(completion)}
	result, err := sandbox.Python(ctx, runner.Program{Input: input.encode(), Timeout: options.Timeout, MaxOutput: 1 << 20})
	output := lastBytes(result.Stderr.Text(), maxGraderOutput)
	if score, err := unfinished(result, err, output); err != nil {
		return score, err
	}
	switch result.ExitCode {
	case exitPassed:
	case exitBroken:
		return Score{Output: output}, fmt.Errorf("the grader failed: %s", lastLine(output))
	default:
		return binary(false, output), fmt.Errorf("%w: it exited with code %d", ErrNoReward, result.ExitCode)
	}
	var value any
	if err := json.Unmarshal([]byte(result.Stdout.Text()), &value); err != nil {
		return Score{Output: output}, fmt.Errorf("the grader returned %.100q, not a finite number", result.Stdout.Text())
	}
	score, err := fromJSON(value)
	if score.Output = output; err != nil {
		err = fmt.Errorf("the grader's result: %w", err)
	}
	return score, err
}

// CheckCustom loads the user's grader without calling it. If that fails, complaint says why.
func CheckCustom(ctx context.Context, sandbox *runner.Sandbox, source string) (complaint string, err error) {
	result, err := sandbox.Python(ctx, runner.Program{Input: request{Role: "grader", Workdir: workdir, Tests: source}.encode()})
	if err != nil || result.ExitCode != exitBroken {
		return "", err
	}
	trace := result.Stderr.Text()
	return strings.TrimSpace(trace[max(0, strings.Index(trace, `File "grader.py"`)):]), nil
}

// unfinished turns a grader's time-out or wreck into ErrNoReward, and passes other errors on.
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
