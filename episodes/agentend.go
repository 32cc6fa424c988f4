package episodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
)

// finish stops the agent, and gives the episode its stop reason or its fault.
func (l *agentLoop) finish(ctx context.Context, reason string) error {
	keepsAgent := l.snapshot.KeepsMemory() && !l.agentTimedOut() // A branch with a larger budget can then go on.
	if keepsAgent {
		if err := l.checkpointAgent(ctx, l.job.Settings.Checkpoints); err != nil {
			return err
		}
	}
	result, err := l.stopAgent(ctx, l.run)
	if err != nil {
		return err
	}
	if reason == "" {
		l.lifecycle(agentEnded, fmt.Sprint("exit code ", result.ExitCode))
	}
	byItself := reason == "" || reason == agentFailed
	switch last := l.lastMainTurn(); {
	case errors.Is(l.unserved, policy.ErrContextLimit) && byItself:
		err = l.actorFault(l.unserved)
	case l.unserved != nil && byItself:
		err = fault{error: fmt.Errorf("the model proxy could not serve %s: %v", l.row.Agent, l.unserved)}
	case last == nil:
		err = l.endUnasked(ctx, reason, result)
	case reason == "" && l.overflowed && len(last.Calls) == 0: // opencode exits with 1 even though it has recovered.
		l.ended = cmp.Or(last.Ending(), "done")
	case reason == "":
		l.ended = cmp.Or(last.Ending(), exitReason(result))
	default:
		l.ended = reason
	}
	if err == nil && !keepsAgent {
		err = l.checkpointAgent(ctx, l.job.Settings.Checkpoints)
	}
	if err == nil && len(l.log.results) > 0 {
		err = l.save(ctx, entry{})
	}
	return err
}

func exitReason(result runner.Result) string {
	if result.ExitCode != 0 {
		return agentFailed
	}
	return "done"
}

// endUnasked ends a stage in which the model gave no reply. Unless the agent has changed a file even so, or an earlier stage may
// have broken it, it never started, and the episode says nothing of the model.
func (l *agentLoop) endUnasked(ctx context.Context, reason string, result runner.Result) error {
	if l.stage == 0 {
		changes, _, err := l.box.Changes(ctx, maxFileChanges)
		if err != nil {
			return sandboxFault("listing changed files", err)
		}
		if !slices.ContainsFunc(changes, func(c runner.Change) bool { return runner.IsWork(c.Path) }) {
			how := fmt.Sprint("ended with exit code ", result.ExitCode)
			if reason != "" {
				how = "was stopped (" + reason + ")"
			}
			return fault{error: fmt.Errorf("%s %s before its model had given a reply: %s", l.row.Agent, how, lastWords(result))}
		}
		l.noteChanges(changes, 0)
	}
	l.ended = cmp.Or(reason, exitReason(result))
	l.addTurn(policy.Turn{})
	return l.addAgentSteps()
}

// lastWords returns the end of what an agent printed, for an error.
func lastWords(result runner.Result) string {
	text := strings.TrimSpace(result.Stdout.Text())
	return strings.ToValidUTF8(text[max(0, len(text)-2000):], "")
}
