package episodes

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/reprise/reprise/scoring"
)

// Lifecycle events of stages, from which a branch and a regrading learn how the stages went.
const (
	// stageBegan names a stage that is played, and takes back any result of it and of those after it.
	stageBegan = "stage_start"
	// stageEnded gives a stageResult as JSON.
	stageEnded = "stage_end"
)

func (ep *Episode) noteStage(result stageResult) {
	result.Output, result.Spent = "", 0
	detail, _ := json.Marshal(result) // Rewards are finite.
	ep.lifecycle(stageEnded, string(detail))
}

// recordedStage is a stage's result, and the number of the event that gives it.
type recordedStage struct {
	stageResult
	event int
}

// stageResults returns those of the record that stand, in order. It fails if the record's stages are not the recipe's.
func (r *Record) stageResults(recipe *Recipe) (results []recordedStage, err error) {
	for _, step := range r.Steps {
		if recipe.stageIndex(step.Stage) < 0 {
			return nil, fmt.Errorf("step %d was taken in the stage %q, which the task does not have", step.Step, step.Stage)
		}
	}
	for i, e := range r.Events {
		if e.Kind != "lifecycle" || e.Target != stageBegan && e.Target != stageEnded {
			continue
		}
		result := recordedStage{stageResult{Stage: e.Detail}, i}
		if e.Target == stageEnded {
			if err := json.Unmarshal([]byte(e.Detail), &result.stageResult); err != nil {
				return nil, fmt.Errorf("the event %s: %w", stageEnded, err)
			}
		}
		stage := recipe.stageIndex(result.Stage)
		if stage < 0 || stage > len(results) {
			return nil, fmt.Errorf("the stage %q is not where it was among the task's stages", result.Stage)
		}
		if results = results[:stage]; e.Target == stageEnded {
			results = append(results, result)
		}
	}
	return results, nil
}

// inheritStages takes over the results of the stages that a branch's parent had ended before the step that it goes on from.
func (ep *Episode) inheritStages() error {
	steps := ep.parent.Steps
	if !ep.hasStages() || ep.regrading() || len(steps) == 0 {
		return nil
	}
	results, err := ep.parent.stageResults(ep.job.Recipe)
	if err != nil {
		return fmt.Errorf("the parent: %w", err)
	}
	stage := ep.stageOf(&steps[len(steps)-1])
	if len(results) < stage {
		return fmt.Errorf("the parent has no result for the stage %q", ep.job.Recipe.Stages[len(results)].Declared.Name)
	}
	for _, result := range results[:stage] {
		result.Output, result.GradeMS = "[graded in the parent]", 0
		ep.graded = append(ep.graded, result.stageResult)
	}
	return nil
}

// atStageEnds returns the record as it was at the end of each stage that its policy was given, as if the episode had ended there.
func (r *Record) atStageEnds(recipe *Recipe) ([]Record, error) {
	results, err := r.stageResults(recipe)
	if err != nil || !recipe.HasStages() {
		return []Record{*r}, err
	}
	var ends []Record
	for stage, result := range results {
		end := Record{Episode: r.Episode, Steps: r.Steps}
		end.Episode.Verdict, end.Episode.StopReason, end.Episode.GradeMS = Fail, result.Ended, result.GradeMS
		if later := slices.IndexFunc(r.Steps, func(s Step) bool { return recipe.stageIndex(s.Stage) > stage }); later >= 0 {
			end.Steps = r.Steps[:later]
		}
		if redaction := r.lifecycleEvent(stepsRedacted); redaction != nil {
			end.Events = append(end.Events, *redaction)
		}
		end.Events = append(end.Events, r.Events[:result.event+1]...)
		ends = append(ends, end)
	}
	if r.Episode.Verdict == Error && len(ends) < len(recipe.Stages) { // It may have failed only in grading the next.
		ends = append(ends, *r)
	}
	return ends, nil
}

// regradeStage grades what the parent's policy had done by the end of the present stage.
func (ep *Episode) regradeStage(ctx context.Context) (score scoring.Score, err error) {
	ends, err := ep.parent.atStageEnds(ep.job.Recipe)
	if err != nil {
		return score, fmt.Errorf("the episode cannot be graded again: %w", err)
	}
	neverAsked := fmt.Errorf("the policy was never given the stage %q, which now follows", ep.recipe.Declared.Name)
	if ep.stage >= len(ends) {
		return score, neverAsked
	}
	ep.inheritChanges() // Those of every stage, while the whole parent is at hand.
	whole, steps, turns := ep.parent, ep.steps, ep.turns
	defer func() { ep.parent, ep.steps, ep.turns = whole, steps, turns }()
	ep.parent, ep.turns = ends[ep.stage], nil
	if ep.steps = steps[:len(ep.parent.Steps)]; len(ep.steps) > 0 {
		ep.turns = turns[:ep.steps[len(ep.steps)-1].Turn+1]
	}
	ep.closeBox()
	if err := ep.regrade(ctx); err != nil {
		return score, err
	}
	ep.placeBox(ep.steps)
	if ep.recipe.needs(scoring.Needs.ReadsState) || ep.ended == setupFailed {
		if err := ep.beginStage(ctx); err != nil {
			return score, err
		}
	}
	if ep.ended == setupFailed {
		ep.ended = ""
		return score, neverAsked
	}
	return ep.grade(ctx)
}

// ByStage returns a record for each stage in which the policy took a step, with only that stage's steps. Each is
// one conversation. The record of a task without stages is returned as it is.
func (r *Record) ByStage() (parts []Record) {
	for start, end := 0, 1; end <= len(r.Steps); end++ {
		if end == len(r.Steps) || r.Steps[end].Stage != r.Steps[start].Stage {
			parts, start = append(parts, Record{Episode: r.Episode, Steps: r.Steps[start:end], Events: r.Events}), end
		}
	}
	if parts == nil {
		return []Record{*r}
	}
	return parts
}
