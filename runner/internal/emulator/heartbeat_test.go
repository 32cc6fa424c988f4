package emulator

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

func TestOnlyAProcessWhoseHeartbeatStopsIsFrozen(t *testing.T) {
	const timeout = time.Second
	file := filepath.Join(t.TempDir(), "status")
	// It beats every 50 ms, and starts no other process whose waits would go uncounted.
	cmd := exec.CommandContext(t.Context(), "bash", "-c", `while echo >>"$0"; do read -rt 0.05; done`, file)
	if _, err := cmd.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	verdict := make(chan error, 1)
	go func() { verdict <- watchHeartbeat(t.Context(), cmd.Process.Pid, file, timeout) }()
	for beats := []byte(nil); len(beats) < 40; beats, _ = os.ReadFile(file) { // That is twice the timeout.
		select {
		case err := <-verdict:
			t.Fatalf("after %d beats: %v", len(beats), err)
		case <-time.After(timeout / 10):
		}
	}
	if err := cmd.Process.Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	if err := <-verdict; !errors.Is(err, errFrozen) {
		t.Errorf("got %v", err)
	}
}
