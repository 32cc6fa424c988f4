package episodes

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/reprise/reprise/runner"
)

// forking is held for reading from a checkpoint until its last restore. The store keeps equal
// checkpoints once, so discarding one meanwhile could take another's files away.
var forking sync.RWMutex

// forkPoint is a checkpoint that lasts as long as the sandboxes that came from it.
type forkPoint struct {
	*runner.Snapshot
	users atomic.Int64
}

func (p *forkPoint) leave() error {
	switch {
	case p.users.Add(-1) > 0:
		return nil
	case p.KeepsMemory(): // No two of these are equal.
		return p.Discard()
	case forking.TryLock():
		defer forking.Unlock()
		return p.Discard()
	}
	p.Release()
	return nil
}

// Fork returns an episode for each id, all from one checkpoint, or else none. Each has this one's
// steps, and numbers its own from there. A backend that keeps no memory gives them the disk only.
func (l *Episode) Fork(ctx context.Context, ids ...string) ([]*Episode, error) {
	if reason := l.StopReason(); reason != "" {
		return nil, fmt.Errorf("%w (%s)", ErrOver, reason)
	}
	forks := make([]*Episode, len(ids))
	for i, id := range ids {
		row := l.ep.job.Row
		row.EpisodeID, row.Attempt, row.ParentEpisodeID = id, i, l.ep.row.EpisodeID
		if steps := len(l.ep.Steps); steps > 0 {
			row.ParentStep = new(steps - 1)
		}
		forks[i] = l.copy(row)
		forks[i].ep.lifecycle("start", "a fork of "+row.ParentEpisodeID)
	}
	if l.ep.box != nil && len(forks) > 0 {
		if err := l.restoreInto(ctx, forks, true); err != nil {
			for _, fork := range forks {
				fork.close()
			}
			return nil, err
		}
	}
	l.ep.lifecycle("fork", fmt.Sprintf("%d after %d steps", len(forks), len(l.ep.Steps)))
	return forks, nil
}

// restoreInto gives each of the forks a sandbox in this one's state. The caller closes them.
// Without services, a backend that keeps no memory does not start the task's anew.
func (l *Episode) restoreInto(ctx context.Context, forks []*Episode, services bool) error {
	forking.RLock()
	defer forking.RUnlock()
	snapshot, err := l.ep.box.Checkpoint(ctx, "fork-"+rand.Text())
	switch {
	case err == nil:
	case l.ep.snapshot.KeepsMemory() || errors.Is(err, runner.ErrKilled) || ctx.Err() != nil:
		l.fault = fmt.Errorf("taking a checkpoint: %v", err) // The sandbox is lost, and not by the policy.
		return l.fault
	default:
		if errors.As(err, new(runner.BrokenError)) {
			l.fault = err
		}
		return fmt.Errorf("taking a checkpoint: %w", err)
	}
	if !services {
		snapshot.SkipServices()
	}
	point := &forkPoint{Snapshot: snapshot}
	point.users.Store(int64(len(forks)))
	var restores errgroup.Group
	restores.SetLimit(runtime.GOMAXPROCS(0) + 1)
	for _, fork := range forks {
		fork.origin = point
		restores.Go(func() error { return fork.enter(ctx, l.ep.box) })
	}
	return restores.Wait()
}

// enter restores the fork's sandbox, which is furnished already but for its way out.
func (l *Episode) enter(ctx context.Context, parent *box) error {
	sandbox, err := l.ep.restore(ctx, l.origin.Snapshot)
	if err != nil {
		return err
	}
	l.ep.box = &box{Sandbox: sandbox, locked: parent.locked}
	if err := l.ep.connect(ctx, l.ep.box); err != nil {
		return startFault(err)
	}
	return nil
}

// KeepsMemory reports whether forks get all of the episode's state, and not just its disk.
func (l *Episode) KeepsMemory() bool {
	return l.ep.job.Task.Interactive == nil || l.ep.snapshot.KeepsMemory()
}
