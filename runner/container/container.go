// Package container runs sandboxes in namespaces on the host's own kernel. It needs no root.
//
// Each image has a template: a process that holds a user namespace and warm interpreters, and starts
// guests, each in a process namespace of its own. A guest serves one sandbox at a time. When this
// process dies the template exits, and the kernel ends all that is below it.
package container

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/lease"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/internal/cgroups"
	"github.com/reprise/reprise/runner/internal/guestfile"
	"github.com/reprise/reprise/runner/internal/wire"
	"github.com/reprise/reprise/snapshots"
)

// maxIdleTemplates is how many templates are kept while no sandbox uses them.
const maxIdleTemplates = 8

// Config says where the backend finds what it needs.
type Config struct {
	Store *snapshots.Store
	// Dir holds the disks of running sandboxes that are too large for memory. If it is on a shared
	// file system, a local folder takes its place.
	Dir string
	// Guest is the path of reprise-guest. If empty, it is looked for beside this program and on PATH.
	Guest string
}

// Backend is the container backend.
type Backend struct {
	store *snapshots.Store
	// guest is a sealed copy in memory, so that no sandbox can write to the installed one.
	guest  *os.File
	digest string
	work   *lease.Dir
	// cgroups is nil if there can be none, and noCgroups then says why.
	cgroups   *cgroups.Tree
	noCgroups error

	mu        sync.Mutex
	templates map[templateKey]*template
	uses      int
}

// templateKey tells templates apart. A template keeps the folders that it has mounted, so a new one
// is needed when the image's tree or the backend's own folder has been deleted and made again.
type templateKey struct {
	image, warm    string
	limits         runner.Limits
	tree           snapshots.Witness
	workGeneration int
}

// New returns a backend, after removing what dead processes left in config.Dir.
func New(config Config) (*Backend, error) {
	guest, err := guestfile.Read(config.Guest)
	if err != nil {
		return nil, err
	}
	b := &Backend{store: config.Store, digest: guest.Digest, templates: map[templateKey]*template{}}
	if b.guest, err = sealed(guest.Bytes); err != nil {
		return nil, fmt.Errorf("loading the guest: %w", err)
	}
	if b.work, err = lease.New(lease.Local(config.Dir), "container-", 0o700, lease.RemoveAll); err != nil {
		return nil, errors.Join(err, b.guest.Close())
	}
	b.cgroups, b.noCgroups = cgroups.Open()
	allowOpenFiles()
	return b, nil
}

// allowOpenFiles raises the hard limit that sandboxes inherit, if this process has the privilege to.
func allowOpenFiles() {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil && limit.Max < wire.MaxOpenFiles {
		limit.Max = wire.MaxOpenFiles
		_ = unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)
	}
}

func sealed(program []byte) (*os.File, error) {
	const flags = unix.MFD_CLOEXEC | unix.MFD_ALLOW_SEALING
	fd, err := unix.MemfdCreate("reprise-guest", flags|unix.MFD_EXEC)
	if err == unix.EINVAL { // Before Linux 6.3 there is no such flag, and no need for it.
		fd, err = unix.MemfdCreate("reprise-guest", flags)
	}
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "reprise-guest")
	defer func() { _ = file.Close() }()
	if _, err := file.Write(program); err != nil {
		return nil, err
	}
	// F_SEAL_WRITE would do no more, as nothing has mapped the file, and fails while the kernel holds one of its pages.
	const seals = unix.F_SEAL_SEAL | unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_FUTURE_WRITE
	if _, err := unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, seals); err != nil {
		return nil, os.NewSyscallError("sealing", err)
	}
	return os.Open(fmt.Sprintf("/proc/self/fd/%d", fd))
}

// Name implements runner.Backend.
func (b *Backend) Name() string { return "container" }

// Fingerprint implements runner.Backend.
func (b *Backend) Fingerprint() string { return "container " + b.digest }

// Overhead implements runner.MemoryUser. It is the guest, which is outside the sandbox's cgroup.
func (b *Backend) Overhead(runner.Limits) int64 { return 8 << 20 }

// String says in a few words what sandboxes are made of on this host.
func (b *Backend) String() string {
	text := "namespaces and seccomp on the host's kernel; limits by " + b.limiter()
	if os.Geteuid() != 0 {
		text += "; root is the only user in a sandbox"
	}
	return text
}

func (b *Backend) limiter() string {
	switch {
	case b.cgroups == nil:
		return fmt.Sprintf("rlimits and a watchdog, with no limit on CPU (%v)", b.noCgroups)
	case !b.cgroups.LimitsCPU():
		return fmt.Sprintf("cgroup v%d, with no limit on CPU", b.cgroups.Version)
	}
	return fmt.Sprintf("cgroup v%d", b.cgroups.Version)
}

// Boot implements runner.Backend.
func (b *Backend) Boot(ctx context.Context, spec runner.Spec) (runner.Machine, error) {
	t, err := b.acquire(ctx, spec)
	if err != nil {
		return nil, err
	}
	m := t.takeSpare(b)
	if m == nil {
		if m, err = startMachine(b, t); err != nil {
			b.release(t)
			return nil, fmt.Errorf("starting a container: %w", err)
		}
	}
	m.inUse = true
	return m, nil
}

// acquire returns the running template for spec, which the caller releases.
func (b *Backend) acquire(ctx context.Context, spec runner.Spec) (*template, error) {
	tree, agent, err := spec.Trees(ctx, b.store)
	if err != nil {
		return nil, err
	}
	generation, err := b.work.Renew()
	if err != nil {
		return nil, err
	}
	key := templateKey{spec.Image.Digest, spec.Warm, spec.Limits, tree.Witness + agent.Witness, generation}
	b.mu.Lock()
	t := b.templates[key]
	if t == nil || t.dead.Load() {
		t = &template{key: key}
		b.templates[key] = t
	}
	b.uses++
	t.users, t.lastUse = t.users+1, b.uses
	b.mu.Unlock()
	t.once.Do(func() { t.err = t.start(b, spec, wire.Root{Top: tree.Top, Under: tree.Under, Agent: agent.Top}) })
	if t.err != nil {
		t.dead.Store(true)
		b.release(t)
		return nil, t.err
	}
	return t, nil
}

// release stops t if it is dead and unused, and else the longest unused template if there are too many.
func (b *Backend) release(t *template) {
	b.mu.Lock()
	t.users--
	victim, idle := t, 0
	for _, other := range b.templates {
		if other.users == 0 {
			if idle++; victim.users > 0 || !victim.dead.Load() && other.lastUse < victim.lastUse {
				victim = other
			}
		}
	}
	evict := victim.users == 0 && (victim.dead.Load() || idle > maxIdleTemplates)
	if evict && b.templates[victim.key] == victim {
		delete(b.templates, victim.key)
	}
	b.mu.Unlock()
	if evict {
		victim.stop()
	}
}

// Close implements runner.Backend.
func (b *Backend) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for key, t := range b.templates {
		t.stop()
		delete(b.templates, key)
	}
	return errors.Join(b.cgroups.Close(), b.work.Close(), b.guest.Close())
}
