package guest

import (
	"bytes"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/procfs"
)

type pidSet map[int]bool

func listPIDs() pidSet {
	pids := pidSet{}
	dir, err := unix.Open("/proc", unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return pids
	}
	defer closeFDs(dir)
	var entries [4096]byte
	for {
		n, err := unix.Getdents(dir, entries[:])
		if err == unix.EINTR {
			continue
		} else if n <= 0 {
			return pids
		}
		_, _, names := unix.ParseDirent(entries[:n], -1, nil)
		for _, name := range names {
			if name[0] <= '9' {
				pid, _ := strconv.Atoi(name)
				pids[pid] = true
			}
		}
	}
}

type processStat struct {
	parent, threads int
	resident        int64
}

// readStat returns zeros for a process that is gone.
func readStat(pid int) processStat {
	var buffer [1024]byte
	text := procfs.Read("/proc/"+strconv.Itoa(pid)+"/stat", buffer[:])
	fields := bytes.Fields(text[bytes.LastIndexByte(text, ')')+1:])
	if len(fields) < 22 {
		return processStat{}
	}
	number := func(i int) int {
		n, _ := strconv.Atoi(string(fields[i]))
		return n
	}
	return processStat{parent: number(1), threads: number(17), resident: int64(number(21)) * int64(os.Getpagesize())}
}

// proportionalSize falls back on the resident size where the kernel does not tell.
func proportionalSize(pid int) int64 {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/smaps_rollup")
	_, rest, _ := bytes.Cut(text, []byte("\nPss:"))
	if fields := bytes.Fields(rest); len(fields) > 0 {
		kib, _ := strconv.ParseInt(string(fields[0]), 10, 64)
		return kib << 10
	}
	return readStat(pid).resident
}

// killAll kills every process that doomed picks. It looks again until it finds none that it has
// not yet signalled, since a process may fork between the look and the signal.
func killAll(doomed func(pid int) bool) {
	signalled := pidSet{}
	for found, rounds := true, 0; found && rounds < 1000; rounds++ {
		found = false
		for pid := range listPIDs() {
			if !signalled[pid] && doomed(pid) {
				_ = unix.Kill(pid, unix.SIGKILL)
				signalled[pid], found = true, true
			}
		}
	}
}

// killSince kills what a command started: the processes that are not in before, unless they
// descend from an earlier one other than a starter, this process or an init that adopted them.
func killSince(before pidSet, starters ...int) {
	me := os.Getpid()
	killAll(func(pid int) bool {
		if before[pid] {
			return false
		}
		for depth := 0; pid != 0 && !before[pid] && depth < 1<<16; depth++ {
			pid = readStat(pid).parent
		}
		return pid <= 1 || pid == me || slices.Contains(starters, pid) || !before[pid]
	})
}
