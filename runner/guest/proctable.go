package guest

import (
	"bytes"
	"maps"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/procfs"
)

type pidSet map[int]bool

func listPIDs() pidSet {
	pids := pidSet{}
	for pid := range procfs.PIDs("/proc") {
		pids[pid] = true
	}
	return pids
}

// flagExiting is the kernel's PF_EXITING. A first thread may have it while others run on.
const flagExiting = 4

type processStat struct {
	parent, threads int
	resident        int64
	// mark says whose process it is: see owner.go.
	mark uint64
	// running is false for a process that is gone, exiting or killed. One that is in execve is running.
	running bool
}

// readStat returns zeros for a process that is gone.
func readStat(pid int) processStat {
	var buffer [1024]byte
	text := procfs.Read("/proc/"+strconv.Itoa(pid)+"/stat", buffer[:])
	fields := bytes.Fields(text[bytes.LastIndexByte(text, ')')+1:])
	if len(fields) < 29 {
		return processStat{}
	}
	number := func(i int) uint64 {
		n, _ := strconv.ParseUint(string(fields[i]), 10, 64)
		return n
	}
	return processStat{
		parent: int(number(1)), threads: int(number(17)), resident: int64(number(21)) * int64(os.Getpagesize()), mark: number(22) >> 10,
		running: (number(6)&flagExiting == 0 || number(17) > 1) && number(28)&(1<<(unix.SIGKILL-1)) == 0,
	}
}

// processTable holds what /proc said of each process when it was first listed.
type processTable map[int]processStat

// update adds the processes that are neither in the table nor in skip, and returns them.
func (t processTable) update(skip pidSet) processTable {
	added := processTable{}
	for pid := range listPIDs() {
		if _, known := t[pid]; !known && !skip[pid] {
			added[pid] = readStat(pid)
		}
	}
	maps.Copy(t, added)
	return added
}

// listProcesses describes all processes but those in skip.
func listProcesses(skip pidSet) processTable { return processTable{}.update(skip) }

// proportionalMemory counts a page that forks share once, where the kernel tells. It is more expensive
// than summing resident sizes.
func (t processTable) proportionalMemory() (total int64) {
	for pid := range t {
		text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/smaps_rollup")
		_, rest, _ := bytes.Cut(text, []byte("\nPss:"))
		if fields := bytes.Fields(rest); len(fields) > 0 {
			kib, _ := strconv.ParseInt(string(fields[0]), 10, 64)
			total += kib << 10
		} else {
			total += readStat(pid).resident // This is 0 if it has ended since.
		}
	}
	return total
}

// signalAll signals the processes that are not in skip and that pick chooses. For SIGKILL it looks
// again until it finds no new one, since a process may fork between the look and the signal.
func signalAll(signal unix.Signal, skip pidSet, pick func(table processTable, pid int) bool) {
	table := processTable{}
	for again, rounds := true, 0; again && rounds < 1000; rounds++ {
		again = false
		picked := slices.DeleteFunc(slices.Collect(maps.Keys(table.update(skip))), func(pid int) bool { return !pick(table, pid) })
		// A parent that came later could see its child end, and go on as if there were no signal.
		slices.SortFunc(picked, func(a, b int) int { return table.depth(a) - table.depth(b) })
		for _, pid := range picked {
			_ = unix.Kill(pid, signal)
			again = signal == unix.SIGKILL
		}
	}
}

// depth counts a process and its ancestors, as far as the table has them.
func (t processTable) depth(pid int) (n int) {
	for ; pid != 0 && n < len(t); n++ {
		pid = t[pid].parent
	}
	return n
}
