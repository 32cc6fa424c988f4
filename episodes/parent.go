package episodes

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
)

// Parent is the recorded episode that a job starts from.
type Parent struct {
	// Load returns its record, with the steps that the job takes over and no others.
	Load func() (Record, error)
	// Regrade grades what those steps did, and asks no policy for more.
	Regrade bool
	// Replay lets the steps be run again where no checkpoint holds their outcome.
	Replay bool
}

// errNoCheckpoint is the error of a job that may not replay.
var errNoCheckpoint = errors.New("this host's cache has no checkpoint of that state for this backend, image and limits: " +
	"make the run with --checkpoints, or pass --replay to run the recorded steps again")

// ungraded are the reasons for which a policy fails before anything is graded.
var ungraded = []string{"out_of_memory", "process_limit", "disk_full", "crashed", "policy_failed", "violation"}

// Lifecycle events that later episodes read.
const (
	// stopped says that the policy had ended before the harness failed.
	stopped = "stopped"
	// inheritedEffect marks a step that must not be replayed, for a branch of a branch.
	inheritedEffect = "inherited_effect"
)

// inherit takes over the parent's steps, and the turns that they came from.
func (ep *episode) inherit() error {
	if ep.job.Parent == nil {
		return nil
	}
	parent, err := ep.job.Parent.Load()
	if err != nil {
		return err
	}
	ep.parent, ep.row.ParentEpisodeID = parent, parent.Episode.EpisodeID
	if ep.job.Parent.Regrade {
		ep.row.Attempt, ep.row.Seed = parent.Episode.Attempt, parent.Episode.Seed
	} else {
		ep.row.ParentStep = new(len(parent.Steps) - 1)
	}
	ep.rewind()
	return nil
}

// rewind forgets all of the episode's own turns and steps. The parent's tokens stay its own.
func (ep *episode) rewind() {
	ep.progress = progress{Events: ep.Events}
	for _, step := range ep.parent.Steps {
		step.EpisodeID, step.InputTokens, step.OutputTokens = ep.row.EpisodeID, 0, 0
		if step.Turn >= len(ep.Turns) {
			ep.Turns = append(ep.Turns, policy.Turn{
				Message: step.Message, Reasoning: step.Reasoning, FinishReason: step.FinishReason, Version: step.PolicyVersion,
			})
		}
		if turn := &ep.Turns[len(ep.Turns)-1]; step.Tool != "" || step.Arguments != "" {
			turn.Calls = append(turn.Calls, policy.Call{ID: step.ToolCallID, Tool: step.Tool, Arguments: step.Arguments, Result: step.result()})
		}
		ep.Steps = append(ep.Steps, step)
	}
	ep.inherited = len(ep.Turns)
}

// reachParent puts the episode in the state after the steps that it took over.
func (ep *episode) reachParent(ctx context.Context) error {
	count := len(ep.parent.Steps)
	from, err := ep.enterCheckpoint(ctx, count)
	if err != nil || !anyRan(ep.Steps[from:count]) {
		return err
	}
	if !ep.job.Parent.Replay {
		return errNoCheckpoint
	}
	if ep.lastEffect() >= from {
		return errors.New("the steps cannot be replayed: one used the network or an approval")
	}
	ep.lifecycle("replay", fmt.Sprintf("steps %d to %d of the parent", from, count-1))
	divergence, err := ep.replay(ctx, from, count)
	if divergence != "" {
		return errors.New(divergence)
	}
	return err
}

// lastEffect returns the last inherited step that used the network or an approval, or -1.
func (ep *episode) lastEffect() int {
	last := -1
	for _, e := range ep.parent.Events {
		effect := e.Decision == decision(true) || e.Kind == "lifecycle" && e.Target == inheritedEffect
		if effect && e.Step != nil && *e.Step < len(ep.parent.Steps) {
			last = max(last, *e.Step)
		}
	}
	return last
}

// regrade stands in for the policy's part: it ends as the parent's did.
func (ep *episode) regrade(ctx context.Context) error {
	row := ep.parent.Episode
	reason := row.StopReason
	if row.Verdict == Error {
		i := slices.IndexFunc(ep.parent.Events, func(e Event) bool { return e.Kind == "lifecycle" && e.Target == stopped })
		if i < 0 {
			return fmt.Errorf("the policy never finished, so there is nothing to grade: %s", row.Error)
		}
		reason = ep.parent.Events[i].Detail
	}
	single := ep.job.Task.Agent == nil
	switch {
	case single && len(ep.Steps) > 0:
		ep.row.StopReason = "done"
		return nil
	case single || slices.Contains(ungraded, reason) || reason == "context_limit" && len(ep.Steps) == 0:
		return forfeited{reason, errors.New(row.GraderOutput)}
	}
	if row.Environment != ep.row.Environment {
		ep.lifecycle("environment_changed", "it was "+row.Environment)
	}
	ep.row.StopReason = reason
	return ep.reachParent(ctx)
}

// InParent puts a sandbox in the state that job.Parent leaves, and calls use with the policy's cell
// and variables. Nothing is graded or recorded.
func (e *Engine) InParent(ctx context.Context, job Job, use func(cell *runner.Cell, env []string) error) error {
	ep := e.newEpisode(job)
	defer ep.closeBox()
	if err := ep.inherit(); err != nil {
		return err
	}
	for _, next := range []func(context.Context) error{ep.prepare, ep.reachParent, ep.openBox} {
		if err := next(ctx); err != nil {
			return err
		}
	}
	return use(ep.box.policy, ep.box.env)
}

func anyRan(steps []Step) bool {
	return slices.ContainsFunc(steps, func(step Step) bool { return step.ran() })
}
