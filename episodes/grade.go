package episodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring"
)

// Values of the grading column.
const (
	gradedIsolated = "isolated"
	gradedOfficial = "official"
	gradedByAnswer = "answer"
	gradedByGrader = "grader"
	gradedByRubric = "rubric"
	gradedShared   = "shared"
	gradedSeparate = "separate"
)

// defaultGraderTimeout limits a user's grader where the run does not.
const defaultGraderTimeout = time.Minute

// testHooks are names that Python or pytest load unasked. A separate verifier keeps the task's own.
var testHooks = []string{
	"conftest.py*", "sitecustomize*", "usercustomize*", "pytest.py*", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "__pycache__",
}

func grading(task *datasets.Task, settings Settings) string {
	switch {
	case settings.Grader != "":
		return gradedByGrader
	case rubric(task, settings) != "":
		return gradedByRubric
	case task.Agent != nil && task.Agent.Separate:
		return gradedSeparate
	case task.Agent != nil:
		return gradedShared
	case task.Answer != nil:
		return gradedByAnswer
	case task.Function != nil && settings.Grading == gradedOfficial:
		return gradedOfficial
	}
	return gradedIsolated
}

func (ep *episode) grade(ctx context.Context) (scoring.Score, error) {
	task := ep.job.Task
	if task.Agent != nil {
		if err := ep.openBox(ctx); err != nil {
			return scoring.Score{}, err
		}
		if err := ep.inspect(ctx); err != nil {
			return scoring.Score{}, err
		}
	}
	began, restoring := time.Now(), ep.row.RestoreMS
	defer func() { ep.row.GradeMS = milliseconds(time.Since(began)) - (ep.row.RestoreMS - restoring) }()
	var reply string
	if n := len(ep.Turns); n > 0 && len(ep.Turns[n-1].Calls) == 0 {
		reply = ep.Turns[n-1].Message
	}
	switch ep.row.Grading {
	case gradedByAnswer:
		return scoring.Answer(task, reply), nil
	case gradedByRubric:
		return scoring.Rubric(ctx, ep.job.Judge, rubric(task, ep.job.Settings), task.Prompt, ep.transcript())
	case gradedShared, gradedSeparate:
		return withControl(func() (scoring.Score, error) { return ep.verify(ctx) }, func() (scoring.Score, error) {
			ep.closeBox()
			ep.lifecycle("control", "grading the untouched start")
			if err := ep.openBox(ctx); err != nil {
				return scoring.Score{}, err
			}
			return ep.verify(ctx)
		})
	}
	return withControl(
		func() (scoring.Score, error) { return ep.gradeReply(ctx, reply) },
		func() (scoring.Score, error) { return ep.gradeReply(ctx, "") },
	)
}

// withControl decides who is to blame for a missing reward. If grading an attempt that did nothing
// gives one, the policy broke the grader, and fails. If not, the grader is broken.
func withControl(grade, control func() (scoring.Score, error)) (scoring.Score, error) {
	score, err := grade()
	if !errors.Is(err, scoring.ErrNoReward) {
		return score, err
	}
	switch _, controlErr := control(); {
	case controlErr == nil:
		score.Output += fmt.Sprintf("\n[%v; it gives one for an attempt that does nothing, so this attempt broke it]", err)
		return score, nil
	case errors.As(controlErr, new(lostSandbox)):
		return score, controlErr
	}
	return score, fmt.Errorf("%w, nor does it give one for an attempt that does nothing", err)
}

// gradeReply runs a reply's code, or the user's grader, in a sandbox of its own.
func (ep *episode) gradeReply(ctx context.Context, reply string) (score scoring.Score, err error) {
	sandbox, err := ep.restore(ctx, ep.snapshot)
	if err != nil {
		return score, err
	}
	defer ep.release(sandbox)
	task, settings := ep.job.Task, ep.job.Settings
	options := scoring.Options{Seed: ep.row.Seed, Official: ep.row.Grading == gradedOfficial}
	if settings.Grader != "" {
		options.Timeout = cmp.Or(settings.Timeout, defaultGraderTimeout)
		score, err = scoring.Custom(ctx, sandbox, settings.Grader, task, reply, options)
	} else {
		options.Timeout = cmp.Or(settings.Timeout, task.Timeout)
		score, err = scoring.Code(ctx, sandbox, task, reply, options)
	}
	return score, gradingFault(err)
}

// gradingFault marks the errors that a fresh sandbox may cure.
func gradingFault(err error) error {
	if errors.Is(err, runner.ErrKilled) {
		return lostSandbox{err}
	}
	return err
}

// verify runs the task's tests on what the policy left in its box.
func (ep *episode) verify(ctx context.Context) (scoring.Score, error) {
	agent := ep.job.Task.Agent
	network, granted, err := ep.network("verifier", ep.job.Settings.AllowVerifier)
	if err != nil {
		return scoring.Score{}, err
	}
	verifier := scoring.Verifier{
		Dir: agent.Dir, Env: expand(granted, agent.Build.Env, agent.Verify.Env),
		User: agent.Verify.User, Timeout: agent.Verify.Timeout, Network: network,
	}
	sandbox, snapshot := ep.box.Sandbox, ep.snapshot
	if agent.Verifier != nil {
		verifier.Dir, verifier.Env = "", expand(granted, agent.Verify.Env)
		if snapshot, err = ep.build(ctx, verifierEnvironment(ep.job.Task, ep.job.Settings)); err != nil {
			return scoring.Score{}, fmt.Errorf("building the verifier's environment: %w", err)
		}
	}
	if agent.Separate {
		if sandbox, err = ep.restore(ctx, snapshot); err != nil {
			return scoring.Score{}, err
		}
		defer ep.release(sandbox)
		if err := ep.carryOver(ctx, sandbox); err != nil {
			return scoring.Score{}, sandboxFault("copying the work to the verifier", err)
		}
	}
	score, err := verifier.Verify(ctx, sandbox)
	return score, gradingFault(err)
}

// carryOver copies the declared artifacts, or else the workspace, into a pristine sandbox.
func (ep *episode) carryOver(ctx context.Context, pristine *runner.Sandbox) error {
	agent := ep.job.Task.Agent
	paths := agent.Artifacts
	if len(paths) == 0 {
		paths = []string{cmp.Or(agent.Workspace, ep.snapshot.Workdir())}
	}
	from, err := ep.box.Inspector(ctx)
	if err != nil {
		return err
	}
	to, err := pristine.Inspector(ctx)
	if err != nil {
		return err
	}
	for _, name := range append(slices.Clone(paths), "/logs/artifacts") {
		if !path.IsAbs(name) {
			name = path.Join(ep.snapshot.Workdir(), name)
		}
		if path.Clean(name) == "/" {
			return errors.New("a separate verifier cannot be given the whole root: declare artifacts or a workspace")
		}
		if err := to.Copy(ctx, from, name, testHooks); err != nil {
			return err
		}
	}
	return nil
}

// transcript is what a judge is shown of the attempt.
func (ep *episode) transcript() any {
	type line struct {
		Message   string `json:"message,omitempty"`
		Tool      string `json:"tool,omitempty"`
		Arguments string `json:"arguments,omitempty"`
		Output    string `json:"output,omitempty"`
		ExitCode  *int   `json:"exit_code,omitempty"`
	}
	lines := []line{}
	for _, step := range ep.Steps {
		lines = append(lines, line{step.Message, step.Tool, step.Arguments, step.Output, step.ExitCode})
	}
	return lines
}
