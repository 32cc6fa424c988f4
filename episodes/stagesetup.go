package episodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/reprise/reprise/datasets/taskfiles"
	"github.com/reprise/reprise/runner"
)

// probeInterval is the longest wait between two tries of a stage's health check.
const probeInterval = 200 * time.Millisecond

// setupError says that a stage's files, its setup.sh or its health check failed. The task may be broken, or
// the policy may have left the sandbox so in an earlier stage. It hides its cause, whose blame does not apply.
type setupError struct {
	stage string
	cause error
}

func (e setupError) Error() string {
	return fmt.Sprintf("setting up the stage %q: %v", e.stage, e.cause)
}

// placeBox notes how far through the stages the sandbox is, if it is in the state that the given steps left.
func (ep *Episode) placeBox(steps []Step) {
	ep.boxStages, ep.boxVerified = 0, false
	if last := lastRan(steps); last >= 0 {
		ep.boxStages = ep.stageOf(&steps[last]) + 1
	}
}

// reachStage opens the box, makes a stage the present one, and does to the sandbox all that comes before
// that stage's first step and has not been done: the earlier stages' verifiers, and the set-ups.
func (ep *Episode) reachStage(ctx context.Context, stage int) error {
	if err := ep.openBox(ctx); err != nil || !ep.hasStages() {
		return err
	}
	defer ep.setStage(stage)
	for ep.boxStages <= stage {
		if ep.boxStages > 0 && !ep.boxVerified {
			ep.setStage(ep.boxStages - 1)
			if err := ep.repeatVerifier(ctx); err != nil {
				return err
			}
		}
		ep.setStage(ep.boxStages)
		if err := ep.setUpStage(ctx); err != nil {
			return err
		}
		ep.boxStages, ep.boxVerified = ep.boxStages+1, false
	}
	return nil
}

// repeatVerifier does to the sandbox what grading the present stage does to it, and drops the score.
func (ep *Episode) repeatVerifier(ctx context.Context) error {
	err := ep.collect(ctx)
	ep.box.policy.Disconnect()
	for _, grader := range ep.recipe.Graders {
		if err != nil || !sharesSandbox(grader.Needs) {
			continue
		}
		attempt := ep.attempt(grader, ep.ownRules(grader))
		attempt.Artifacts = nil
		var c *calibration
		if c, err = ep.storedCalibration(ctx, ep.calibrationKey(grader)); c != nil {
			attempt.Rules = c.Rules
		}
		if err == nil {
			_, err = grader.Grade(ctx, attempt)
		}
	}
	if f := classify(err); f.retry || f.blame == blameRun {
		return err
	}
	return ctx.Err() // Any other fault has had its say in the stage's result, or shows in the next set-up.
}

// setUpStage gets the sandbox ready for the present stage's first step. None of it counts as the policy's work or time.
func (ep *Episode) setUpStage(ctx context.Context) error {
	for _, part := range []func(context.Context) error{ep.handOver, ep.copyStageFiles, ep.awaitStageHealth} {
		err := part(ctx)
		if isRefusal(err) || errors.As(err, new(runner.BrokenError)) {
			return setupError{ep.recipe.Declared.Name, err}
		} else if err != nil {
			return lostSandbox("setting up a stage", err)
		}
	}
	_, _, err := ep.box.Changes(ctx, 0) // Later changes count from here.
	if isRefusal(err) {
		return nil // Listing the stage's changes will say so.
	}
	return sandboxFault("listing changed files", err)
}

// handOver gives a later stage's policy its way out again, empty folders for logs and artifacts, and a new shell.
func (ep *Episode) handOver(ctx context.Context) error {
	if ep.stage == 0 {
		return nil
	}
	cell := ep.box.policy
	cell.Disconnect()
	network, _, err := ep.network("agent", ep.job.Settings.Allow)
	if err == nil {
		ep.box.network, err = network, cell.Connect(ctx, network)
	}
	for _, dir := range []string{"/logs/agent", "/logs/artifacts"} {
		if err == nil {
			err = cell.Replace(ctx, dir, taskfiles.Folders())
		}
	}
	if err != nil {
		return err
	}
	return cell.EndShell(ctx)
}

// copyStageFiles copies the stage's workdir/ into the workdir, and runs the setup.sh among them.
func (ep *Episode) copyStageFiles(ctx context.Context) error {
	const folder, script = "workdir", "setup.sh"
	if _, err := fs.Stat(ep.recipe.Files, folder); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	files := taskfiles.Pack(ep.recipe.Files, folder)
	defer func() { _ = files.Close() }()
	if err := ep.box.policy.Put(ctx, ep.snapshot.Workdir(), files); err != nil {
		return fmt.Errorf("copying its files: %w", err)
	}
	text, err := fs.ReadFile(ep.recipe.Files, path.Join(folder, script))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	err = ep.runScript(ctx, []string{"bash", path.Join(ep.snapshot.Workdir(), script)}, ep.recipe.Build.Timeout)
	// After the first stage, what the policy has left can ask for a host that is down. Only the script's own hosts then count.
	_, failure := ep.box.network.Trouble()
	if down, ok := errors.AsType[outageError](failure); ok && (ep.stage == 0 || strings.Contains(string(text), down.host())) {
		err = down
	}
	if err != nil {
		return fmt.Errorf("%s: %w", script, err)
	}
	return nil
}

// awaitStageHealth tries the stage's health check for as long as Harbor would, though more often.
func (ep *Episode) awaitStageHealth(ctx context.Context) error {
	check := ep.recipe.Declared.Healthcheck
	if check == nil {
		return nil
	}
	began, tries := time.Now(), 0
	_, err := backoff.Retry(ctx, func() (any, error) {
		err := ep.runScript(ctx, runner.Script(check.Command), check.Timeout)
		tries++
		if !isRefusal(err) || tries >= check.Retries && time.Since(began) >= check.StartPeriod+time.Duration(check.Retries-1)*check.Interval {
			return nil, backoff.Permanent(err)
		}
		return nil, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(min(check.Interval, probeInterval))), backoff.WithMaxElapsedTime(0))
	if err != nil {
		return fmt.Errorf("the health check %q: %w", check.Command, err)
	}
	return nil
}

// runScript runs one of the task's own scripts as the policy's user. It is an error if that does not succeed.
func (ep *Episode) runScript(ctx context.Context, argv []string, timeout time.Duration) error {
	return scriptFailure(ep.box.policy.Exec(ctx, runner.Command{
		Argv: argv, Env: ep.box.env(), Timeout: cmp.Or(timeout, defaultStepTimeout), MaxOutput: maxScriptOutput,
	}))
}
