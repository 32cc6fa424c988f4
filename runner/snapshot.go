package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/reprise/reprise/runner/internal/wire"
	"github.com/reprise/reprise/snapshots"
)

// ErrCacheDeleted says that a snapshot's files were deleted while it was in use. It is no fault of
// the code in a sandbox, and the next Prepare builds the snapshot again.
var ErrCacheDeleted = errors.New("the snapshot's files were deleted from the cache")

// Snapshot is a state from which any number of sandboxes start: an environment's start, made by
// Runner.Prepare, or a checkpoint of a sandbox. It never changes, and is safe for concurrent use.
// Its files belong to the Runner's store. A start needs no closing, and a checkpoint is released.
type Snapshot struct {
	// ID identifies the snapshot's bytes, and Environment the recipe that they were made from.
	ID, Environment string
	// StartDenials lists the targets that an environment's services were denied while they first started.
	StartDenials []string

	runner *Runner
	env    Environment
	spec   Spec
	// containers has Main and then the other services, and is empty if the environment does not run its entrypoint.
	containers []*container
	localNames []string
	// first is shared by an environment's start and its checkpoints.
	first *firstStart
	// bare is set for a start that was frozen before any cell was opened: see canStartBare.
	bare bool
	// filesOnly is set by SkipServices.
	filesOnly bool
	// key and dir are the snapshot's place in the store. A backend that keeps no memory has none
	// for an environment's start, which is just its image.
	key, dir string
	stored   *snapshots.Snapshot
	size     int64
	// disks is what the backend's Disks returned.
	disks string
	// files covers the image's tree or disks, and dir. It is empty for a checkpoint, which cannot be built again.
	files snapshots.Witness

	// worked is set once a restore has succeeded, and discarded if the snapshot was dropped from the
	// store because none would.
	worked, discarded atomic.Bool
}

// Workdir is the folder in which commands start.
func (s *Snapshot) Workdir() string { return s.env.Workdir }

// KeepsMemory reports whether running processes are part of the snapshot and its checkpoints.
func (s *Snapshot) KeepsMemory() bool {
	_, keeps := s.runner.backend.(Restorer)
	_, losesNetworks := s.runner.backend.(NetworkLoser)
	holdsHostValues := len(s.env.Granted) > 0 || s.env.EntrypointGranted && len(s.containers) > 0 && s.containers[0].daemon() != nil
	return keeps && !holdsHostValues && (!losesNetworks || !s.spec.Bridges)
}

// CheckHost returns an error if the files on the host that the snapshot's sandboxes read have changed
// since it was prepared: ErrCacheDeleted, or snapshots.ErrHostChanged for the system folders. What
// those sandboxes did then says nothing of the code in them, and the next Prepare makes another snapshot.
func (s *Snapshot) CheckHost(ctx context.Context) error {
	switch {
	case !s.runner.followsHost(): // Its machines hold their disks open.
		return nil
	case !s.files.Intact():
		return ErrCacheDeleted
	}
	for _, image := range s.spec.Image.Parts() {
		if err := s.runner.store.CheckHost(ctx, image); err != nil {
			return err
		}
	}
	return nil
}

// startKey covers all that shapes a machine at its start, and no more, so that tasks share it.
func (s *Snapshot) startKey() string { return s.keyOn(s.runner.backend.Fingerprint()) }

// keyOn is startKey for one way of naming the backend.
func (s *Snapshot) keyOn(backend string) string {
	parts := []any{backend, s.spec.Image.Digest, s.disks, s.spec.Limits, s.spec.Warm, s.env.Interactive, s.env.policyCell()}
	if s.spec.Agent != nil {
		parts = append(parts, s.spec.Agent.Digest)
	}
	if len(s.env.Start) > 0 || s.env.Ready != nil {
		parts = append(parts, s.env.Start, s.env.Ready, s.env.Env, s.env.Workdir)
	}
	if s.env.Compose != nil || s.hasDaemons() || s.hasHealthcheck() {
		parts = append(parts, s.env.Env)
		if s.KeepsMemory() {
			parts = append(parts, s.env.BuildNetwork.grants())
		}
		if !s.env.EntrypointGranted {
			parts = append(parts, s.env.EntrypointEnv)
		}
		for _, c := range s.containers {
			parts = append(parts, c.Service, c.image.Digest, c.image.Process)
		}
		if set := s.env.BuildNetwork.recording().Set; set != "" { // They may download as they start.
			parts = append(parts, set)
		}
		if network := s.env.BuildNetwork; s.KeepsMemory() && network != nil && network.CA != nil { // The services' variables name it.
			parts = append(parts, "certificate", network.Recording)
		}
	}
	return digest(parts...)
}

