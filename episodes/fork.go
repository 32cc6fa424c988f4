package episodes

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reprise/reprise/episodes/capacity"
	"github.com/reprise/reprise/runner"
)

// forkPoint is a checkpoint that lasts as long as the sandboxes that came from it.
type forkPoint struct {
	*runner.Snapshot
	users atomic.Int64
}

func (p *forkPoint) leave() error {
	if p.users.Add(-1) > 0 {
		return nil
	}
	return p.Discard()
}

// ErrNotForkable says that no fork can be given an Episode's state. It can be graded only in place, by Finish.
var ErrNotForkable = errors.New("a fork on this backend would lack what the verifier can see")

// Fork names one of the episodes that Episode.Fork makes.
type Fork struct {
	ID string
	// Grant is as in Job. It is paused when Fork is called, and is paused again when Fork returns.
	Grant *capacity.Grant
}

// Fork returns an episode for each of forks, all from one checkpoint, or else none. Each has this one's
// steps, and numbers its own from there. A backend that keeps no memory gives them the disk only,
// or a replay if the recipe needsMemory: started anew, services could change the disk.
func (ep *Episode) Fork(ctx context.Context, forks ...Fork) ([]*Episode, error) {
	ep.readyToCopy(ctx)
	if reason := ep.StopReason(); reason != "" {
		return nil, fmt.Errorf("%w (%s)", ErrOver, reason)
	}
	made, past := make([]*Episode, len(forks)), ep.recordSoFar()
	for i, fork := range forks {
		job := ep.job
		job.Grant, job.Row.EpisodeID, job.Row.Attempt, job.Row.ParentEpisodeID = fork.Grant, fork.ID, i, ep.row.EpisodeID
		if len(ep.steps) > 0 {
			job.Row.ParentStep = new(len(ep.steps) - 1)
		}
		made[i] = ep.clone(job)
		made[i].lifecycle("start", "a fork of "+ep.row.EpisodeID)
		made[i].inheritEffects(past)
	}
	copyState := ep.restoreInto
	if !ep.KeepsMemory() && ep.recipe.needsMemory() {
		copyState = ep.replayInto
	}
	err := copyState(ctx, made)
	for _, fork := range made {
		if err == nil {
			err = fork.beginOwnChanges(ctx)
		}
	}
	if err != nil {
		for _, fork := range made {
			fork.closeBox()
		}
		return nil, err
	}
	ep.lifecycle("fork", fmt.Sprintf("%d after %d steps", len(forks), len(ep.steps)))
	return made, nil
}

// readyToCopy replaces a sandbox that was lost while the episode was idle, or else sets the episode's fault.
func (ep *Episode) readyToCopy(ctx context.Context) {
	ep.ranUntil = time.Now()
	if ep.fault == nil {
		ep.fault = ep.try(ctx, func(ctx context.Context) error {
			_, err := ep.hasJobs(ctx) // Any request shows whether the sandbox is there.
			return cmp.Or(ep.checkHost(ctx), err)
		})
	}
}

// KeepsMemory reports whether forks get all of the episode's state, and not just its disk.
func (ep *Episode) KeepsMemory() bool { return ep.box == nil || ep.snapshot.KeepsMemory() }

// Grade scores the episode as it stands, on a fork that is then thrown away: the episode's own
// sandbox never holds the tests. The row is not one for the tables.
func (ep *Episode) Grade(ctx context.Context) (Row, error) {
	ep.readyToCopy(ctx)
	job := ep.job
	job.Grant, job.Settings.Checkpoints, job.PutArtifact = nil, "", nil // The fork works on this episode's grant.
	trial := ep.clone(job)
	defer trial.closeBox()
	if ep.fault == nil {
		trial.fault = recovering(func() error { return ep.copyStateTo(ctx, trial) })
	}
	if errors.Is(trial.fault, ErrNotForkable) {
		return Row{}, trial.fault
	}
	score := trial.conclude(ctx, "done")
	row := trial.row
	row.StopReason = trial.ended
	row.setVerdict(score, trial.fault)
	ep.lifecycle("grade", fmt.Sprintf("%s after %d steps", row.Verdict, len(ep.steps)))
	return redacted(Record{Episode: row}, ep.job.Redactor).Episode, ctx.Err()
}

