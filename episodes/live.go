package episodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring"
)

// ErrOver says that a Episode episode takes no more steps. It can still be graded.
var ErrOver = errors.New("the episode is over")

// ErrNotForkable says that a Episode episode can be graded only in place, by Finish.
var ErrNotForkable = errors.New("a throwaway fork on this backend would lack what the verifier can see")

// Episode is an episode whose caller owns the loop. Its methods are for one goroutine at a time, and
// a context that ends during one ends the sandbox. Finish or Abandon must be the last call.
type Episode struct {
	ep *episode
	// fault is what broke the episode: a runner.BrokenError, which is the policy's doing, or else ours.
	fault error
	// origin is the checkpoint that a fork's sandbox came from.
	origin *forkPoint
}

// Open starts an episode that has no policy of its own, and so ignores the job's Policy, Parent and Log.
func (e *Engine) Open(ctx context.Context, job Job) (*Episode, error) {
	job.Parent, job.Log = nil, nil
	ep := e.newEpisode(job)
	ep.lifecycle("start", "")
	err := ep.prepare(ctx)
	if err == nil && job.Task.Interactive != nil {
		err = ep.openBox(ctx)
	}
	if err != nil {
		ep.closeBox()
		return nil, err
	}
	return &Episode{ep: ep}, nil
}

// Steps returns the steps so far, unredacted. The caller must not change them.
func (l *Episode) Steps() []Step { return l.ep.Steps }

// Unfinished returns the record that the episode leaves if it never goes on: an error with the
// given cause. It holds only the steps and events from the given numbers on, and returns where they end.
func (l *Episode) Unfinished(cause error, steps, events int) (record Record, nextStep, nextEvent int) {
	ep := l.ep
	ep.mu.Lock()
	defer ep.mu.Unlock()
	record = Record{Episode: ep.row, Steps: ep.Steps[steps:], Events: slices.Clone(ep.Events[events:])}
	row := &record.Episode
	row.Verdict, row.StopReason, row.Error, row.Steps = Error, Error, cause.Error(), len(ep.Steps)
	return redacted(record, ep.job.Redactor), len(ep.Steps), len(ep.Events)
}

// StopReason is empty for as long as the episode takes steps.
func (l *Episode) StopReason() string {
	if broken, ok := errors.AsType[runner.BrokenError](l.fault); ok {
		return string(broken)
	}
	if l.fault != nil {
		return Error
	}
	return l.ep.stopReason()
}

// Take carries out a turn, and adds its steps. A turn that wrecks the sandbox is no error: it sets
// the StopReason. Any error but ErrOver is the harness's, and leaves the episode over.
func (l *Episode) Take(ctx context.Context, turn policy.Turn) error {
	if reason := l.StopReason(); reason != "" {
		return fmt.Errorf("%w (%s)", ErrOver, reason)
	}
	l.ep.Turns = append(l.ep.Turns, turn)
	if l.fault = l.ep.carryOut(ctx); errors.As(l.fault, new(runner.BrokenError)) {
		return nil
	}
	return l.fault
}

// Grade scores the episode as it stands, on a fork that is then thrown away: the episode's own
// sandbox never holds the tests. The row is not one for the tables.
func (l *Episode) Grade(ctx context.Context) (Row, error) {
	if l.fault == nil && l.ep.row.Grading == gradedShared && anyRan(l.ep.Steps) {
		unsaved, err := l.ep.box.Unsaved(ctx)
		if l.fault = sandboxFault("looking for processes", err); unsaved != "" {
			return Row{}, fmt.Errorf("%w: %s", ErrNotForkable, unsaved)
		}
	}
	trial := l.copy(l.ep.job.Row)
	if l.fault == nil && l.ep.box != nil {
		trial.fault = l.restoreInto(ctx, []*Episode{trial}, l.ep.row.Grading == gradedShared)
	}
	if ctx.Err() != nil {
		trial.close()
		return Row{}, ctx.Err()
	}
	trial.score(ctx, "done")
	row := trial.ep.row
	if row.Verdict = Fail; trial.fault != nil {
		row.Verdict, row.StopReason, row.Error = Error, Error, trial.fault.Error()
	} else if *row.Reward >= 1 {
		row.Verdict = Pass
	}
	l.ep.lifecycle("grade", fmt.Sprintf("%s after %d steps", row.Verdict, len(l.ep.Steps)))
	return redacted(Record{Episode: row}, l.ep.job.Redactor).Episode, ctx.Err()
}

// Finish grades the episode in place, and closes it. reason is the stop reason of one that could
// have gone on. The error is that of the audit log.
func (l *Episode) Finish(ctx context.Context, reason string) (Record, error) {
	if l.fault == nil {
		l.fault = l.ep.checkpoint(ctx, checkpointFinal)
	}
	l.score(ctx, reason)
	return l.ep.finish(l.fault)
}

// Abandon closes the episode without grading it, as an error with the given cause.
func (l *Episode) Abandon(cause error) (Record, error) {
	l.close()
	return l.ep.finish(cause)
}

// score sets the row's reward, or else leaves a fault that is the harness's. It closes the sandbox.
func (l *Episode) score(ctx context.Context, reason string) {
	defer l.close()
	ep := l.ep
	var score scoring.Score
	if reason = cmp.Or(l.StopReason(), reason); l.fault == nil {
		score, l.fault = ep.grade(ctx)
	}
	if broken, ok := errors.AsType[runner.BrokenError](l.fault); ok {
		score, l.fault = scoring.Failed(string(broken), broken.Error()), nil
	} else if forfeit, ok := errors.AsType[forfeited](l.fault); ok {
		score, l.fault = scoring.Failed(forfeit.reason, forfeit.Error()), nil
	}
	l.fault = cmp.Or(ep.checkHost(ctx), l.fault)
	if ep.row.GraderOutput = score.Output; l.fault == nil {
		ep.row.Reward, ep.row.Scores, ep.row.StopReason = &score.Reward, score.Scores, cmp.Or(score.StopReason, reason)
	}
}

func (l *Episode) close() {
	l.ep.closeBox()
	if l.origin != nil {
		if err := l.origin.leave(); err != nil {
			l.ep.lifecycle("cleanup_failed", err.Error())
		}
		l.origin = nil
	}
}

// copy returns an episode with the same past and no sandbox yet.
func (l *Episode) copy(row Row) *Episode {
	from, job := l.ep, l.ep.job
	job.Row = row
	ep := from.engine.newEpisode(job)
	ep.snapshot, ep.verifier = from.snapshot, from.verifier
	ep.row.Environment, ep.row.Snapshot = from.row.Environment, from.row.Snapshot
	ep.Turns, ep.Steps, ep.SandboxTime = slices.Clone(from.Turns), slices.Clone(from.Steps), from.SandboxTime
	for i := range ep.Steps {
		ep.Steps[i].EpisodeID = row.EpisodeID
	}
	return &Episode{ep: ep, fault: l.fault}
}
