// Package gvisor runs sandboxes on gVisor's user-space kernel, and snapshots them with runsc's
// checkpoint and restore. It needs neither KVM nor root.
package gvisor

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/reprise/reprise/internal/lease"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/internal/cgroups"
	"github.com/reprise/reprise/runner/internal/guestfile"
	"github.com/reprise/reprise/runner/internal/wire"
	"github.com/reprise/reprise/snapshots"
)

const (
	oldestRelease = "20240729"
	installAdvice = "install runsc " + oldestRelease + " or later (on Debian 12: apt-get install -t bookworm-backports runsc)"
)

// Config says where the backend finds what it needs.
type Config struct {
	Store *snapshots.Store
	// Dir holds the state of running sandboxes.
	Dir string
	// Guest is the path of reprise-guest. If empty, it is looked for beside this program and on PATH.
	Guest string
}

// Backend is the gVisor backend.
type Backend struct {
	store       *snapshots.Store
	runsc       string
	version     string
	fingerprint string
	guest       []byte
	work        *lease.Dir
	// cgroups is nil where there can be none. The guest's watchdog holds the limits either way.
	cgroups *cgroups.Tree
	cores   cores
	// rootMu is held while the root is made.
	rootMu sync.Mutex
}

// New returns a backend, after removing what dead processes left in config.Dir.
func New(config Config) (*Backend, error) {
	runsc, err := exec.LookPath("runsc")
	if err != nil {
		return nil, errors.New("runsc is not on PATH: " + installAdvice)
	}
	version, err := exec.Command(runsc, "--version").Output()
	if err != nil {
		return nil, fmt.Errorf("%s --version: %w", runsc, err)
	}
	if release := regexp.MustCompile(`20\d{6}`).Find(version); release != nil && string(release) < oldestRelease {
		return nil, fmt.Errorf("runsc %s is too old: %s", release, installAdvice)
	}
	guest, err := guestfile.Read(config.Guest)
	if err != nil {
		return nil, err
	}
	b := &Backend{store: config.Store, runsc: runsc, guest: guest.Bytes}
	b.version, _, _ = strings.Cut(string(version), "\n")
	b.fingerprint = fmt.Sprintf("gvisor %x", sha256.Sum256(fmt.Append(nil, string(version), guest.Digest, cpuFeatures(), os.Geteuid() == 0)))
	if b.work, err = lease.New(lease.Local(config.Dir), "gvisor-", 0o700, lease.RemoveAll); err != nil {
		return nil, err
	}
	b.cgroups, _ = cgroups.Open()
	return b, nil
}

// cpuFeatures are those that a restored process may have come to rely on.
func cpuFeatures() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(info)) {
		if strings.HasPrefix(line, "flags") || strings.HasPrefix(line, "Features") {
			return line
		}
	}
	return ""
}

// root is the folder in which the guest starts, before it makes the sandbox's own root.
func (b *Backend) root() string { return filepath.Join(b.work.Path, "root") }

// makeRoot makes whatever the root lacks: all of it at first, and again if the cache is deleted.
func (b *Backend) makeRoot() error {
	b.rootMu.Lock()
	defer b.rootMu.Unlock()
	if _, err := b.work.Renew(); err != nil {
		return err
	}
	var err error
	for _, name := range []string{"proc", "dev", "sys", "tmp", "stage"} {
		err = errors.Join(err, os.MkdirAll(filepath.Join(b.root(), name), 0o755))
	}
	// A restore checks that the files in use have the times that they had.
	path, fixed := filepath.Join(b.root(), "reprise-guest"), time.Unix(1, 0)
	if info, missing := os.Stat(path); missing == nil && info.ModTime().Equal(fixed) {
		return err
	}
	return errors.Join(err, os.WriteFile(path, b.guest, 0o555), os.Chtimes(path, fixed, fixed))
}

// Name implements runner.Backend.
func (b *Backend) Name() string { return "gvisor" }

// Fingerprint implements runner.Backend.
func (b *Backend) Fingerprint() string { return b.fingerprint }

// Overhead implements runner.MemoryUser. It covers runsc, gVisor's kernel and file server, and the
// guest. The disk is in memory too. A large one is seldom filled, so it counts for at most half the limit on memory.
func (b *Backend) Overhead(limits runner.Limits) int64 {
	return 64<<20 + min(limits.Disk, limits.Memory/2)
}

// CPUs implements runner.CPUFreezer. gVisor's kernel takes all of the cpuset's, whatever the limit,
// and lists them in /proc/cpuinfo.
func (b *Backend) CPUs(runner.Limits) int { return runtime.NumCPU() }

// String says in a few words what sandboxes are made of on this host.
func (b *Backend) String() string {
	limits := "a watchdog alone, as this user can make no cgroup"
	if b.cgroups != nil {
		limits = fmt.Sprintf("a watchdog inside cgroup v%d", b.cgroups.Version)
	}
	return b.version + "; limits by " + limits
}

// Boot implements runner.Backend.
func (b *Backend) Boot(ctx context.Context, spec runner.Spec) (runner.Machine, error) {
	return b.start(ctx, spec, &machine{backend: b}, "run")
}

// Restore implements runner.Restorer.
func (b *Backend) Restore(ctx context.Context, spec runner.Spec, dir string) (runner.Machine, error) {
	return b.start(ctx, spec, &machine{backend: b}, "restore", "--image-path", dir)
}

// RestoreReusable implements runner.Reuser.
func (b *Backend) RestoreReusable(ctx context.Context, spec runner.Spec, dir string) (runner.Machine, error) {
	return b.start(ctx, spec, &machine{backend: b, reusable: true}, "restore", "--image-path", dir)
}

func (b *Backend) start(ctx context.Context, spec runner.Spec, m *machine, verb ...string) (runner.Machine, error) {
	tree, agent, err := spec.Trees(ctx, b.store)
	if err == nil {
		err = b.makeRoot()
	}
	if err != nil {
		return nil, err
	}
	if err := m.start(spec, wire.Root{Top: tree.Top, Under: tree.Under, Agent: agent.Top}, verb); err != nil {
		_, cleanup := m.Stop()
		return nil, errors.Join(fmt.Errorf("starting runsc: %w", err), cleanup)
	}
	return m, nil
}

// Close implements runner.Backend.
func (b *Backend) Close() error { return errors.Join(b.cgroups.Close(), b.work.Close()) }
