package trace

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/reprise/reprise/runner/internal/procfs"
)

// The policy's processes are in a namespace of their own, from which the verifier's cannot be seen, so each
// has one pid there and another here. The verifier is served pid files with the pids that it knows them by.

// pidFiles holds patterns of the names, in lower case, of the files whose first line is a pid.
var pidFiles = []string{"pid", `*[._\-]pid`, "pid.txt", `*[._\-]pid.txt`, "*pidfile", "*pid_file", "*.pid.lock"}

// unusedPID is the highest that Linux gives, which no sandbox comes near.
const unusedPID = 1<<22 - 1

// servePIDFile points a path at a translated copy, if it is a pid file of an untraced process's.
func (t *Tracer) servePIDFile(to *target) {
	if to.served != "" || !to.stat.isRegular() || to.stat.Size > maxCommand || !matches(strings.ToLower(path.Base(to.name)), pidFiles...) {
		return
	}
	if _, written := t.authorOf(to.stat); written || !t.isPolicys(to.name, to.stat) {
		return
	}
	text := readText(to.name, maxCommand)
	line, _, _ := strings.Cut(text, "\n")
	digits := strings.TrimSpace(line)
	theirs, err := strconv.Atoi(digits)
	if err != nil || theirs < 2 {
		return
	}
	ours := ownPID(theirs)
	if ours == 0 && lstat("/proc/"+strconv.Itoa(theirs)) != nil { // It has ended, and must not be taken for another.
		ours = unusedPID
	}
	if ours != 0 {
		to.served = substitute(strings.Replace(text, digits, strconv.Itoa(ours), 1))
	}
}

// ownPID returns the pid here of the process that has another in a cell on this disk, or 0 if none has.
// The policy's cell, which is the last to start, is tried first.
//
// gVisor does not say which pids belong together. But each namespace numbers processes in the order of
// their start, so the nth with some command line is the same process in both.
func ownPID(theirs int) int {
	own, _ := os.Readlink("/proc/self/ns/pid")
	var namespaces []string
	members := map[string][]int{}
	for _, pid := range listPIDs("/proc") {
		if namespace, _ := os.Readlink("/proc/" + strconv.Itoa(pid) + "/ns/pid"); namespace != "" && namespace != own {
			if members[namespace] == nil {
				namespaces = append(namespaces, namespace)
			}
			members[namespace] = append(members[namespace], pid)
		}
	}
	for _, namespace := range slices.Backward(namespaces) {
		root := "/proc/" + strconv.Itoa(members[namespace][0]) + "/root"
		if top := lstat(root + "/."); top == nil || top.inode() != lstat("/").inode() {
			continue
		}
		command := commandOf(root+"/proc", theirs)
		rank := slices.Index(runningSame(command, root+"/proc", listPIDs(root+"/proc")), theirs)
		if same := runningSame(command, "/proc", members[namespace]); rank >= 0 && rank < len(same) {
			return same[rank]
		}
	}
	return 0
}

// listPIDs returns the processes of a /proc, in order.
func listPIDs(proc string) []int { return slices.Sorted(procfs.PIDs(proc)) }

func commandOf(proc string, pid int) string {
	return readText(proc+"/"+strconv.Itoa(pid)+"/cmdline", maxCommand)
}

// runningSame returns those of the processes that have the command line.
func runningSame(command, proc string, pids []int) []int {
	return slices.DeleteFunc(slices.Clone(pids), func(pid int) bool { return commandOf(proc, pid) != command })
}
