package episodes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/internal/redact"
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
	// Unscored says that a person only looks at the state. A checkpoint's files then do, even though
	// the task's services are started on them anew.
	Unscored bool
}

// noCheckpoint is the error of a job that may not replay its parent's steps.
func noCheckpoint(steps []Step) error {
	advice := "make the run with --checkpoints, or pass"
	if last := lastRan(steps); last >= 0 && steps[last].Snapshot != "" {
		advice = "the one that the run kept is elsewhere, was deleted or is damaged; pass"
	}
	return fmt.Errorf("this host's cache has no checkpoint of that state for this backend, image and limits: %s --replay to run the recorded steps again", advice)
}

// Lifecycle events that later episodes read.
const (
	// stopped says that the policy had ended before the harness failed, or its grading found a violation.
	stopped = "stopped"
	// inheritedEffect marks a step that must not be replayed, for a branch of a branch.
	inheritedEffect = "inherited_effect"
	// checkpointSkipped says that a sandbox's files could not be packed.
	checkpointSkipped = "checkpoint_skipped"
	// checkpointBroken says that a checkpoint was passed over, as one that it builds on is damaged or missing.
	checkpointBroken = "checkpoint_broken"
	// stepsRedacted says that the recorded steps are not what the policy wrote and saw.
	stepsRedacted = "redacted"
)

// inherit takes over the parent's steps, and the turns that they came from.
func (ep *Episode) inherit() error {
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
	for _, step := range parent.Steps {
		step.EpisodeID, step.InputTokens, step.OutputTokens = ep.row.EpisodeID, 0, 0 // The parent's tokens stay its own.
		if step.Turn >= len(ep.turns) {
			ep.turns = append(ep.turns, policy.Turn{
				Message: step.Message, Reasoning: step.Reasoning, FinishReason: step.FinishReason, Model: step.Model, Version: step.PolicyVersion,
				Thread: step.Thread,
			})
		}
		if turn := &ep.turns[len(ep.turns)-1]; step.IsReply() {
			turn.User = step.Output
		} else {
			turn.Calls = append(turn.Calls, policy.Call{ID: step.ToolCallID, Tool: step.Tool, Arguments: step.Arguments, Result: step.result()})
		}
		ep.steps = append(ep.steps, step)
	}
	ep.inherited = len(ep.turns)
	return ep.inheritAgent()
}

// inheritEffects marks the last step that used the network or an approval in the episode that this
// one has its steps from, so that a replay of this one is refused as well.
func (ep *Episode) inheritEffects(from *Record) {
	if step := from.lastOutsideStep(); step >= 0 {
		ep.event(Event{Step: &step, Source: "system", Kind: "lifecycle", Target: inheritedEffect})
	}
}

// inheritChanges gives a regrading its parent's file changes, once.
func (ep *Episode) inheritChanges() {
	isChange := func(e Event) bool { return e.Kind == fileChange }
	if slices.ContainsFunc(ep.recordSoFar().Events, isChange) {
		return
	}
	for _, event := range ep.parent.Events {
		if isChange(event) {
			ep.event(event)
		}
	}
}

// reachParent puts the episode in the state after the steps that it took over.
func (ep *Episode) reachParent(ctx context.Context) error {
	count := len(ep.parent.Steps)
	from, err := ep.enterCheckpoint(ctx, count)
	unpackable := errors.Is(err, runner.ErrUnpackable)
	if unpackable {
		from, err = 0, nil
	}
	if err != nil || !anyRan(ep.steps[from:count]) {
		return err
	}
	passedOver := (ep.cannotBranchFromFiles() || !ep.hasParentsFiles()) &&
		slices.ContainsFunc(ep.parent.Steps, func(step Step) bool { return step.Snapshot != "" })
	if !ep.job.Parent.Replay && !unpackable && !passedOver && !ep.parent.lacksUsableCheckpoint(ep.recipe) {
		if broken := ep.recordSoFar().lifecycleEvent(checkpointBroken); broken != nil {
			return fmt.Errorf("%s: pass --replay to run the recorded steps again", broken.Detail)
		}
		return noCheckpoint(ep.parent.Steps)
	}
	if err := ep.parent.checkReplay(from); err != nil {
		return err
	}
	ep.lifecycle("replay", fmt.Sprintf("steps %d to %d of the parent", from, count-1))
	var until time.Time // A branch's jobs go on while its own policy thinks.
	if events := ep.parent.Events; ep.regrading() && len(events) > 0 {
		until = events[len(events)-1].Time.Add(-time.Duration(ep.parent.Episode.GradeMS * float64(time.Millisecond)))
	}
	_, difference, err := ep.replay(ctx, from, count, until)
	if difference != "" {
		return errors.New(difference)
	}
	if err != nil {
		return err
	}
	return ep.beginOwnChanges(ctx)
}

