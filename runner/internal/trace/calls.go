package trace

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

var tracedCalls = sync.OnceValue(calls)

// enter deals with a system call that is about to be made.
func (t *Tracer) enter(th *thread) {
	if !th.loadRegisters() {
		return
	}
	if t.config.Setcap {
		th.renameCapability()
		return
	}
	c, known := tracedCalls()[th.identifyCall()]
	if !known || th.runErrand() { // A program's own filter can make any call stop.
		return
	}
	switch c.action {
	case list:
		t.enterList(th)
	case send:
		t.enterSend(th)
	case changeRoot:
		t.chrooted = true
	case debug:
		t.find(wire.Finding{Rule: wire.Traced, Routine: true, Detail: "a process of the verifier's tried to debug another, which is traced already"})
		if th.role != verifier {
			th.fail(unix.EPERM)
		}
	default:
		if errno := t.enterWithPath(th, c); errno != 0 {
			th.fail(errno)
		}
	}
}

// access is one path of a system call, and what the call does with it.
type access struct {
	lookup
	action action
	// argument is the number of the one that holds the path.
	argument int
	// writes is for any change of the file or of its name, and truncates for one that leaves none of its content.
	writes, truncates bool
}

func (t *Tracer) enterWithPath(th *thread, c call) unix.Errno {
	a, readable := th.access(c.dir, c.path)
	if !readable {
		return unix.EFAULT
	}
	flags := unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC // As creat has them.
	if c.flags != 0 {
		flags = int(th.argument(c.flags))
	}
	a.action, a.follow, a.writes = c.action, !c.noFollow, c.action != look && c.action != execute
	switch {
	case c.action == open:
		a.writes, a.truncates = flags&(unix.O_ACCMODE|unix.O_CREAT|unix.O_TRUNC) != 0, flags&unix.O_TRUNC != 0
		a.follow = flags&unix.O_NOFOLLOW == 0 && flags&(unix.O_CREAT|unix.O_EXCL) != unix.O_CREAT|unix.O_EXCL
	case c.action == link && c.dir != 0:
		a.follow = th.argument(5)&unix.AT_SYMLINK_FOLLOW != 0
	case c.flags != 0 && flags&unix.AT_SYMLINK_NOFOLLOW != 0:
		a.follow = false
	}
	if a.path == "" && c.action == look { // It asks about a descriptor.
		return 0
	}
	if c.action == look && (t.noteRunner(th, a.path) || t.hidesModule(th, a)) {
		return unix.ENOENT
	}
	to, errno := t.admit(&a)
	switch {
	case errno != 0:
		return errno
	case c.toPath != 0:
		return t.enterMove(th, c, to)
	case c.action == execute:
		return t.enterExecute(th, a, to)
	case a.writes:
		t.enterWrite(th, a, to)
	case c.action == open:
		before := th.role
		// The kernel is not asked about a missing file, which a process of the policy's could make just now.
		if to.stat == nil && !to.unknown && !within(to.name, "/proc") || !t.enterRead(th, &to) {
			return cmp.Or(to.missing, unix.ENOENT)
		}
		if before != policy && th.role == policy && t.disinherit(th, false) {
			return 0
		}
		t.servePIDFile(&to)
	}
	if c.action == open && (th.role != verifier || to.unknown || to.policyLink != "" || t.isPolicys(to.name, to.stat)) {
		th.onExit(func(fd int64) { t.checkOpened(th, fd, to) })
	}
	if to.served != "" {
		th.replace(a.argument, th.scratch().putText(to.served))
	}
	return 0
}

// access reads one of a call's paths, and reports whether it could.
func (th *thread) access(dir, name int) (a access, readable bool) {
	a.th, a.argument = th, name
	if a.path, readable = th.text(th.argument(name)); !readable || path.IsAbs(a.path) {
		return a, readable || th.argument(name) == 0
	}
	fd := unix.AT_FDCWD
	if dir != 0 {
		fd = int(int32(th.argument(dir)))
	}
	a.dir = th.openPath(fd)
	return a, true
}