// copyStateTo gives a throwaway fork all that the graders can see of this episode: from a checkpoint
// if one can hold that, and otherwise, in the cases that lacksUsableCheckpoint names, by a replay.
func (ep *Episode) copyStateTo(ctx context.Context, trial *Episode) error {
	if !anyRan(ep.steps) {
		return nil
	}
	var obstacle string
	if ep.recipe.seesProcesses() {
		var err error
		if obstacle, err = ep.box.Unsaved(ctx); err != nil {
			ep.fault = sandboxFault("looking for processes", err)
			return ep.fault
		}
		if obstacle != "" && !ep.recipe.needsMemory() {
			return fmt.Errorf("%w: %s", ErrNotForkable, obstacle)
		}
	}
	if obstacle == "" {
		err := ep.restoreInto(ctx, []*Episode{trial})
		if !errors.Is(err, runner.ErrUnpackable) {
			return err
		}
		trial.closeBox()
	}
	return ep.replayInto(ctx, []*Episode{trial})
}

// replayInto brings each of the forks to this one's state by running its steps again.
func (ep *Episode) replayInto(ctx context.Context, forks []*Episode) error {
	err := ep.recordSoFar().checkReplay(0)
	if err == nil {
		err = ep.eachFork(ctx, forks, func(fork *Episode) error {
			fork.caughtUp = false
			return fork.try(ctx, fork.openBox)
		})
	}
	if errors.Is(err, errDiverged) {
		return fmt.Errorf("%w: no checkpoint can hold this state, and %w", ErrNotForkable, err)
	}
	return err
}

// eachFork does some work for all of the forks at once, as far as their grants allow.
func (ep *Episode) eachFork(ctx context.Context, forks []*Episode, work func(*Episode) error) (err error) {
	var group errgroup.Group
	for _, fork := range forks {
		group.Go(func() error {
			defer fork.job.Grant.Pause(true)
			if _, err := fork.job.Grant.Resume(ctx); err != nil {
				return err
			}
			return recovering(func() error { return work(fork) })
		})
	}
	ep.idle(ctx, func() { err = group.Wait() })
	return err
}

// recordSoFar returns the row, steps and events as they are now, unredacted.
func (ep *Episode) recordSoFar() *Record {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	return &Record{Episode: ep.row, Steps: ep.steps, Events: slices.Clone(ep.events)}
}

// clone returns an episode of another job, with this one's past and no sandbox yet.
func (ep *Episode) clone(job Job) *Episode {
	clone := ep.engine.newEpisode(job)
	clone.agentModel, clone.row.Agent = ep.agentModel, ep.row.Agent
	clone.row.Environment, clone.row.Snapshot = ep.row.Environment, ep.row.Snapshot
	clone.snapshot, clone.gradingImages, clone.caughtUp, clone.fault = ep.snapshot, ep.gradingImages, true, ep.fault
	clone.progress = progress{turns: slices.Clone(ep.turns), steps: slices.Clone(ep.steps), spent: ep.spent, ended: ep.ended, ranUntil: ep.ranUntil}
	if clone.artifacts.stage = ep.artifacts.stage; job.Row.EpisodeID == ep.row.EpisodeID && job.PutArtifact != nil {
		clone.artifacts.owner = ep
	}
	clone.inheritTools(ep.recordSoFar())
	if ep.listing != nil {
		clone.noteListing(ep.listing.Tools, ep.listing.Seed)
	}
	clone.begun, clone.effectsUntil = len(ep.steps), ep.lastEffect()+1
	for i := range clone.steps {
		clone.steps[i].EpisodeID = job.Row.EpisodeID
	}
	return clone
}

// restoreInto gives each of the forks a sandbox in this one's state. The caller closes them, even after an error.
// A backend that keeps no memory does not start the task's services again.
func (ep *Episode) restoreInto(ctx context.Context, forks []*Episode) error {
	if ep.box == nil || len(forks) == 0 {
		return nil
	}
	snapshot, err := ep.box.Checkpoint(ctx, "fork-"+rand.Text())
	switch {
	case err == nil:
	case ep.snapshot.KeepsMemory() || errors.Is(err, runner.ErrKilled) || ctx.Err() != nil:
		ep.fault = lostSandbox("taking a checkpoint", err)
		return ep.fault
	default:
		if !errors.Is(err, runner.ErrUnpackable) && errors.As(err, new(runner.BrokenError)) {
			ep.fault = err
		}
		return fmt.Errorf("taking a checkpoint: %w", err)
	}
	snapshot.SkipServices()
	point := &forkPoint{Snapshot: snapshot}
	point.users.Store(int64(len(forks)))
	for _, fork := range forks {
		fork.origin = point
	}
	return ep.eachFork(ctx, forks, func(fork *Episode) error { return fork.restoreBox(ctx, snapshot, ep.box.start) })
}
