package runnertest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/reprise/reprise/runner"
)

func (s suite) timeoutOfOne(t *testing.T) {
	b := s.start(t)
	// The neighbour starts an orphan whenever a command asks, and so while that command runs.
	b.says(`mkfifo /tmp/ask`, "")
	neighbour := b.launch(t.Context(), runner.Command{Argv: runner.Script(`while read -r _; do (setsid sleep 700 &); done <>/tmp/ask & cat`)})
	command := runner.Command{Argv: runner.Script(`echo >/tmp/ask; ` + family(600)), Timeout: s.scale(2 * time.Second)}
	for i, run := range []func() (runner.Result, error){
		func() (runner.Result, error) { return b.policy.Exec(t.Context(), command) },
		func() (runner.Result, error) { return b.launch(t.Context(), command).Wait() },
		func() (runner.Result, error) {
			return b.Python(t.Context(), runner.Program{Timeout: command.Timeout, Input: fmt.Appendf(nil,
				"import subprocess; subprocess.run(['bash', '-c', %q])", `echo >/tmp/ask; `+family(600))})
		},
	} {
		result, err := run()
		must(t, err)
		equal(t, "timed out", result.TimedOut, true)
		b.awaitSleepers(600, 0)
		b.awaitSleepers(700, i+1)
		echoes(t, neighbour.Stdin, neighbour.Stdout)
	}
}

func (s suite) pythonLeavesNothing(t *testing.T) {
	b := s.start(t)
	b.python(runner.Program{Input: []byte(`
import subprocess
for limit in ("unlimited", "$((2**50 - 1))", "1000"):
    subprocess.run(["bash", "-c", f"ulimit -m {limit}; (setsid sleep 600 &)"])
subprocess.run(["bash", "-c", "until [ $(grep -lsa '^sleep.600' /proc/[0-9]*/cmdline | wc -l) = 3 ]; do sleep 0.05; done"])`)})
	b.awaitSleepers(600, 0)
}

func (s suite) terminal(t *testing.T) {
	b := s.start(t)
	b.says(`cd /tmp; export A=1`, "")
	shell, err := b.policy.StartTerminal(t.Context(), nil, "dumb")
	must(t, err)
	must(t, shell.Resize(30, 100))
	_, err = io.WriteString(shell.Stdin, "sleep 600 & echo $PWD $A $TERM $(stty size); exit 4\n")
	must(t, err)
	screen, err := io.ReadAll(shell.Stdout)
	must(t, err)
	if result, err := shell.Wait(); err != nil || result.ExitCode != 4 || !strings.Contains(string(screen), "/tmp 1 dumb 30 100") {
		t.Errorf("error %v, exit code %d, screen %q", err, result.ExitCode, screen)
	}
	must(t, shell.Close())
	b.awaitSleepers(600, 0)
}

// concurrentCalls is most useful under the race detector.
func (s suite) concurrentCalls(t *testing.T) {
	sandbox, err := s.prepare(t, s.environment()).Restore(t.Context())
	must(t, err)
	defer func() { must(t, sandbox.Close()) }()
	var all sync.WaitGroup
	for i := range 4 {
		ctx, want := t.Context(), fmt.Sprintln(i)
		check := func(result runner.Result, err error) {
			if err != nil || result.Stdout.Text() != want {
				t.Errorf("got %q and %v, want %q", result.Stdout.Text(), err, want)
			}
		}
		all.Go(func() { check(sandbox.Python(ctx, runner.Program{Input: fmt.Appendf(nil, "print(%d)", i)})) })
		all.Go(func() {
			cell, err := sandbox.Policy(ctx)
			if err != nil {
				t.Error(err)
				return
			}
			check(cell.Shell(ctx, "echo "+want, nil, 0))
			check(cell.Exec(ctx, runner.Command{Argv: runner.Script("echo " + want)}))
			// A download that is given up half way must leave the sandbox sound.
			download, cancel := context.WithCancel(ctx)
			defer cancel()
			if err := cell.Get(download, "/usr", cancelOnWrite(cancel)); !errors.Is(err, context.Canceled) {
				t.Errorf("a cancelled download gave %v", err)
			}
			if _, _, err := sandbox.Changes(ctx, 1); err != nil {
				t.Error(err)
			}
		})
	}
	checkpoint, err := sandbox.Checkpoint(t.Context(), fmt.Sprint("test ", time.Now().UnixNano()))
	all.Wait()
	must(t, err)
	must(t, checkpoint.Discard())
}

type cancelOnWrite context.CancelFunc

func (cancel cancelOnWrite) Write(p []byte) (int, error) {
	cancel()
	return len(p), nil
}
