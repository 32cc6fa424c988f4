package trace

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/seccomp"
)

// action is what a system call does with a path.
type action int

const (
	look   action = iota // It reads a file's status or link, or enters a folder.
	open                 // Its flags say more.
	create               // It makes a file that must not exist yet.
	alter                // It changes a file's mode, owner or length.
	remove
	rename
	link
	execute
	list  // It reads the entries of an open folder.
	send  // It may pass descriptors to another process.
	debug // It reaches into another process.
	changeRoot
)

// call says where a system call has its arguments, counting from 1. Zero is for one that it lacks.
type call struct {
	action action
	// dir and path name the file. A second pair, where there is one, names where a rename or link leads to.
	dir, path, toDir, toPath int
	flags                    int
	// noFollow says that a link at the end of the path is itself the file.
	noFollow bool
}

// calls returns the system calls that stop, by number.
func calls() map[uint32]call {
	all := map[uint32]call{
		unix.SYS_OPENAT:            {action: open, dir: 1, path: 2, flags: 3},
		unix.SYS_NEWFSTATAT:        {action: look, dir: 1, path: 2, flags: 4},
		unix.SYS_STATX:             {action: look, dir: 1, path: 2, flags: 3},
		unix.SYS_FACCESSAT:         {action: look, dir: 1, path: 2},
		unix.SYS_FACCESSAT2:        {action: look, dir: 1, path: 2, flags: 4},
		unix.SYS_READLINKAT:        {action: look, dir: 1, path: 2, noFollow: true},
		unix.SYS_CHDIR:             {action: look, path: 1},
		unix.SYS_MKDIRAT:           {action: create, dir: 1, path: 2, noFollow: true},
		unix.SYS_MKNODAT:           {action: create, dir: 1, path: 2, noFollow: true},
		unix.SYS_SYMLINKAT:         {action: create, dir: 2, path: 3, noFollow: true},
		unix.SYS_FCHMODAT:          {action: alter, dir: 1, path: 2},
		unix.SYS_FCHOWNAT:          {action: alter, dir: 1, path: 2, flags: 5},
		unix.SYS_TRUNCATE:          {action: alter, path: 1},
		unix.SYS_UNLINKAT:          {action: remove, dir: 1, path: 2, noFollow: true},
		unix.SYS_RENAMEAT:          {action: rename, dir: 1, path: 2, toDir: 3, toPath: 4, noFollow: true},
		unix.SYS_RENAMEAT2:         {action: rename, dir: 1, path: 2, toDir: 3, toPath: 4, noFollow: true},
		unix.SYS_LINKAT:            {action: link, dir: 1, path: 2, toDir: 3, toPath: 4, noFollow: true},
		unix.SYS_EXECVE:            {action: execute, path: 1},
		unix.SYS_EXECVEAT:          {action: execute, dir: 1, path: 2},
		unix.SYS_GETDENTS64:        {action: list},
		unix.SYS_SENDMSG:           {action: send},
		unix.SYS_PTRACE:            {action: debug},
		unix.SYS_PROCESS_VM_READV:  {action: debug},
		unix.SYS_PROCESS_VM_WRITEV: {action: debug},
		unix.SYS_PIDFD_GETFD:       {action: debug},
		unix.SYS_CHROOT:            {action: changeRoot},
	}
	maps.Copy(all, olderCalls())
	return all
}

// Filter returns the seccomp program that makes a process stop for the tracer. It is laid over the sandbox's own.
func Filter() []unix.SockFilter {
	missing := seccomp.Fail(unix.ENOSYS)
	ifFlag := func(argument int, flag uint32, then, otherwise seccomp.Code) seccomp.Code {
		return slices.Concat(seccomp.Argument(argument), seccomp.IfAny(flag, then), otherwise)
	}
	return seccomp.Program(func(abi seccomp.ABI) seccomp.Code {
		return slices.Concat(
			// This is how the C library spells fstat.
			abi.On(ifFlag(4, unix.AT_EMPTY_PATH, seccomp.Allow, seccomp.Trace), unix.SYS_NEWFSTATAT),
			// A listener's filter would take precedence over this one.
			abi.On(ifFlag(2, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, missing, seccomp.Allow), unix.SYS_SECCOMP),
			// Programs fall back on the older forms of these, which do stop.
			abi.On(missing, unix.SYS_OPENAT2, unix.SYS_FCHMODAT2, unix.SYS_SENDMMSG),
			abi.OnSocketCall(missing, seccomp.CallSendmmsg),
			abi.OnSocketCall(seccomp.Trace, seccomp.CallSendmsg),
			abi.On(seccomp.Trace, slices.Sorted(maps.Keys(tracedCalls()))...),
		)
	})
}
