package episodes

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
)

// A reply is a step like any other, and what the user says to it is the step's Output. One that the user's
// file has answered has run, since respond may change the sandbox or its own state, and a replay calls it again.

// IsReply reports whether the step is a turn without calls.
func (s *Step) IsReply() bool {
	return s.Tool == "" && s.Arguments == "" && s.ToolCallID == "" && (s.Agent == "" || s.Output == "")
}

// UserMessage returns what the user said to a reply, or "".
func (s *Step) UserMessage() string {
	if !s.IsReply() {
		return ""
	}
	return s.Output
}

// takeReply makes a step of the latest turn, which has no calls, and lets the user answer it.
func (ep *Episode) takeReply(ctx context.Context) error {
	turn, step := &ep.turns[len(ep.turns)-1], ep.newStep(len(ep.turns)-1)
	if err := ep.auditStep(&step, "reply", turn.Message, nil, ""); err != nil {
		ep.steps = append(ep.steps, step)
		return err
	}
	// A file is told even of a Last reply, since what it does then may count.
	asks := ep.recipe.HasUser && turn.User == "" && !turn.CutOff() && (!turn.Last || ep.recipe.UserFiles.User.Source != "")
	var err error
	if step.Output = turn.User; asks {
		began := time.Now()
		err = ep.doubtCrash(ctx, ep.askUser(ctx, &step))
		step.DurationMS = milliseconds(time.Since(began))
	}
	if classify(err).retry || errors.Is(err, errAgain) {
		return err
	}
	turn.User, step.OutputBytes = step.Output, int64(len(step.Output))
	if ep.steps = append(ep.steps, step); err != nil || !asks {
		return err
	}
	if err := ep.checkpoint(ctx, checkpointSteps); err != nil {
		return err
	}
	return ep.save(ctx, entry{}) // A model's answer has been paid for.
}

// askUser fills in the step's Output with the next message of the simulated user's.
func (ep *Episode) askUser(ctx context.Context, step *Step) (err error) {
	if ep.recipe.UserFiles.User.Source != "" {
		if err := ep.openBox(ctx); err != nil {
			return err
		}
		seen, err := ep.execute(ctx, step.Step, ep.respond(step), noTimeLimit)
		if step.Output = seen.Output; err == nil {
			step.ExitCode = new(0)
		}
		return err
	}
	if ep.rehearsing {
		return nil
	}
	turns := ep.stageTurns()
	ep.idle(ctx, func() { step.Output, err = ep.job.Settings.UserModel(ctx, ep.stageTask(), ep.row.Seed, turns) })
	if errors.Is(err, policy.ErrContextLimit) { // The policy has talked for too long, and its work is graded.
		ep.ended = "context_limit"
		return nil
	}
	return err
}

// respond is the action that asks the user's file about a reply.
func (ep *Episode) respond(reply *Step) action {
	return action{tool: &Tool{Run: func(ctx context.Context, box *Box, _ map[string]string, timeout time.Duration) (Observation, error) {
		unanswered := *reply
		unanswered.Output = ""
		messages, err := ep.messages(append(slices.Clip(ep.steps[:reply.Step]), unanswered))
		if err != nil {
			return Observation{}, err
		}
		said, err := box.userCode.Respond(ctx, messages, timeout)
		if strings.TrimSpace(said) == "" {
			said = ""
		}
		return Observation{Output: runner.CleanText(said)}, err
	}}}
}

// messages returns the conversation of the present stage, up to the end of the given steps, as the user's files get it.
func (ep *Episode) messages(steps []Step) (json.RawMessage, error) {
	stage := ep.recipe.Declared.Name
	steps = slices.DeleteFunc(slices.Clone(steps), func(s Step) bool { return s.Stage != stage || s.Thread != "" })
	messages := TaskMessages(ep.stageTask())
	messages[len(messages)-1].Content = ep.recipe.Prompt
	if len(steps) > 0 && steps[0].Prompt != "" && steps[0].Agent == "" {
		var err error
		if messages, err = steps[0].PromptMessages(); err != nil {
			return nil, err
		}
	}
	for _, turn := range ByTurn(steps) {
		messages = append(messages, TurnMessages(turn)...)
	}
	return json.Marshal(messages)
}

// TurnMessages returns the assistant's message for the steps of one turn, and then the results of its calls, or the user's answer.
func TurnMessages(turn []Step) []ChatMessage {
	messages := []ChatMessage{{Role: "assistant", Content: turn[0].Message, Reasoning: turn[0].Reasoning}}
	for i := range turn {
		if step := &turn[i]; step.UserMessage() != "" {
			messages = append(messages, ChatMessage{Role: "user", Content: step.Output})
		} else if step.Tool != "" {
			call := ChatCall{ID: step.CallID(), Type: "function"}
			call.Function.Name, call.Function.Arguments = step.Tool, string(step.ArgumentsObject())
			messages[0].Calls = append(messages[0].Calls, call)
			messages = append(messages, ChatMessage{Role: "tool", CallID: call.ID, Content: step.Content()})
		}
	}
	return messages
}

// Content is what came of the step, as a model reads it.
func (s *Step) Content() string {
	if s.IsReply() {
		return s.Output
	}
	return s.result().Text()
}
