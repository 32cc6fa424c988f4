package trace

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"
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

// Filter returns the seccomp program that makes a process stop for the tracer. It is laid over the
// sandbox's own filter, which has refused other architectures.
func Filter() []unix.SockFilter {
	const offsetArguments = 16 // In struct seccomp_data, each of 8 bytes.
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	unless := func(test uint16, value uint32, skip uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jf: skip}
	}
	end := func(action uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action}
	}
	missing := end(unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS))
	filter := []unix.SockFilter{load(0)}
	ifFlag := func(number uint32, argument int, flag uint32, then, otherwise unix.SockFilter) {
		filter = append(filter, unless(unix.BPF_JEQ, number, 4), load(offsetArguments+8*uint32(argument-1)), unless(unix.BPF_JSET, flag, 1), then, otherwise)
	}
	allow, stop := end(unix.SECCOMP_RET_ALLOW), end(unix.SECCOMP_RET_TRACE)
	// This is how the C library spells fstat.
	ifFlag(unix.SYS_NEWFSTATAT, 4, unix.AT_EMPTY_PATH, allow, stop)
	// A listener's filter would take precedence over this one.
	ifFlag(unix.SYS_SECCOMP, 2, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, missing, allow)
	// Programs fall back on the older forms of these, which do stop.
	for _, number := range []uint32{unix.SYS_OPENAT2, unix.SYS_FCHMODAT2, unix.SYS_SENDMMSG} {
		filter = append(filter, unless(unix.BPF_JEQ, number, 1), missing)
	}
	for _, number := range slices.Sorted(maps.Keys(calls())) {
		filter = append(filter, unless(unix.BPF_JEQ, number, 1), stop)
	}
	return append(filter, allow)
}