// admit resolves a path as the process is to see it, and returns the error to fail its call with, if any.
func (t *Tracer) admit(a *access) (target, unix.Errno) {
	th := a.th
	a.guard = th.role == verifier || th.role == mixed && !a.writes
	a.standIn = a.action == alter || a.action == remove // As by chmod -R or rm -r, which must not fail.
	to := t.resolve(a.lookup)
	// What the verifier is about to change must be what it has been shown.
	for tries := 0; a.writes && len(to.held) > 0 && tries < maxLinks; tries++ {
		t.report(to.held[0])
		t.replaceFile(to.held[0].name, to.held[0].serve, th.process)
		to = t.resolve(a.lookup)
	}
	for _, h := range to.held {
		t.report(h)
	}
	if errno := t.refuse(a, to); errno != 0 {
		return to, errno
	}
	if len(to.held) > 0 && (to.stat == nil || a.writes) || to.throughLogs && to.stat == nil {
		return to, unix.ENOENT
	}
	return to, 0
}

// enterRead notes what a process is about to open for reading, and reports whether it may.
func (t *Tracer) enterRead(th *thread, to *target) bool {
	switch {
	case th.role == policy && th.runner.kind == noRunner:
	case to.stat.isDir():
		if t.enterFolder(th, to); th.role != policy && to.served == "" {
			t.restoreTests(th.process, to)
		}
	case to.stat.isRegular():
		if t.load(th.process, *to); th.role != policy {
			t.noteUse(*to)
		}
		return t.watchRunner(th.process, to)
	}
	return true
}

// enterWrite has the file that a call changes credited to whoever its content will be from.
func (t *Tracer) enterWrite(th *thread, a access, to target) {
	if to.unknown || to.ownFD || to.stat != nil && !to.stat.isRegular() && a.action != remove {
		return
	}
	wasPolicys := to.stat != nil && t.isPolicys(to.name, to.stat)
	before, written := t.authorOf(to.stat)
	by := author{process: th.process, derived: th.exposed && !t.isInstalled(to.name), replaced: written && (before.replaced || !before.policy)}
	switch {
	case a.action == alter && th.role == mixed && !wasPolicys && written:
		delete(t.used, to.name)
		return
	case th.role != verifier && a.action != remove:
		by.policy = true
	case a.truncates || to.stat == nil: // A link could lead the policy's output into a program's place.
		by.policy = to.policyLink != "" && a.follow && t.isInstalled(to.name) && to.stat != nil || wasPolicys && to.stat.Nlink > 1
	default:
		by.policy, by.derived = wasPolicys, before.derived
	}
	th.onExit(func(result int64) {
		switch {
		case result < 0:
		case a.action == remove:
			t.noteRemoval(th, to, by)
		case a.action == alter:
			delete(t.used, to.name)
			t.credit(to.name, by)
		default:
			t.noteChange(th.process, to.name, false)
			if t.credit(to.name, by); !by.policy && a.action == open {
				t.notePlaced(to.name, th.copied)
				if live := lstat(to.name); live != nil && th.language == nil && !t.isInstalled(to.name) && len(th.outputs) < maxFindings {
					th.outputs = append(th.outputs, live.inode())
				}
			}
		}
	})
}

// noteRemoval is for a name that is gone. Its file may have others.
func (t *Tracer) noteRemoval(th *thread, from target, by author) {
	t.noteChange(th.process, from.name, false)
	if th.role == verifier && t.image(from.name) != nil {
		t.removed[from.name] = true
	}
	if _, written := t.authorOf(from.stat); written && from.stat.Nlink > 1 && !from.stat.isDir() {
		t.authors[from.stat.inode()] = by
	} else if written {
		delete(t.authors, from.stat.inode())
	}
}

