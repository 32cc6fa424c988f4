package guest

import (
	"bytes"
	"fmt"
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
