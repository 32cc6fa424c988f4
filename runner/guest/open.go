package guest

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// openCell starts the named cell, unless it is running already.
func (g *guest) openCell(name string, cell wire.Cell) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.cells[name] != nil {
		return nil
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	conn := pollable(ends[0])
	var pid int
	var outcome func() error
	err = g.inside(func() (err error) {
		pid, outcome, err = g.startCell(cell, ends[1])
		return err
	})
	closeFDs(ends[1])
	var ready wire.Response
	if err == nil {
		silent := wire.ReceiveCompact(conn, &ready, 1<<16)
		err = cmp.Or(outcome(), silent)
	}
	if ready.Error != "" {
		err = errors.New(ready.Error)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("opening the %s cell: %w", name, err), conn.Close())
	}
	g.watch.spare(pid)
	if cell.Verifier {
		g.verifier = name
	}
	g.cells[name] = &cellLink{File: conn}
	return nil
}

// startCell forks a child that confines itself, and only then runs this program again.
func (g *guest) startCell(cell wire.Cell, socket int) (pid int, outcome func() error, err error) {
	null, err := unix.Open("/dev/null", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, nil, os.NewSyscallError("open /dev/null", err)
	}
	defer closeFDs(null)
	cgroupFDs, err := g.cgroup.openForJoining()
	if err != nil {
		return 0, nil, err
	}
	defer closeFDs(cgroupFDs...)
	var p plan
	if err := mountCell(p.mount, g.boot, cell); err != nil {
		return 0, nil, err
	}
	if err := g.placeCell(&p, cell); err != nil {
		return 0, nil, err
	}
	for _, fd := range cgroupFDs {
		p.add("joining the cgroup", unix.SYS_WRITE, fd, "0", 1)
	}
	if limit := processBackstop(g.boot); limit > 0 {
		p.lowerLimit(unix.RLIMIT_NPROC, uint64(limit))
	}
	namespaces, capabilities := uintptr(unix.CLONE_NEWNS), uint64(taskCapabilities)
	if cell.Nested {
		namespaces |= unix.CLONE_NEWPID
	}
	if cell.Verifier {
		capabilities |= tracerCapabilities
	}
	if err := g.confineCell(&p, cell, capabilities); err != nil {
		return 0, nil, err
	}
	p.detach(false, null, null, null, socket)
	p.setSlack(ownSlack)
	p.add("exec", unix.SYS_EXECVE, self, roleArgs(roleCell, kindOf(g.boot, cell)), cellEnv(g.boot, cell))
	g.children.listen()
	return p.fork(namespaces | shareMemory)
}

func mountCell(mount mounter, boot wire.Boot, cell wire.Cell) error {
	if cell.Nested {
		if err := mountProc(mount, boot, "/proc"); err != nil {
			return err
		}
	}
	// A mount point cannot be renamed or removed. Pinning the folders above a path keeps it in place.
	pins := map[string]bool{}
	for _, dir := range slices.Concat(cell.Pinned, cell.Writable) {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	var locked, writable []string
	for _, path := range slices.Concat(cell.Pinned, cell.Anchored, cell.Writable, cell.Locked) {
		real, err := filepath.EvalSymlinks(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue // The host checks afterwards that a locked path is still missing.
		} else if err != nil {
			return err
		}
		if slices.Contains(cell.Locked, path) {
			locked = append(locked, real)
		}
		if slices.Contains(cell.Writable, path) {
			writable = append(writable, real)
		}
		for ; real != "/"; real = filepath.Dir(real) {
			pins[real] = true
		}
	}
	for _, path := range slices.Sorted(maps.Keys(pins)) {
		if err := bind(mount, path, path); err != nil {
			return err
		}
	}
	mounts := maps.Clone(pins)
	mounts["/"] = true
	for name := range boot.Root.Under {
		mounts["/"+name] = true
	}
	for path := range mounts {
		if within(path, locked) || len(cell.Writable) > 0 && !within(path, writable) {
			if err := makeReadOnly(mount, path); err != nil {
				return err
			}
		}
	}
	if err := mountPristine(mount, cell.Pristine); err != nil {
		return err
	}
	for _, dir := range cell.Private {
		size := boot.Memory
		if within(dir, []string{"/dev"}) && dir != wire.HostLogsDir { // It is for the harness's own small files, but the task can write there.
			size = 4 << 20
		}
		if err := mountNew(mount, "tmpfs", dir, unix.MS_NOSUID|unix.MS_NODEV, fmt.Sprint("mode=777,size=", size)); err != nil {
			return err
		}
	}
	return nil
}

// mountPristine covers each path with the image's own.
func mountPristine(mount mounter, paths []string) error {
	for _, path := range paths {
		if real, err := filepath.EvalSymlinks(wire.ImageDir + path); err != nil || real != wire.ImageDir+path {
			continue
		}
		if err := bind(mount, wire.ImageDir+path, path); err != nil {
			return err
		}
	}
	return nil
}

// within reports whether path is one of the folders, or below one.
func within(path string, folders []string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool {
		relative, err := filepath.Rel(folder, path)
		return err == nil && filepath.IsLocal(relative)
	})
}