// freezeStart finds the environment's start in the store, or else boots it and freezes it there.
func (s *Snapshot) freezeStart(ctx context.Context) (err error) {
	if backend, ok := s.runner.backend.(DiskUser); ok {
		if s.disks, err = backend.Disks(ctx, s.spec); err != nil {
			return err
		}
	}
	if s.key = s.startKey(); s.bare {
		s.key = digest(s.key, "bare")
	}
	// A checkpoint's key leaves this out. It cannot be built again, and goes on with the CPUs that its episode had.
	if backend, ok := s.runner.backend.(CPUFreezer); ok {
		s.key = digest(s.key, backend.CPUs(s.spec.Limits))
	}
	label := s.runner.backend.Name() + " start of image " + s.spec.Image.Digest[:min(19, len(s.spec.Image.Digest))]
	stored, err := s.runner.store.Snapshot(ctx, s.key, label, func(ctx context.Context, dir string) (err error) {
		var steps []func(*Sandbox, context.Context) error
		if !s.bare {
			steps = append(steps, (*Sandbox).writeNames, (*Sandbox).arrange, starting(s.env.BuildNetwork))
		}
		sandbox, err := s.bootThen(ctx, steps...)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, sandbox.Close()) }()
		if cell := sandbox.cells[policyCell]; cell != nil {
			// Rehearse a command, so that every clone finds the shell's files in memory. There may be no shell.
			if _, err := cell.Exec(ctx, Command{Argv: Script(":"), Dir: "/", User: "root"}); err != nil {
				return err
			}
		}
		if err := sandbox.rehearse(ctx); err != nil {
			return err
		}
		if err := sandbox.freeze(ctx, dir); err != nil {
			return err
		}
		if len(sandbox.startDenials) > 0 {
			if err := os.WriteFile(filepath.Join(dir, denialsFile), []byte(strings.Join(sandbox.startDenials, "\n")), 0o644); err != nil {
				return err
			}
		}
		return s.CheckHost(ctx)
	})
	if err == nil {
		denials, _ := os.ReadFile(filepath.Join(stored.Dir, denialsFile)) // Most have none.
		s.ID, s.dir, s.files, s.StartDenials = stored.ID, stored.Dir, s.files+stored.Witness, strings.Fields(string(denials))
		s.stored = stored
	}
	return err
}

// denialsFile holds a stored snapshot's StartDenials.
const denialsFile = "denied"

// tryStart is freezeStart for a backend that keeps no memory. It boots the environment once, so that
// the backend gets ready outside any episode's clock, and services that fail do so now.
func (s *Snapshot) tryStart(ctx context.Context) error {
	s.ID = digest(s.spec.Image.Digest, s.startKey())
	sandbox, err := s.RestoreOnline(ctx, s.env.BuildNetwork)
	if err != nil {
		return err
	}
	s.StartDenials = sandbox.startDenials
	return sandbox.Close()
}

// Restore starts a sandbox, which the caller closes. If the stored files have gone, or have never
// restored here and fail to twice, the next Prepare builds the snapshot again.
func (s *Snapshot) Restore(ctx context.Context) (*Sandbox, error) { return s.RestoreOnline(ctx, nil) }

// RestoreOnline is Restore with a network for the ENTRYPOINT and the Compose services while they start, as
// they do anew if the snapshot holds no memory. It takes the place of the environment's BuildNetwork.
func (s *Snapshot) RestoreOnline(ctx context.Context, network *Network) (*Sandbox, error) {
	if !s.files.Intact() {
		return nil, ErrCacheDeleted
	}
	if !s.KeepsMemory() {
		return s.rebuild(ctx, network)
	}
	return s.thaw(ctx, s.runner.backend.(Restorer), network)
}

// thaw restores with memory.
func (s *Snapshot) thaw(ctx context.Context, restorer Restorer, network *Network) (*Sandbox, error) {
	sandbox, err := s.clone(ctx, restorer)
	if err != nil && ctx.Err() == nil && !s.worked.Load() {
		sandbox, err = s.clone(ctx, restorer)
	}
	if err == nil {
		s.worked.Store(true)
		if s.bare {
			return sandbox.then(ctx, starting(nil))
		}
		return sandbox.then(ctx, func(s *Sandbox, ctx context.Context) error { return s.renewTrust(ctx, network) })
	}
	if !s.files.Intact() {
		return nil, ErrCacheDeleted
	}
	if ctx.Err() == nil && !s.worked.Load() && !s.discarded.Swap(true) {
		err = errors.Join(err, s.runner.store.Discard(s.key))
	}
	return nil, err
}

