package firecracker_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/firecracker"
	"github.com/reprise/reprise/snapshots"
)

// watched is a backend that notes the last clone that it made.
type watched struct {
	*firecracker.Backend
	store *snapshots.Store
	// process is the monitor's folder in /proc, and snapshot the folder that it was restored from.
	process, snapshot string
	spec              runner.Spec
	machine           runner.Machine
}

func (w *watched) Restore(ctx context.Context, spec runner.Spec, dir string) (runner.Machine, error) {
	machine, err := w.Backend.Restore(ctx, spec, dir)
	if err == nil {
		w.process, w.snapshot, w.spec, w.machine = machine.Processes()[0], dir, spec, machine
	}
	return machine, err
}

func (w *watched) pid() int {
	pid, _ := strconv.Atoi(filepath.Base(w.process))
	return pid
}

// small is the environment of the tests that need no more than a shell.
func small(t testing.TB) runner.Environment {
	return runner.Environment{Image: testenv.Image(t), Interactive: true, Limits: runner.Limits{Memory: 32 << 20, Disk: 16 << 20, CPUs: guestCPUs}}
}

func prepare(t testing.TB, r *runner.Runner, env runner.Environment) *runner.Snapshot {
	t.Helper()
	snapshot, err := r.Prepare(t.Context(), env)
	check(t, err)
	return snapshot
}

func restore(t testing.TB, snapshot *runner.Snapshot) *runner.Sandbox {
	t.Helper()
	sandbox, err := snapshot.Restore(t.Context())
	check(t, err)
	t.Cleanup(func() { check(t, sandbox.Close()) })
	return sandbox
}

func shell(ctx context.Context, sandbox *runner.Sandbox, script string) (string, error) {
	cell, err := sandbox.Policy(ctx)
	if err != nil {
		return "", err
	}
	result, err := cell.Shell(ctx, script, nil, waitLimit)
	return strings.TrimSpace(result.Stdout.Text()), err
}

func says(t testing.TB, sandbox *runner.Sandbox, script, want string) {
	t.Helper()
	if got, err := shell(t.Context(), sandbox, script); err != nil || got != want {
		t.Fatalf("%s: got %q and error %v, want %q", script, got, err, want)
	}
}

// eachWay runs a test with and without the jailer.
func eachWay(t *testing.T, test func(*testing.T, firecracker.Config)) {
	t.Run("unjailed", func(t *testing.T) { test(t, firecracker.Config{NoJailer: true}) })
	if os.Geteuid() == 0 {
		t.Run("jailed", func(t *testing.T) { test(t, firecracker.Config{}) })
	}
}

func TestMonitorKilledFromOutsideIsNotTheGuestsFault(t *testing.T) {
	eachWay(t, func(t *testing.T, config firecracker.Config) {
		r, backend := open(t, config)
		snapshot := prepare(t, r, small(t))
		// Firecracker catches SIGHUP, and exits by itself.
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGHUP} {
			sandbox := restore(t, snapshot)
			says(t, sandbox, `echo /tmp/*; echo >/tmp/used`, "/tmp/*")
			pid := backend.pid()
			timer := time.AfterFunc(100*time.Millisecond, func() { _ = syscall.Kill(pid, signal) })
			_, err := shell(t.Context(), sandbox, "sleep 600")
			if timer.Stop(); !errors.Is(err, runner.ErrKilled) {
				t.Errorf("after %v: got %v, want ErrKilled", signal, err)
			}
		}
	})
}

// A guest whose warm interpreter does not start exits, and the kernel panics for want of an init.
func TestGuestThatPanicsIsNotKilledAndSaysWhy(t *testing.T) {
	r, _ := open(t, firecracker.Config{})
	env := small(t)
	env.Warm = "raise SystemExit('the cause')"
	_, err := r.Prepare(t.Context(), env)
	if said := fmt.Sprint(err); errors.Is(err, runner.ErrKilled) || !strings.Contains(said, "the cause") || !strings.Contains(said, "Kernel panic") {
		t.Errorf("got %v, want the guest's last words", err)
	}
}

func TestJailHasItsOwnUserAndSharesTheMemoryFile(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root uses the jailer")
	}
	r, backend := open(t, firecracker.Config{})
	restore(t, prepare(t, r, small(t)))
	status, err := os.ReadFile(backend.process + "/status")
	check(t, err)
	if text := string(status); strings.Contains(text, "\nUid:\t0") || !strings.Contains(text, "\nSeccomp:\t2") {
		t.Errorf("the monitor is root, or has no seccomp filter:\n%s", text)
	}
	if _, err := os.Stat(backend.process + "/root/etc"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("/etc in the jail: %v", err)
	}
	inJail, err := os.Stat(backend.process + "/root/memory")
	check(t, err)
	stored, err := os.Stat(backend.snapshot + "/memory")
	check(t, err)
	if !os.SameFile(inJail, stored) || inJail.Mode().Perm() != 0o444 {
		t.Errorf("the jail's memory file is a copy, or has mode %v", inJail.Mode())
	}
}

func TestHostImageShowsThroughAndTakesWrites(t *testing.T) {
	r, _ := open(t, firecracker.Config{})
	env := small(t)
	env.Image = "host"
	says(t, restore(t, prepare(t, r, env)), `echo mine >/usr/bin/written && cat /usr/bin/written`, "mine")
}

// TestOwner is the process that TestNothingOutlivesAKilledOwner kills.
func TestOwner(t *testing.T) {
	dir := os.Getenv("OWNER_DIR")
	if dir == "" {
		t.Skip("this is part of another test")
	}
	r, backend := open(t, firecracker.Config{Dir: dir, NoJailer: os.Getenv("OWNER_NO_JAILER") == "true"})
	restore(t, prepare(t, r, small(t)))
	fmt.Println(backend.process)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func TestNothingOutlivesAKilledOwner(t *testing.T) {
	eachWay(t, func(t *testing.T, config firecracker.Config) {
		needKVM(t)
		config.Dir = workDir(t)
		owner := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestOwner$")
		owner.Env = append(os.Environ(), "OWNER_DIR="+config.Dir, fmt.Sprint("OWNER_NO_JAILER=", config.NoJailer))
		_, err := owner.StdinPipe()
		check(t, err)
		pipe, err := owner.StdoutPipe()
		check(t, err)
		check(t, owner.Start())
		output := bufio.NewReader(pipe)
		line, _ := output.ReadString('\n')
		process := strings.TrimSpace(line)
		if !running(process) {
			rest, _ := io.ReadAll(output)
			t.Fatalf("the owner has no monitor: %s%s (%v)", line, rest, owner.Wait())
		}
		check(t, owner.Process.Kill())
		_ = owner.Wait()
		for began := time.Now(); running(process); time.Sleep(20 * time.Millisecond) {
			if time.Since(began) > time.Minute {
				t.Fatal("the monitor outlived its owner")
			}
		}
		left, _ := filepath.Glob(filepath.Join(config.Dir, "firecracker-*"))
		if len(left) != 1 {
			t.Fatalf("the owner left %v, want its one folder", left)
		}
		open(t, config)
		if _, err := os.Stat(left[0]); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("the dead owner's folder after the next start: %v", err)
		}
	})
}

// running is false for a zombie, whose command line is empty.
func running(process string) bool {
	command, _ := os.ReadFile(process + "/cmdline")
	return len(command) > 0
}
