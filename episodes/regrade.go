package episodes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets"
)

// ungraded are the reasons for which a policy fails before anything is graded.
var ungraded = []string{"out_of_memory", "process_limit", "disk_full", "crashed", "policy_failed", "violation"}

func (ep *episode) regrading() bool { return ep.job.Parent != nil && ep.job.Parent.Regrade }

// ending returns how the record's policy ended, and whether it left anything to grade. The reason
// is empty if the harness failed first.
func (r *Record) ending(task *datasets.Task) (reason string, gradable bool) {
	reason = r.Episode.StopReason
	if r.Episode.Verdict == Error {
		event := r.lifecycleEvent(stopped)
		if event == nil {
			return "", false
		}
		reason = event.Detail
	}
	if task.Interactive == nil && len(r.Steps) > 0 {
		return "done", true
	}
	return reason, task.Interactive != nil && !slices.Contains(ungraded, reason) && (reason != "context_limit" || len(r.Steps) > 0)
}

// CheckRegrade says why a recorded episode cannot be graded again as an attempt at the task, if the
// record shows that: what it would be graded on is not what its policy did. replay is as in Parent.
func CheckRegrade(parent *Record, task *datasets.Task, settings Settings, replay bool) error {
	if _, gradable := parent.ending(task); !gradable {
		return nil
	}
	how := grading(task, settings)
	if task.Interactive == nil || how == gradedByRubric {
		if parent.lostStepText() {
			return errors.New("its text was redacted, and is no longer what the policy wrote")
		}
		return nil
	}
	last := lastRan(parent.Steps)
	from := last + 1
	for from > 0 && !regradesFrom(parent.Steps, from-1, how) {
		from--
	}
	switch {
	case from > last:
		return nil
	case replay:
		return parent.checkReplay(from)
	case parent.Steps[last].Snapshot == "":
		return errors.New("the run kept no checkpoints of it: pass --replay to run its steps again, or keep them next time with --checkpoints final")
	}
	return errors.New("its verifier ran beside processes, which a checkpoint on the container backend does not hold: " +
		"pass --replay to run its steps again, or next time use the gvisor or firecracker backend")
}

// regradesFrom reports whether a step's checkpoint holds all that the later steps and the grading
// can observe. Only a separate verifier, straight after it, sees nothing but files.
func regradesFrom(steps []Step, i int, grading string) bool {
	name := steps[i].Snapshot
	return name != "" && (!strings.HasSuffix(name, filesOnly) || grading == gradedSeparate && i == lastRan(steps))
}

// regrade stands in for the policy's part: it ends as the parent's did.
func (ep *episode) regrade(ctx context.Context) error {
	row := ep.parent.Episode
	reason, gradable := ep.parent.ending(ep.job.Task)
	switch {
	case !gradable && reason == "":
		return fmt.Errorf("the policy never finished, so there is nothing to grade: %s", row.Error)
	case !gradable:
		return forfeited{reason, errors.New(row.GraderOutput)}
	}
	if err := CheckRegrade(&ep.parent, ep.job.Task, ep.job.Settings, ep.job.Parent.Replay); err != nil {
		return fmt.Errorf("the episode cannot be graded again: %w", err)
	}
	ep.row.StopReason = reason
	if ep.job.Task.Interactive == nil || ep.row.Grading == gradedByRubric {
		return nil
	}
	if row.Environment != ep.row.Environment {
		ep.lifecycle("environment_changed", "it was "+row.Environment)
	}
	return ep.reachParent(ctx)
}
