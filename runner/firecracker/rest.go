package firecracker

import (
	"context"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A guest is at rest once its monitor has used under a tenth of a CPU in restWindows windows in a row.
	// The kernel puts some work off, and one quiet window may also mean that the host was busy.
	restWindow, restWindows = 100 * time.Millisecond, 5
	// restLimit ends the wait for one whose services keep it busy.
	restLimit = 3 * time.Second
)

// awaitRest lets a guest finish what its last requests have set off, which each clone would otherwise do again.
func (m *machine) awaitRest(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, restLimit)
	defer cancel()
	for before, quiet := m.cpuTime(), 0; quiet < restWindows; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(restWindow):
		}
		now := m.cpuTime()
		if quiet++; now-before >= restWindow/10 {
			quiet = 0
		}
		before = now
	}
}

// cpuTime is zero for a monitor that has gone.
func (v *vmm) cpuTime() time.Duration {
	const allThreads = 2 // As clock_getcpuclockid has it.
	var used unix.Timespec
	_ = unix.ClockGettime(^int32(v.cmd.Process.Pid)<<3|allThreads, &used)
	return time.Duration(used.Nano())
}
