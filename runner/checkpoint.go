package runner

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/reprise/reprise/runner/internal/wire"
	"github.com/reprise/reprise/snapshots"
)

// nameFile holds the name of any Checkpoint.
const nameFile = "name"

// Checkpoint stores the sandbox's present state under a name that is new, and lets the sandbox go on.
// Once it is released, the store may collect it. It holds only the changes to the sandbox's last one: see chainEnd.
//
// A checkpoint with memory waits for the calls that are under way, and later calls wait for it. Each
// Process carries on, but connections from Dial and through Networks are cut. If it fails, the sandbox
// is good only for closing.
func (s *Sandbox) Checkpoint(ctx context.Context, name string) (*Snapshot, error) {
	key := s.from.checkpointKey(name)
	return s.extend(key, false, func(save saveFunc) (*snapshots.Snapshot, error) {
		return s.from.runner.store.Snapshot(ctx, key, "checkpoint "+name, func(ctx context.Context, dir string) error {
			// The store keeps equal folders once, and discarding one checkpoint must not take another's files away.
			return errors.Join(save(ctx, dir), os.WriteFile(filepath.Join(dir, nameFile), []byte(name), 0o600))
		})
	})
}

// Keep is Checkpoint for a state that a run has asked for, which the store never collects.
func (s *Sandbox) Keep(ctx context.Context, runID, name string) (*Snapshot, error) {
	key := s.from.checkpointKey(name)
	return s.extend(key, true, func(save saveFunc) (*snapshots.Snapshot, error) {
		return s.from.runner.store.Checkpoint(ctx, key, runID, s.from.spec.Image, save)
	})
}

// Kept returns the checkpoint of that name that was kept in this snapshot's environment. The error is
// fs.ErrNotExist if the store has none that this backend can restore, or a snapshots.BrokenChainError.
func (s *Snapshot) Kept(ctx context.Context, name string) (*Snapshot, error) {
	key := s.checkpointKey(name)
	stored, err := s.runner.store.Checkpoint(ctx, key, "", s.spec.Image, func(context.Context, string) error {
		return fmt.Errorf("checkpoint %s: %w", name, fs.ErrNotExist)
	})
	if err != nil {
		return nil, err
	}
	checkpoint := s.at(key, stored)
	if _, err := checkpoint.wholeDir(ctx); err != nil {
		checkpoint.Release()
		return nil, err
	}
	return checkpoint, nil
}

// KeptBytes returns the space that a run's checkpoints take on this host.
func (r *Runner) KeptBytes(runID string) (int64, error) { return r.store.CheckpointBytes(runID) }

// checkpointKey leaves the guest out of the key of a checkpoint without memory, which is
// only files, and so outlasts an upgrade.
func (s *Snapshot) checkpointKey(name string) string {
	if s.KeepsMemory() {
		return digest(s.startKey(), name)
	}
	return digest(s.keyOn(s.runner.Backend()), name)
}

// at returns a stored checkpoint of this snapshot's environment.
func (s *Snapshot) at(key string, stored *snapshots.Snapshot) *Snapshot {
	checkpoint := &Snapshot{ID: stored.ID, Environment: s.Environment, runner: s.runner, env: s.env, spec: s.spec, disks: s.disks, key: key, dir: stored.Dir, stored: stored, size: stored.Size}
	checkpoint.containers, checkpoint.localNames, checkpoint.first = s.containers, s.localNames, s.first
	checkpoint.worked.Store(true) // It cannot be built again, so a failed restore does not drop it.
	return checkpoint
}

// SkipServices makes a checkpoint without memory restore its files alone. Services that were
// started anew could change them. Call it before any Restore.
func (s *Snapshot) SkipServices() { s.filesOnly = true }

func (s *Sandbox) save(ctx context.Context, chain []string, dir string) error {
	if !s.from.KeepsMemory() {
		return s.saveDisk(ctx, chain, dir)
	}
	if err := s.calls.Acquire(ctx, allCalls); err != nil {
		return err
	}
	defer s.calls.Release(allCalls)
	err := s.freezeAfter(ctx, chain, dir)
	if err == nil {
		err = s.connect(ctx)
	}
	if err != nil {
		s.end() // Later calls must not blame the lost session on the sandbox's processes.
	}
	return err
}

// freezeAfter is freeze for what has changed since the end of chain, if there is one.
func (s *Sandbox) freezeAfter(ctx context.Context, chain []string, dir string) error {
	if len(chain) == 0 {
		return s.freeze(ctx, dir)
	}
	s.disconnect()
	return s.machine.(ChangeFreezer).FreezeChanges(ctx, chain, dir)
}

// Unsaved names the state of the sandbox that a checkpoint taken now would lack, if there is any.
func (s *Sandbox) Unsaved(ctx context.Context) (string, error) {
	switch {
	case s.from.KeepsMemory():
		return "", nil
	case s.from.HasServices() && !s.from.filesOnly:
		return "the memory of the task's services", nil
	case s.opened(userCodeCell) != nil:
		return "the memory of the --toolset and --user files", nil
	case s.opened(policyCell) == nil:
		return "", nil
	}
	a, err := s.exchange(ctx, exchange{request: wire.Request{Cell: policyCell, Volatile: &wire.Volatile{}}})
	return a.Volatile, err
}

// Size returns the bytes that a checkpoint adds to its chain. For one from Keep, that includes
// the sandbox's other checkpoints since its last Keep, which now last as long.
func (s *Snapshot) Size() int64 { return s.size }

// Release ends this process's use of a checkpoint, and no more sandboxes start from it.
func (s *Snapshot) Release() { s.runner.store.Release(s.key) }

// Discard removes a checkpoint from the store. Its files stay for as long as a sandbox or a later checkpoint builds on it.
func (s *Snapshot) Discard() error { return s.runner.store.Discard(s.key) }
