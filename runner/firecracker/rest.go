package firecracker

import (
	"context"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A guest is at rest once its monitor has used under a tenth of a CPU for restWindow.
	restWindow = 100 * time.Millisecond
	// restLimit ends the wait for one whose services keep it busy.
	restLimit = 2 * time.Second
)

// awaitRest lets a guest finish what its last requests have set off, which each clone would otherwise do again.
func (m *machine) awaitRest(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, restLimit)
	defer cancel()
	for before := m.cpuTime(); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(restWindow):
		}
		now := m.cpuTime()
		if now-before < restWindow/10 {
			return
		}
		before = now
	}
}

// cpuTime is zero for a monitor that has gone.
func (m *machine) cpuTime() time.Duration {
	const allThreads = 2 // As clock_getcpuclockid has it.
	var used unix.Timespec
	_ = unix.ClockGettime(^int32(m.cmd.Process.Pid)<<3|allThreads, &used)
	return time.Duration(used.Nano())
}
