package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/reprise/reprise/internal/wire"
)

// layerFile is a checkpoint's only file on a backend that keeps no memory.
const layerFile = "layer.tar"

// Snapshot is a state from which any number of sandboxes start. It is safe for concurrent use.
type Snapshot struct {
	// ID identifies the snapshot's bytes, and Environment the recipe that they were made from.
	ID, Environment string

	runner *Runner
	env    Environment
	spec   Spec
	// key and dir are the snapshot's place in the store. A backend that keeps no memory has none
	// for an environment's start, which is just its image.
	key, dir string

	worked, discarded atomic.Bool
}

// Workdir is the folder in which commands start.
func (s *Snapshot) Workdir() string { return s.env.Workdir }

// KeepsMemory reports whether running processes are part of this backend's snapshots.
func (s *Snapshot) KeepsMemory() bool {
	_, keeps := s.runner.backend.(Restorer)
	return keeps
}

// startKey covers all that shapes a machine at its start, and no more, so that tasks share it.
func (s *Snapshot) startKey() string {
	parts := []any{s.runner.backend.Fingerprint(), s.spec.Image.Digest, s.spec.Limits, s.spec.Warm, s.env.Interactive, s.env.policyCell()}
	if len(s.env.Start) > 0 || s.env.Ready != nil {
		parts = append(parts, s.env.Start, s.env.Ready, s.env.Env, s.env.Workdir)
	}
	return digest(parts...)
}

// freezeStart finds the environment's start in the store, or else boots it and freezes it there.
func (s *Snapshot) freezeStart(ctx context.Context) error {
	s.key = s.startKey()
	label := s.runner.backend.Name() + " start of image " + s.spec.Image.Digest[:min(19, len(s.spec.Image.Digest))]
	stored, err := s.runner.store.Snapshot(ctx, s.key, label, func(ctx context.Context, dir string) (err error) {
		sandbox, err := s.boot(ctx)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, sandbox.Close()) }()
		if err := sandbox.startServices(ctx); err != nil {
			return err
		}
		return sandbox.freeze(ctx, dir)
	})
	if err == nil {
		s.ID, s.dir = stored.ID, stored.Dir
	}
	return err
}

// Restore starts a sandbox, which the caller closes. A stored snapshot that has never restored
// here and fails to is dropped, so that the next Prepare builds it again.
func (s *Snapshot) Restore(ctx context.Context) (*Sandbox, error) {
	restorer, keepsMemory := s.runner.backend.(Restorer)
	if !keepsMemory {
		return s.rebuild(ctx)
	}
	machine, err := restorer.Restore(ctx, s.spec, s.dir)
	var sandbox *Sandbox
	if err == nil {
		sandbox, err = s.attach(ctx, machine)
	}
	if err == nil {
		s.worked.Store(true)
	} else if ctx.Err() == nil && !s.worked.Load() && !s.discarded.Swap(true) {
		err = errors.Join(err, s.runner.store.Discard(s.key))
	}
	return sandbox, err
}

func (s *Snapshot) boot(ctx context.Context) (*Sandbox, error) {
	machine, err := s.runner.backend.Boot(ctx, s.spec)
	if err != nil {
		return nil, err
	}
	return s.attach(ctx, machine)
}

// rebuild restores without memory: it boots, puts a checkpoint's files back, and starts services anew.
func (s *Snapshot) rebuild(ctx context.Context) (*Sandbox, error) {
	sandbox, err := s.boot(ctx)
	if err != nil {
		return nil, err
	}
	if s.dir != "" {
		err = sandbox.applyLayer(ctx, filepath.Join(s.dir, layerFile))
	}
	if err == nil {
		err = sandbox.startServices(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, sandbox.Close())
	}
	return sandbox, nil
}

func (s *Sandbox) applyLayer(ctx context.Context, path string) error {
	layer, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = layer.Close() }()
	cell, err := s.Inspector(ctx)
	if err != nil {
		return err
	}
	return cell.Put(ctx, "/", layer)
}

