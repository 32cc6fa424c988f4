package trace

import (
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// exiting is for a thread that has run its last instruction. A process is detached here, because its parent
// cannot collect a traced one until the tracer has, although its pidfd says that it has exited. Programs
// that wait through a pidfd, as uv does, would then crash whenever the tracer is slow.
func (t *Tracer) exiting(id int) {
	th := t.threads[id]
	status, err := unix.PtraceGetEventMsg(id)
	if err != nil || th == nil || th.process.id != id || t.outlivesFirstThread(th) || ptrace(unix.PTRACE_DETACH, id, 0) != nil {
		_ = ptrace(unix.PTRACE_CONT, id, 0) // Its end is reported later.
		return
	}
	t.ended(id, unix.WaitStatus(status))
}

// outlivesFirstThread reports whether a process may go on after its first thread: that thread has
// ended only itself, or another is starting a program.
func (t *Tracer) outlivesFirstThread(first *thread) bool {
	alone := !first.loadRegisters() || first.registers.number() == unix.SYS_EXIT
	for _, other := range t.threads {
		if other == first || other.process != first.process {
			continue
		}
		if last := other.registers.number(); alone || last == unix.SYS_EXECVE || last == unix.SYS_EXECVEAT {
			return true
		}
	}
	return false
}

func (t *Tracer) ended(id int, status unix.WaitStatus) {
	th := t.threads[id]
	delete(t.threads, id)
	delete(t.unclaimed, id)
	if th != nil && th.process.id == id {
		th.endedAt = time.Now()
		t.checkRunner(th.process, status)
	}
}

// killRest ends the processes that the command left running. Each stops once more on its way out.
func (t *Tracer) killRest() {
	left := map[int]bool{}
	for _, id := range slices.Concat(slices.Collect(maps.Keys(t.threads)), slices.Collect(maps.Keys(t.unclaimed))) {
		if unix.Kill(id, unix.SIGKILL) == nil {
			left[id] = true
		}
	}
	for len(left) > 0 {
		var status unix.WaitStatus
		id, err := unix.Wait4(-1, &status, unix.WALL, nil)
		switch {
		case err == unix.EINTR:
		case err != nil:
			return
		case status.Stopped(): // It may have been forked just now.
			left[id] = true
			_ = unix.Kill(id, unix.SIGKILL)
			_ = ptrace(unix.PTRACE_CONT, id, 0)
		default:
			delete(left, id)
		}
	}
}
