package episodes

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/reprise/reprise/episodes/internal/threads"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
)

// agentReplay gives an agent that has started anew, or has been restored, the replies that it was given before. A call for
// which there is none stays in the guest, where the live loop finds it.
type agentReplay struct {
	*Episode
	run *agentRun
	// due holds the steps of each turn that is yet to be given, and last those of the last that the agent acts on.
	due  [][]Step
	last []Step
	// waiting says that the agent has made a call for which there is no turn.
	waiting bool
}

// replayAgent is replay for an installed agent's steps.
func (ep *Episode) replayAgent(ctx context.Context, from, to int) (step *Step, difference string, err error) {
	if from >= len(ep.parent.Steps) && len(ByTurn(ep.steps)) < len(ep.turns) { // A rewind leaves the last turn without steps.
		ep.setStage(len(ep.graded))
		if err := ep.addAgentSteps(); err != nil {
			return nil, "", err
		}
		to = len(ep.steps)
	}
	if from == to {
		return nil, "", nil
	}
	for _, stage := range (&Record{Steps: ep.steps[from:to]}).ByStage() {
		number := ep.stageOf(&stage.Steps[0])
		if err := ep.reachStage(ctx, number); err != nil {
			return nil, "", err
		}
		r := &agentReplay{Episode: ep, due: ByTurn(stage.Steps)}
		if r.run, err = ep.agentRun(ctx); err != nil {
			return nil, "", err
		}
		over := ep.job.model() == nil || ep.regrading() || ep.ended != "" || number < len(ep.graded)
		if step, difference, err = r.serve(ctx, over); difference != "" || err != nil {
			return step, difference, err
		}
		if over {
			if _, err := ep.stopAgent(ctx, r.run); err != nil {
				return nil, "", err
			}
		}
	}
	return nil, "", nil
}

// serve gives the agent the turns that are due. It then waits for the agent to carry out the last, unless the
// live loop follows and the record does not say what came of that.
func (r *agentReplay) serve(ctx context.Context, over bool) (step *Step, difference string, err error) {
	watch := watchAgent(ctx, r.run.Agent)
	defer watch.stop()
	r.last = r.due[len(r.due)-1]
	for _, turn := range r.due {
		if turn[0].Thread == threads.Main || turn[0].Tool != "" {
			r.last = turn
		}
	}
	awaited := over || r.last[0].hasResult()
	for done := false; !done && difference == "" && err == nil && (len(r.due) > 0 || awaited); {
		var call *runner.Call
		result := r.box.Within(ctx, r.timeout(), func(waiting context.Context) {
			select {
			case next := <-watch.calls:
				call = &next
			case end := <-watch.ended:
				err = sandboxFault("replaying the agent", end.err)
			case <-waiting.Done():
				err = ctx.Err()
			}
		})
		if call != nil {
			step, difference, done, err = r.take(ctx, *call)
			continue
		}
		timedOut := slices.ContainsFunc(r.last, func(s Step) bool { return s.TimedOut })
		if classify(err).blame == blamePolicy || err == nil && (r.isDue(&r.last[0]) || result.TimedOut != timedOut) {
			return r.latestGiven(), "the agent did not ask its model again as it had when it was replayed", nil
		}
		break
	}
	return step, difference, err
}

// timeout is how long the agent may now take over its next call.
func (r *agentReplay) timeout() time.Duration {
	var longest float64
	for _, step := range r.steps {
		longest = max(longest, step.DurationMS)
	}
	for _, step := range r.last {
		if step.TimedOut && !r.isDue(&step) {
			return time.Duration(step.DurationMS * float64(time.Millisecond))
		}
	}
	if r.waiting { // That call may be all that it waits for.
		return 30*time.Second + time.Duration(3*longest*float64(time.Millisecond))
	}
	return r.job.Settings.TimeoutMultiplier.Scale(agentIdleTimeout)
}

func (r *agentReplay) isDue(step *Step) bool { return !r.run.threads.Given(step.Turn) }

// latestGiven returns a step of the last turn before any that is due. Its Turn is -1 if there is none.
func (r *agentReplay) latestGiven() *Step {
	if len(r.due) > 0 {
		return &Step{Turn: r.due[0][0].Turn - 1}
	}
	return &r.last[0]
}

// take answers a call with its recorded turn. done says that the agent has gone past the last.
func (r *agentReplay) take(ctx context.Context, call runner.Call) (step *Step, difference string, done bool, err error) {
	request, unreadable, err := r.readCall(ctx, r.run, call)
	if unreadable != nil {
		_, err = r.run.respond(ctx, call.Number, unreadable.response)
	}
	if request == nil {
		return nil, "", false, err
	}
	i := r.match(request)
	if len(request.differing) > 0 {
		step = request.differing[0].step
	} else if i >= 0 {
		step = r.observedOtherwise(request, &r.due[i][0])
	}
	if step != nil {
		return step, fmt.Sprintf("step %d printed something else when it was replayed, so this is not the state that the policy saw", step.Step), false, nil
	}
	if i < 0 {
		r.waiting = true
		isSide := len(request.Request.Tools) == 0 && r.callsTools()
		return nil, "", !r.isDue(&r.last[0]) && (!isSide || !request.place.New), nil
	}
	turn := r.due[i]
	r.due = slices.Delete(r.due, i, i+1)
	for i := range turn {
		if err := r.auditStep(&turn[i], "replay", turn[i].Arguments, nil, ""); err != nil {
			return nil, "", false, err
		}
	}
	_, err = r.give(ctx, r.run, request, turn[0].Turn)
	return nil, "", false, err
}

// match returns the index in due of the turn that answered the request, or -1.
func (r *agentReplay) match(request *agentRequest) int {
	if !request.place.New {
		return slices.IndexFunc(r.due, func(turn []Step) bool { return turn[0].Thread == request.place.Thread })
	}
	// The main thread of an agent that offers no tools begins like any other.
	hasTools := r.callsTools()
	begins := func(turn []Step) bool {
		return !r.run.threads.Has(turn[0].Thread) && (turn[0].Thread != threads.Main || !hasTools)
	}
	if i := slices.IndexFunc(r.due, func(turn []Step) bool { return begins(turn) && r.endsAlike(request, &turn[0]) }); i >= 0 {
		return i
	}
	return slices.IndexFunc(r.due, begins)
}

func (r *agentReplay) callsTools() bool {
	return slices.ContainsFunc(r.turns, func(turn policy.Turn) bool { return len(turn.Calls) > 0 })
}

// observedOtherwise returns the step of a reply without calls, if what the agent says next is not what it said before. An
// agent that takes commands from the reply's text gives their output that way.
func (r *agentReplay) observedOtherwise(request *agentRequest, next *Step) *Step {
	parent := request.place.Parent
	if parent < 0 || len(r.turns[parent].Calls) > 0 || len(request.Request.Tools) > 0 || r.endsAlike(request, next) {
		return nil
	}
	return &r.steps[slices.IndexFunc(r.steps, func(s Step) bool { return s.Turn == parent })]
}

// endsAlike reports whether a request ends in the same message as a step's prompt.
func (r *agentReplay) endsAlike(request *agentRequest, step *Step) bool {
	var recorded []struct{ Content string }
	messages, stable := request.Request.Messages, r.job.Settings.Agent.Stable
	if json.Unmarshal([]byte(step.Prompt), &recorded) != nil || len(recorded) == 0 || len(messages) == 0 {
		return false
	}
	was, is := stable(recorded[len(recorded)-1].Content), messages[len(messages)-1].Content
	return stable(is) == was || stable(r.job.Redactor.String(is)) == was
}
