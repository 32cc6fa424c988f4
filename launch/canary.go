package launch

import (
	"context"
	"fmt"
	"os/exec"
	"syscall"
	"time"
)

// A job's processes are signalled one after another, so an episode's record waits this long for a signal that
// may have reached its sandbox first. A command that runs its own episodes waits less, as the wait adds to its time.
const (
	fleetSignalDelay = 500 * time.Millisecond
	localSignalDelay = 20 * time.Millisecond
)

// withCanary returns a context that ends when a signal reaches this process's descendants, as when Slurm or systemd
// signals a whole job. A sandbox cannot tell that from its policy's own doing, so an idle child stands in for them.
func withCanary(ctx context.Context) (context.Context, context.CancelFunc, error) {
	ctx, cancel := context.WithCancel(ctx)
	canary := exec.CommandContext(ctx, "/bin/sh", "-c", "read line")
	canary.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // Like a sandbox, it gets no Ctrl-C.
	// It ends with this process, as its input then closes.
	_, err := canary.StdinPipe()
	if err == nil {
		err = canary.Start()
	}
	if err != nil {
		cancel()
		return nil, nil, fmt.Errorf("watching for signals: %w", err)
	}
	go func() {
		defer cancel()
		_ = canary.Wait()
	}()
	return ctx, cancel, nil
}
