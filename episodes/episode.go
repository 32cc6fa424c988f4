package episodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring"
)

// defaultMaxSteps ends an episode whose policy never would.
const defaultMaxSteps = 100

// episode is the state of one job. It outlives the sandboxes that it loses.
type episode struct {
	engine *Engine
	job    Job
	row    Row
	// progress is what has been done so far, and all that the log keeps.
	progress
	// logged counts the log's entries, and the steps and events that they hold.
	logged struct {
		entries, steps, events int
		redacted, unrepeatable bool
	}
	// inexact says that progress was read from a redacted log.
	inexact bool

	// parent is the zero Record unless the job has one. Its turns are the first inherited of Turns.
	parent    Record
	inherited int

	// lost says that a sandbox was lost, which has been counted as a retry.
	lost bool

	// snapshot is the policy's start, and verifier the start of a separate verifier.
	snapshot, verifier *runner.Snapshot
	// box is nil until the policy is first asked to act.
	box *box

	// mu guards what the proxy's goroutines touch: these, and Events and Unrepeatable.
	mu sync.Mutex
	// current is the step under way, if any.
	current    *int
	dropped    int
	auditFault error
}

// progress is a policy's turns, and what came of them.
type progress struct {
	Turns  []policy.Turn
	Steps  []Step
	Events []Event
	// ModelTime and SandboxTime count against the budgets.
	ModelTime, SandboxTime time.Duration
	// Unrepeatable is set once a step has had an effect outside the sandbox, or needed approval.
	Unrepeatable bool
}

func (e *Engine) newEpisode(job Job) *episode {
	ep := &episode{engine: e, job: job, row: job.Row}
	ep.row.Backend, ep.row.StartedAt = e.runner.Backend(), time.Now().UTC()
	ep.row.Grading, ep.row.TaskDigest = grading(job.Task, job.Settings), job.Task.Digest
	return ep
}

// play takes the episode from what has been done so far to its score. It leaves no sandbox open.
func (ep *episode) play(ctx context.Context) (err error) {
	defer ep.closeBox()
	if err := ep.prepare(ctx); err != nil {
		return err
	}
	ep.row.StopReason = ""
	if ep.regrading() {
		err = ep.regrade(ctx)
	} else if err = ep.catchUp(ctx); err == nil {
		err = ep.act(ctx)
	}
	if err == nil {
		err = ep.checkpoint(ctx, checkpointFinal)
	}
	var score scoring.Score
	if err == nil {
		score, err = ep.grade(ctx)
	}
	if broken, ok := errors.AsType[runner.BrokenError](err); ok {
		score, err = scoring.Failed(string(broken), broken.Error()), nil
	} else if forfeit, ok := errors.AsType[forfeited](err); ok {
		score, err = scoring.Failed(forfeit.reason, forfeit.Error()), nil
	}
	err = cmp.Or(ep.checkHost(ctx), err)
	ep.row.GraderOutput = score.Output
	if err == nil {
		ep.row.Reward, ep.row.Scores = &score.Reward, score.Scores
		ep.row.StopReason = cmp.Or(score.StopReason, ep.row.StopReason)
	}
	return err
}

// checkHost fails if the host's folders changed beneath the episode's sandboxes. Its outcome is
// then not that of the snapshot that its row names.
func (ep *episode) checkHost(ctx context.Context) error {
	for _, snapshot := range []*runner.Snapshot{ep.snapshot, ep.verifier} {
		if snapshot == nil {
			continue
		}
		if err := snapshot.CheckHost(ctx); err != nil {
			return lostSandbox{err}
		}
	}
	return nil
}

// forfeited ends an episode as a fail without grading it.
type forfeited struct {
	reason string
	error
}

// prepare finds the snapshots, outside any of the episode's clocks and before any reply is paid for.
func (ep *episode) prepare(ctx context.Context) (err error) {
	if !needsSandbox(ep.job.Task, ep.job.Settings) {
		return nil
	}
	if ep.snapshot, err = ep.build(ctx, environment(ep.job.Task, ep.job.Settings)); err != nil {
		return fmt.Errorf("building the environment: %w", inTask(ep.job.Task, err))
	}
	if was := ep.job.Environment; was != "" && was != ep.snapshot.Environment {
		return unrecorded{fmt.Errorf("the environment of task %q was %.19s and is now %.19s: the host's own files, which are "+
			"the default image, have changed. Put them back, or start again with an --image", ep.job.Task.ID, was, ep.snapshot.Environment)}
	}
	ep.row.Environment, ep.row.Snapshot = ep.snapshot.Environment, ep.snapshot.ID
	if ep.row.Grading == gradedSeparate {
		return ep.prepareVerifier(ctx)
	}
	return nil
}

// act lets the policy take turns until it is done or out of budget, and sets the stop reason.
func (ep *episode) act(ctx context.Context) error {
	var actor policy.Actor
	for {
		if err := ep.carryOut(ctx); err != nil {
			return err
		}
		if ep.row.StopReason = ep.stopReason(); ep.row.StopReason != "" {
			return nil
		}
		if actor == nil {
			var err error
			brief := policy.Brief{EpisodeID: ep.row.EpisodeID, Task: ep.job.Task, Attempt: ep.row.Attempt, Seed: ep.row.Seed, Inherited: ep.inherited}
			if actor, err = ep.job.Policy.Start(ctx, brief); err != nil {
				return ep.policyFault(err)
			}
			defer func() { _ = actor.Close() }() // Its turns have been taken; how it ends changes nothing.
		}
		if err := ep.nextTurn(ctx, actor); err != nil {
			return ep.policyFault(err)
		}
	}
}

