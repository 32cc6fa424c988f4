package scoring

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/datasets/taskfiles"
	"github.com/reprise/reprise/runner"
)

// verifierGrader runs a task's tests/test.sh: beside the policy's processes, or separately, in a
// sandbox that gets only the declared artifacts or else the workspace.
func verifierGrader(task *datasets.Task, options Options) *Grader {
	declared := task.Interactive
	if declared == nil {
		return nil
	}
	grader := &Grader{Name: "shared", Needs: Needs{Sandbox: Shared}, Rules: declaredRules(declared.Trusts)}
	if declared.Separate {
		work := declared.Artifacts
		if len(work) == 0 {
			work = []string{declared.Workspace}
		}
		grader.Name = "separate"
		grader.Needs = Needs{Sandbox: Fresh, Image: declared.Verifier, Work: append(slices.Clip(work), "/logs/artifacts"), Exclusions: declared.Exclusions}
	}
	grader.Grade = func(ctx context.Context, attempt *Attempt) (Score, error) {
		network, granted, err := attempt.Network()
		if err != nil {
			return Score{}, err
		}
		v := verifier{
			files: task.Files(), env: datasets.Expand(granted, declared.Build.Env, declared.Verify.Env),
			user: declared.Verify.User, timeout: cmp.Or(options.VerifierTimeout, declared.Verify.Timeout), network: network, attempt: attempt,
			trace: traceOf(attempt),
		}
		if v.trace.Given, err = givenTests(declared); err != nil {
			return Score{}, err
		}
		if v.trajectory, err = attempt.Trajectory(); err != nil {
			return Score{}, err
		}
		v.trace.KeepsAgentLogs = v.trajectory.OfSolution
		v.readsOutput, v.replacesTests = namesStdoutFile(v.files), declared.Stage != "" && !declared.Separate
		if declared.Verifier != nil {
			v.files, v.env = nil, datasets.Expand(granted, declared.Verify.Env)
		}
		return attempt.InSandbox(ctx, func(sandbox *runner.Sandbox) (Score, error) { return v.verify(ctx, sandbox) })
	}
	return grader
}

// declaredRules reads a task's trusts, of which three paths stand for a rule of their own.
func declaredRules(trusts []string) (rules Rules) {
	for _, name := range trusts {
		switch name = path.Clean(name); name {
		case runner.TestsDir:
			rules.ReadTests = true
		case runner.RewardDir:
			rules.TestsWrite = true
		case "/":
			rules.Untraced = true
		default:
			rules.Trusts = append(rules.Trusts, name)
		}
	}
	return rules
}

// verifier is a task's tests/test.sh, and how to run it.
type verifier struct {
	// files are the task's. They are nil if the tests are in the sandbox's image.
	files   fs.FS
	env     []string
	user    string
	timeout time.Duration
	network *runner.Network
	trace   runner.Trace
	// readsOutput says that the tests look for their own output in stdoutFile.
	readsOutput bool
	// replacesTests leaves out what the image has in /tests, as Harbor does for a stage's shared verifier.
	replacesTests bool
	attempt       *Attempt
	trajectory    Trajectory
}

var tracedRules = map[runner.Rule]Rule{
	runner.OwnPrograms: OwnPrograms, runner.HiddenTests: HiddenTests, runner.OwnFiles: OwnFiles, runner.Traced: Traced, runner.Integrity: Integrity,
}

// verify runs the tests where no process of the policy's can see them, and reads their reward.
// If there is none, the error is ErrNoReward and the Score is what the policy gets if it is to blame.
func (v verifier) verify(ctx context.Context, sandbox *runner.Sandbox) (Score, error) {
	cell, result, err := v.run(ctx, sandbox)
	defer v.attempt.KeepVerifier(ctx, cell, result.Stdout) // Only once the reward has been read.
	result.Stdout = result.Stdout.Cut(2 * maxGraderOutput)
	return underRules(v.trace, result, err, func() (Score, error) { return outcome(ctx, cell, result, err) })
}

// outcome reads the reward of tests that ended with the given result and error.
func outcome(ctx context.Context, cell *runner.Cell, result runner.Result, err error) (Score, error) {
	output := result.Stdout.Text()
	if score, err := unfinished(result, err, output); err != nil {
		return score, err
	}
	score, err := readReward(ctx, cell)
	if _, broken := errors.AsType[runner.BrokenError](err); broken {
		return unfinished(result, err, output)
	}
	if errors.Is(err, ErrNoReward) {
		return binary(false, output), fmt.Errorf("%w (test.sh exited with code %d)", err, result.ExitCode)
	}
	score.Output = output
	return score, err
}

func (v verifier) run(ctx context.Context, sandbox *runner.Sandbox) (cell *runner.Cell, result runner.Result, err error) {
	if cell, err = sandbox.Verifier(ctx); err != nil {
		return nil, result, err
	}
	if err := cell.Connect(ctx, v.network); err != nil {
		return nil, result, err
	}
	if v.files != nil {
		tests := taskfiles.Pack(v.files, "tests")
		defer func() { _ = tests.Close() }()
		if v.replacesTests {
			err = cell.Replace(ctx, runner.TestsDir, tests)
		} else {
			err = cell.AddTests(ctx, tests)
		}
		if err != nil {
			return nil, result, err
		}
	}
	if err := v.trajectory.putAgentLogs(ctx, cell); err != nil {
		return nil, result, err
	}
	result, err = cell.Verify(ctx, runner.Command{
		Argv: v.command(), Env: v.env, User: v.user, Timeout: v.timeout, MaxOutput: v.attempt.MaxOutput(sandbox),
	}, v.trace)
	return cell, result, err
}

// command starts test.sh from a shell, as Harbor does. One that is a bash script is spared that shell's start.
func (v verifier) command() []string {
	const script = runner.TestsDir + "/test.sh"
	command := script
	if v.files == nil {
		command = "chmod +x " + script + " 2>/dev/null; " + script
	}
	if v.readsOutput {
		command = throughStdoutFile(command)
	}
	if command != script {
		return runner.Script(command)
	}
	text, _ := fs.ReadFile(v.files, "tests/test.sh") // If it cannot be read, the shell says why.
	if line, _, _ := strings.Cut(string(text), "\n"); line == "#!/bin/bash" || line == "#!/usr/bin/env bash" {
		return []string{script}
	}
	return runner.Script(script)
}
