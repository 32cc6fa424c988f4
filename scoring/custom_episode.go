package scoring

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring/usercode"
)

// episodeGrader is customGrader for an episode that has a sandbox of its own, whose final files the grader sees. It runs
// as a task's verifier does. One that imports the tools' or the user's file runs in their process, to read their state.
func episodeGrader(task *datasets.Task, options Options) *Grader {
	files := options.UserFiles.All()
	shares := slices.ContainsFunc(files, func(f usercode.File) bool { return f.UsedBy(options.Source) })
	call := func(ctx context.Context, sandbox *runner.Sandbox, g usercode.Grading) (value string, result runner.Result, err error) {
		g.Grader, g.Task, g.Timeout = usercode.File{Name: graderFile, Source: options.Source}, task.Row, customTimeout(options)
		var host usercode.Host
		if len(files) > 0 {
			if host.Cell, err = sandbox.UserCode(ctx); err == nil && shares {
				return host.Grade(ctx, g)
			} else if err == nil {
				g.ChangedTask, err = host.ChangedTask(ctx)
			}
		}
		if err != nil {
			return "", result, err
		}
		return usercode.Verify(ctx, sandbox, g)
	}
	grader := &Grader{Name: "grader", Needs: Needs{Sandbox: Shared}}
	if shares {
		grader.Name = "grader_with_tools"
	}
	grader.Check = func(ctx context.Context, sandbox *runner.Sandbox) error {
		_, result, err := call(ctx, sandbox, usercode.Grading{})
		if bug, ok := errors.AsType[*usercode.BugError](err); ok {
			return fmt.Errorf("--grader does not load in the sandbox: %s", bug.Detail)
		} else if err == nil && result.ExitCode != 0 {
			return fmt.Errorf("--grader does not load in the sandbox, which needs python3, 3.8 or later: %s", result.Stdout.Text())
		}
		return nil
	}
	grader.Grade = func(ctx context.Context, attempt *Attempt) (Score, error) {
		messages, err := attempt.Messages()
		if err != nil {
			return Score{}, err
		}
		grading := usercode.Grading{Completion: DropUnfinished(attempt.Reply), Messages: messages, Seed: attempt.Seed, Trace: traceOf(attempt)}
		return attempt.InSandbox(ctx, func(sandbox *runner.Sandbox) (Score, error) {
			value, result, err := call(ctx, sandbox, grading)
			return underRules(grading.Trace, result, err, func() (Score, error) { return customScore(value, result, err) })
		})
	}
	return grader
}

// customScore reads how a call of the grader ended. value is its result as JSON, or empty if it gave none.
func customScore(value string, result runner.Result, err error) (Score, error) {
	output := lastBytes(result.Stdout.Text(), maxGraderOutput)
	if bug, ok := errors.AsType[*usercode.BugError](err); ok {
		return Score{Output: lastBytes(output+bug.Detail, maxGraderOutput)}, err
	}
	if score, err := unfinished(result, err, output); err != nil {
		return score, err
	}
	if value == "" {
		return binary(false, output), fmt.Errorf("%w: it exited with code %d", ErrNoReward, result.ExitCode)
	}
	score, err := parseCustom(value, output)
	if err != nil {
		err = &usercode.BugError{What: "the grader", Detail: err.Error()}
	}
	return score, err
}