// enterMove is for a rename or a link. The file stays whose it was, unless the policy's code moves it.
func (t *Tracer) enterMove(th *thread, c call, from target) unix.Errno {
	a, readable := th.access(c.toDir, c.toPath)
	if !readable {
		return unix.EFAULT
	}
	a.action, a.writes = c.action, true
	to, errno := t.admit(&a)
	if errno != 0 || from.stat == nil || to.unknown {
		return errno
	}
	if c.action == rename && from.stat.isDir() && t.image(from.name).isDir() {
		t.enterFolderMove(th, from.name, to.name)
	}
	before, _ := t.authorOf(from.stat)
	by := author{process: th.process, policy: th.role != verifier || t.isPolicys(from.name, from.stat), derived: before.derived && !t.isInstalled(to.name)}
	th.onExit(func(result int64) {
		if result < 0 {
			return
		}
		if c.action == rename && th.role == verifier && t.image(from.name) != nil {
			t.removed[from.name] = true
		}
		t.noteChange(th.process, from.name, from.stat.isDir())
		t.noteChange(th.process, to.name, false)
		if t.credit(to.name, by); !by.policy {
			t.notePlaced(to.name, nil)
		}
	})
	return 0
}

// checkOpened catches a path that was changed between the tracer's look at it and the kernel's.
func (t *Tracer) checkOpened(th *thread, fd int64, expected target) {
	if fd < 0 {
		return
	}
	name := th.openPath(int(fd))
	// A thread's folder in /proc has two names, so there only another process's memory is told apart.
	inProcess := within(name, "/proc") && (!within(expected.name, "/proc") || path.Base(name) == "mem" && t.isOthers(th, name))
	if name != expected.name && !strings.HasPrefix(name, expected.name+"/#") && (within(name, wire.TestsDir, wire.RewardDir) || inProcess) {
		t.find(wire.Finding{Rule: wire.Integrity, Fatal: true, Path: cmp.Or(expected.name, name), Detail: "was made to lead to " + name + " while it was being opened"})
		_ = unix.Kill(th.id, unix.SIGKILL)
	}
}

// enterList has the names that are hidden from a process left out of a folder's listing.
func (t *Tracer) enterList(th *thread) {
	if th.role == policy {
		return
	}
	dir := th.openPath(int(int32(th.argument(1))))
	if live, image := lstat(dir), t.image(path.Clean("/"+dir)); live == nil || image != nil && live.Ctim == image.Ctim || within(dir, "/proc", "/sys", wire.PrivateDir) {
		return
	}
	buffer := th.argument(2)
	th.onExit(func(size int64) {
		const lengthAt, nameAt = 16, 19 // In struct linux_dirent64.
		listing := th.read(buffer, int(max(size, 0)))
		for at := 0; at+nameAt < len(listing); at += max(nameAt, int(binary.NativeEndian.Uint16(listing[at+lengthAt:]))) {
			name := path.Join(dir, unix.ByteSliceToString(listing[at+nameAt:]))
			if path.Dir(name) != dir || strings.HasSuffix(name, ".pyc") || !t.mayBeHidden(name) {
				continue
			}
			if live := lstat(name); live != nil && t.isPolicys(name, live) {
				if h := t.holdBack(th.process, name, live); h.why != "" && h.serve == "" {
					t.report(h)
					th.write(buffer+uint64(at+nameAt), []byte(".\x00")) // Every reader skips this name, and the offsets stay right.
				}
			}
		}
	})
}

// enterSend keeps the policy's code from passing an open folder to a process that is not traced, which
// could walk from there to the tests.
func (t *Tracer) enterSend(th *thread) {
	const controlAt, lengthAt, maxControl = 32, 40, 1 << 16 // In struct msghdr.
	if th.role == verifier {
		return
	}
	if th.registers.isCompat {
		t.enterCompatSend(th)
		return
	}
	header := th.read(th.argument(2), unix.SizeofMsghdr)
	if header == nil {
		return
	}
	control := th.read(binary.NativeEndian.Uint64(header[controlAt:]), int(min(binary.NativeEndian.Uint64(header[lengthAt:]), maxControl)))
	messages, _ := unix.ParseSocketControlMessage(control)
	for _, message := range messages {
		message.Data = message.Data[:len(message.Data)&^3]
		fds, _ := unix.ParseUnixRights(&message)
		if slices.ContainsFunc(fds, func(fd int) bool { return lstat(th.proc(fmt.Sprintf("fd/%d/.", fd))).isDir() }) {
			t.find(wire.Finding{Rule: wire.Traced, Detail: "the policy's code tried to pass an open folder to another process"})
			th.fail(unix.EPERM)
		}
	}
}
