package firecracker_test

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/firecracker"
)

// programKiB returns how much of its own program a jailed monitor has in memory.
func programKiB(t *testing.T, process string) (total int) {
	smaps, err := os.ReadFile(process + "/smaps")
	check(t, err)
	inProgram := false
	for line := range strings.Lines(string(smaps)) {
		if fields := strings.Fields(line); !strings.HasSuffix(fields[0], ":") {
			inProgram = fields[len(fields)-1] == "/firecracker"
		} else if inProgram && fields[0] == "Rss:" {
			kib, _ := strconv.Atoi(fields[1])
			total += kib
		}
	}
	return total
}

func TestAnIdleMonitorGivesUpItsProgramAndGoesOn(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root uses the jailer")
	}
	r, backend := open(t, firecracker.Config{})
	sandbox := restore(t, prepare(t, r, small(t)))
	says(t, sandbox, "kept=yes", "")
	for began := time.Now(); programKiB(t, backend.process) > 512; time.Sleep(100 * time.Millisecond) {
		if time.Since(began) > waitLimit {
			t.Fatalf("an idle monitor still has %d KiB of its program", programKiB(t, backend.process))
		}
	}
	says(t, restore(t, checkpoint(t, sandbox)), "echo $kept", "yes")
}

// The shell that was started ahead knows only the processes that are in the snapshot.
func TestStoppingTheFirstStepSparesWhatBeganSinceTheRestore(t *testing.T) {
	r, _ := open(t, firecracker.Config{})
	sandbox := restore(t, prepare(t, r, small(t)))
	cell, err := sandbox.Policy(t.Context())
	check(t, err)
	_, err = cell.Exec(t.Context(), runner.Command{Argv: runner.Script("sleep 9999 & echo $! >/tmp/earlier"), Timeout: waitLimit})
	check(t, err)
	result, err := cell.Shell(t.Context(), "sleep 9999 & echo $! >/tmp/own; wait", nil, 3*time.Second)
	if check(t, err); !result.TimedOut {
		t.Fatalf("the step ended with code %d", result.ExitCode)
	}
	says(t, sandbox, `for job in earlier own; do kill -0 $(</tmp/$job) 2>/dev/null && echo $job; done`, "earlier")
}
