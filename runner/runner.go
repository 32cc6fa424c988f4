package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/reprise/reprise/internal/memo"
	"github.com/reprise/reprise/runner/internal/wire"
	"github.com/reprise/reprise/snapshots"
	"github.com/reprise/reprise/snapshots/hostfs"
)

const (
	// failureLife is the least time for which a failed build is remembered, so that each attempt does not repeat it.
	failureLife = time.Minute
	// buildTries is how often a snapshot is made while the files beneath it keep changing.
	buildTries = 5
	// deletionTime is how long a deletion of the cache is taken to go on after it was noticed.
	deletionTime = 30 * time.Second
)

// Runner makes snapshots of environments on one backend. It remembers each snapshot for as long as
// its files last, so Prepare is cheap enough to call for every episode. It owns the backend and the
// store, and is safe for concurrent use.
type Runner struct {
	backend  Backend
	store    *snapshots.Store
	idle     *idleMachines
	prepared memo.Map[preparedKey, preparation]
	// deletedAt is the Unix time at which a snapshot's files were last found to have gone.
	deletedAt atomic.Int64
}

// preparedKey tells environments apart. The warm source is too long to digest for each episode.
type preparedKey struct{ digest, warm, agent string }

// preparation is a snapshot, or else the failure to make one, which stands until it expires.
type preparation struct {
	snapshot *Snapshot
	err      error
	expires  time.Time
}

// New returns a Runner that owns the backend and the store.
func New(backend Backend, store *snapshots.Store) *Runner {
	return &Runner{backend: backend, store: store, idle: new(idleMachines)}
}

// withStore returns a Runner that shares the backend and its machines.
func (r *Runner) withStore(store *snapshots.Store) *Runner {
	return &Runner{backend: r.backend, store: store, idle: r.idle}
}

// WithRemote returns a Runner on the same backend that shares what it builds with other hosts.
// Close only the first one.
func (r *Runner) WithRemote(remote snapshots.Remote) *Runner {
	return r.withStore(r.store.WithRemote(remote))
}

