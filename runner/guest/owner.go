package guest

import (
	"os"

	"golang.org/x/sys/unix"
)

// This file tells which command a process belongs to, even after setsid or a double fork.
//
// gVisor has no cgroups, an ordinary user seldom gets one, and a supervisor for each command would
// cost more than most commands do. So each command is marked with a value of RLIMIT_RSS of its own.
// No kernel enforces that limit, every descendant inherits it, and /proc/PID/stat shows it.
//
// A cell's commands get soft limits just below the ceiling. A process that sets its own limit loses
// the mark, and then belongs to its parent's command. That is enough, as a command may leave processes
// running anyway. A Python program may not, so its mark is a hard limit, which it cannot raise.

// hardLimit is the one that the guest was started with.
var hardLimit = ownLimit(unix.RLIMIT_RSS).Max

// markCeiling is hardLimit, or a stand-in for none. It is in KiB,
// like all marks, since that is the unit of a shell's ulimit.
var markCeiling = min(hardLimit, 1<<60) >> 10

// pythonMark is the warm interpreter's mark. Its forks and their descendants have that or less.
var pythonMark = markCeiling / 2

// commandMark returns the mark of the command with that serial number.
func commandMark(serial int) uint64 { return markCeiling - uint64(serial) }

// markChildren marks the processes that a process, or with pid 0 this one, starts from now on. It
// fails for another user's process, and if a task has lowered the hard limit.
func markChildren(pid int, mark uint64) error {
	return unix.Prlimit(pid, unix.RLIMIT_RSS, &unix.Rlimit{Cur: mark << 10, Max: hardLimit}, nil)
}

// signal reaches the process, all that have its mark, and their descendants that have no other
// command's. It works after the process itself has ended, too. The processes in spared, and those
// that descend from them without the mark, are left alone.
func (p *process) signal(signal unix.Signal, spared pidSet) {
	cell := os.Getpid()
	signalAll(signal, spared, func(table processTable, pid int) bool {
		if table[pid] == (processStat{}) { // It is gone, but may have left a child that calls for another look.
			return true
		}
		for depth := 0; pid != 0 && pid != cell && depth < len(table); depth++ {
			stat := table[pid]
			if pid == p.pid && stat.parent == cell {
				return true
			} else if stat.mark > pythonMark && stat.mark < markCeiling {
				return stat.mark == p.mark
			}
			pid = stat.parent
		}
		return false
	})
}

// killForks kills the warm interpreter's forks and their descendants, apart from the processes in before.
func killForks(before pidSet) {
	signalAll(unix.SIGKILL, before, func(table processTable, pid int) bool { return table[pid].mark <= pythonMark })
}
