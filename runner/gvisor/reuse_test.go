package gvisor_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/internal/procfs"
)

func TestAMachineServesOnlyItsOwnGroup(t *testing.T) {
	dir := t.TempDir()
	env := runner.Environment{Image: testenv.Image(t), Interactive: true, Limits: runner.Limits{Memory: 64 << 20}}
	snapshot, err := open(t, dir).Prepare(t.Context(), env)
	if err != nil {
		t.Fatal(err)
	}
	// play returns the machines that were started for one sandbox.
	play := func(group string) []string {
		t.Helper()
		before := machines(dir)
		sandbox, err := snapshot.RestoreIn(t.Context(), group)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = sandbox.Close() }()
		if _, _, err := sandbox.Changes(t.Context(), 0); err != nil {
			t.Fatal(err)
		}
		return slices.DeleteFunc(machines(dir), func(machine string) bool { return slices.Contains(before, machine) })
	}
	if play(""); len(machines(dir)) > 0 {
		t.Error("a machine of no group was kept")
	}
	for tries := 0; len(play("a")) > 0; tries++ {
		if tries == 5 {
			t.Fatal("no machine was used again")
		}
	}
	if len(play("b")) == 0 {
		t.Error("one group got the machine of another")
	}

	// The death of an idle machine is no episode's.
	for _, process := range procfs.Descendants(fmt.Sprint("/proc/", os.Getpid())) {
		if commandLine, _ := os.ReadFile(process + "/cmdline"); strings.HasPrefix(string(commandLine), "runsc-sandbox") && strings.Contains(string(commandLine), dir) {
			pid, _ := strconv.Atoi(filepath.Base(process))
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
	if len(play("b")) == 0 {
		t.Error("no machine was started in place of the dead one")
	}
}
