// Package firecracker runs each sandbox in a Firecracker microVM, restored from a snapshot of its
// memory and disk.
//
// A machine has no network device: it talks to the host over vsock. Its image is on read-only disks
// that all machines share, and its writes go to a sparse disk of its own. Each monitor process has
// a folder to itself, and names its files relative to it, so that one snapshot restores any number
// of times. For root, that folder is a jail made by Firecracker's jailer.
package firecracker

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/reprise/reprise/internal/hostlimit"
	"github.com/reprise/reprise/internal/lease"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/internal/cgroups"
	"github.com/reprise/reprise/runner/internal/guestfile"
	"github.com/reprise/reprise/runner/internal/kernel"
	"github.com/reprise/reprise/snapshots"
)

// layoutVersion is raised by every change to a machine's devices or a snapshot's files.
const layoutVersion = 2

// Config says where the backend finds what it needs. The firecracker and jailer programs are on PATH.
type Config struct {
	Store *snapshots.Store
	// Dir holds unpacked kernels, and the disks and sockets of running sandboxes. For root it must
	// be on the Store's file system, since jails get hard links to the Store's files.
	Dir string
	// Guest is the path of reprise-guest. If empty, it is looked for beside this program and on PATH.
	Guest string
	// Kernel is the guest's kernel: a vmlinux with its drivers built in, or a distribution's kernel
	// with its modules beside it. If empty, it is $REPRISE_KERNEL, or else the newest in /boot that will do.
	Kernel string
	// NoJailer runs Firecracker outside the jailer even for root, as it runs for every other user.
	NoJailer bool
}

// Backend is the Firecracker backend.
type Backend struct {
	host
	store       *snapshots.Store
	guest       []byte
	modules     []kernel.File
	fingerprint string
	// vmlinux is where the kernel is unpacked, at the first boot.
	vmlinux string
	work    *lease.Dir
	// libraries are the files that each jail needs for a firecracker that is linked dynamically.
	libraries []string
	// copyMu is held while they are copied into work.
	copyMu sync.Mutex
	spares pool
	// holesAreExact tries the file system of work, once.
	holesAreExact func() bool
	// group holds all monitors, under the tree's limit on memory. Both are nil unless this process has a
	// limit itself and may make cgroups. Monitors are otherwise in its own cgroup: the jailer moves none.
	cgroups *cgroups.Tree
	group   *cgroups.Group
}

// Check says what this host lacks for the backend, and how to get it. It is quick, and starts no
// machine: only a boot shows that KVM works.
func Check(config Config) error {
	_, err := inspectHost(config)
	return err
}

// New returns a backend, after removing what dead processes left in config.Dir.
func New(config Config) (*Backend, error) {
	found, err := inspectHost(config)
	if err != nil {
		return nil, err
	}
	guest, err := guestfile.Read(config.Guest)
	if err != nil {
		return nil, err
	}
	b := &Backend{host: found, store: config.Store, guest: guest.Bytes}
	b.spares.start = b.startVMM
	if b.modules, err = b.kernel.Modules(kernel.GuestModules...); err != nil {
		return nil, err
	}
	kernelDigest, err := b.kernel.Digest()
	if err != nil {
		return nil, err
	}
	hash := sha256.New()
	_, _ = fmt.Fprintln(hash, layoutVersion, b.version, platform(), kernelDigest, commandLine, guest.Digest)
	for _, module := range b.modules {
		_, _ = hash.Write(module.Data)
	}
	b.fingerprint = fmt.Sprintf("firecracker %x", hash.Sum(nil))
	if b.work, err = lease.New(config.Dir, "firecracker-", 0o700, sweep); err != nil {
		return nil, err
	}
	b.holesAreExact = sync.OnceValue(func() bool { return holesAreExact(b.work.Path) })
	b.vmlinux = filepath.Join(filepath.Dir(b.work.Path), "kernels", kernelDigest)
	if b.jailer != "" {
		if err := b.prepareJails(); err != nil {
			return nil, errors.Join(err, b.work.Close())
		}
	}
	if hostlimit.This.Memory().Limited {
		if b.cgroups, _ = cgroups.Open(); b.cgroups != nil {
			if b.group, err = b.cgroups.Get(cgroups.Limits{}); err != nil {
				return nil, errors.Join(err, b.Close())
			}
		}
	}
	return b, nil
}

