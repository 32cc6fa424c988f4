package episodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/scoring"
)

// An episode of a task with stages plays them one after another in one sandbox. Each stage is set up, gives
// its policy a new conversation, and is graded in place, so that what its verifier does to the files is
// there for the next, as under Harbor.
//
// The episode's recipe is always that of one stage, so the rest of the package need not know of the others.
// Each step names its stage, and progress.graded has the results of the stages that are over. Those two are
// the truth: a new sandbox gets the set-ups and verifiers between the steps again, and keeps the results.

// addStages resolves the stages of the recipe's task, if it has any.
func (r *Recipe) addStages(task *datasets.Task, settings Settings) {
	for _, declared := range task.Stages() {
		stage := Resolve(declared.Task, settings)
		stage.Environment, stage.Declared = r.Environment, declared
		r.Stages = append(r.Stages, stage)
		r.stagesRunScripts = r.stagesRunScripts || declared.Setup
	}
	for _, stage := range r.Stages {
		stage.stagesRunScripts = r.stagesRunScripts
	}
	if r.HasStages() {
		r.Prompt, r.Graders, r.FinalReward = r.Stages[0].Prompt, r.Stages[0].Graders, task.Interactive.FinalReward
	}
}

// HasStages reports whether the recipe is that of a whole task with stages.
func (r *Recipe) HasStages() bool { return len(r.Stages) > 0 }

// CheckClient refuses a task whose turns a client cannot bring, since it would never hear a later stage's prompt.
func (r *Recipe) CheckClient(taskID string) error {
	if r.HasStages() {
		return fmt.Errorf("task %q has stages ([[steps]]), each with its own instruction, so only a run or a rollout can play it", taskID)
	}
	return nil
}

// eachStage returns the recipes of the stages, or else the recipe itself.
func (r *Recipe) eachStage() []*Recipe {
	if r.HasStages() {
		return r.Stages
	}
	return []*Recipe{r}
}

// allGraders returns the graders of every stage.
func (r *Recipe) allGraders() (graders []*scoring.Grader) {
	for _, stage := range r.eachStage() {
		graders = append(graders, stage.Graders...)
	}
	return graders
}

// stageIndex returns the number of the stage with a name, or -1. A task without stages is one stage without a name.
func (r *Recipe) stageIndex(name string) int {
	return slices.IndexFunc(r.eachStage(), func(stage *Recipe) bool { return stage.Declared.Name == name })
}

func (ep *Episode) hasStages() bool { return ep.job.Recipe.HasStages() }

func (ep *Episode) stageOf(step *Step) int { return ep.job.Recipe.stageIndex(step.Stage) }

func (ep *Episode) inLastStage() bool { return ep.stage+1 >= len(ep.job.Recipe.Stages) }

// setStage makes a stage's recipe the episode's. It does nothing to the sandbox: see reachStage.
func (ep *Episode) setStage(stage int) {
	ep.mu.Lock() // The audit log describes the recipe, and a connection may be open.
	defer ep.mu.Unlock()
	ep.stage, ep.recipe = stage, ep.job.Recipe.eachStage()[stage]
	if ep.box != nil && ep.box.policy != nil && ep.hasStages() {
		ep.box.recipe = ep.recipe
		ep.box.policy.SetUser(ep.recipe.Act.User)
	}
}

// stageStart returns the numbers of the present stage's first step and first turn, which may be yet to come.
func (ep *Episode) stageStart() (step, turn int) {
	if ep.stage == 0 {
		return 0, 0
	}
	step = len(ep.steps)
	for step > 0 && ep.steps[step-1].Stage == ep.recipe.Declared.Name {
		step--
	}
	if step > 0 {
		turn = ep.steps[step-1].Turn + 1
	}
	return step, turn
}

// stagesOver reports whether the episode has stages, and none is left to play.
func (ep *Episode) stagesOver() bool {
	n := len(ep.graded)
	return n > 0 && (n == len(ep.job.Recipe.Stages) || ep.graded[n-1].Last)
}

// playStages plays and grades the stages that are left, and returns the score of them all.
func (ep *Episode) playStages(ctx context.Context) (scoring.Score, error) {
	for stage := len(ep.graded); !ep.stagesOver() && stage < len(ep.job.Recipe.Stages); stage++ {
		ep.setStage(stage)
		if err := ep.checkGradable(ctx); err != nil {
			return scoring.Score{}, err
		}
	}
	for !ep.stagesOver() {
		ep.setStage(len(ep.graded))
		ep.setGrading(ep.recipe.label())
		ep.lifecycle(stageBegan, ep.recipe.Declared.Name)
		ep.nameStage(ep.recipe.Declared.Name)
		ep.row.GradeMS = 0
		score, err := ep.playStage(ctx)
		if err := ep.checkHost(ctx); err != nil {
			return scoring.Score{}, err
		}
		err = ep.doubtCrash(ctx, err)
		if f := classify(err); f.blame == blamePolicy {
			score, ep.ended = scoring.Failed(f.reason, f.Error()), f.reason
		} else if err != nil {
			return score, err
		}
		if err := ep.endStage(ctx, score); err != nil {
			return scoring.Score{}, err
		}
	}
	return ep.sumStages(), nil
}

// playStage lets the policy work on the present stage, and grades that.
func (ep *Episode) playStage(ctx context.Context) (score scoring.Score, err error) {
	if ep.regrading() {
		return ep.regradeStage(ctx)
	}
	if err := ep.beginStage(ctx); err != nil {
		return score, err
	}
	if err := ep.play(ctx); err != nil {
		return score, err
	}
	if first, _ := ep.stageStart(); anyRan(ep.steps[first:]) { // A checkpoint is the state after a step, within its stage.
		if err := ep.checkpoint(ctx, checkpointFinal); err != nil {
			return score, err
		}
	}
	return ep.grade(ctx)
}

// beginStage gets the sandbox ready for the present stage. If the stage's set-up fails, that is the policy's
// fault only where it succeeds after the reference's earlier stages.
func (ep *Episode) beginStage(ctx context.Context) error {
	failure := ep.reachStage(ctx, ep.stage)
	setup, ok := errors.AsType[setupError](failure)
	if !ok || setup.stage != ep.recipe.Declared.Name {
		return failure
	}
	if errors.Is(setup.cause, errCrashed) {
		if doubt := ep.doubtCrash(ctx, errCrashed); !errors.Is(doubt, errCrashed) {
			return doubt
		}
	}
	c, err := ep.calibration(ctx, ep.recipe.Graders[0])
	if err := cmp.Or(err, ep.refuseDenied(c)); err != nil {
		return err
	}
	if ep.stage == 0 || c.Reference == nil && c.Untouched == nil {
		return failure
	}
	return policyFault(setupFailed, failure)
}

// endStage records the present stage's result. Once that is in the log, the stage is never graded again.
func (ep *Episode) endStage(ctx context.Context, score scoring.Score) error {
	if err := ep.flushArtifacts(ctx); err != nil {
		return err
	}
	result := ep.newStageResult(score)
	ep.graded, ep.ended, ep.boxVerified = append(ep.graded, result), "", true
	ep.noteStage(result)
	e := entry{Stage: &result}
	if last := lastRan(ep.steps); last >= 0 {
		e.Checkpoint = ep.steps[last].Snapshot
	}
	return ep.save(ctx, e)
}