// startServices runs the environment's Start commands beside the policy. If the policy is
// restricted they get a cell of their own, as it could reach past its restrictions through them.
func (s *Sandbox) startServices(ctx context.Context) error {
	env := s.from.env
	if !env.Interactive && len(env.Start) == 0 {
		return nil
	}
	cell, err := s.Policy(ctx)
	if err == nil && env.restricted() && len(env.Start) > 0 {
		cell, err = s.open(ctx, "services", wire.Cell{Nested: true, Pinned: env.policyCell().Pinned})
	}
	if err != nil {
		return err
	}
	run := func(text string, limit time.Duration) error {
		return cell.mustExec(ctx, Command{Argv: Script(text), User: s.from.imageUser(), Timeout: limit})
	}
	for _, command := range env.Start {
		if err := run(command, env.BuildTimeout); err != nil {
			return fmt.Errorf("start command %q: %w", command, err)
		}
	}
	if env.Ready == nil {
		return nil
	}
	for began := time.Now(); ; {
		err := run(env.Ready.Command, env.Ready.Patience)
		if err == nil {
			return nil
		}
		if ctx.Err() != nil || time.Since(began) > env.Ready.Patience {
			return fmt.Errorf("health check %q: %w", env.Ready.Command, err)
		}
		time.Sleep(min(env.Ready.Interval, 200*time.Millisecond))
	}
}

func (s *Snapshot) imageUser() string {
	if s.spec.Image.User == "" {
		return "root"
	}
	return s.spec.Image.User
}

// Checkpoint stores the sandbox's present state under a name that is new, and lets the sandbox go
// on. Connections through its Networks are cut. No other call may be under way.
func (s *Sandbox) Checkpoint(ctx context.Context, name string) (*Snapshot, error) {
	return s.from.checkpoint(ctx, name, func(ctx context.Context, dir string) error {
		if s.from.KeepsMemory() {
			if err := s.freeze(ctx, dir); err != nil {
				return err
			}
			return s.connect(ctx)
		}
		file, err := os.Create(filepath.Join(dir, layerFile))
		if err != nil {
			return err
		}
		err = s.download(ctx, wire.Request{Layer: &wire.Layer{}}, &limitedWriter{file, 2 * s.from.spec.Limits.Disk})
		return errors.Join(err, file.Close())
	})
}

// Checkpointed returns the checkpoint of that name that was taken in this snapshot's environment.
// The error is fs.ErrNotExist if the store has none that this backend can restore.
func (s *Snapshot) Checkpointed(ctx context.Context, name string) (*Snapshot, error) {
	return s.checkpoint(ctx, name, func(context.Context, string) error {
		return fmt.Errorf("checkpoint %s: %w", name, fs.ErrNotExist)
	})
}

func (s *Snapshot) checkpoint(ctx context.Context, name string, build func(context.Context, string) error) (*Snapshot, error) {
	key := digest(s.startKey(), name)
	stored, err := s.runner.store.Snapshot(ctx, key, "checkpoint "+name, build)
	if err != nil {
		return nil, err
	}
	return &Snapshot{
		ID: stored.ID, Environment: s.Environment, runner: s.runner, env: s.env, spec: s.spec, key: key, dir: stored.Dir,
	}, nil
}

// Release lets the store collect a checkpoint, when it needs the room. Close its sandboxes first.
func (s *Snapshot) Release() { s.runner.store.Release(s.key) }

// Discard removes a checkpoint from the store. Close its sandboxes first.
func (s *Snapshot) Discard() error { return s.runner.store.Discard(s.key) }

// freeze leaves the sandbox without a session.
func (s *Sandbox) freeze(ctx context.Context, dir string) error {
	s.disconnect()
	return s.machine.(Freezer).Freeze(ctx, dir)
}

// limitedWriter refuses what a sparse file in the guest would swell into.
type limitedWriter struct {
	w    io.Writer
	left int64
}

func (l *limitedWriter) Write(p []byte) (int, error) {
	if l.left -= int64(len(p)); l.left < 0 {
		return 0, Wrecked(wire.DiskFull)
	}
	return l.w.Write(p)
}
