package guest

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// unusedRoot is the root of a hostSeries' last sandbox, with its mount and IPC namespaces. Most graded functions
// write nothing, and mounting a root costs as much as a fork does, so the next sandbox gets one that is as it was made.
//
// That needs a sandbox in which only forks of the warm interpreter ran. They cannot mount, so all that they can
// change is an upper folder, /dev/shm, /dev/mqueue, /dev/pts or a System V object. The first three start empty, and
// any change beneath an upper folder adds to it. So it is enough to compare those folders themselves.
//
// The zero value holds no root. Only the main thread uses it, and only when no process of a sandbox is left.
type unusedRoot struct {
	// user is the last sandbox in this root, or nil if there is no root.
	user   *guest
	mounts *os.File
	layers []layer
	// writable are the files that a fork can change, and made is how they were before any fork ran.
	writable []*os.File
	made     []fileState
	// nextIDs say which id the next System V object of each kind gets. The kernel resets one when it has used it.
	nextIDs []*os.File
}

// fileState is all that can be changed of a file without content, or of a folder and its number of entries.
// The time of the last change would be enough, but before Linux 6.13 it is only as fine as the kernel's tick.
type fileState struct {
	stat                   unix.Stat_t
	flags                  uint32
	xattrs                 int
	freeBlocks, freeInodes uint64
}

// enter returns a sandbox whose disk is in memory, and leaves the main thread in it.
func (u *unusedRoot) enter(s *series) (*guest, error) {
	g := s.newSandbox("")
	if u.isAsMade() {
		u.user = g
		if err := unix.Setns(int(u.mounts.Fd()), unix.CLONE_NEWNS); err != nil {
			return nil, os.NewSyscallError("entering the mount namespace", err)
		}
		g.layers, g.layersAreKept, g.watch = u.layers, true, newWatchdog(g.boot, g.cgroup, u.layers)
		return g, nil
	}
	u.drop()
	if err := unshareSandbox(); err != nil {
		return nil, err
	}
	keep := s.warm != nil && u.markIDs() == nil // This needs the home's /proc, which can be written.
	if err := g.makeRoot(); err != nil {
		return nil, err
	}
	if !keep || u.hold(g) != nil {
		u.drop()
	}
	return g, nil
}

// markIDs sets the next ids to what they would be anyway.
func (u *unusedRoot) markIDs() error {
	for _, kind := range []string{"shm", "msg", "sem"} {
		file, err := openBlocking("/proc/sys/kernel/"+kind+"_next_id", unix.O_RDWR)
		if err != nil {
			return err
		}
		u.nextIDs = append(u.nextIDs, file)
		if _, err := file.WriteString("0"); err != nil {
			return err
		}
	}
	return nil
}

// hold notes the state of a sandbox's new root, and keeps the root from ending with the sandbox.
func (u *unusedRoot) hold(g *guest) (err error) {
	if u.mounts, err = openBlocking("/proc/self/ns/mnt", unix.O_RDONLY); err != nil {
		return err
	}
	for _, l := range g.layers {
		upper, err := l.upper.OpenFile(".", unix.O_RDONLY|unix.O_NOATIME, 0)
		if err != nil {
			return err
		}
		u.writable = append(u.writable, upper)
		if names, err := upper.Readdirnames(0); err != nil || len(names) > 0 {
			return errors.New("the root starts with files of its own")
		}
	}
	for name, flags := range map[string]int{"shm": unix.O_RDONLY, "mqueue": unix.O_PATH, "pts": unix.O_PATH, "pts/ptmx": unix.O_PATH} {
		file, err := openBlocking("/dev/"+name, flags)
		if err != nil {
			return err
		}
		u.writable = append(u.writable, file)
	}
	if u.made, err = u.state(); err == nil {
		u.user, u.layers, g.layersAreKept = g, g.layers, true
	}
	return err
}

func (u *unusedRoot) isAsMade() bool {
	if u.user == nil || len(u.user.cells) > 0 || u.user.members != nil {
		return false
	}
	for _, file := range u.nextIDs {
		var id [2]byte
		if _, err := file.ReadAt(id[:], 0); err != nil || string(id[:]) != "0\n" {
			return false
		}
	}
	now, err := u.state()
	return err == nil && slices.Equal(now, u.made)
}

func (u *unusedRoot) state() ([]fileState, error) {
	states := make([]fileState, len(u.writable))
	for i, file := range u.writable {
		fd, state := int(file.Fd()), &states[i]
		var system unix.Statfs_t
		if err := errors.Join(unix.Fstat(fd, &state.stat), unix.Fstatfs(fd, &system)); err != nil {
			return nil, err
		}
		if state.freeBlocks, state.freeInodes = system.Bfree, system.Ffree; system.Type == unix.TMPFS_MAGIC {
			// These fail on a kernel whose tmpfs has no such thing.
			state.flags, _ = unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS)
			state.xattrs, _ = unix.Flistxattr(fd, nil)
		}
	}
	return states, nil
}

// drop lets go of the root, if there is one.
func (u *unusedRoot) drop() {
	for _, file := range slices.Concat(u.writable, u.nextIDs, []*os.File{u.mounts}) {
		_ = file.Close()
	}
	closeLayers(u.layers)
	*u = unusedRoot{}
}

// openBlocking spares the system calls with which os.OpenFile offers a file to the poller.
func openBlocking(name string, flags int) (*os.File, error) {
	fd, err := unix.Open(name, flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

func closeLayers(layers []layer) {
	for _, l := range layers {
		for _, folder := range append(l.lowers, l.upper) {
			_ = folder.Close()
		}
	}
}