// WithHost returns a Runner on the same backend whose image "host" is under a run's view. It
// returns r itself if that is so already. Close only the first one.
func (r *Runner) WithHost(view hostfs.View) *Runner {
	if store := r.store.WithHost(view); store != r.store {
		return r.withStore(store)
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

// CacheDir returns the folder of the snapshot store, which no other user and no sandbox can read.
func (r *Runner) CacheDir() string { return r.store.Dir() }

// Footprint returns the bytes of host memory that one sandbox may take: its limit, and what a
// MemoryUser adds for its own processes and kernel.
func (r *Runner) Footprint(limits Limits) int64 {
	if backend, ok := r.backend.(MemoryUser); ok {
		return limits.Memory + backend.Overhead(limits)
	}
	return limits.Memory
}

// Close closes the backend and the store. Close every sandbox first.
func (r *Runner) Close() error {
	return errors.Join(r.idle.close(), r.backend.Close(), r.store.Close())
}

// Prepare returns the environment's snapshot, and builds it if the store does not have it. Once the
// host's folders beneath it have changed, or its files have been deleted, it builds another.
func (r *Runner) Prepare(ctx context.Context, env Environment) (*Snapshot, error) {
	env = env.withDefaults()
	key := preparedKey{digest(env, env.Image, env.Named, env.Dockerfile, env.Files, env.Links, env.UserCode), env.Warm, env.Agent}
	if len(env.EntrypointEnv) > 0 {
		key.digest += digest(env.EntrypointEnv, env.EntrypointGranted)
	}
	if env.Compose != nil {
		key.digest += digest(env.Compose.Dir, env.Granted)
	}
	recording := env.BuildNetwork.recording()
	key.digest += recording.Set + recording.Reach + env.BuildNetwork.grants()
	ctx = snapshots.WithLinks(snapshots.WithRecording(ctx, recording), env.Links)
	valid := func(p preparation) bool {
		if p.err != nil {
			return time.Now().Before(p.expires)
		}
		if r.store.Touch(ctx, p.snapshot.files); !p.snapshot.files.Intact() {
			r.deletedAt.Store(time.Now().Unix())
			return false
		}
		return !p.snapshot.discarded.Load() && p.snapshot.CheckHost(ctx) == nil
	}
	p, err := r.prepared.Get(ctx, key, valid, func() (preparation, error) {
		began := time.Now()
		snapshot, err := retryBuild(ctx, r, func() (*Snapshot, error) { return r.prepare(ctx, env) })
		if err != nil && (ctx.Err() != nil || r.isTransient(err) || snapshots.IsOutage(err)) {
			return preparation{}, err // It is not remembered.
		}
		return preparation{snapshot, err, time.Now().Add(max(failureLife, 10*time.Since(began)))}, nil
	})
	return p.snapshot, cmp.Or(err, p.err)
}

// isTransient reports whether a build may have failed through no fault of its environment. Deleting
// a large cache takes a while, and can meanwhile break a build in any way. A missing file may also
// be the user's mistake, which is then quick to find again.
func (r *Runner) isTransient(err error) bool {
	return errors.Is(err, snapshots.ErrHostChanged) || errors.Is(err, ErrCacheDeleted) || errors.Is(err, ErrKilled) ||
		errors.Is(err, fs.ErrNotExist) || time.Since(time.Unix(r.deletedAt.Load(), 0)) < deletionTime
}

// retryBuild calls build again after a transient failure.
func retryBuild[T any](ctx context.Context, r *Runner, build func() (T, error)) (T, error) {
	return backoff.Retry(ctx, func() (T, error) {
		result, err := build()
		if r.isTransient(err) {
			return result, err
		}
		return result, backoff.Permanent(err)
	}, backoff.WithMaxTries(buildTries), backoff.WithMaxElapsedTime(0),
		backoff.WithBackOff(&backoff.ExponentialBackOff{InitialInterval: 50 * time.Millisecond, Multiplier: 2, MaxInterval: time.Second}))
}

// Digest identifies the environment's recipe. It is the same on every backend and after a rebuild.
// It pulls the environment's Image, but of the task's own images only the manifests, and builds nothing.
func (r *Runner) Digest(ctx context.Context, env Environment) (string, error) {
	ctx = snapshots.WithLinks(ctx, env.Links)
	return retryBuild(ctx, r, func() (string, error) { return r.withStore(r.store.Manifests()).recipe(ctx, env) })
}

func (r *Runner) recipe(ctx context.Context, env Environment) (string, error) {
	if r.followsHost() {
		if err := r.store.RefreshHost(ctx); err != nil {
			return "", err
		}
	}
	base, err := r.base(ctx, env, true)
	if err != nil {
		return "", err
	}
	parts, err := r.imageRecipe(ctx, env, base)
	if err == nil && env.Compose != nil {
		var services []any
		services, err = r.composeRecipe(ctx, env)
		parts = append(parts, services...)
	}
	return digest(append(parts, env.withDefaults())...), err
}

// imageRecipe identifies the policy's image before the set-up.
func (r *Runner) imageRecipe(ctx context.Context, env Environment, base *snapshots.Image) ([]any, error) {
	if env.Files != "" {
		files, err := snapshots.FolderRecipe(ctx, env.Files)
		return []any{base.Recipe, files}, err
	}
	if env.Dockerfile == "" {
		return []any{base.Recipe}, nil
	}
	recipe, process, err := r.store.Recipe(ctx, env.dockerfile(), base)
	if len(process.Entrypoint)+len(process.Health.Test) > 0 {
		return []any{recipe, process.Entrypoint, process.Health}, err
	}
	return []any{recipe}, err
}

// base returns nil if a Dockerfile's own base stands. With outline it builds nothing, and the image is good only for recipes.
func (r *Runner) base(ctx context.Context, env Environment, outline bool) (*snapshots.Image, error) {
	switch built := snapshots.IsBuildFolder(env.Image); {
	case built && outline:
		return r.store.Outline(ctx, snapshots.Dockerfile{Context: env.Image})
	case built:
		return r.store.Build(ctx, snapshots.Dockerfile{Context: env.Image}, nil, r.stepRunner(env))
	case env.Image != "":
		return r.store.Image(ctx, env.Image)
	case env.Dockerfile != "":
		return nil, nil
	}
	return r.store.Named(ctx, cmp.Or(env.Named, "host"))
}

func (r *Runner) prepare(ctx context.Context, env Environment) (*Snapshot, error) {
	recipe, err := r.recipe(ctx, env)
	if err != nil {
		return nil, err
	}
	image, err := r.buildImage(ctx, env)
	var containers []*container
	if err == nil && env.runsEntrypoint() {
		containers, image, err = r.buildContainers(ctx, env, image)
	}
	if err != nil {
		return nil, err
	}
	if again, err := r.recipe(ctx, env); err != nil || again != recipe { // The image may be of either.
		return nil, cmp.Or(err, snapshots.ErrHostChanged)
	}
	s, err := r.blank(ctx, env, image)
	if err != nil {
		return nil, err
	}
	s.Environment, s.containers, s.localNames, s.spec.Bridges = recipe, containers, env.localNames(), len(containers) > 1 || len(containers) == 1 && len(containers[0].Addresses) > 0
	if s.bare = s.canStartBare(); s.KeepsMemory() {
		err = s.freezeStart(ctx)
	} else {
		err = s.tryStart(ctx)
	}
	return s, cmp.Or(s.CheckHost(ctx), err)
}

// blank returns a snapshot of an image that has yet to boot. It unpacks the image for the backend.
func (r *Runner) blank(ctx context.Context, env Environment, image *snapshots.Image) (_ *Snapshot, err error) {
	env.Workdir = workdir(env, image)
	s := &Snapshot{runner: r, env: env, first: new(firstStart), spec: Spec{Image: image, Limits: env.Limits, Warm: env.Warm}}
	defer func() { r.store.Touch(ctx, s.files) }()
	s.env.Locked = s.Absolute(env.Locked)
	if env.Agent != "" {
		if s.spec.Agent, err = r.store.Image(ctx, env.Agent); err != nil {
			return nil, fmt.Errorf("the agent's files: %w", err)
		}
	}
	if r.followsHost() {
		tree, agent, err := s.spec.Trees(ctx, r.store)
		s.files = tree.Witness + agent.Witness
		return s, err
	}
	disks, agent, err := s.spec.Disks(ctx, r.store)
	s.files = disks.Witness + agent.Witness
	return s, err
}

func workdir(env Environment, image *snapshots.Image) string {
	return cmp.Or(env.Workdir, image.Workdir, env.Workspace, "/workspace")
}

// buildImage returns the image with the Dockerfile's steps and the set-up done.
func (r *Runner) buildImage(ctx context.Context, env Environment) (*snapshots.Image, error) {
	setUp := func(ctx context.Context, step snapshots.Step, layer io.Writer) error {
		return r.runStep(ctx, env, step, wire.Layer{}, layer)
	}
	image, err := r.base(ctx, env, false)
	if err == nil && env.Dockerfile != "" {
		image, err = r.store.Build(ctx, env.dockerfile(), image, r.stepRunner(env))
	}
	if err == nil && env.Files != "" {
		image, err = r.store.AddFolder(ctx, image, env.Files, workdir(env, image))
	}
	if err != nil {
		return nil, err
	}
	for _, command := range env.Setup {
		step := snapshots.Step{
			Image: image, Argv: Script(command), Env: slices.Concat(image.Env, env.Env),
			Workdir: workdir(env, image), User: image.User,
		}
		if image, err = r.store.Extend(ctx, step, setUp); err != nil {
			return nil, fmt.Errorf("setup command %.200q: %w", command, err)
		}
	}
	return image, nil
}

// Script is the command line that runs text with bash where the image has it, and sh elsewhere.
func Script(text string) []string {
	return []string{"/bin/sh", "-c", `command -v bash >/dev/null && exec bash -c "$1"; exec /bin/sh -c "$1"`, "sh", text}
}

// stepRunner carries out the steps of an environment's Dockerfiles.
func (r *Runner) stepRunner(env Environment) snapshots.RunFunc {
	return func(ctx context.Context, step snapshots.Step, w io.Writer) error {
		env := env
		if step.Offline {
			env.BuildNetwork = nil
		}
		if step.URL != "" {
			return download(ctx, env, step.URL, w)
		}
		return r.runStep(ctx, env, step, wire.Layer{Build: true}, w)
	}
}

// runStep runs one step of a build in a sandbox of its own, with room for a compiler.
func (r *Runner) runStep(ctx context.Context, env Environment, step snapshots.Step, kind wire.Layer, layer io.Writer) (err error) {
	limits := env.Limits
	limits.Memory, limits.Disk = max(limits.Memory, 1<<30), max(limits.Disk, 10<<30)
	start, err := r.blank(ctx, Environment{Limits: limits}, step.Image)
	if err != nil {
		return err
	}
	// A step that ran on files that changed has no result, whether or not it failed.
	defer func() { err = cmp.Or(start.CheckHost(ctx), err) }()
	sandbox, err := start.bootThen(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sandbox.Close()) }()
	cell, err := sandbox.open(ctx, wire.BuildCell, wire.Cell{Nested: true})
	if err != nil {
		return err
	}
	if err := cell.Connect(ctx, env.BuildNetwork); err != nil {
		return err
	}
	err = cell.mustExec(ctx, Command{
		Argv: step.Argv, Env: cell.keepingTrust(step.Env), Dir: cmp.Or(step.Workdir, "/"), User: cmp.Or(step.User, "root"), Timeout: env.BuildTimeout,
	})
	if err != nil {
		return err
	}
	return sandbox.download(ctx, wire.Request{Layer: &kind}, layer)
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
