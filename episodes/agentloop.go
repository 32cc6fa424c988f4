package episodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/reprise/reprise/episodes/internal/models"
	"github.com/reprise/reprise/episodes/internal/threads"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
)

const (
	// maxAsking is how many of an agent's requests the model has at once. More wait in the guest.
	maxAsking = 16
	// agentStartTimeout limits the time to an agent's first request.
	agentStartTimeout = 5 * time.Minute
	// agentIdleTimeout limits the time between two requests where neither the run nor the task sets a limit.
	agentIdleTimeout = time.Hour
	// maxRefusals is how many requests in a row may get an error before the agent is stopped.
	maxRefusals = 20
)

// agentLoop is the model proxy of one run of an agent: it takes the agent's calls, asks the policy, and makes turns of the
// replies. Only the episode's goroutine touches it. Each request that the model has is a goroutine, which ends by sending on answers.
type agentLoop struct {
	*Episode
	run   *agentRun
	watch *agentWatch

	answers chan modelAnswer
	// asking holds when each request that the model has was made.
	asking map[*agentRequest]time.Time
	askers sync.WaitGroup

	// quiet is the time that the agent has been charged since its last request. asked says that it has made one in this stage.
	quiet time.Duration
	asked bool
	// lastReply is when the model gave its latest. Time in which it had several requests is charged once.
	lastReply time.Time
	// refusals counts the requests since the last turn that got an error, and unserved is why the agent's own last one got no reply.
	refusals int
	unserved error
	// overflowed says that the agent has been told of a full context.
	overflowed bool
}

type modelAnswer struct {
	request *agentRequest
	turn    policy.Turn
	calls   []models.Call
	took    time.Duration
	err     error
}

// playAgent lets the agent work until it ends or is out of budget.
func (ep *Episode) playAgent(ctx context.Context) error {
	run, err := ep.agentRun(ctx)
	if err != nil {
		return err
	}
	ep.noteAgentModel()
	l := &agentLoop{
		Episode: ep, run: run, watch: watchAgent(ctx, run.Agent), asked: len(ep.stageTurns()) > 0,
		answers: make(chan modelAnswer, maxAsking), asking: map[*agentRequest]time.Time{},
	}
	asking, cancel := context.WithCancel(ctx)
	reason, err := l.serve(ctx, asking)
	cancel()
	l.watch.stop()
	l.askers.Wait()
	for range len(l.answers) {
		ep.discarded = append(ep.discarded, (<-l.answers).turn)
	}
	if _, cancelled := ep.job.Grant.Resume(ctx); err != nil || cancelled != nil {
		ep.setStep(nil)
		if broken, ok := errors.AsType[runner.BrokenError](err); ok && !l.asked && ep.stage == 0 {
			return fault{error: fmt.Errorf("%s did not start: %s; give it more with --memory, --disk or --processes", ep.row.Agent, broken.Error())}
		}
		return cmp.Or(cancelled, err)
	}
	return l.finish(ctx, reason)
}

// serve returns the stop reason of an agent that has to be stopped, or "" once it has ended by itself.
func (l *agentLoop) serve(ctx, asking context.Context) (reason string, err error) {
	if l.agentTimedOut() {
		return "timeout", nil
	}
	for reason == "" && err == nil {
		calls := l.watch.calls
		if len(l.asking) == maxAsking {
			calls = nil
		}
		var next func() (string, error)
		outOfTime := l.clocked(ctx, func(waiting context.Context) {
			select {
			case call := <-calls:
				next = func() (string, error) { return l.take(ctx, asking, call) }
			case answer := <-l.answers:
				next = func() (string, error) { return l.deliver(ctx, answer) }
			case end := <-l.watch.ended:
				l.keepAgentOutput(end.Result)
				err = sandboxFault("running the agent", end.err)
				for request, since := range l.asking {
					if end.ExitCode > 0 && end.ExitCode < 128 { // It has not been killed.
						l.noteImpatience(request, time.Since(since))
					}
				}
			case <-waiting.Done():
				err = ctx.Err()
			}
		})
		if next == nil {
			return outOfTime, err
		}
		reason, err = next()
	}
	return reason, err
}

