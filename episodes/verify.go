package episodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring"
)

// testHooks are names that Python or pytest load unasked. A separate verifier keeps the task's own.
var testHooks = []string{
	"conftest.py*", "sitecustomize*", "usercustomize*", "__pycache__",
	"pytest", "_pytest", "pytest.py*", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml",
}

// prepareVerifier finds the snapshot that a separate verifier starts from.
func (ep *episode) prepareVerifier(ctx context.Context) (err error) {
	if slices.Contains(ep.work(), "/") {
		return errors.New("a separate verifier cannot be given the whole root: declare artifacts or a workspace")
	}
	if ep.verifier = ep.snapshot; ep.job.Task.Interactive.Verifier == nil {
		return nil
	}
	if ep.verifier, err = ep.build(ctx, verifierEnvironment(ep.job.Task, ep.job.Settings)); err != nil {
		return fmt.Errorf("building the verifier's environment: %w", inTask(ep.job.Task, err))
	}
	return nil
}

// work lists the paths that a separate verifier is given: the declared artifacts, or else the workspace.
func (ep *episode) work() []string {
	agent := ep.job.Task.Interactive
	paths := slices.Clone(agent.Artifacts)
	if len(paths) == 0 {
		paths = []string{cmp.Or(agent.Workspace, ep.snapshot.Workdir())}
	}
	for i, name := range paths {
		if !path.IsAbs(name) {
			name = path.Join(ep.snapshot.Workdir(), name)
		}
		paths[i] = path.Clean(name)
	}
	return append(paths, "/logs/artifacts")
}

// verify runs the task's tests on what the policy left in its box.
func (ep *episode) verify(ctx context.Context) (scoring.Score, error) {
	agent := ep.job.Task.Interactive
	network, granted, err := ep.network("verifier", ep.job.Settings.AllowVerifier)
	if err != nil {
		return scoring.Score{}, err
	}
	verifier := scoring.Verifier{
		Dir: agent.Dir, Env: expand(granted, agent.Build.Env, agent.Verify.Env),
		User: agent.Verify.User, Timeout: cmp.Or(ep.job.Settings.VerifierTimeout, agent.Verify.Timeout), Network: network,
	}
	if agent.Verifier != nil {
		verifier.Dir, verifier.Env = "", expand(granted, agent.Verify.Env)
	}
	sandbox := ep.box.Sandbox
	if agent.Separate {
		if sandbox, err = ep.restore(ctx, ep.verifier); err != nil {
			return scoring.Score{}, err
		}
		defer ep.release(sandbox)
		if err := ep.carryOver(ctx, sandbox); err != nil {
			return unverified(scoring.Score{}, fmt.Errorf("copying the work to the verifier: %w", err))
		}
		ep.closeBox()
	}
	return unverified(verifier.Verify(ctx, sandbox))
}

// unverified leaves it to the control to say whether the policy is why the tests could not be run.
// Otherwise a policy could turn its fail into an error, and so take it out of the mean.
func unverified(score scoring.Score, err error) (scoring.Score, error) {
	if broken, ok := errors.AsType[runner.BrokenError](err); ok {
		return scoring.Failed(string(broken), ""), fmt.Errorf("%w: %v", scoring.ErrNoReward, err)
	}
	if refused(err) && !errors.Is(err, scoring.ErrNoReward) && !errors.Is(err, scoring.ErrCounts) {
		return scoring.Failed("", ""), fmt.Errorf("%w: %v", scoring.ErrNoReward, err)
	}
	return score, gradingFault(err)
}

// carryOver copies the policy's work into a pristine sandbox.
func (ep *episode) carryOver(ctx context.Context, pristine *runner.Sandbox) error {
	to, err := pristine.Inspector(ctx)
	if err != nil {
		return err
	}
	from, err := ep.box.Inspector(ctx)
	if err != nil {
		return err
	}
	for _, name := range ep.work() {
		if err := to.Copy(ctx, from, name, testHooks); err != nil {
			return err
		}
	}
	return nil
}
