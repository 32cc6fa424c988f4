package episodes

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/episodes/internal/dialects"
	"github.com/reprise/reprise/episodes/internal/models"
	"github.com/reprise/reprise/episodes/internal/threads"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
)

// maxAgentResult is the most that a step keeps of a tool's output. Agents cut theirs far shorter.
const maxAgentResult = 1 << 20

// agentRequest is a call of the agent's that asks for a turn.
type agentRequest struct {
	*dialects.Question
	call  int
	place threads.Place
	// differing are the results of the place's Parent that are not as the record has them.
	differing []agentResult
}

// agentResult is the message in which a request gives a step's output.
type agentResult struct {
	step    *Step
	message *models.Message
}

// readCall returns the request that a call makes, and fills in the results that it brings. It returns nil for a call that needs
// no model, which it has then answered. A call that cannot be read is left unanswered, with its response and the reason.
func (ep *Episode) readCall(ctx context.Context, run *agentRun, call runner.Call) (request *agentRequest, unreadable *refusal, err error) {
	question, response, cause := dialects.Read(call.Method, call.Target, call.Body)
	if cause != nil {
		return nil, &refusal{call.Number, response, cause}, nil
	} else if question == nil {
		_, err := run.respond(ctx, call.Number, response)
		return nil, nil, err
	}
	request = &agentRequest{Question: question, call: call.Number}
	differing := ep.takeResults(run, question.Request.Messages)
	request.place = run.threads.Place(&question.Request)
	request.differing = slices.DeleteFunc(differing, func(r agentResult) bool { return r.step.Turn != request.place.Parent })
	return request, nil, nil
}

// refusal is the error that a call gets in place of a reply.
type refusal struct {
	call     int
	response dialects.Response
	cause    error
}

// respond reports whether the agent was still waiting.
func (run *agentRun) respond(ctx context.Context, call int, response dialects.Response) (bool, error) {
	heard, err := run.Answer(ctx, call, response.Status, response.ContentType, response.Body)
	return heard, sandboxFault("answering the agent", err)
}

// give answers a request with one of the episode's turns.
func (ep *Episode) give(ctx context.Context, run *agentRun, request *agentRequest, number int) (bool, error) {
	turn := ep.turns[number]
	last := len(ep.steps) - 1
	for ep.steps[last].Turn > number {
		last--
	}
	if number < ep.inherited { // The agent shortens its conversation by these counts, which only the parent's steps have.
		first := &ep.parent.Steps[last+1-max(1, len(turn.Calls))]
		turn.InputTokens, turn.OutputTokens = first.InputTokens, first.OutputTokens
	}
	ep.setStep(&last)
	run.threads.Add(number, turn, request.place)
	run.answeredAt[number] = time.Now()
	return run.respond(ctx, request.call, request.Answer(turn.Reply()))
}

// hasResult reports whether an agent's step has been given its output.
func (s *Step) hasResult() bool { return s.DurationMS > 0 }

// takeResults gives each step the output that the conversation first has for it, and returns the results that are now
// otherwise. Where the two differ only in what the agent makes up anew, the recorded one takes its place, so that the model's context goes on.
func (ep *Episode) takeResults(run *agentRun, messages []models.Message) (differing []agentResult) {
	first, _ := ep.stageStart()
	byCall := map[string]*Step{}
	for i := first; i < len(ep.steps); i++ {
		if step := &ep.steps[i]; step.ToolCallID != "" {
			byCall[step.ToolCallID] = step
		}
	}
	stable := ep.job.Settings.Agent.Stable
	for i := range messages {
		m := &messages[i]
		result := agentResult{byCall[m.CallID], m}
		if result.step == nil || m.Role != "tool" {
			continue
		}
		switch step, output := result.step, result.output(); {
		case !step.hasResult():
			ep.keepResult(run, result)
		case output == step.Output:
		case stable(output) == stable(step.Output):
			m.Content = step.Output
		case stable(ep.job.Redactor.String(output)) != stable(step.Output):
			differing = append(differing, result)
		}
	}
	return differing
}

