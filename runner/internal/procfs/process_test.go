package procfs

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"
)

func TestDescendantsHasAChild(t *testing.T) {
	child := exec.CommandContext(t.Context(), "sleep", "600")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = child.Wait() })
	if found := Descendants(fmt.Sprint("/proc/", os.Getpid())); !slices.Contains(found, fmt.Sprint("/proc/", child.Process.Pid)) {
		t.Errorf("found %v, and not process %d", found, child.Process.Pid)
	}
}
