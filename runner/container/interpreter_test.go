package container_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/container"
	"github.com/reprise/reprise/runner/internal/procfs"
)

// named waits for a descendant of this process that has called itself so, and returns its pid and its parent's.
func named(t *testing.T, name string) (pid, parent int) {
	for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		for _, process := range procfs.Descendants(fmt.Sprint("/proc/", os.Getpid())) {
			stat, _ := os.ReadFile(process + "/stat")
			if _, rest, ok := strings.Cut(string(stat), "("+name+") "); ok {
				pid, _ = strconv.Atoi(filepath.Base(process))
				parent, _ = strconv.Atoi(strings.Fields(rest)[1])
				return pid, parent
			}
		}
	}
	t.Fatalf("no process is called %s", name)
	return 0, 0
}

// sleeper returns a name, and Python that takes it and sleeps.
func sleeper() (name, source string) {
	name = rand.Text()[:15]
	return name, fmt.Sprintf("import ctypes, time\nctypes.CDLL(None).prctl(15, b%q)\ntime.sleep(30)\n", name)
}

func TestAnInterpreterKilledFromOutsideIsALostSandbox(t *testing.T) {
	t.Parallel()
	r, _ := open(t, container.Config{})
	snapshot, err := r.Prepare(t.Context(), runner.Environment{Image: image(), Warm: warm})
	testenv.Must(t, err)
	run := func(source string) (runner.Result, error) {
		sandbox, err := snapshot.Restore(t.Context())
		if err != nil {
			return runner.Result{}, fmt.Errorf("restoring: %s", err.Error())
		}
		defer func() { _ = sandbox.Close() }()
		return sandbox.Python(t.Context(), runner.Program{Input: []byte(source), Timeout: time.Minute})
	}
	name, source := sleeper()
	ended := make(chan error, 1)
	go func() {
		_, err := run(source)
		ended <- err
	}()
	_, interpreter := named(t, name)
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", interpreter))
	testenv.Must(t, err)
	template, err := strconv.Atoi(strings.Fields(string(stat))[3])
	testenv.Must(t, err)
	// The guest is to learn of the death before the template does.
	testenv.Must(t, syscall.Kill(template, syscall.SIGSTOP))
	time.Sleep(50 * time.Millisecond)
	err = syscall.Kill(interpreter, syscall.SIGTERM)
	time.Sleep(300 * time.Millisecond)
	testenv.Must(t, errors.Join(err, syscall.Kill(template, syscall.SIGCONT)))
	if err := <-ended; !errors.Is(err, runner.ErrKilled) {
		t.Errorf("got %v, want ErrKilled", err)
	}

	// The next has a new interpreter, which the task's code cannot end.
	for _, target := range []string{"os.getppid()", "0", "1", "-1"} {
		source := "import os\nfor signal in (15, 9):\n    try: os.kill(" + target + ", signal)\n    except OSError: pass\nos._exit(3)"
		if result, err := run(source); err != nil || result.ExitCode == 0 {
			t.Errorf("signals for %s gave the code %d and the error %v", target, result.ExitCode, err)
		}
	}
}

func TestAnInterpreterKilledAsItStartsIsStartedAgain(t *testing.T) {
	t.Parallel()
	r, _ := open(t, container.Config{})
	name, source := sleeper()
	ended := make(chan error, 1)
	go func() {
		snapshot, err := r.Prepare(t.Context(), runner.Environment{Image: image(), Warm: strings.Replace(source, "(30)", "(1)", 1) + warm})
		if err == nil {
			var sandbox *runner.Sandbox
			if sandbox, err = snapshot.Restore(t.Context()); err == nil {
				err = sandbox.Close()
			}
		}
		ended <- err
	}()
	interpreter, _ := named(t, name)
	testenv.Must(t, syscall.Kill(interpreter, syscall.SIGTERM))
	if err := <-ended; err != nil && !errors.Is(err, runner.ErrKilled) { // Whoever restores tries again after that.
		t.Errorf("got %v, which would be remembered", err)
	}
}