func (r agentResult) output() string {
	if text := r.message.Content; len(text) > maxAgentResult {
		return strings.ToValidUTF8(text[:maxAgentResult], "")
	}
	return r.message.Content
}

func (ep *Episode) keepResult(run *agentRun, r agentResult) {
	size := len(r.message.Content)
	r.step.Output, r.step.OutputBytes, r.step.Truncated, r.step.Images = r.output(), int64(size), size > maxAgentResult, r.message.Images
	ep.endAgentStep(run, r.step)
}

// endAgentStep gives a step its duration, and has the next entry of the log take its result.
func (ep *Episode) endAgentStep(run *agentRun, step *Step) {
	step.DurationMS = max(milliseconds(time.Since(cmp.Or(run.answeredAt[step.Turn], run.began))), 0.001)
	if step.Step < ep.log.steps {
		ep.log.results = append(ep.log.results, step.Step)
	}
	_ = ep.auditStep(step, "result", nil, map[string]any{"timed_out": step.TimedOut, "output_bytes": step.OutputBytes}, "") // The next action meets the failure.
}

// addAgentSteps makes the steps of the latest turn.
func (ep *Episode) addAgentSteps() (err error) {
	number := len(ep.turns) - 1
	turn := &ep.turns[number]
	calls := turn.Calls
	if len(calls) == 0 {
		calls = []policy.Call{{}}
	}
	for _, call := range calls {
		step := ep.newStep(number)
		step.Agent, step.Thread, step.ToolCallID, step.Tool, step.Arguments = ep.row.Agent, turn.Thread, call.ID, call.Tool, call.Arguments
		ep.steps = append(ep.steps, step)
		if call.Tool == "" {
			err = ep.auditStep(&step, "reply", turn.Message, nil, "")
		} else {
			err = ep.auditStep(&step, "action", step.Arguments, nil, "")
		}
	}
	return err
}

// noteRequest records what a turn's request had beside its conversation. step is the turn's first.
func (ep *Episode) noteRequest(run *agentRun, request *agentRequest, step int) {
	if request.place.NewTools && len(request.Request.Tools) > 0 {
		var tools []any
		for _, tool := range request.Request.Tools {
			tools = append(tools, map[string]any{"type": "function", "function": tool})
		}
		detail, _ := json.Marshal(tools) // The schemas have been parsed.
		ep.event(Event{Step: &step, Source: "system", Kind: "lifecycle", Target: AgentTools, Detail: string(detail)})
	}
	for _, what := range request.Removed {
		if !run.removed[what] && len(run.removed) < maxNotes {
			run.removed[what] = true
			ep.event(Event{Step: &step, Source: "system", Kind: "lifecycle", Target: agentRemoved, Detail: what[:min(len(what), 500)]})
		}
	}
}

// lastMainTurn returns the present stage's last turn in the main thread, or else its last, or nil if it has none.
func (ep *Episode) lastMainTurn() *policy.Turn {
	turns := ep.stageTurns()
	for i := range slices.Backward(turns) {
		if turns[i].Thread == threads.Main {
			return &turns[i]
		}
	}
	if len(turns) == 0 {
		return nil
	}
	return &turns[len(turns)-1]
}

// nameMainThreads gives a main thread to each stage whose agent offered its model no tools: the longest, and of those the last.
func nameMainThreads(steps []Step) {
	for _, stage := range (&Record{Steps: steps}).ByStage() {
		lengths, longest := map[string]int{}, threads.Main
		for _, step := range stage.Steps {
			if lengths[step.Thread]++; lengths[step.Thread] >= lengths[longest] {
				longest = step.Thread
			}
		}
		for i := range stage.Steps {
			if lengths[threads.Main] == 0 && stage.Steps[i].Thread == longest {
				stage.Steps[i].Thread = threads.Main
			}
		}
	}
}
