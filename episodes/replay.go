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
	"github.com/reprise/reprise/scoring/usercode"
)

const (
	// maxPause is the longest that a replay waits between two steps for the policy's background jobs.
	maxPause = 5 * time.Minute
	// servicePause is the longest that it waits, after the last step, for the task's own services.
	servicePause = 5 * time.Second
	// jobInterval is how often it looks whether the jobs have ended.
	jobInterval = 50 * time.Millisecond
)

// errDiverged says that a replay does not lead to the state that the policy's own steps left.
var errDiverged = errors.New("the steps cannot be replayed")

// catchUp finds the snapshots, and brings a new sandbox to where the steps so far left the last one.
// Where that state cannot be had back, it takes back the turns that were made in it, so that the
// policy is asked again. Without mayAskAgain, as for a client, the error is then errDiverged.
func (ep *Episode) catchUp(ctx context.Context, mayAskAgain bool) error {
	if ep.caughtUp {
		return nil
	}
	err := ep.prepare(ctx)
	if err == nil && ep.regrading() && !ep.hasStages() { // Each stage is caught up with by itself.
		err = ep.regrade(ctx)
	}
	for err == nil && !ep.regrading() {
		var keep int
		var obstacle string
		if keep, obstacle, err = ep.retrace(ctx); obstacle == "" {
			break
		}
		if !mayAskAgain {
			return fmt.Errorf("%w: %s", errDiverged, obstacle)
		}
		ep.closeBox()
		ep.lifecycle("restart", obstacle)
		ep.rewind(keep)
		ep.log.results, ep.log.steps, ep.row.Resumed = nil, len(ep.steps), ep.row.Resumed && keep > 0
		if ep.lost == 0 { // A lost sandbox has been counted already.
			ep.row.Retries++
		}
		err = ep.save(ctx, entry{Restart: true, Keep: keep})
	}
	ep.caughtUp = err == nil
	return err
}

// retrace goes on from the last checkpoint, and replays the steps after it. If it cannot, it says
// why, and how many of the episode's own turns are still good.
func (ep *Episode) retrace(ctx context.Context) (keep int, obstacle string, err error) {
	inheritedSteps, from := len(ep.parent.Steps), 0
	switch {
	case ep.log.inexact: // What the policy saw comes back with the replay, but what it wrote does not.
		if keep := slices.IndexFunc(ep.turns[ep.inherited:], isRedacted); keep >= 0 {
			return keep, "a recorded turn was redacted on another host", nil
		}
		ep.inspected = false
	case ep.inspected || ep.stagesOver():
		return 0, "", nil
	case anyRan(ep.steps[inheritedSteps:]) && ep.snapshot.KeepsMemory(): // Any other checkpoint lacks processes.
		if from, err = ep.enterCheckpoint(ctx, len(ep.steps)); err != nil {
			return 0, "", err
		}
	}
	if ep.lastEffect() >= from {
		return 0, "a step had an effect outside the sandbox, or needed approval", nil
	}
	if from < inheritedSteps {
		ep.closeBox()
		if err := ep.reachParent(ctx); err != nil {
			return 0, "", err
		}
		from = inheritedSteps
	}
	step, obstacle, err := ep.replay(ctx, from, len(ep.steps), ep.ranUntil)
	if obstacle != "" { // The step's own turn was chosen before the policy saw its result.
		keep = max(0, step.Turn-ep.inherited+1)
	}
	return keep, obstacle, err
}

func isRedacted(turn policy.Turn) bool {
	text := turn.Message + turn.Reasoning + string(turn.Native)
	for _, call := range turn.Calls {
		text += call.Tool + call.Arguments
	}
	return strings.Contains(text, redact.Mark)
}

// replay runs some of the recorded steps again, and then lets background jobs run as they did until the
// given moment. If one does not give what the policy saw, the
// sandbox is not in that policy's state, and replay returns the step and how it differed.
func (ep *Episode) replay(ctx context.Context, from, to int, until time.Time) (step *Step, difference string, err error) {
	defer ep.attachResults()
	defer ep.setStage(ep.stage)
	ep.placeBox(ep.steps[:from])
	if ep.hasAgent() {
		return ep.replayAgent(ctx, from, to)
	}
	for i := from; i < to; i++ {
		if at := ep.row.ParentStep; at != nil && i == *at+1 {
			if err := ep.beginOwnChanges(ctx); err != nil {
				return nil, "", err
			}
		}
		if err := ep.listTools(ctx); err != nil {
			return nil, "", err
		}
		step = &ep.steps[i]
		if !step.ran() {
			continue
		}
		action, obstacle := ep.replayedAction(step)
		if obstacle != "" {
			return step, fmt.Sprintf("step %d %s, and so cannot be replayed", i, obstacle), nil
		}
		if before, difference, err := ep.pause(ctx, ep.steps[:i], step.StartedAt, 0); difference != "" || err != nil {
			return before, difference, err
		}
		if err := ep.reachStage(ctx, ep.stageOf(step)); err != nil {
			return nil, "", err
		}
		if err := ep.auditStep(step, "replay", step.Arguments, nil, ""); err != nil {
			return nil, "", err
		}
		left := noTimeLimit
		if step.TimedOut {
			left = time.Duration(step.DurationMS * float64(time.Millisecond))
		}
		seen, err := ep.execute(ctx, i, action, left)
		switch {
		case err != nil && classify(err).blame != blamePolicy && !errors.Is(err, usercode.ErrLost):
			return nil, "", err
		case err != nil || seen.TimedOut != step.TimedOut || step.ExitCode != nil && seen.ExitCode != *step.ExitCode:
			return step, fmt.Sprintf("step %d ended differently when it was replayed", i), nil
		case seen.Output != step.Output && ep.job.Redactor.String(seen.Output) != step.Output:
			return step, fmt.Sprintf("step %d printed something else when it was replayed, so this is not the state that the policy saw", i), nil
		}
		step.Output = seen.Output // The record may have had it redacted.
	}
	return ep.pause(ctx, ep.steps[:to], until, servicePause)
}

