package episodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise/reprise/episodes/internal/models"
	"github.com/reprise/reprise/scoring"
)

var (
	// broken are the stop reasons of a policy that has broken its sandbox.
	broken = []string{"out_of_memory", "process_limit", "disk_full", crashed}
	// ungraded are the reasons for which a policy fails before anything is graded.
	ungraded = slices.Concat(broken, []string{"policy_failed", "violation"})
)

func (ep *Episode) regrading() bool { return ep.job.Parent != nil && ep.job.Parent.Regrade }

// ending returns how the record's policy ended, and whether it left anything to grade. The reason
// is empty if the harness failed first.
func (r *Record) ending(recipe *Recipe) (reason string, gradable bool) {
	reason = r.Episode.StopReason
	if event := r.lifecycleEvent(stopped); event != nil {
		reason = event.Detail
	} else if r.Episode.Verdict == Error {
		return "", false
	}
	if !recipe.Converses() && len(r.Steps) > 0 {
		return cmp.Or(string(models.EndingOf(r.Steps[len(r.Steps)-1].FinishReason)), "done"), true
	}
	return reason, recipe.Converses() && !slices.Contains(ungraded, reason) && (reason != "context_limit" || len(r.Steps) > 0)
}

// CheckRegrade says why a recorded episode cannot be graded again by the job's recipe, if the record
// shows that: what it would be graded on is not what its policy did. The job has a Parent.
func CheckRegrade(parent *Record, job *Job) error {
	recipe := job.recipe()
	ends, err := parent.atStageEnds(recipe)
	for stage := 0; err == nil && stage < len(ends); stage++ {
		err = checkRegrade(&ends[stage], recipe.eachStage()[stage], job.Parent.Replay)
	}
	return err
}

// checkRegrade is CheckRegrade for one stage, and the record as it was at that stage's end.
func checkRegrade(parent *Record, recipe *Recipe, replay bool) error {
	if _, gradable := parent.ending(recipe); !gradable {
		return nil
	}
	if !recipe.needs(scoring.Needs.ReadsState) || recipe.TakesPatch() && !anyRan(parent.Steps) {
		if parent.lostStepText() {
			return errors.New("its text was redacted, and is no longer what the policy wrote")
		}
		return nil
	}
	last := lastRan(parent.Steps)
	from := last + 1
	for from > 0 && !regradesFrom(parent.Steps, from-1, recipe) {
		from--
	}
	switch {
	case from > last:
		return nil
	case replay || parent.lacksUsableCheckpoint(recipe):
		return parent.checkReplay(from)
	case parent.Steps[last].Snapshot == "":
		return errors.New("the run kept no checkpoints of it: pass --replay to run its steps again, or keep them next time with --checkpoints final")
	}
	return errors.New("its verifier ran beside processes, which a checkpoint on the container backend does not hold: " +
		"pass --replay to run its steps again, or next time use the gvisor or firecracker backend")
}

// regradesFrom reports whether a step's checkpoint holds all that the later steps and the grading
// can observe. Only a grader in another sandbox, straight after it, sees nothing but files.
func regradesFrom(steps []Step, i int, recipe *Recipe) bool {
	name := steps[i].Snapshot
	return name != "" && (!strings.HasSuffix(name, filesOnly) || !recipe.seesProcesses() && i == lastRan(steps))
}

// regrade stands in for the policy's part: it ends as the parent's did, and in the same state.
func (ep *Episode) regrade(ctx context.Context) error {
	row := ep.parent.Episode
	if _, err := ep.parent.stageResults(ep.job.Recipe); err != nil {
		return fmt.Errorf("the episode cannot be graded again: %w", err)
	}
	reason, gradable := ep.parent.ending(ep.recipe)
	switch {
	case !gradable && reason == "":
		return fmt.Errorf("the policy never finished, so there is nothing to grade: %s", row.Error)
	case !gradable:
		return policyFault(reason, errors.New(row.GraderOutput))
	}
	if err := checkRegrade(&ep.parent, ep.recipe, ep.job.Parent.Replay); err != nil {
		return fmt.Errorf("the episode cannot be graded again: %w", err)
	}
	ep.ended = reason
	if !ep.recipe.needs(scoring.Needs.ReadsState) {
		return nil
	}
	if row.Environment != ep.row.Environment {
		ep.lifecycle("environment_changed", "it was "+row.Environment)
	}
	return ep.reachParent(ctx)
}
