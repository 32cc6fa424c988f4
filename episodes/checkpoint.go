package episodes

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"syscall"

	"github.com/docker/go-units"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/snapshots"
)

// Values of Settings.Checkpoints.
const (
	checkpointSteps = "steps"
	checkpointFinal = "final"
)

const defaultCheckpointBytes = 10 << 30

// filesOnly ends the name of a checkpoint that lacks some of its sandbox's state, such as processes.
const filesOnly = ".files"

// withoutServices ends the name of one whose task has services. Until an image is built, only this says so.
const withoutServices = ".services" + filesOnly

// checkpoint keeps the sandbox's state as that of the last step that ran, if the run keeps
// checkpoints of this kind. The step's Snapshot becomes DIGEST#NAME.
func (ep *Episode) checkpoint(ctx context.Context, kind string) error {
	last := lastRan(ep.steps)
	if ep.job.Settings.Checkpoints != kind || ep.box == nil || last < 0 || ep.steps[last].Snapshot != "" {
		return nil
	}
	limit := cmp.Or(ep.job.Settings.CheckpointBytes, defaultCheckpointBytes)
	if kept, err := ep.engine.addKept(ep.row.RunID, 0); err != nil {
		return runFault(err)
	} else if kept >= limit {
		return runFault(fmt.Errorf("the run's checkpoints take %s, and no more can be kept: raise --checkpoint-bytes from %s",
			units.BytesSize(float64(kept)), units.BytesSize(float64(limit))))
	}
	err := ep.keep(ctx, &ep.steps[last])
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.ENOSPC) || errors.As(err, new(*fs.PathError)) && !ep.snapshot.KeepsMemory():
		return runFault(fmt.Errorf("keeping a checkpoint: %w", err))
	case ep.snapshot.KeepsMemory() || !isRefusal(err) && !errors.As(err, new(runner.BrokenError)): // The sandbox is of no more use.
		return lostSandbox("taking a checkpoint", err)
	}
	// The policy has left files that cannot be packed. It must not be able to stop the run that way.
	slog.Warn(fmt.Sprintf("episode %s has no checkpoint after step %d: %v", ep.row.EpisodeID, last, err))
	ep.lifecycle(checkpointSkipped, err.Error())
	return nil
}

func (ep *Episode) keep(ctx context.Context, step *Step) error {
	name := strings.ToLower(rand.Text()[:16])
	if unsaved, err := ep.box.Unsaved(ctx); err != nil {
		return err
	} else if unsaved != "" && ep.recipe.needsMemory() {
		name += withoutServices
	} else if unsaved != "" {
		name += filesOnly
	}
	snapshot, err := ep.box.Keep(ctx, ep.row.RunID, name)
	if err != nil {
		return err
	}
	defer snapshot.Release()
	step.Snapshot = snapshot.ID + "#" + name
	_, err = ep.engine.addKept(ep.row.RunID, snapshot.Size())
	return err
}

// addKept adds to the bytes of a run's checkpoints, which start from what the store has, and returns the sum.
func (e *Engine) addKept(runID string, size int64) (total int64, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	total, known := e.kept[runID]
	if !known {
		if total, err = e.runner.KeptBytes(runID); err != nil {
			return 0, err
		}
	}
	e.kept[runID] = total + size
	return total + size, nil
}

// enterCheckpoint opens the box at the latest checkpoint that this host has of the first count
// steps, and returns how many steps that covers: 0 if there is none, and the box is then unopened.
func (ep *Episode) enterCheckpoint(ctx context.Context, count int) (int, error) {
	var broken snapshots.BrokenChainError
	for i := count - 1; i >= 0; i-- {
		id, name, taken := strings.Cut(ep.steps[i].Snapshot, "#")
		if !taken || slices.Contains(broken.Lost, id) || ep.regrading() && !regradesFrom(ep.steps, i, ep.recipe) {
			continue
		}
		if ep.cannotBranchFromFiles() || i < len(ep.parent.Steps) && ep.snapshot.KeepsMemory() && !ep.hasParentsFiles() {
			break
		}
		checkpoint, err := ep.snapshot.Kept(ctx, name)
		if errors.As(err, &broken) {
			slog.Warn(fmt.Sprintf("episode %s cannot be restored at step %d: %v", ep.row.EpisodeID, i, broken))
			ep.lifecycle(checkpointBroken, broken.Error())
		}
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return 0, err
		} else if checkpoint.ID != id {
			checkpoint.Release()
			continue
		}
		if ep.regrading() {
			checkpoint.SkipServices()
		}
		if err := ep.openAt(ctx, checkpoint); err != nil {
			return i + 1, err
		}
		if ep.findAgent(ep.steps[:i+1]); i >= len(ep.parent.Steps) {
			return i + 1, nil
		}
		return i + 1, ep.beginOwnChanges(ctx)
	}
	return 0, nil
}

// cannotBranchFromFiles reports whether the episode is a branch whose agent or services no checkpoint holds. Services that
// start anew may undo the policy's work, or take up a change that it never applied.
func (ep *Episode) cannotBranchFromFiles() bool {
	return !ep.regrading() && !ep.snapshot.KeepsMemory() && (ep.hasAgent() || ep.recipe.needsMemory()) && !ep.job.Parent.Unscored
}

// openAt makes the policy's sandbox from a checkpoint, and releases that.
func (ep *Episode) openAt(ctx context.Context, checkpoint *runner.Snapshot) error {
	defer checkpoint.Release()
	var start startState
	// Locked paths and the diff are held against the task's start, which only services make differ from its image.
	if len(ep.recipe.Environment.Locked) > 0 || ep.recipe.hasServices() && ep.keepsFiles() {
		if err := ep.openBox(ctx); err != nil {
			return err
		}
		start = ep.box.start
		ep.closeBox()
	}
	return ep.restoreBox(ctx, checkpoint, start)
}
