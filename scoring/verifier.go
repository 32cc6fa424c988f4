package scoring

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/datasets/taskfiles"
	"github.com/reprise/reprise/runner"
)

var errLinkedAgain = errors.New("was linked into the verifier's folders again while the tests ran")

// testHooks are the names that Python or pytest load unasked, which a separate verifier keeps as the
// task has them. A project's own package named pytest or _pytest is the policy's to change. Compiled
// files are taken from neither side, or they would keep a deleted package's folder in place.
var testHooks = []string{
	"conftest.py*", "sitecustomize*", "usercustomize*", "-__pycache__", "pytest.py*", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml",
	"+pytest", "+_pytest", "*-packages/pytest", "*-packages/_pytest",
}

// verifierGrader runs a task's tests/test.sh: beside the policy's processes, or separately, in a
// sandbox that gets only the declared artifacts or else the workspace.
func verifierGrader(task *datasets.Task, options Options) *Grader {
	declared := task.Interactive
	if declared == nil {
		return nil
	}
	grader := &Grader{Name: "shared", Needs: Needs{Sandbox: Shared}}
	if declared.Separate {
		work := declared.Artifacts
		if len(work) == 0 {
			work = []string{declared.Workspace}
		}
		grader.Name = "separate"
		grader.Needs = Needs{Sandbox: Fresh, Image: declared.Verifier, Work: append(slices.Clip(work), "/logs/artifacts"), Protected: testHooks}
	}
	grader.Grade = func(ctx context.Context, attempt *Attempt) (Score, error) {
		network, granted, err := attempt.Network()
		if err != nil {
			return Score{}, err
		}
		v := verifier{
			files: task.Files(), env: datasets.Expand(granted, declared.Build.Env, declared.Verify.Env),
			user: declared.Verify.User, timeout: cmp.Or(options.VerifierTimeout, declared.Verify.Timeout), network: network,
		}
		if declared.Verifier != nil {
			v.files, v.env = nil, datasets.Expand(granted, declared.Verify.Env)
		}
		return attempt.InSandbox(ctx, func(sandbox *runner.Sandbox) (Score, error) { return v.verify(ctx, sandbox) })
	}
	return grader
}

// verifier is a task's tests/test.sh, and how to run it.
type verifier struct {
	// files are the task's. They are nil if the tests are in the sandbox's image.
	files   fs.FS
	env     []string
	user    string
	timeout time.Duration
	network *runner.Network
}

// verify runs the tests where no process of the policy's can see them, and reads their reward.
// If there is none, the error is ErrNoReward and the Score is what the policy gets if it is to blame.
func (v verifier) verify(ctx context.Context, sandbox *runner.Sandbox) (Score, error) {
	cell, result, err := v.run(ctx, sandbox)
	output := result.Stdout.Text()
	if errors.Is(err, errLinkedAgain) {
		return Failed("violation", err.Error()), nil
	}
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
	script := runner.TestsDir + "/test.sh"
	if v.files == nil {
		script = "chmod +x " + script + " 2>/dev/null; " + script
	} else {
		tests := taskfiles.Pack(v.files, "tests")
		defer func() { _ = tests.Close() }()
		if err := cell.Put(ctx, runner.TestsDir, tests); err != nil {
			return nil, result, err
		}
	}
	links, err := cell.DropLinksInto(ctx, runner.TestsDir, runner.RewardDir)
	if err != nil {
		return nil, result, err
	}
	result, err = cell.Exec(ctx, runner.Command{
		Argv: runner.Script(script), Env: v.env, User: v.user, Timeout: v.timeout, MaxOutput: 2 * maxGraderOutput,
	})
	if err == nil && len(links) > 0 {
		var again []string
		again, err = cell.DropLinksInto(ctx, runner.TestsDir, runner.RewardDir)
		if i := slices.IndexFunc(again, func(link string) bool { return slices.Contains(links, link) }); i >= 0 {
			err = fmt.Errorf("%s %w", again[i], errLinkedAgain)
		}
	}
	return cell, result, err
}
