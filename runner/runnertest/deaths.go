package runnertest

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/internal/procfs"
)

// ownerVariable holds the folder of a test binary that runs as the owner of a sandbox.
const ownerVariable = "REPRISE_TEST_OWNER"

// Open returns a Runner whose backend keeps its sandboxes in dir, and closes it with the test.
type Open func(t testing.TB, dir string) *runner.Runner

// Deaths tests who is blamed for a sandbox's death, and that none outlives its owner, for a backend
// whose processes descend from this one. victim picks, by its command line, the process whose death
// is the sandbox's. It must be a top-level test's only content, since it runs that test again.
func Deaths(t *testing.T, open Open, image string, victim func(commandLine string) bool) {
	start := func(t *testing.T, dir string) box { return suite{Config{Runner: open(t, dir), Image: image}}.start(t) }
	if dir := os.Getenv(ownerVariable); dir != "" {
		start(t, dir).step(`setsid sleep 600 & echo >/tmp/file`)
		fmt.Println("ready")
		time.Sleep(time.Minute)
		return
	}
	name := t.Name()
	t.Run("KilledFromOutside", func(t *testing.T) {
		b := start(t, t.TempDir())
		for process, commandLine := range descendants(os.Getpid()) {
			if victim(commandLine) {
				pid, err := strconv.Atoi(filepath.Base(process))
				must(t, err)
				defer time.AfterFunc(100*time.Millisecond, func() { _ = syscall.Kill(pid, syscall.SIGKILL) }).Stop()
			}
		}
		if _, err := b.policy.Shell(t.Context(), "sleep 30", nil, b.timeout); !errors.Is(err, runner.ErrKilled) {
			t.Errorf("got %v, want ErrKilled", err)
		}
	})
	t.Run("CrashedFromInside", func(t *testing.T) {
		b := start(t, t.TempDir())
		_, err := b.policy.Shell(t.Context(), "for s in SEGV BUS ILL SYS; do kill -$s 1; done; sleep 30", nil, b.timeout)
		equal(t, "error", err, error(runner.BrokenError("crashed")))
	})
	t.Run("OwnerKilled", func(t *testing.T) {
		dir := t.TempDir()
		processes := killOwner(t, name, dir)
		left, _ := os.ReadDir(dir)
		equal(t, "folders that the owner left", len(left), 1)
		for process, commandLine := range processes {
			for deadline := time.Now().Add(20 * time.Second); readCommandLine(process) == commandLine; time.Sleep(10 * time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatalf("%.100s outlives its owner", commandLine)
				}
			}
		}
		open(t, dir)
		_, err := os.Stat(filepath.Join(dir, left[0].Name()))
		equal(t, "the owner's folder is gone after the next start", errors.Is(err, os.ErrNotExist), true)
	})
}

// killOwner returns the processes that the owner had when it was killed.
func killOwner(t *testing.T, test, dir string) map[string]string {
	owner := exec.Command(os.Args[0], "-test.run=^"+test+"$")
	owner.Env = append(os.Environ(), ownerVariable+"="+dir)
	out, err := owner.StdoutPipe()
	must(t, err)
	must(t, owner.Start())
	line, _ := bufio.NewReader(out).ReadString('\n')
	processes := descendants(owner.Process.Pid)
	must(t, owner.Process.Kill())
	_ = owner.Wait()
	if line != "ready\n" || len(processes) < 2 {
		t.Fatalf("the owner said %q, and had %d processes", line, len(processes))
	}
	return processes
}

// descendants maps the folders in /proc of the live processes below pid to their command lines.
func descendants(pid int) map[string]string {
	found := map[string]string{}
	for _, process := range procfs.Descendants(fmt.Sprint("/proc/", pid)) {
		if commandLine := readCommandLine(process); commandLine != "" {
			found[process] = commandLine
		}
	}
	return found
}

func readCommandLine(process string) string {
	text, _ := os.ReadFile(process + "/cmdline")
	return strings.ReplaceAll(string(text), "\x00", " ")
}