func (ep *episode) nextTurn(ctx context.Context, actor policy.Actor) error {
	var opening sync.WaitGroup
	if ep.job.Task.Interactive != nil && ep.box == nil { // The sandbox is restored while the policy thinks.
		opening.Go(func() {
			if ep.openBox(ctx) != nil {
				ep.closeBox() // The first action tries again.
			}
		})
	}
	began := time.Now()
	turn, err := actor.Next(ctx, ep.Turns)
	took := time.Since(began)
	opening.Wait()
	if ep.row.ModelMS += milliseconds(took); err != nil {
		return err
	}
	ep.ModelTime += took - turn.Waited
	ep.Turns = append(ep.Turns, turn)
	return ep.save(ctx, entry{Turn: &turn})
}

// policyFault returns nil if the work so far is still to be graded.
func (ep *episode) policyFault(err error) error {
	switch {
	case errors.Is(err, policy.ErrContextLimit) && ep.job.Task.Interactive != nil && len(ep.Steps) > 0:
		ep.row.StopReason = "context_limit"
		return nil
	case errors.Is(err, policy.ErrContextLimit) && strings.Contains(err.Error(), "_tokens' is too large"):
		return fmt.Errorf("%v; lower --max-tokens", err) // The run's setting is at fault, and not the policy.
	case errors.Is(err, policy.ErrContextLimit):
		return forfeited{"context_limit", err}
	case errors.Is(err, policy.ErrGaveUp):
		return forfeited{"policy_failed", err}
	}
	return err
}

// stopReason is empty if the policy may take another turn.
func (ep *episode) stopReason() string {
	if len(ep.Turns) > 0 {
		last := ep.Turns[len(ep.Turns)-1]
		if len(last.Calls) == 0 {
			return "done"
		}
		if result := last.Calls[len(last.Calls)-1].Result; last.Last && result != nil {
			if left, reason := ep.timeLeft(); left <= 0 && result.ExitCode == nil {
				return reason
			}
			return "done"
		}
	}
	if reason := ep.outOfSteps(); reason != "" {
		return reason
	}
	settings := ep.job.Settings
	input, output := ep.tokens()
	switch {
	case settings.MaxTokens > 0 && input+output >= settings.MaxTokens:
		return "max_tokens"
	case settings.MaxModelTime > 0 && ep.ModelTime >= settings.MaxModelTime:
		return "max_model_time"
	}
	return ""
}

// outOfSteps names the budget that allows no further step.
func (ep *episode) outOfSteps() string {
	if len(ep.Steps) >= cmp.Or(ep.job.Settings.MaxSteps, defaultMaxSteps) {
		return "max_steps"
	}
	if left, reason := ep.timeLeft(); left <= 0 {
		return reason
	}
	return ""
}

// timeLeft returns how long the sandbox may still run, and the reason to give after that.
func (ep *episode) timeLeft() (left time.Duration, reason string) {
	left = 24 * time.Hour
	if agent := ep.job.Task.Interactive; agent != nil && agent.Act.Timeout > 0 {
		left, reason = agent.Act.Timeout-ep.ModelTime-ep.SandboxTime, "timeout"
	}
	if limit := ep.job.Settings.MaxSandboxTime; limit > 0 && limit-ep.SandboxTime < left {
		left, reason = limit-ep.SandboxTime, "max_sandbox_time"
	}
	return left, reason
}

func (ep *episode) tokens() (input, output int64) {
	for _, turn := range ep.Turns {
		input, output = input+turn.InputTokens, output+turn.OutputTokens
	}
	return input, output
}

// finish makes the record. fault is the harness's failure, if any.
func (ep *episode) finish(fault error) (Record, error) {
	row := &ep.row
	switch {
	case fault != nil:
		if row.StopReason != "" {
			ep.lifecycle(stopped, row.StopReason)
		}
		row.Verdict, row.StopReason, row.Error = Error, "error", fault.Error()
	case *row.Reward >= 1:
		row.Verdict = Pass
	default:
		row.Verdict = Fail
	}
	row.Steps = len(ep.Steps)
	row.InputTokens, row.OutputTokens = ep.tokens()
	for i, turn := range ep.Turns {
		row.Retries += turn.Retries
		row.PolicyVersion = cmp.Or(turn.Version, row.PolicyVersion)
		if (i >= ep.inherited || ep.regrading()) && turn.Model != "" && !slices.Contains(row.Models, turn.Model) {
			row.Models = append(row.Models, turn.Model)
		}
	}
	if ep.dropped > 0 {
		ep.lifecycle("events_dropped", fmt.Sprintf("%d more events are in the audit log only", ep.dropped))
	}
	ep.lifecycle("end", row.Verdict+": "+row.StopReason)
	if ep.auditFault != nil {
		return Record{}, ep.auditFault
	}
	return redacted(Record{Episode: *row, Steps: ep.Steps, Events: ep.Events}, ep.job.Redactor), nil
}
