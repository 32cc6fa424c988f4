package episodes

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync/atomic"

	"github.com/reprise/reprise/runner"
)

// Values of Settings.Checkpoints.
const (
	checkpointSteps = "steps"
	checkpointFinal = "final"
)

const defaultCheckpointBytes = 10 << 30

// checkpoint keeps the sandbox's state as that of the last step that ran, if the run keeps
// checkpoints of this kind and has room. The step's Snapshot becomes DIGEST#NAME.
func (ep *episode) checkpoint(ctx context.Context, kind string) error {
	last := len(ep.Steps) - 1
	for last >= 0 && !ep.Steps[last].ran() {
		last--
	}
	if ep.job.Settings.Checkpoints != kind || ep.box == nil || last < 0 || ep.Steps[last].Snapshot != "" {
		return nil
	}
	counter, _ := ep.engine.kept.LoadOrStore(ep.row.RunID, new(atomic.Int64))
	kept := counter.(*atomic.Int64)
	if kept.Load() >= cmp.Or(ep.job.Settings.CheckpointBytes, defaultCheckpointBytes) {
		ep.lifecycle("checkpoint_skipped", "the run's checkpoints have reached --checkpoint-bytes")
		return nil
	}
	name := strings.ToLower(rand.Text()[:16])
	snapshot, err := ep.box.Checkpoint(ctx, name)
	switch {
	case err == nil:
		kept.Add(snapshot.Size())
		ep.Steps[last].Snapshot = snapshot.ID + "#" + name
		snapshot.Release()
	case ep.snapshot.KeepsMemory() || errors.Is(err, runner.ErrKilled): // The sandbox is of no more use.
		return lostSandbox{fmt.Errorf("taking a checkpoint: %v", err)}
	default:
		ep.lifecycle("checkpoint_skipped", err.Error())
	}
	return nil
}

// enterCheckpoint opens the box at the latest checkpoint that this host has of the first count
// steps, and returns how many steps that covers: 0 if there is none, and the box is then unopened.
func (ep *episode) enterCheckpoint(ctx context.Context, count int) (int, error) {
	for i := count - 1; i >= 0; i-- {
		id, name, taken := strings.Cut(ep.Steps[i].Snapshot, "#")
		if !taken {
			continue
		}
		checkpoint, err := ep.snapshot.Checkpointed(ctx, name)
		if errors.Is(err, fs.ErrNotExist) || err == nil && checkpoint.ID != id {
			continue
		} else if err != nil {
			return 0, err
		}
		return i + 1, ep.openAt(ctx, checkpoint)
	}
	return 0, nil
}

func (ep *episode) openAt(ctx context.Context, checkpoint *runner.Snapshot) error {
	defer checkpoint.Release()
	b := &box{}
	if len(ep.job.Task.Agent.Locked) > 0 { // They are checked against the start, not the checkpoint.
		if err := ep.openBox(ctx); err != nil {
			return err
		}
		b.locked = ep.box.locked
		ep.closeBox()
	}
	var err error
	if b.Sandbox, err = ep.restore(ctx, checkpoint); err != nil {
		return err
	}
	ep.box = b
	if err := ep.connect(ctx, b); err != nil {
		return startFault(err)
	}
	return nil
}