// replayedAction returns the action of a step that ran, or else what keeps it from running again.
func (ep *Episode) replayedAction(step *Step) (a action, obstacle string) {
	if step.IsReply() && ep.recipe.UserFiles.User.Source == "" {
		return a, "was answered by a --user file that this run lacks"
	} else if step.IsReply() {
		return ep.respond(step), ""
	}
	a, err := ep.parse(step)
	if err != nil {
		return a, "is no call that these tools take"
	}
	if needed, err := ep.needsApproval(a); needed || err != nil {
		return a, "needs approval"
	}
	return a, ""
}

// pause gives the jobs that replayed steps have left in the background the time that they first had,
// between the last of those steps and a moment: a build may have ended, or a server begun to listen,
// while the policy was thinking. It returns early once they have all ended, though in a task with
// services not before forServices. Its results are those of replay.
func (ep *Episode) pause(ctx context.Context, replayed []Step, moment time.Time, forServices time.Duration) (last *Step, difference string, err error) {
	if !anyRan(replayed) {
		return nil, "", nil
	}
	last = &replayed[lastRan(replayed)]
	since := last.StartedAt.Add(time.Duration(last.DurationMS * float64(time.Millisecond)))
	for _, e := range slices.Concat(ep.parent.Events, ep.recordSoFar().Events) { // No job ran while the episode had no worker.
		if e.Kind == "lifecycle" && (e.Target == "start" || e.Target == "resume") && e.Time.After(since) && e.Time.Before(moment) {
			since = e.Time
		}
	}
	for began := time.Now(); time.Since(began) < moment.Sub(since); {
		running, err := ep.hasJobs(ctx)
		switch waited := time.Since(began); {
		case classify(err).blame == blamePolicy:
			return last, fmt.Sprintf("the jobs of step %d broke the sandbox when it was replayed", last.Step), nil
		case err != nil || !running && (!ep.recipe.hasServices() || waited >= forServices):
			return nil, "", err
		case waited > maxPause:
			return last, fmt.Sprintf("jobs ran in the background for over %v after step %d, and a replay waits no longer", maxPause, last.Step), nil
		default:
			ep.idle(ctx, func() { time.Sleep(min(jobInterval, moment.Sub(since)-waited)) })
		}
	}
	return nil, "", nil
}

// hasJobs reports whether the policy's steps have left any process running.
func (ep *Episode) hasJobs(ctx context.Context) (bool, error) {
	if ep.box == nil || ep.box.policy == nil {
		return false, nil
	}
	running, err := ep.box.policy.HasJobs(ctx)
	return running, sandboxFault("looking for processes", err)
}

// rewind takes back all but the first keep of the episode's own turns, and the steps of the last of
// those, which are then carried out again. What was paid for stays in ep.discarded.
func (ep *Episode) rewind(keep int) {
	ep.mu.Lock() // A connection of the closed sandbox may still be ending.
	defer ep.mu.Unlock()
	turns, steps, spent := ep.inherited+keep, len(ep.parent.Steps), clocks{}
	for steps < len(ep.steps) && ep.steps[steps].Turn < turns-1 {
		steps++
	}
	if keep > 0 {
		spent = ep.spentAtTurn[keep-1]
	} else {
		ep.effectsUntil, ep.log.redacted, ep.log.inexact = 0, false, false
	}
	ranUntil := ep.ranUntil
	if steps < len(ep.steps) {
		ranUntil = ep.steps[steps].StartedAt
	}
	graded := ep.graded // The stage of the last turn that is kept is open again.
	if i := slices.IndexFunc(ep.steps, func(s Step) bool { return s.Turn >= turns-1 }); turns == 0 {
		graded = nil
	} else if i >= 0 {
		graded = graded[:min(len(graded), ep.stageOf(&ep.steps[i]))]
	}
	if keep > 0 {
		ep.turns[turns-1].User = ""
	}
	ep.begun, ep.discarded = steps, append(ep.discarded, ep.turns[turns:]...)
	ep.progress = progress{turns: ep.turns[:turns], steps: ep.steps[:steps], spent: spent, spentAtTurn: ep.spentAtTurn[:keep], graded: graded, ranUntil: ranUntil}
	ep.attachResults()
}

// attachResults gives each call of each turn the result of its step, or none if it has no step yet, and each reply its user's answer.
func (ep *Episode) attachResults() {
	next := 0
	for number := range ep.turns {
		calls := slices.Clone(ep.turns[number].Calls) // A fork shares them with its parent.
		for next < len(ep.steps) && ep.steps[next].Turn < number {
			next++
		}
		if len(calls) == 0 && next < len(ep.steps) && ep.steps[next].Turn == number {
			ep.turns[number].User = ep.steps[next].UserMessage()
		}
		for i := range calls {
			calls[i].Result = nil
			if next+i < len(ep.steps) && ep.steps[next+i].Turn == number {
				calls[i].Result = ep.steps[next+i].result()
			}
		}
		ep.turns[number].Calls = calls
	}
}
