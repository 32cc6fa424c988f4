package procfs

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"time"
)

// tick is the unit of the times in a stat file.
const tick = 10 * time.Millisecond

// Thread is what the scheduler has counted for a thread. A wait is counted only once it is over.
type Thread struct {
	Ran, Waited time.Duration
	// Runnable says that the thread is on a CPU, or waits for one.
	Runnable bool
}

// Threads returns the threads of the process whose folder in /proc is given, each by its own
// folder. It returns none if the process has gone.
func Threads(process string) map[string]Thread {
	threads := map[string]Thread{}
	tasks, _ := os.ReadDir(process + "/task")
	var buffer [512]byte
	for _, task := range tasks {
		dir := process + "/task/" + task.Name()
		counts := strings.Fields(string(Read(dir+"/schedstat", buffer[:])))
		if stat := readStat(dir); len(stat) > 0 {
			threads[dir] = Thread{Ran: number(counts, 0), Waited: number(counts, 1), Runnable: stat[0] == "R"}
		}
	}
	return threads
}

// CPUTime returns the CPU time of a process, and that of the children that it has waited for.
func CPUTime(process string) (own, children time.Duration) {
	const utime, stime, cutime, cstime = 11, 12, 13, 14
	stat := readStat(process)
	return (number(stat, utime) + number(stat, stime)) * tick, (number(stat, cutime) + number(stat, cstime)) * tick
}

// readStat returns the fields of a stat file from the state on.
func readStat(dir string) []string {
	var buffer [512]byte
	text := Read(dir+"/stat", buffer[:])
	return strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
}

// number returns zero for a field that is missing.
func number(fields []string, i int) time.Duration {
	if i >= len(fields) {
		return 0
	}
	n, _ := strconv.ParseInt(fields[i], 10, 64)
	return time.Duration(n)
}

// Descendants returns the folders in /proc of all processes below the one whose folder is given,
// parents first. It follows the kernel's lists of children, and so reads no other process of the host.
func Descendants(process string) (dirs []string) {
	for thread := range ThreadIDs(process) {
		text := readAll(process + "/task/" + strconv.Itoa(thread) + "/children")
		for pid := range strings.FieldsSeq(string(text)) {
			dirs = append(append(dirs, "/proc/"+pid), Descendants("/proc/"+pid)...)
		}
	}
	return dirs
}

// readAll is Read for a file that is seldom long.
func readAll(path string) []byte {
	var buffer [1024]byte
	if text := Read(path, buffer[:]); len(text) < len(buffer)/2 {
		return bytes.Clone(text)
	}
	text, _ := os.ReadFile(path) // The process may have gone.
	return text
}
