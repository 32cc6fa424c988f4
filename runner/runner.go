package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/reprise/reprise/runner/internal/wire"
	"github.com/reprise/reprise/snapshots"
	"github.com/reprise/reprise/snapshots/hostfs"
)

// failureLife is how long a failed build is remembered, so that each attempt does not repeat it.
const failureLife = time.Minute

// hostTries is how often a snapshot is made while the host's folders keep changing beneath it.
const hostTries = 5

// Runner makes snapshots of environments on one backend. It is safe for concurrent use.
type Runner struct {
	backend Backend
	store   *snapshots.Store

	mu       sync.Mutex
	prepared map[preparedKey]*preparation
}

// preparedKey tells environments apart. The warm source is too long to digest for each episode.
type preparedKey struct{ digest, warm string }

// preparation is a snapshot that one goroutine makes while others wait for done.
type preparation struct {
	done     chan struct{}
	snapshot *Snapshot
	err      error
	expires  time.Time
}

// New returns a Runner that owns the backend and the store.
func New(backend Backend, store *snapshots.Store) *Runner {
	return &Runner{backend: backend, store: store, prepared: map[preparedKey]*preparation{}}
}

// WithRemote returns a Runner on the same backend that shares what it builds with other hosts.
// Close only the first one.
func (r *Runner) WithRemote(remote snapshots.Remote) *Runner {
	return New(r.backend, r.store.WithRemote(remote))
}

// WithHost returns a Runner on the same backend whose image "host" is under a run's view. It
// returns r itself if that is so already. Close only the first one.
func (r *Runner) WithHost(view hostfs.View) *Runner {
	if store := r.store.WithHost(view); store != r.store {
		return New(r.backend, store)
	}
	return r
}

// followsHost reports whether sandboxes read the host's system folders themselves, and not a copy.
func (r *Runner) followsHost() bool {
	_, copies := r.backend.(DiskUser)
	return !copies
}

// Backend returns the backend's name.
func (r *Runner) Backend() string { return r.backend.Name() }

// Overhead returns the bytes of host memory that one sandbox takes beyond its limit, for the
// backend's own processes and kernel. It is zero if the backend is not a MemoryUser.
func (r *Runner) Overhead() int64 {
	if backend, ok := r.backend.(MemoryUser); ok {
		return backend.Overhead()
	}
	return 0
}

// Close closes the backend and the store. Close every sandbox first.
func (r *Runner) Close() error { return errors.Join(r.backend.Close(), r.store.Close()) }

// Prepare returns the environment's snapshot, and builds it if the store does not have it. Once the
// host's folders beneath it have changed, it returns another.
func (r *Runner) Prepare(ctx context.Context, env Environment) (snapshot *Snapshot, err error) {
	for range hostTries {
		if snapshot, err = r.prepareOnce(ctx, env); err == nil {
			err = snapshot.CheckHost(ctx)
		}
		if !errors.Is(err, snapshots.ErrHostChanged) {
			break
		}
	}
	return snapshot, err
}

