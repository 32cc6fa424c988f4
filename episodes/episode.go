package episodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring"
)

// sandboxTries is how many sandboxes an episode may lose to the harness before it is an error.
const sandboxTries = 3

// ErrOver says that an Episode takes no more steps. It can still be graded.
var ErrOver = errors.New("the episode is over")

// Episode is one attempt at one task, from its opening to its record. It is the only life cycle: a
// run, a branch, a regrading and every route of the service drive it, and differ only in where its
// turns come from (a Policy, a Parent's record, or a client's calls of Take).
//
// An episode is open until it has a StopReason: the policy is done, a budget is spent, or there is a
// fault. It is then over, and can only be graded. Finish or Abandon closes it, releases its sandboxes
// and returns its Record, and must be the last call. The job's Grant stays the caller's to release.
//
// The turns and steps are the truth, and the sandbox is only their effect. When the sandbox is lost,
// or the episode is taken up from its Log by another worker, the next piece of work first brings a new
// sandbox to the same state: see try and catchUp.
//
// Its methods are for one goroutine at a time. A context that ends during one leaves the episode over.
type Episode struct {
	engine *Engine
	job    Job
	row    Row
	// recipe is the job's, or in a task with stages that of the stage with this number.
	recipe *Recipe
	stage  int

	progress
	// discarded holds the turns that were paid for and then taken back. The row still counts their tokens.
	discarded []policy.Turn
	// parent is the zero Record unless the job has one. Its turns are the first inherited of turns.
	parent    Record
	inherited int
	log       logState
	artifacts artifactSet
	// agentModel is the name by which an installed agent knows its model, once one has started here or in the parent.
	agentModel string
	// listing is set once the recipe's toolsets have been listed.
	listing *toolsetListing
	// rehearsing marks an episode of the reference or of nobody that calibrates a task.
	rehearsing bool
	// fault, once set, ends the episode.
	fault error

	// snapshot is the start of the task's sandboxes, and gradingImages that of each grader that has its own.
	snapshot      *runner.Snapshot
	gradingImages map[*scoring.Grader]*runner.Snapshot
	// box is nil until the policy is first asked to act, and origin is the checkpoint that a fork's came from.
	box    *Box
	origin *forkPoint
	// boxStages counts the stages that have been set up in box, and boxVerified says that the last one's verifier has run there.
	boxStages   int
	boxVerified bool
	// gradingBox takes the place of box once the policy's work has been copied to the main grader's own sandbox.
	gradingBox *runner.Sandbox
	// caughtUp says that the snapshots are prepared, and that box, or a new one if it is nil, is in the
	// state that the steps left. lost counts the sandboxes that have been lost.
	caughtUp bool
	lost     int
	// hasCrashed says that a crash has been doubted, and crashStands that no sandbox could be given the work again.
	hasCrashed, crashStands bool

	// mu guards the rest, which the proxy's goroutines touch.
	mu     sync.Mutex
	events []Event
	// current is the step under way, if any, and begun counts the steps that have begun.
	current *int
	begun   int
	// effectsUntil counts the steps up to the last that had an effect outside the sandbox or was approved.
	effectsUntil int
	dropped      atomic.Int64
	auditFault   error
}

// progress is a policy's turns, and what came of them.
type progress struct {
	turns []policy.Turn
	steps []Step
	// spent counts against the budgets, and spentAtTurn is what it was as each of the episode's own turns arrived.
	spent       clocks
	spentAtTurn []clocks
	// graded holds the results of the stages that are over. The rest is about the stage that follows them.
	graded []stageResult
	// ended is the stop reason, once the policy has one. inspected says that its files have been listed since.
	ended     string
	inspected bool
	// ranUntil is when the latest turn, or a request to grade or fork, arrived. Background jobs ran until then.
	ranUntil time.Time
}

type clocks struct{ model, sandbox time.Duration }

func (e *Engine) newEpisode(job Job) *Episode {
	job.Recipe = job.recipe()
	ep := &Episode{engine: e, job: job, recipe: job.Recipe.eachStage()[0], row: job.Row}
	ep.row.Backend, ep.row.StartedAt, ep.row.TaskDigest = e.runner.Backend(), time.Now().UTC(), job.Task.Digest
	ep.row.Format, ep.row.Grading = job.Task.Format, ep.recipe.label()
	if job.model() != nil {
		ep.row.Agent = job.Settings.Agent.Label()
	}
	return ep
}

// play lets the policy take its turns at the present stage, in our loop or in an installed agent's.
func (ep *Episode) play(ctx context.Context) error {
	if ep.job.model() != nil && ep.ended == "" {
		return ep.playAgent(ctx)
	}
	return ep.advance(ctx)
}

// label is the value of the grading column under the rules that the task itself declares.
func (r *Recipe) label() string {
	if len(r.Graders) == 0 {
		return ""
	}
	return r.Graders[0].Rules.Label(r.Graders[0].Name)
}

// Steps returns the steps so far, unredacted. The caller must not change them.
func (ep *Episode) Steps() []Step { return ep.steps }

// StopReason is empty for as long as the episode takes steps.
func (ep *Episode) StopReason() string {
	if ep.fault != nil {
		return cmp.Or(classify(ep.fault).reason, Error)
	}
	return ep.stopReason()
}

// Take carries out a client's turn, and adds its steps. A turn that breaks the sandbox, or meets a bug in one of the
// user's files, is no error: it sets the StopReason. Any error but ErrOver is the harness's, and leaves the episode over.
func (ep *Episode) Take(ctx context.Context, turn policy.Turn) error {
	return ep.take(ctx, func() { ep.addTurn(turn) })
}

