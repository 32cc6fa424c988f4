package episodes

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes/policy"
)

// defaultMaxSteps ends an episode whose policy never would, or one of its stages.
const defaultMaxSteps = 100

// noTimeLimit is the time that is left where no budget counts it.
const noTimeLimit = 24 * time.Hour

// advance carries out the calls that have no result yet. If the job has a policy, it then lets that
// take turns until it is done or out of budget.
func (ep *Episode) advance(ctx context.Context) error {
	var actor policy.Actor
	_, first := ep.stageStart()
	for ep.ended == "" {
		if err := ep.listTools(ctx); err != nil {
			return err
		}
		if err := ep.carryOut(ctx); err != nil {
			return err
		}
		ep.ended = cmp.Or(ep.ended, ep.stopReason())
		if ep.ended != "" || ep.job.Policy == nil {
			break
		}
		if actor == nil {
			var err error
			actor, err = ep.job.Policy.Start(ctx, policy.Brief{
				EpisodeID: ep.row.EpisodeID, Task: ep.stageTask(), Prompt: ep.recipe.Prompt, Tools: ep.OfferedTools(), HasUser: ep.recipe.HasUser,
				Attempt: ep.row.Attempt, Seed: ep.row.Seed, Inherited: max(0, ep.inherited-first),
			})
			if err != nil {
				return ep.actorFault(err)
			}
			defer func() { _ = actor.Close() }() // Its turns have been taken, and how it ends changes nothing.
		}
		if err := ep.nextTurn(ctx, actor); err != nil {
			return ep.actorFault(err)
		}
	}
	return nil
}

// nextTurn asks the policy for a turn, and logs it. While the policy thinks, its sandbox is restored,
// and the episode's CPUs then go back to the host.
func (ep *Episode) nextTurn(ctx context.Context, actor policy.Actor) error {
	var meanwhile sync.WaitGroup
	defer meanwhile.Wait()
	meanwhile.Go(func() {
		if recovering(func() error { return ep.openBox(ctx) }) != nil {
			ep.closeBox() // The first action tries again.
		}
		if ep.job.Log != nil { // Any other policy answers at once.
			ep.job.Grant.Pause(ep.box != nil)
		}
	})
	began := time.Now()
	turn, err := actor.Next(ctx, ep.stageTurns())
	took := time.Since(began)
	meanwhile.Wait()
	ep.row.ModelMS += milliseconds(took)
	if err == nil {
		ep.spent.model += took - turn.Waited
		ep.addTurn(turn)
		err = ep.save(ctx, entry{Turn: &turn})
	} else if turn.Lost != (policy.Usage{}) {
		ep.discarded = append(ep.discarded, turn)
	}
	_, cancelled := ep.job.Grant.Resume(ctx)
	return cmp.Or(err, cancelled)
}

// stageTask returns the task of the present stage.
func (ep *Episode) stageTask() *datasets.Task { return cmp.Or(ep.recipe.Declared.Task, ep.job.Task) }

// stageTurns returns the turns of the present stage, which are all that its policy knows of.
func (ep *Episode) stageTurns() []policy.Turn {
	_, first := ep.stageStart()
	return ep.turns[first:]
}

func (ep *Episode) addTurn(turn policy.Turn) {
	ep.ranUntil, turn.PromptTokenIDs = time.Now(), ep.log.tokenIDs.Share(turn.PromptTokenIDs)
	ep.turns, ep.spentAtTurn = append(ep.turns, turn), append(ep.spentAtTurn, ep.spent)
}

// actorFault sorts an error of the policy. It returns nil if the work so far is still to be graded.
func (ep *Episode) actorFault(err error) error {
	switch {
	case errors.Is(err, policy.ErrNoMoreTurns):
		ep.ended = "done"
		return nil
	case errors.Is(err, policy.ErrContextLimit) && ep.recipe.Converses() && len(ep.steps) > 0:
		ep.ended = "context_limit"
		return nil
	case errors.Is(err, policy.ErrContextLimit):
		return policyFault("context_limit", err)
	case errors.Is(err, policy.ErrGaveUp):
		return policyFault("policy_failed", err)
	}
	return err
}

// stopReason is empty if the policy may take another turn.
func (ep *Episode) stopReason() string {
	if turns := ep.stageTurns(); len(turns) > 0 {
		last := turns[len(turns)-1]
		if len(last.Calls) == 0 && last.User != "" && !last.Last {
			return ep.overBudget()
		} else if len(last.Calls) == 0 {
			return cmp.Or(last.Ending(), "done")
		}
		if result := last.Calls[len(last.Calls)-1].Result; last.Last && result != nil {
			if left, reason := ep.timeLeft(); left <= 0 && result.ExitCode == nil {
				return reason
			}
			return "done"
		}
	}
	return ep.overBudget()
}

// overBudget names the budget that allows no further turn.
func (ep *Episode) overBudget() string {
	if reason := ep.outOfSteps(); reason != "" {
		return reason
	}
	var tokens int64
	for _, turn := range ep.turns {
		tokens += turn.InputTokens + turn.OutputTokens
	}
	switch settings := &ep.job.Settings; {
	case settings.MaxTokens > 0 && tokens >= settings.MaxTokens:
		return "max_tokens"
	case settings.MaxModelTime > 0 && ep.spent.model >= settings.MaxModelTime:
		return "max_model_time"
	}
	return ""
}

// outOfSteps names the budget that allows no further step.
func (ep *Episode) outOfSteps() string {
	first, _ := ep.stageStart()
	if len(ep.steps) >= cmp.Or(ep.job.Settings.MaxSteps, first+defaultMaxSteps) {
		return "max_steps"
	}
	if left, reason := ep.timeLeft(); left <= 0 {
		return reason
	}
	return ""
}

// timeLeft returns how long the sandbox may still run, and the reason to give after that.
func (ep *Episode) timeLeft() (left time.Duration, reason string) {
	left = noTimeLimit
	if limit := ep.recipe.Act.Timeout; limit > 0 {
		left, reason = limit-ep.spentInStage(), "timeout"
	}
	if limit := ep.job.Settings.MaxSandboxTime; limit > 0 && limit-ep.spent.sandbox < left {
		left, reason = limit-ep.spent.sandbox, "max_sandbox_time"
	}
	return left, reason
}