// clocked charges a wait to the sandbox unless the model has a request, and names the limit that it has reached.
// The time to the agent's first request is not charged.
func (l *agentLoop) clocked(ctx context.Context, wait func(context.Context)) (reason string) {
	if len(l.asking) > 0 {
		wait(ctx)
		return ""
	}
	settings := &l.job.Settings
	left, reason := l.timeLeft()
	idle := settings.TimeoutMultiplier.Scale(cmp.Or(settings.Timeout, agentIdleTimeout)) - l.quiet
	if !l.asked {
		left, reason = settings.TimeoutMultiplier.Scale(agentStartTimeout), "timeout"
	} else if idle < left && (settings.Timeout > 0 || reason == "") {
		left, reason = idle, "timeout"
	}
	began := time.Now()
	result := l.box.Within(ctx, max(left, time.Millisecond), wait)
	l.row.ExecMS += milliseconds(time.Since(began))
	if l.asked {
		l.spent.sandbox, l.quiet = l.spent.sandbox+result.Charged, l.quiet+result.Charged
	}
	if !result.TimedOut {
		return ""
	}
	l.endOpenSteps()
	return reason
}

// endOpenSteps marks the steps of the main thread's last turn that have no result as timed out.
func (l *agentLoop) endOpenSteps() {
	first, _ := l.stageStart()
	for i := first; i < len(l.steps); i++ {
		if step := &l.steps[i]; &l.turns[step.Turn] == l.lastMainTurn() && !step.hasResult() {
			step.TimedOut = true
			l.endAgentStep(l.run, step)
		}
	}
}

// take passes a call on to the model, unless a budget is spent.
func (l *agentLoop) take(ctx, asking context.Context, call runner.Call) (reason string, err error) {
	request, unreadable, err := l.readCall(ctx, l.run, call)
	if unreadable != nil {
		return l.refuse(ctx, unreadable)
	} else if request == nil {
		return "", err
	}
	l.asked, l.quiet = true, 0
	for _, result := range request.differing {
		if result.step.Turn < l.inherited { // It was still under way where the branch began, as one that waits for a sub-agent is.
			l.keepResult(l.run, result)
		}
	}
	if reason := l.overBudget(); reason != "" {
		return reason, nil
	}
	// A title that was asked for first is no part of the main conversation.
	onlyTitles := len(request.Request.Tools) > 0 && !slices.ContainsFunc(l.turns, func(t policy.Turn) bool { return t.Thread == threads.Main })
	request.Request.Seed, request.Request.Opening = &l.row.Seed, len(l.turns) == 0 || onlyTitles && request.place.Parent < 0
	l.asking[request] = time.Now()
	l.askers.Go(func() {
		answer, began := modelAnswer{request: request}, time.Now()
		answer.err = recovering(func() (err error) {
			answer.turn, answer.calls, err = l.job.model().Answer(asking, request.Request, request.place.Unseen)
			return err
		})
		answer.took = time.Since(began)
		l.answers <- answer
	})
	if l.job.Settings.Checkpoints == checkpointSteps { // The model thinks meanwhile.
		l.watch.stop()
		if l.snapshot.KeepsMemory() { // An agent that is frozen while its threads still run may not work once gVisor has restored it.
			l.box.AwaitIdle(ctx, 2*time.Second)
		}
		err = l.checkpointAgent(ctx, checkpointSteps)
		l.watch.start(ctx)
	}
	l.job.Grant.Pause(true)
	return "", err
}

// checkpointAgent keeps the present state in place of any that the last step has, since more has happened.
func (ep *Episode) checkpointAgent(ctx context.Context, kind string) error {
	first, _ := ep.stageStart()
	if kind == "" || len(ep.steps) == first {
		return nil
	}
	last := &ep.steps[len(ep.steps)-1]
	last.Snapshot = ""
	if err := ep.checkpoint(ctx, kind); err != nil {
		return err
	}
	return ep.save(ctx, entry{Checkpoint: last.Snapshot})
}