func (s *Snapshot) clone(ctx context.Context, restorer Restorer) (*Sandbox, error) {
	dir, err := s.wholeDir(ctx)
	if err != nil {
		return nil, err
	}
	machine, err := restorer.Restore(ctx, s.spec, dir)
	if err != nil {
		return nil, err
	}
	return s.attach(ctx, machine)
}

// rebuild restores without memory: it boots, puts a checkpoint's files back, and starts services anew.
// The policy may have broken what they start from, which did not stop them when it did so. They are
// then started first, on the task's own files, as they were before the checkpoint. Only what
// starts from those is given the network.
func (s *Snapshot) rebuild(ctx context.Context, network *Network) (*Sandbox, error) {
	if s.dir == "" {
		return s.bootThen(ctx, (*Sandbox).writeNames, (*Sandbox).arrange, starting(network))
	}
	sandbox, err := s.bootThen(ctx, (*Sandbox).writeNames, (*Sandbox).restoreDisk, (*Sandbox).arrange, starting(nil))
	if err != nil && (s.HasServices() || s.env.Ready != nil) && ctx.Err() == nil {
		return s.bootThen(ctx, (*Sandbox).writeNames, (*Sandbox).openRestorer, (*Sandbox).arrange, starting(network), (*Sandbox).restoreDisk)
	}
	return sandbox, err
}

// bootThen boots a sandbox and takes it through some steps.
func (s *Snapshot) bootThen(ctx context.Context, steps ...func(*Sandbox, context.Context) error) (*Sandbox, error) {
	machine, err := s.runner.backend.Boot(ctx, s.spec)
	if err != nil {
		return nil, err
	}
	sandbox, err := s.attach(ctx, machine)
	if err != nil {
		return nil, err
	}
	return sandbox.then(ctx, steps...)
}

// then takes a new sandbox through some steps, or closes it at the first that fails.
func (s *Sandbox) then(ctx context.Context, steps ...func(*Sandbox, context.Context) error) (*Sandbox, error) {
	for _, step := range steps {
		if err := step(s, ctx); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	return s, nil
}

// starting returns startServices as a step for bootThen.
func starting(network *Network) func(*Sandbox, context.Context) error {
	return func(s *Sandbox, ctx context.Context) error { return s.startServices(ctx, network) }
}

// startServices starts the containers, and then runs the environment's Start commands. Those and the ENTRYPOINT
// run beside the policy. If the policy is restricted they get a cell of their own, as it could reach past its
// restrictions through them.
func (s *Sandbox) startServices(ctx context.Context, network *Network) (err error) {
	from, env := s.from, s.from.env
	hasContainers := from.hasDaemons() || from.hasHealthcheck()
	if from.filesOnly || !env.Interactive && len(env.Start) == 0 && !hasContainers {
		return nil
	}
	var cell *Cell
	if env.restricted() && (len(env.Start) > 0 || hasContainers) {
		cell, err = s.open(ctx, "services", wire.Cell{Nested: true, Pinned: env.policyCell().Pinned})
	} else {
		cell, err = s.Policy(ctx)
	}
	if err == nil && hasContainers {
		err = s.startContainers(ctx, cell, network)
	}
	if err == nil {
		err = s.runStart(ctx, cell)
	}
	if err == nil { // Only now do the locked paths that the services make exist.
		_, err = s.Policy(ctx)
	}
	return err
}

func (s *Sandbox) runStart(ctx context.Context, cell *Cell) error {
	env := s.from.env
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
	_, err := backoff.Retry(ctx, func() (any, error) { return nil, run(env.Ready.Command, env.Ready.Timeout) },
		backoff.WithBackOff(backoff.NewConstantBackOff(min(env.Ready.Interval, 200*time.Millisecond))),
		backoff.WithMaxElapsedTime(max(env.Ready.Timeout, 1))) // Zero would mean for ever.
	if err != nil {
		return fmt.Errorf("health check %q: %w", env.Ready.Command, err)
	}
	return nil
}

func (s *Snapshot) imageUser() string {
	if len(s.containers) > 0 {
		return s.containers[0].user()
	}
	return cmp.Or(s.spec.Image.User, "root")
}

// freeze leaves the sandbox without a session.
func (s *Sandbox) freeze(ctx context.Context, dir string) error {
	s.disconnect()
	return s.machine.(Freezer).Freeze(ctx, dir)
}
