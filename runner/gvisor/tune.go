package gvisor

import (
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/seccomp"
)

// tuneThread sets this thread up to start a runsc that serves many short sandboxes, which inherits all of
// it. A host that refuses any of it only gets slower sandboxes.
func tuneThread(b *binding) {
	if b != nil { // A gVisor that starts on one core also never spins while it waits for its guest.
		_ = unix.SchedSetaffinity(0, b.only())
	}
	// The monitor thread of gVisor's Go runtime would otherwise interrupt the core every 70 µs. More would show in a task's sleeps.
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(200*time.Microsecond), 0, 0, 0)
	lengthenSlices()
	keepFreedMemory()
}

// lengthenSlices keeps a thread that has just been woken from taking the core of its waker. Where gVisor's
// kernel asks a guest's process to map memory, that process would spin until the next tick of the host's clock.
func lengthenSlices() {
	if attr, err := unix.SchedGetAttr(0, 0); err == nil && attr.Policy == unix.SCHED_NORMAL {
		attr.Policy, attr.Runtime = unix.SCHED_BATCH, uint64(20*time.Millisecond) // Linux heeds the second from 6.12 on.
		_ = unix.SchedSetAttr(0, attr, 0)
	}
}

// gVisor takes its guest's memory from one file, as near to the start as it can. Of that it keeps keptMemory,
// and a little more if one call frees up to longestKept from there on.
const keptMemory, longestKept = 160 << 20, 32 << 20

// keepFreedMemory refuses gVisor's kernel the calls that would give the start of that file back to the host. It then
// zeroes those pages itself. Each fork of the warm interpreter copies megabytes, and would otherwise pay the
// host for every page anew.
func keepFreedMemory() {
	const mode, offset, length = 2, 3, 4
	hole := slices.Concat(
		seccomp.UpperHalf(offset), seccomp.IfAbove(0, seccomp.Allow), seccomp.Argument(offset), seccomp.IfAbove(keptMemory, seccomp.Allow),
		seccomp.UpperHalf(length), seccomp.IfAbove(0, seccomp.Allow), seccomp.Argument(length), seccomp.IfAbove(longestKept, seccomp.Allow),
		seccomp.Fail(unix.EOPNOTSUPP),
	)
	program := seccomp.Program(func(abi seccomp.ABI) seccomp.Code {
		return abi.On(slices.Concat(
			seccomp.Argument(mode), seccomp.If(unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, hole), seccomp.Allow,
		), unix.SYS_FALLOCATE)
	})
	filter := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	if unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == nil {
		_, _, _ = unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&filter)))
	}
}