// Name implements runner.Backend.
func (b *Backend) Name() string { return "firecracker" }

// Fingerprint implements runner.Backend. It covers the CPU, the host's kernel, Firecracker's
// version, the guest's kernel and modules, and the guest.
func (b *Backend) Fingerprint() string { return b.fingerprint }

// Overhead implements runner.MemoryUser. It is what guestMiB adds, the host's and KVM's tables of the
// guest's pages, and the Firecracker process with its threads.
func (b *Backend) Overhead(limits runner.Limits) int64 {
	guest := guestMiB(limits.Memory) << 20
	return guest - limits.Memory + guest/128 + int64(8+vCPUs(limits))<<20
}

// Rehearses implements runner.Rehearser.
func (b *Backend) Rehearses() {}

// CPUs implements runner.CPUFreezer.
func (b *Backend) CPUs(limits runner.Limits) int { return vCPUs(limits) }

// String says in a few words what machines are made of on this host.
func (b *Backend) String() string {
	jail := "jailed"
	if b.jailer == "" {
		jail = "not jailed"
	}
	return fmt.Sprintf("Firecracker %s, %s, guest kernel %s", b.version, jail, b.kernel.Path)
}

// Disks implements runner.DiskUser. An image's own disk follows from its digest, but the host's
// folders are only fingerprinted: no two packings of them can be taken for the same.
func (b *Backend) Disks(ctx context.Context, spec runner.Spec) (string, error) {
	disks, err := b.store.Disks(ctx, spec.Image)
	if err != nil || disks.Host == "" {
		return "", err
	}
	info, err := os.Stat(disks.Host)
	if err != nil {
		return "", err
	}
	return fmt.Sprint(info.Size(), " ", info.ModTime().UnixNano()), nil
}

// Boot implements runner.Backend.
func (b *Backend) Boot(ctx context.Context, spec runner.Spec) (runner.Machine, error) {
	disks, err := b.readOnlyDisks(ctx, spec)
	if err != nil {
		return nil, err
	}
	if err := b.kernel.Unpack(b.vmlinux); err != nil {
		return nil, err
	}
	v, err := b.startVMM(ctx, "")
	if err != nil {
		return nil, err
	}
	if err := b.boot(ctx, v, spec, disks); err != nil {
		return nil, v.abandon(fmt.Errorf("booting a microVM: %w", err))
	}
	return &machine{vmm: v, booting: true, holesAreExact: b.holesAreExact}, nil
}

// Restore implements runner.Restorer.
func (b *Backend) Restore(ctx context.Context, spec runner.Spec, dir string) (runner.Machine, error) {
	disks, err := b.readOnlyDisks(ctx, spec)
	if err != nil {
		return nil, err
	}
	frozen, err := readStateID(dir)
	if err != nil {
		return nil, err
	}
	v := b.spares.take(ctx, dir)
	// A spare may have been killed while it waited, so its failure says nothing of the snapshot.
	if v != nil && v.restore(ctx, dir, disks) != nil {
		_, _ = v.stop() // Close removes what this could not.
		v = nil
	}
	if v == nil {
		if v, err = b.startVMM(ctx, dir); err != nil {
			return nil, err
		}
		if err := v.restore(ctx, dir, disks); err != nil {
			return nil, v.abandon(fmt.Errorf("restoring a microVM: %w", err))
		}
	}
	if v.user != 0 {
		go v.pageOutWhenIdle()
	}
	return &machine{vmm: v, stopped: b.spares.replace(dir), frozen: frozen, holesAreExact: b.holesAreExact}, nil
}

// Close implements runner.Backend.
func (b *Backend) Close() error {
	err := b.spares.close()
	if b.group != nil {
		b.cgroups.Put(b.group)
	}
	return errors.Join(err, b.cgroups.Close(), b.work.Close())
}

// sweep removes a backend's folder. Monitors die with the process that started them, except one
// whose parent was killed in the moment of starting it: that one still answers on its socket.
func sweep(work string) error {
	monitors := filepath.Join(work, monitorsDir)
	entries, _ := os.ReadDir(monitors)
	for _, entry := range entries {
		killListener(filepath.Join(monitors, entry.Name(), rootDir, apiSocket))
	}
	return os.RemoveAll(work)
}