// prepareOnce shares one preparation of an environment among its callers.
func (r *Runner) prepareOnce(ctx context.Context, env Environment) (*Snapshot, error) {
	env = env.withDefaults()
	key := preparedKey{digest(env, env.Image, env.Named, env.Dockerfile), env.Warm}
	for {
		r.mu.Lock()
		p, found := r.prepared[key]
		if !found || p.stale() {
			p, found = &preparation{done: make(chan struct{})}, false
			r.prepared[key] = p
		}
		r.mu.Unlock()
		if !found {
			if p.snapshot, p.err = r.prepare(ctx, env); ctx.Err() == nil && !errors.Is(p.err, snapshots.ErrHostChanged) {
				p.expires = time.Now().Add(failureLife)
			}
			close(p.done)
			return p.snapshot, p.err
		}
		select {
		case <-p.done:
			if !p.stale() {
				return p.snapshot, p.err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (p *preparation) stale() bool {
	select {
	case <-p.done:
		return p.err != nil && time.Now().After(p.expires) || p.err == nil && p.snapshot.discarded.Load()
	default:
		return false
	}
}

// Digest identifies the environment's recipe. It is the same on every backend and after a rebuild.
// It pulls base images, but builds nothing.
func (r *Runner) Digest(ctx context.Context, env Environment) (string, error) {
	if r.followsHost() {
		if err := r.store.RefreshHost(ctx); err != nil {
			return "", err
		}
	}
	base, err := r.base(ctx, env)
	if err != nil {
		return "", err
	}
	if env.Dockerfile == "" {
		return digest(base.Recipe, env.withDefaults()), nil
	}
	recipe, err := r.store.Recipe(ctx, env.Dockerfile, base)
	return digest(recipe, env.withDefaults()), err
}

// base returns nil if a Dockerfile's own base stands.
func (r *Runner) base(ctx context.Context, env Environment) (*snapshots.Image, error) {
	switch {
	case env.Image != "":
		return r.store.Image(ctx, env.Image)
	case env.Dockerfile != "":
		return nil, nil
	}
	return r.store.Named(ctx, cmp.Or(env.Named, "host"))
}

func (r *Runner) prepare(ctx context.Context, env Environment) (*Snapshot, error) {
	recipe, err := r.Digest(ctx, env)
	if err != nil {
		return nil, err
	}
	image, err := r.buildImage(ctx, env)
	if err != nil {
		return nil, err
	}
	if again, err := r.Digest(ctx, env); err != nil || again != recipe { // The image may be of either.
		return nil, cmp.Or(err, snapshots.ErrHostChanged)
	}
	s := r.blank(env, image)
	s.Environment = recipe
	if _, keepsMemory := r.backend.(Restorer); keepsMemory {
		return s, s.freezeStart(ctx)
	}
	s.ID = digest(image.Digest, s.startKey())
	// Have the backend get ready outside any episode's clock, and find out now if services fail.
	sandbox, err := s.Restore(ctx)
	if err != nil {
		return nil, err
	}
	return s, sandbox.Close()
}

// blank returns a snapshot of an image that has yet to boot.
func (r *Runner) blank(env Environment, image *snapshots.Image) *Snapshot {
	env.Workdir, env.Locked = workdir(env, image), slices.Clone(env.Locked)
	for i, name := range env.Locked {
		if !path.IsAbs(name) {
			env.Locked[i] = path.Join(cmp.Or(env.Workspace, env.Workdir), name)
		}
	}
	return &Snapshot{runner: r, env: env, spec: Spec{Image: image, Limits: env.Limits, Warm: env.Warm}}
}

func workdir(env Environment, image *snapshots.Image) string {
	return cmp.Or(env.Workdir, image.Workdir, env.Workspace, "/workspace")
}

// buildImage returns the image with the Dockerfile's steps and the set-up done.
func (r *Runner) buildImage(ctx context.Context, env Environment) (*snapshots.Image, error) {
	run := func(ctx context.Context, step snapshots.Step, layer io.Writer) error {
		return r.runStep(ctx, env, step, layer)
	}
	image, err := r.base(ctx, env)
	if err == nil && env.Dockerfile != "" {
		image, err = r.store.Build(ctx, env.Dockerfile, image, run)
	}
	if err != nil {
		return nil, err
	}
	for _, command := range env.Setup {
		step := snapshots.Step{
			Image: image, Argv: Script(command), Env: slices.Concat(image.Env, env.Env),
			Workdir: workdir(env, image), User: image.User,
		}
		if image, err = r.store.Extend(ctx, step, run); err != nil {
			return nil, fmt.Errorf("setup command %q: %w", command, err)
		}
	}
	return image, nil
}

// Script is the command line that runs text with bash where the image has it, and sh elsewhere.
func Script(text string) []string {
	return []string{"/bin/sh", "-c", `command -v bash >/dev/null && exec bash -c "$1"; exec /bin/sh -c "$1"`, "sh", text}
}

// runStep runs one step of a build in a sandbox of its own, with room for a compiler.
func (r *Runner) runStep(ctx context.Context, env Environment, step snapshots.Step, layer io.Writer) (err error) {
	limits := env.Limits
	limits.Memory, limits.Disk = max(limits.Memory, 1<<30), max(limits.Disk, 10<<30)
	sandbox, err := r.blank(Environment{Limits: limits}, step.Image).boot(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sandbox.Close()) }()
	cell, err := sandbox.open(ctx, "build", wire.Cell{Nested: true})
	if err != nil {
		return err
	}
	if err := cell.Connect(ctx, env.BuildNetwork); err != nil {
		return err
	}
	err = cell.mustExec(ctx, Command{
		Argv: step.Argv, Env: step.Env, Dir: cmp.Or(step.Workdir, "/"), User: cmp.Or(step.User, "root"), Timeout: env.BuildTimeout,
	})
	if err := cmp.Or(sandbox.from.CheckHost(ctx), err); err != nil {
		return err
	}
	return sandbox.download(ctx, wire.Request{Layer: &wire.Layer{}}, layer)
}

// mustExec runs a command whose failure is an error, which ends with the last of its output.
func (c *Cell) mustExec(ctx context.Context, command Command) error {
	command.MaxOutput = 2000
	result, err := c.Exec(ctx, command)
	output := strings.TrimSpace(result.Stdout.Text())
	if broken, ok := errors.AsType[BrokenError](err); ok { // No policy is to blame here.
		return fmt.Errorf("%s: %s", broken.Error(), output)
	}
	switch {
	case err != nil:
		return err
	case result.TimedOut:
		return fmt.Errorf("timed out after %s: %s", command.Timeout, output)
	case result.ExitCode != 0:
		return fmt.Errorf("exit code %d: %s", result.ExitCode, output)
	}
	return nil
}
