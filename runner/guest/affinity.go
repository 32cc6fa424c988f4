package guest

import (
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Programs count the CPUs of their affinity to choose how many jobs to run. On a large host, make -j$(nproc)
// would break the limits of a task with one CPU. So a process is told of no more than the task has.

// affinity answers a process that asks about itself. Its true affinity stays as it is, so the host's
// scheduler still balances sandboxes over all CPUs. Each cell is told of others, for the programs that
// go on to bind themselves.
func (s *supervisor) affinity(call *heldCall) answer {
	if pid := int32(call.arguments[0]); pid != 0 && !call.isSelf(int(pid)) {
		return proceed
	}
	var mask unix.CPUSet
	size := min(uintptr(uint32(call.arguments[1])), unsafe.Sizeof(mask))
	size, _, errno := unix.RawSyscall(unix.SYS_SCHED_GETAFFINITY, uintptr(call.pid), size, uintptr(unsafe.Pointer(&mask)))
	if errno != 0 || mask.Count() <= s.guest.boot.CPUs {
		return proceed
	}
	var allowed []int
	for cpu := range int(8 * size) {
		if mask.IsSet(cpu) {
			allowed = append(allowed, cpu)
		}
	}
	mask.Zero()
	for i := range s.guest.boot.CPUs {
		mask.Set(allowed[(s.firstCPU+i)%len(allowed)])
	}
	if !s.isWaiting(call) {
		return proceed
	}
	local := []unix.Iovec{{Base: (*byte)(unsafe.Pointer(&mask)), Len: uint64(size)}}
	if n, _ := unix.ProcessVMWritev(int(call.pid), local, []unix.RemoteIovec{{Base: uintptr(call.arguments[2]), Len: int(size)}}, 0); n != int(size) {
		return proceed
	}
	return answerWith(int(size), nil)
}

// isSelf reports whether a pid of the caller's namespace is its own, or its process's.
func (call *heldCall) isSelf(pid int) bool {
	return slices.ContainsFunc([]string{"NSpid", "NStgid"}, func(key string) bool {
		ids := call.status(key)
		return len(ids) > 0 && ids[len(ids)-1] == strconv.Itoa(pid)
	})
}

// narrowAffinity is for gVisor, which only reports an affinity, and runs a thread on any of the host's CPUs.
func (p *plan) narrowAffinity(cpus int) {
	mask := new(unix.CPUSet)
	for cpu := range cpus {
		mask.Set(cpu)
	}
	p.add("setting the affinity", unix.SYS_SCHED_SETAFFINITY, 0, unsafe.Sizeof(*mask), mask)
}
