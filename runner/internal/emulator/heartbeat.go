package emulator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/reprise/reprise/runner/internal/procfs"
)

const (
	// statusPort is the serial port that QEMU copies to a file. The emulated host's init writes an
	// empty line to it as a heartbeat, and at the end the exit status.
	statusPort = "/dev/ttyS1"
	// freezeTimeout is how long the heartbeat may be absent. The host's boot has to fit in it too.
	freezeTimeout = 45 * time.Second
)

var errFrozen = errors.New("the emulated host has frozen")

func sendHeartbeats() {
	for range time.Tick(time.Second) {
		_ = os.WriteFile(statusPort, []byte("\n"), 0) // The watcher notices if this fails.
	}
}

// nudge types on the host's console until that is closed. QEMU can lose the notice of a timer's interrupt
// while it runs a guest of the host. The host then sleeps with that interrupt pending, until it gets any other.
func nudge(console io.Writer) {
	const backspace = "\x7f" // On an empty line it is neither echoed nor kept.
	for range time.Tick(100 * time.Millisecond) {
		if _, err := io.WriteString(console, backspace); err != nil {
			return
		}
	}
}

// watchHeartbeat returns errFrozen once the file has not grown for timeout, or nil when ctx ends.
// Time that the process spent waiting for a CPU does not count, so a busy machine is no freeze.
func watchHeartbeat(ctx context.Context, pid int, file string, timeout time.Duration) error {
	var size int64
	var waitedAtBeat time.Duration
	for beat := time.Now(); ctx.Err() == nil; time.Sleep(timeout / 50) {
		var waited time.Duration
		for _, thread := range procfs.Threads(fmt.Sprint("/proc/", pid)) {
			waited = max(waited, thread.Waited)
		}
		if info, err := os.Stat(file); err == nil && info.Size() > size {
			size, beat, waitedAtBeat = info.Size(), time.Now(), waited
		}
		if time.Since(beat)-(waited-waitedAtBeat) > timeout {
			return fmt.Errorf("%w: it has sent no heartbeat for %s", errFrozen, time.Since(beat).Round(time.Second))
		}
	}
	return nil
}
