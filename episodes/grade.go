package episodes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring"
)

// grade has the recipe's graders score the episode as it stands.
func (ep *Episode) grade(ctx context.Context) (score scoring.Score, err error) {
	if len(ep.recipe.Graders) == 0 {
		return score, fmt.Errorf("task %q has nothing to be graded by", ep.job.Task.ID)
	}
	changedLocks, err := ep.endTurns(ctx)
	if err == nil {
		err = ep.checkLocks(ctx, changedLocks)
	}
	if err == nil {
		err = ep.logInspected(ctx)
	}
	if err != nil {
		return score, err
	}
	began, restoring := time.Now(), ep.row.RestoreMS
	defer func() { ep.row.GradeMS = milliseconds(time.Since(began)) - (ep.row.RestoreMS - restoring) }()
	// The main grader goes last, since it may end the policy's sandbox.
	for _, grader := range slices.Backward(ep.recipe.Graders) {
		extra := score
		if score, err = ep.gradeByRules(ctx, grader); err != nil {
			return score, err
		}
		score.Add(extra)
	}
	if score.Reward < 1 && ep.recipe.needs(sharesSandbox) {
		return score, ep.checkCell(ctx)
	}
	return score, nil
}

// endTurns cuts the policy's way out, records what it did to the files, and returns the locked paths that have changed.
func (ep *Episode) endTurns(ctx context.Context) (changedLocks []string, err error) {
	if !ep.recipe.hasPolicyCell() || ep.inspected {
		return nil, nil
	}
	if err := ep.openBox(ctx); err != nil {
		return nil, err
	}
	err = ep.collect(ctx)
	ep.box.policy.Disconnect()
	if err == nil {
		changedLocks, err = ep.inspect(ctx)
	}
	if !anyRan(ep.steps) && errors.As(err, new(runner.BrokenError)) { // The task's own services did it.
		return nil, startFault(err)
	}
	return changedLocks, err
}

// logInspected notes that only text is graded from here on, if that is so. If the judge is then away, a
// resume needs no sandbox and no replay.
func (ep *Episode) logInspected(ctx context.Context) error {
	if !ep.recipe.hasPolicyCell() || ep.inspected || ep.hasStages() || ep.recipe.needs(scoring.Needs.ReadsState) {
		return nil
	}
	ep.inspected = true
	e := entry{Inspected: ep.ended}
	if last := lastRan(ep.steps); last >= 0 {
		e.Checkpoint = ep.steps[last].Snapshot
	}
	return ep.save(ctx, e)
}

// attempt presents the episode to a grader, with the means that it needs.
func (ep *Episode) attempt(grader *scoring.Grader, rules scoring.Rules) *scoring.Attempt {
	attempt := &scoring.Attempt{
		Seed: ep.row.Seed, Rules: rules, Judge: ep.askJudge, Has: ep.has, Recall: ep.recall, Artifacts: ep.keeper(),
		WithPristine: ep.withPristine, WithWork: ep.withWork,
		InSandbox: func(ctx context.Context, grade func(*runner.Sandbox) (scoring.Score, error)) (scoring.Score, error) {
			score, err := ep.inSandbox(ctx, grader, grade)
			if grader.Needs.ReadsState() {
				return leaveToCalibration(score, err)
			}
			return score, err
		},
		Network: func() (*runner.Network, map[string]string, error) {
			return ep.network("verifier", ep.job.Settings.AllowVerifier)
		},
	}
	if last := ep.lastMainTurn(); last != nil && len(last.Calls) == 0 {
		attempt.Reply, attempt.CutOff, attempt.Reasoned = last.Message, last.CutOff(), last.Reasoning != ""
	}
	attempt.Trajectory = func() (scoring.Trajectory, error) { return ep.trajectory(attempt.Reply) }
	attempt.Messages = func() (json.RawMessage, error) { return ep.messages(ep.steps) }
	first, _ := ep.stageStart()
	for _, s := range ep.steps[first:] {
		step := scoring.Step{Message: s.Message, Tool: s.Tool, Arguments: s.Arguments, Output: s.Output, ExitCode: s.ExitCode, ByAgent: s.Agent != ""}
		if s.IsReply() && s.Agent == "" {
			step.User, step.Output, step.ExitCode = s.Output, "", nil
		}
		attempt.Steps = append(attempt.Steps, step)
	}
	return attempt
}

