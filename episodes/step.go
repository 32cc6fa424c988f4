package episodes

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/scoring/usercode"
)

// carryOut makes steps of the calls of the latest turn that have no result yet.
func (ep *Episode) carryOut(ctx context.Context) error {
	number := len(ep.turns) - 1
	if len(ep.stageTurns()) == 0 {
		return nil
	}
	turn := &ep.turns[number]
	if len(turn.Calls) == 0 && (len(ep.steps) == 0 || ep.steps[len(ep.steps)-1].Turn != number) {
		return ep.takeReply(ctx)
	}
	for i := range turn.Calls {
		call := turn.Calls[i] // A replay replaces the slice.
		if call.Result != nil {
			continue
		}
		if i > 0 && ep.outOfSteps() != "" {
			return nil
		}
		step := ep.newStep(number)
		step.ToolCallID, step.Tool, step.Arguments = call.ID, call.Tool, call.Arguments
		spent := ep.spent
		err := ep.doubtCrash(ctx, ep.perform(ctx, &step))
		if errors.Is(err, errAgain) {
			ep.spent = spent
		}
		lost := errors.Is(err, usercode.ErrLost)
		if lost {
			step.Output, step.OutputBytes = undoneNote, int64(len(undoneNote))
		}
		if err == nil || lost || isBug(err) || classify(err).blame == blamePolicy {
			turn.Calls[i].Result = step.result()
			ep.steps = append(ep.steps, step)
		}
		if lost {
			err = ep.undo(ctx)
		}
		if err == nil {
			err = ep.checkpoint(ctx, checkpointSteps)
		}
		if err == nil && ep.lastEffect() >= step.Step { // With its checkpoint logged, the episode can go on after it.
			err = ep.save(ctx, entry{})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ran is false for a reply that no file has answered, and for a call that was not carried out, or was undone. An
// installed agent may act on anything.
func (s *Step) ran() bool { return s.ExitCode != nil || s.TimedOut && !s.isUndone() || s.Agent != "" }

func (s *Step) result() *policy.Result {
	return &policy.Result{Output: s.Output, ExitCode: s.ExitCode, TimedOut: s.TimedOut, Images: s.Images}
}

func (s *Step) copyResult(from *Step) {
	s.Output, s.OutputBytes, s.Truncated, s.Images = from.Output, from.OutputBytes, from.Truncated, from.Images
	s.TimedOut, s.DurationMS = from.TimedOut, from.DurationMS
}

// newStep starts the next step's row. If it is its turn's first, it carries the turn.
func (ep *Episode) newStep(number int) Step {
	turn := &ep.turns[number]
	step := Step{EpisodeID: ep.row.EpisodeID, Step: len(ep.steps), Turn: number, PolicyVersion: turn.Version, Model: turn.Model, StartedAt: time.Now().UTC()}
	step.Stage = ep.recipe.Declared.Name
	if len(ep.steps) == 0 || ep.steps[len(ep.steps)-1].Turn != number {
		step.Prompt, step.Message, step.Reasoning, step.FinishReason = string(turn.Prompt), turn.Message, turn.Reasoning, turn.FinishReason
		step.InputTokens, step.OutputTokens = turn.InputTokens, turn.OutputTokens
		step.PromptTokenIDs, step.CompletionTokenIDs, step.Logprobs = turn.PromptTokenIDs, turn.CompletionTokenIDs, turn.Logprobs
	}
	return step
}

// perform carries out a step's call and fills in what came of it. A call that is malformed, too late
// or not approved is answered without running anything.
func (ep *Episode) perform(ctx context.Context, step *Step) error {
	say := func(text string) { step.Output, step.OutputBytes = text, int64(len(text)) }
	action, err := ep.parse(step)
	left, _ := ep.timeLeft()
	if err == nil && left <= 0 {
		err = errors.New("the time is up")
	}
	if err != nil {
		say("error: " + err.Error())
		return ep.auditStep(step, "action", step.Arguments, step.Output, "")
	}
	approval, allowed, err := ep.approve(ctx, step.Step, action)
	if err != nil {
		return err
	}
	if !allowed {
		say("error: this action needs a person's approval, and it was " + approval)
		return ep.auditStep(step, "action", step.Arguments, "not run", approval)
	}
	if err := ep.openBox(ctx); err != nil {
		return err
	}
	if err := ep.auditStep(step, "action", step.Arguments, nil, approval); err != nil {
		return err
	}
	began := time.Now()
	seen, err := ep.execute(ctx, step.Step, action, left)
	step.DurationMS = milliseconds(time.Since(began))
	ep.row.ExecMS += step.DurationMS
	ep.spent.sandbox += seen.Charged
	step.Output, step.OutputBytes, step.Truncated, step.TimedOut = seen.Output, seen.Bytes, seen.Truncated, seen.TimedOut
	step.Images = seen.Images
	if err == nil && !seen.TimedOut {
		step.ExitCode = &seen.ExitCode
	}
	outcome := map[string]any{"exit_code": step.ExitCode, "timed_out": step.TimedOut, "output_bytes": step.OutputBytes}
	return cmp.Or(ep.auditStep(step, "result", nil, outcome, approval), err)
}

// execute runs an action as the step with the given number, for at most a step's limit and at most left.
func (ep *Episode) execute(ctx context.Context, step int, a action, left time.Duration) (Observation, error) {
	ep.setStep(&step)
	defer ep.setStep(nil)
	timeout := ep.job.Settings.TimeoutMultiplier.Scale(cmp.Or(ep.job.Settings.Timeout, a.tool.Timeout, ep.job.Task.Timeout, defaultStepTimeout))
	seen, err := a.tool.Run(ctx, ep.box, a.arguments, min(left, timeout))
	return seen, sandboxFault("running a step", err)
}

// lastRan returns the index of the last step that ran, or -1.
func lastRan(steps []Step) int {
	last := len(steps) - 1
	for last >= 0 && !steps[last].ran() {
		last--
	}
	return last
}

func anyRan(steps []Step) bool { return lastRan(steps) >= 0 }