// deliver makes a turn of the model's answer, logs it, and only then gives it to the agent.
func (l *agentLoop) deliver(ctx context.Context, a modelAnswer) (reason string, err error) {
	delete(l.asking, a.request)
	l.row.ModelMS += milliseconds(a.took)
	if a.err != nil {
		l.discarded = append(l.discarded, a.turn)
		return l.failed(ctx, a)
	}
	first, _ := l.stageStart()
	room := max(1, cmp.Or(l.job.Settings.MaxSteps, first+defaultMaxSteps)-len(l.steps))
	a.turn.Adopt(a.calls[:min(len(a.calls), room)], l.turns)
	a.turn.Thread = l.run.threads.Name(a.request.place)
	l.spent.model, l.lastReply = l.spent.model+min(a.took-a.turn.Waited, time.Since(l.lastReply)), time.Now()
	l.noteRequest(l.run, a.request, len(l.steps))
	l.addTurn(a.turn)
	if err := cmp.Or(l.addAgentSteps(), l.save(ctx, entry{Turn: &a.turn})); err != nil {
		return "", err
	}
	if _, err := l.job.Grant.Resume(ctx); err != nil {
		return "", err
	}
	heard, err := l.give(ctx, l.run, a.request, len(l.turns)-1)
	if l.refusals = 0; heard {
		l.unserved = nil
	} else {
		l.noteImpatience(a.request, a.took)
	}
	return "", err
}

// patientWait is the least time for which any agent waits for a reply. One that hangs up sooner has another reason.
const patientWait = 10 * time.Second

// noteImpatience blames the model's server for a request of the main thread's that the agent has stopped waiting for.
func (l *agentLoop) noteImpatience(request *agentRequest, waited time.Duration) {
	if isMain := !request.place.New && request.place.Thread == threads.Main; waited > patientWait && (isMain || !l.run.threads.Has(threads.Main)) {
		l.unserved = fmt.Errorf("it gave up on a reply that took %v or more", waited.Round(time.Second))
	}
}

// failed sorts a request that the model did not answer. An agent hears of a full context, since it may be able to shorten its own.
func (l *agentLoop) failed(ctx context.Context, a modelAnswer) (reason string, err error) {
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	if _, err := l.job.Grant.Resume(ctx); err != nil {
		return "", err
	}
	if errors.Is(a.err, policy.ErrContextLimit) {
		l.overflowed = true
		return l.refuse(ctx, &refusal{a.request.call, a.request.Overflow(), a.err})
	}
	own, err := l.isAgents(ctx, a.request.call)
	if err != nil || own || errors.Is(a.err, policy.ErrFatal) || !l.modelAnswers(ctx) {
		return "", cmp.Or(err, a.err)
	}
	return l.refuse(ctx, &refusal{a.request.call, a.request.Refuse("the model's server gave no reply"), a.err})
}

// isAgents reports whether a call is certain to be the agent's own. Any command can call the model's port, and what it asks must not be
// able to turn a fail into an error. In a later stage, even the first call may be from what an earlier one left running.
func (l *agentLoop) isAgents(ctx context.Context, call int) (bool, error) {
	if len(l.turns) == 0 || l.stage > 0 {
		return len(l.turns) == 0, nil
	}
	foreign, err := l.run.IsForeign(ctx, call)
	return !foreign, sandboxFault("finding who called the model", err)
}

// modelAnswers asks the model a question of our own, to tell a server that is down from a request that it would not take.
func (l *agentLoop) modelAnswers(ctx context.Context) (answers bool) {
	l.idle(ctx, func() {
		turn, _, err := l.job.model().Answer(ctx, models.Control(), 0)
		l.discarded, answers = append(l.discarded, turn), err == nil
	})
	return answers
}

// refuse answers a call with an error. If the agent then ends, that decides how the episode does.
func (l *agentLoop) refuse(ctx context.Context, r *refusal) (reason string, err error) {
	own, err := l.isAgents(ctx, r.call)
	if err != nil {
		return "", err
	}
	if own || errors.Is(r.cause, policy.ErrContextLimit) {
		l.unserved = r.cause
	}
	l.lifecycle(agentRefused, fmt.Sprintf("%.600s", r.cause))
	if l.refusals++; l.refusals >= maxRefusals {
		return agentFailed, nil
	}
	_, err = l.run.respond(ctx, r.call, r.response)
	return "", err
}
