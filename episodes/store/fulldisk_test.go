package store

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

func TestAFullDiskLosesNothing(t *testing.T) {
	dir := os.Getenv("REPRISE_TEST_SMALL_DISK")
	if dir == "" {
		// The test runs again in namespaces of its own, where it can mount a small disk.
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "REPRISE_TEST_SMALL_DISK="+t.TempDir())
		child.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
		var failed *exec.ExitError
		if output, err := child.CombinedOutput(); errors.As(err, &failed) {
			t.Fatalf("%s", output)
		} else if err != nil {
			testenv.Missing(t, "no user namespaces: %v", err)
		}
		return
	}
	must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"))
	s := open(t, dir)
	var err error
	batches := 0
	for ; ; batches++ {
		if err = s.Commit(t.Context(), fmt.Sprint(batches), smallBatch(batches, 1)); err != nil {
			break
		}
	}
	if _, flushErr := s.Flush(t.Context()); !errors.Is(err, syscall.ENOSPC) || !errors.Is(flushErr, syscall.ENOSPC) {
		t.Fatalf("Commit: %v; Flush: %v", err, flushErr)
	}
	if left, _ := filepath.Glob(filepath.Join(dir, ".tmp", "*")); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
	must(t, syscall.Mount("", dir, "", syscall.MS_REMOUNT, "size=8m"))
	equal(t, "counts", finish(t, s), Counts{Pass: batches})
}
