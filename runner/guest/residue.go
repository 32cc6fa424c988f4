package guest

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/procfs"
)

// This file looks for what a sandbox can leave in the kernel once its processes are dead.

// rlimits can be changed by any process of the same user.
type rlimits [unix.RLIMIT_RTTIME + 1]unix.Rlimit

func ownLimits() (limits rlimits) {
	for resource := range limits {
		limits[resource] = ownLimit(resource)
	}
	return limits
}

// signalsCrowded reports whether this user's queue of signals is half full. All sandboxes share it.
func signalsCrowded() bool {
	var buffer [4096]byte
	_, counts, _ := bytes.Cut(procfs.Read("/proc/self/status", buffer[:]), []byte("\nSigQ:"))
	var queued, most uint64
	_, err := fmt.Sscanf(string(counts[:min(len(counts), 48)]), "%d/%d", &queued, &most)
	return err == nil && queued > most/2
}

// networkUse gives the counters of the main thread's network namespace, or "" if it has a socket.
func networkUse() string {
	var buffer [8192]byte
	if !bytes.HasPrefix(procfs.Read("/proc/self/net/sockstat", buffer[:]), []byte("sockets: used 0\n")) {
		return ""
	}
	var use []byte
	for _, name := range []string{"dev", "snmp", "snmp6", "ip6_flowlabel"} {
		use = append(use, procfs.Read("/proc/self/net/"+name, buffer[:])...)
	}
	return string(use)
}

// freeSharedMemory removes the System V segments of this thread's namespace. The kernel would do so
// only later, when they might count against the next sandbox's memory.
func freeSharedMemory() {
	const shmStat, shmInfo = 13, 14
	var info [8]uint64
	last, _, errno := unix.Syscall(unix.SYS_SHMCTL, 0, shmInfo, uintptr(unsafe.Pointer(&info)))
	for index := 0; errno == 0 && index <= int(last); index++ {
		if id, err := unix.SysvShmCtl(index, shmStat, new(unix.SysvShmDesc)); err == nil {
			_, _ = unix.SysvShmCtl(id, unix.IPC_RMID, nil)
		}
	}
}

// maxGrowth is how much more memory gVisor's kernel may hold after a sandbox than before the first.
const maxGrowth = 64 << 20

// kernelState is what a sandbox on gVisor can change outside its own namespaces.
type kernelState struct {
	// threads counts all but the guest's own, and sockets those of the Unix domain. Only such a socket,
	// sent through itself, can keep a file open when all processes are dead.
	threads, sockets int
	// network has the counters of all traffic. A connection that is still closing has moved them.
	network string
	// settings are those of the guest's main thread, which cells inherit, and of the holders, which forks can see.
	settings string
	// devices has /dev and its entries. gVisor lets their modes, owners and times change on a read-only mount.
	devices map[string]unix.Stat_t
	memory  uint64
}

func readKernelState(holders pidSet) *kernelState {
	var buffer [8192]byte
	var system unix.Sysinfo_t
	_ = unix.Sysinfo(&system) // It fails only for a bad pointer.
	state := &kernelState{threads: countOtherThreads(), memory: system.Totalram - system.Freeram}
	state.sockets = bytes.Count(procfs.Read("/proc/self/net/unix", buffer[:]), []byte("\n"))
	for _, name := range []string{"dev", "snmp"} {
		state.network += string(procfs.Read("/proc/self/net/"+name, buffer[:]))
	}
	state.devices = readDevices()
	state.settings = schedulerSettings(1) + string(procfs.Read("/proc/1/oom_score_adj", buffer[:]))
	for _, pid := range slices.Sorted(maps.Keys(holders)) {
		state.settings += schedulerSettings(pid) + string(procfs.Read(fmt.Sprintf("/proc/%d/limits", pid), buffer[:]))
		// A holder's state is "S" for as long as it is neither stopped nor dead.
		_, stat, _ := bytes.Cut(procfs.Read(fmt.Sprintf("/proc/%d/stat", pid), buffer[:]), []byte(") "))
		state.settings += string(stat[:min(len(stat), 1)])
	}
	return state
}

// readDevices leaves out when each was last read, which following a link changes.
func readDevices() map[string]unix.Stat_t {
	entries, _ := os.ReadDir("/dev") // A sandbox that keeps it from being read has changed the result.
	names, states := []string{"."}, map[string]unix.Stat_t{}
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	for _, name := range names {
		var stat unix.Stat_t
		_ = unix.Lstat("/dev/"+name, &stat)
		stat.Atim = unix.Timespec{}
		states[name] = stat
	}
	return states
}

// compare fails unless a later state is the same, but for a little memory.
func (k *kernelState) compare(later *kernelState) error {
	switch {
	case later.threads != k.threads || later.settings != k.settings:
		return errors.New("the sandbox changed a process that outlives it")
	case later.sockets != k.sockets || later.network != k.network:
		return errors.New("the sandbox used the network, or left a socket")
	case !maps.Equal(later.devices, k.devices):
		return errors.New("the sandbox changed /dev")
	case later.memory > k.memory+maxGrowth:
		return fmt.Errorf("gVisor holds %d MiB more than at its start", (later.memory-k.memory)>>20)
	}
	return nil
}

// schedulerSettings gives a thread's niceness and affinity.
func schedulerSettings(pid int) string {
	var cpus unix.CPUSet
	priority, err := unix.Getpriority(unix.PRIO_PROCESS, pid)
	return fmt.Sprintln(priority, err, unix.SchedGetaffinity(pid, &cpus), cpus)
}

// countOtherThreads counts the threads on gVisor's kernel, dead ones included, but for the guest's own.
// If the guest starts one meanwhile, the count is too high.
func countOtherThreads() int {
	own := readStat(1).threads
	var system unix.Sysinfo_t
	_ = unix.Sysinfo(&system) // It fails only for a bad pointer.
	return int(system.Procs) - own
}
