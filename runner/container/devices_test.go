package container_test

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/container"
)

func TestEachSandboxHasItsOwnLocksOnDevices(t *testing.T) {
	if unix.Mknod(t.TempDir()+"/null", unix.S_IFCHR, int(unix.Mkdev(1, 3))) != nil {
		t.Skip("making a device takes root")
	}
	r, _ := open(t, container.Config{})
	snapshot, err := r.Prepare(t.Context(), runner.Environment{Image: image()})
	if err != nil {
		t.Fatal(err)
	}
	for i := range 2 {
		sandbox, err := snapshot.Restore(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = sandbox.Close() }()
		var result runner.Result
		cell, err := sandbox.Policy(t.Context())
		if err == nil { // The shell keeps the lock.
			result, err = cell.Shell(t.Context(), `exec 9</dev/null && flock -n 9 && ! flock -n /dev/null true && ! chmod 0 /dev/null`, nil, 0)
		}
		if err != nil || result.ExitCode != 0 {
			t.Errorf("sandbox %d: error %v, exit code %d: %s", i, err, result.ExitCode, result.Stdout.Text())
		}
	}
}