// TakeCall is Take for a further call of the last turn, which has calls.
func (ep *Episode) TakeCall(ctx context.Context, call policy.Call) error {
	return ep.take(ctx, func() {
		last := &ep.turns[len(ep.turns)-1]
		last.Calls, ep.ranUntil = append(slices.Clip(last.Calls), call), time.Now()
	})
}

// take adds to the turns, and carries out what is new.
func (ep *Episode) take(ctx context.Context, add func()) error {
	if reason := ep.StopReason(); reason != "" {
		return fmt.Errorf("%w (%s)", ErrOver, reason)
	}
	add()
	ep.fault = ep.try(ctx, ep.advance)
	if classify(ep.fault).blame == blamePolicy || isBug(ep.fault) {
		return nil
	}
	return ep.fault
}

// Finish grades the episode in place, and closes it. reason is the stop reason of one that could
// have gone on. The error is that of the audit log.
func (ep *Episode) Finish(ctx context.Context, reason string) (Record, error) {
	ep.ranUntil = time.Now()
	return ep.record(ep.conclude(ctx, reason))
}

// Abandon closes the episode without grading it, as an error with the given cause.
func (ep *Episode) Abandon(cause error) (Record, error) {
	ep.closeBox()
	ep.fault = fault{error: cause}
	return ep.record(scoring.Score{})
}

// Unfinished returns the record that the episode leaves if it never goes on: an error with the
// given cause. It holds only the steps and events from the given numbers on, and returns where they end.
func (ep *Episode) Unfinished(cause error, steps, events int) (record Record, nextStep, nextEvent int) {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	record = Record{Episode: ep.row, Steps: ep.steps[steps:], Events: slices.Clone(ep.events[events:])}
	record.Episode.Steps = len(ep.steps)
	record.Episode.setVerdict(scoring.Score{}, fault{error: cause})
	return redacted(record, ep.job.Redactor), len(ep.steps), len(ep.events)
}

// try does a piece of work once the episode has caught up. If the harness loses the sandbox on the
// way, it starts again with a new one, a few times.
func (ep *Episode) try(ctx context.Context, work func(context.Context) error) error {
	for {
		err := recovering(func() error {
			if err := ep.catchUp(ctx, ep.job.Policy != nil); err != nil {
				return err
			}
			return ep.doubtCrash(ctx, work(ctx))
		})
		if errors.Is(err, errAgain) {
			continue
		}
		if !classify(err).retry || ctx.Err() != nil || ep.lost+1 >= sandboxTries {
			return err
		}
		ep.lost++
		ep.noteRetry(err)
		ep.dropBox()
	}
}

func (ep *Episode) noteRetry(cause error) {
	ep.row.Retries++
	ep.lifecycle("retry", cause.Error())
}

// dropBox gives up a sandbox that no longer has the policy's work, so that the next one catches up.
func (ep *Episode) dropBox() {
	ep.closeBox()
	ep.caughtUp, ep.inspected = false, false
}

// conclude lets the policy finish, grades its work, and releases the sandboxes. If it cannot, it sets ep.fault.
func (ep *Episode) conclude(ctx context.Context, reason string) (score scoring.Score) {
	defer ep.storeArtifacts(ctx)
	defer ep.closeBox()
	if ep.fault != nil {
		ep.fault = cmp.Or(ep.checkHost(ctx), ep.fault)
		return score
	}
	ep.fault = ep.try(ctx, func(ctx context.Context) (err error) {
		if ep.hasStages() {
			score, err = ep.playStages(ctx)
			return err
		}
		score = scoring.Score{}
		err = ep.checkControls(ctx)
		if err == nil {
			err = ep.checkGradable(ctx)
		}
		if err == nil {
			err = ep.play(ctx)
		}
		if err == nil {
			ep.ended = cmp.Or(ep.ended, reason)
			err = ep.checkpoint(ctx, checkpointFinal)
		}
		if err == nil && ep.job.Log != nil && ep.box != nil { // Only an episode that waits for a model has a log.
			err = ep.job.Grant.Yield(ctx)
		}
		if err == nil {
			score, err = ep.grade(ctx)
		}
		return cmp.Or(ep.checkHost(ctx), err)
	})
	return score
}

// record gives the verdict, and makes the record of an episode that is closed.
func (ep *Episode) record(score scoring.Score) (Record, error) {
	row := &ep.row
	row.StopReason, row.Steps = ep.ended, len(ep.steps)
	row.setVerdict(score, ep.fault)
	nameMainThreads(ep.steps)
	if row.Verdict == Error && ep.ended != "" {
		ep.lifecycle(stopped, ep.ended)
	}
	row.addUsage(slices.Concat(ep.discarded, ep.turns), &ep.job.Settings)
	for i, turn := range ep.turns {
		row.PolicyVersion = cmp.Or(turn.Version, row.PolicyVersion)
		if (i >= ep.inherited || ep.regrading()) && turn.Model != "" && !slices.Contains(row.Models, turn.Model) {
			row.Models = append(row.Models, turn.Model)
		}
	}
	// Closing a sandbox does not wait for its connections, which may still add events.
	if dropped := ep.dropped.Load(); dropped > 0 {
		ep.lifecycle("events_dropped", fmt.Sprintf("%d more events are in the audit log only", dropped))
	}
	ep.lifecycle("end", row.Verdict+": "+row.StopReason)
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if ep.auditFault != nil {
		return Record{}, ep.auditFault
	}
	return redacted(Record{Episode: *row, Steps: ep.steps, Events: ep.events}, ep.job.Redactor), nil
}

// idle gives the episode's CPUs back to the host while wait runs, and its memory too if it has no sandbox.
func (ep *Episode) idle(ctx context.Context, wait func()) {
	ep.job.Grant.Pause(ep.box != nil)
	wait()
	_, _ = ep.job.Grant.Resume(ctx) // Once ctx has ended, the episode starts nothing more.
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