// IsOver reports whether the policy had nothing more to do after the record's steps, which may be only the first of its episode's.
func (r *Record) IsOver() bool {
	last := &r.Steps[len(r.Steps)-1]
	if last.Agent == "" {
		return last.IsReply() && last.Output == ""
	}
	return len(r.Steps) == r.Episode.Steps && r.lifecycleEvent(agentEnded) != nil
}

// Broke reports whether the last of the record's steps is the one that broke its episode's sandbox.
func (r *Record) Broke() bool {
	last := &r.Steps[len(r.Steps)-1]
	return len(r.Steps) == r.Episode.Steps && slices.Contains(broken, r.Episode.StopReason) && !last.IsReply() && !last.ran()
}

// lacksUsableCheckpoint reports whether the record's run kept checkpoints, but its backend could not
// keep this episode's whole state: the task has services, or the files could not be packed. No flag
// of the user's would have helped, so the steps are replayed without being asked for.
func (r *Record) lacksUsableCheckpoint(recipe *Recipe) bool {
	last := lastRan(r.Steps)
	return r.lifecycleEvent(checkpointSkipped) != nil || last >= 0 && strings.HasSuffix(r.Steps[last].Snapshot, withoutServices) ||
		last >= 0 && strings.HasSuffix(r.Steps[last].Snapshot, filesOnly) && recipe.needsMemory()
}

// checkReplay says why the record's steps cannot be run again from one on, if they cannot.
func (r *Record) checkReplay(from int) error {
	if r.lastOutsideStep() >= from {
		return fmt.Errorf("%w: one used the network or an approval", errDiverged)
	}
	if slices.ContainsFunc(r.Steps[from:], func(step Step) bool { return r.lostText(step.Arguments) }) {
		return fmt.Errorf("%w: one was redacted", errDiverged)
	}
	return nil
}

// lostText reports whether one of the record's texts had something taken out of it. A policy may
// write the mark itself, but only since format 2 does an event tell the two apart.
func (r *Record) lostText(text string) bool {
	return strings.Contains(text, redact.Mark) && (r.Episode.TaskDigest == "" || r.lifecycleEvent(stepsRedacted) != nil)
}

// lostStepText is lostText for all that the record's policy wrote and saw.
func (r *Record) lostStepText() bool {
	return slices.ContainsFunc(r.Steps, func(s Step) bool { return r.lostText(s.Message + s.Arguments + s.Output) })
}

// lifecycleEvent returns the record's first event of a stage, or nil.
func (r *Record) lifecycleEvent(stage string) *Event {
	if i := slices.IndexFunc(r.Events, func(e Event) bool { return e.Kind == "lifecycle" && e.Target == stage }); i >= 0 {
		return &r.Events[i]
	}
	return nil
}

// lastOutsideStep returns the last of the record's steps that used the network or an approval, or -1.
func (r *Record) lastOutsideStep() int {
	last := -1
	for _, e := range r.Events {
		effect := e.Decision == decision(true) || e.Kind == "lifecycle" && e.Target == inheritedEffect
		if effect && e.Step != nil && *e.Step < len(r.Steps) {
			last = max(last, *e.Step)
		} else if effect && e.Step == nil && e.Source == "agent" { // A process that some step left in the background.
			last = len(r.Steps) - 1
		}
	}
	return last
}

// InParent puts a sandbox in the state that job.Parent leaves, and calls use with the policy's cell
// and variables. Nothing is graded or recorded.
func (e *Engine) InParent(ctx context.Context, job Job, use func(cell *runner.Cell, env []string) error) error {
	ep := e.newEpisode(job)
	defer ep.closeBox()
	err := ep.inherit()
	if err == nil {
		err = ep.try(ctx, ep.openBox)
	}
	if err != nil {
		return err
	}
	return use(ep.box.policy, ep.box.env())
}
