package firecracker

import (
	"fmt"
	"os"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A monitor is idle once it has used under a twentieth of a CPU for idleWindow.
const idleWindow = time.Second

// pageOutWhenIdle frees, once, the memory of a jailed monitor's program. The jailer copies that for each monitor so
// that no two share a page, and most of it runs only at the start. It has to be written to the disk first, so
// a clone that is busy for all its life is left alone.
func (v *vmm) pageOutWhenIdle() {
	ticker := time.NewTicker(idleWindow)
	defer ticker.Stop()
	for before := v.cpuTime(); ; {
		select {
		case <-v.exited:
			return
		case <-ticker.C:
		}
		now := v.cpuTime()
		if now-before < idleWindow/20 {
			_ = v.cmd.Process.WithHandle(v.pageOutProgram) // After any failure, the pages stay.
			return
		}
		before = now
	}
}

// pageOutProgram drops the monitor's program from memory. The kernel reads back what it still runs.
func (v *vmm) pageOutProgram(pidfd uintptr) {
	process := fmt.Sprint("/proc/", v.cmd.Process.Pid)
	program, err := os.Open(process + "/exe")
	if err != nil {
		return
	}
	defer func() { _ = program.Close() }()
	// Only clean pages can be dropped. A sync would also wait for the file system's journal.
	_ = unix.SyncFileRange(int(program.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
	maps, _ := os.ReadFile(process + "/maps")
	for line := range strings.Lines(string(maps)) {
		var start, end uintptr
		if _, err := fmt.Sscanf(line, "%x-%x", &start, &end); err == nil && strings.HasSuffix(line, " /"+monitorsDir+"\n") {
			pages := unix.RemoteIovec{Base: start, Len: int(end - start)}
			_, _, _ = unix.Syscall6(unix.SYS_PROCESS_MADVISE, pidfd, uintptr(unsafe.Pointer(&pages)), 1, unix.MADV_PAGEOUT, 0, 0)
		}
	}
	_ = unix.Fadvise(int(program.Fd()), 0, 0, unix.FADV_DONTNEED) // This is for the pages that it never mapped.
}