func (ep *Episode) askJudge(ctx context.Context, prompt string) (reply string, err error) {
	if ep.job.Judge == nil {
		return "", errors.New("the task is graded by a rubric, and the run has no judge")
	}
	ep.idle(ctx, func() { reply, err = ep.job.Judge(ctx, prompt) })
	if errors.Is(err, policy.ErrContextLimit) {
		err = fmt.Errorf("%w: %w", scoring.ErrTooLong, err)
	}
	return reply, err
}

// inSandbox calls grade with the sandbox that the grader needs.
func (ep *Episode) inSandbox(ctx context.Context, grader *scoring.Grader, grade func(*runner.Sandbox) (scoring.Score, error)) (scoring.Score, error) {
	if ep.gradingBox != nil {
		return grade(ep.gradingBox)
	}
	if grader.Needs.ReadsState() {
		if ep.crashStands {
			return scoring.Score{}, errCrashed
		}
		if err := ep.reachStage(ctx, ep.stage); err != nil {
			return scoring.Score{}, err
		}
	}
	if grader.Needs.Sandbox == scoring.Shared {
		return grade(ep.box.Sandbox)
	}
	sandbox, err := ep.restore(ctx, cmp.Or(ep.gradingImages[grader], ep.snapshot))
	if err != nil {
		return scoring.Score{}, err
	}
	defer func() {
		if ep.gradingBox == nil {
			ep.noteCleanup(sandbox.Close())
		}
	}()
	if grader.Needs.ReadsState() {
		if err := ep.copyWork(ctx, grader.Needs, sandbox); err != nil {
			return scoring.Score{}, fmt.Errorf("copying the work to the verifier: %w", err)
		}
	}
	if !grader.Extra && ep.inLastStage() {
		if ep.closeBox(); grader.Needs.ReadsState() {
			ep.gradingBox = sandbox
		}
	}
	return grade(sandbox)
}

// leaveToCalibration turns an error that the policy's files or processes may have caused into ErrNoReward.
// Otherwise a policy could turn its fail into an error, and so take it out of the mean.
func leaveToCalibration(score scoring.Score, err error) (scoring.Score, error) {
	f := classify(err)
	sorted := f.retry || errors.Is(err, scoring.ErrNoReward) || errors.Is(err, scoring.ErrGuarded) || errors.Is(err, scoring.ErrCounts)
	if !sorted && (f.blame == blamePolicy || isRefusal(err)) {
		return scoring.Failed(f.reason, ""), fmt.Errorf("%w: %v", scoring.ErrNoReward, err)
	}
	return score, err
}

// work returns the absolute paths that a grader is given from the policy's sandbox.
func (ep *Episode) work(needs scoring.Needs) (paths []string) {
	for _, name := range needs.Work {
		if !path.IsAbs(name) {
			name = path.Join(ep.snapshot.Workdir(), name)
		}
		paths = append(paths, path.Clean(name))
	}
	return paths
}

// copyWork copies the policy's work into a grader's sandbox.
func (ep *Episode) copyWork(ctx context.Context, needs scoring.Needs, sandbox *runner.Sandbox) error {
	to, err := sandbox.Inspector(ctx)
	if err != nil {
		return err
	}
	from, err := ep.box.Inspector(ctx)
	if err != nil {
		return err
	}
	for i, name := range ep.work(needs) {
		if exclusion := needs.Exclusions[needs.Work[i]]; exclusion != nil {
			err = to.CopyFromExcept(ctx, from, name, exclusion.Matches)
		} else {
			err = to.CopyFrom(ctx, from, name)
		}
		if err != nil {
			return err
		}
	}
	return ep.copyServiceFiles(ctx, to)
}
