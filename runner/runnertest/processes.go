package runnertest

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"
	"testing"

	"github.com/reprise/reprise/runner"
)

// family is a script that waits with four descendants that all sleep for that many seconds: a child, one
// in a session of its own, an orphan, and a child that has replaced the limit which marks its owner.
func family(seconds int) string {
	return fmt.Sprintf(`sleep %d & setsid sleep %[1]d & (setsid sleep %[1]d &); (ulimit -Sm hard; exec sleep %[1]d) & wait`, seconds)
}

// awaitSleepers waits until the sandbox has just so many processes that sleep for that many seconds.
func (b box) awaitSleepers(seconds, count int) {
	b.t.Helper()
	result, err := b.policy.Exec(b.t.Context(), runner.Command{Timeout: b.timeout, Argv: runner.Script(fmt.Sprintf(
		`until [ "$(grep -lsa '^sleep.%d.$' /proc/[0-9]*/cmdline | wc -l)" = %d ]; do sleep 0.05; done`, seconds, count))})
	if err != nil || result.TimedOut {
		b.t.Fatalf("there were never %d processes that sleep for %d s: %v", count, seconds, err)
	}
}

// launch starts a process that is closed with the test.
func (b box) launch(ctx context.Context, command runner.Command) *runner.Process {
	b.t.Helper()
	process, err := b.policy.Start(ctx, command)
	must(b.t, err)
	b.t.Cleanup(func() { must(b.t, process.Close()) })
	return process
}

// echoes checks that a process that copies its input to its output is still doing so.
func echoes(t *testing.T, in io.Writer, out io.Reader) {
	t.Helper()
	sent := rand.Text() + "\n"
	_, err := io.WriteString(in, sent)
	must(t, err)
	got, err := bufio.NewReader(out).ReadString('\n')
	must(t, err)
	equal(t, "the echo", got, sent)
}

func (s suite) cancelOne(t *testing.T) {
	b := s.start(t)
	b.says(`sleep 500 & (ulimit -Sm hard; exec sleep 500) & export KEPT=yes`, "")
	command := runner.Command{Argv: runner.Script(family(600))}
	start := func(ctx context.Context, command runner.Command, started func(*runner.Process)) (runner.Result, error) {
		process, err := b.policy.Start(ctx, command)
		if err != nil {
			return runner.Result{}, err
		}
		started(process)
		return process.Wait()
	}
	// Each way runs the family until ctx ends, and then ends it in its own manner.
	for _, way := range []struct {
		name string
		run  func(ctx context.Context) (runner.Result, error)
		want error
	}{
		{"Exec's context", func(ctx context.Context) (runner.Result, error) { return b.policy.Exec(ctx, command) }, context.Canceled},
		{"Shell's context", func(ctx context.Context) (runner.Result, error) { return b.policy.Shell(ctx, family(600), nil, 0) }, context.Canceled},
		{"Start's context", func(ctx context.Context) (runner.Result, error) { return start(ctx, command, func(*runner.Process) {}) }, context.Canceled},
		{"a signal", func(ctx context.Context) (runner.Result, error) {
			return start(t.Context(), command, func(p *runner.Process) { context.AfterFunc(ctx, func() { _ = p.Signal(syscall.SIGTERM) }) })
		}, nil},
		{"Close", func(ctx context.Context) (runner.Result, error) {
			return start(t.Context(), command, func(p *runner.Process) { context.AfterFunc(ctx, func() { _ = p.Close() }) })
		}, nil},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() {
			if result, err := way.run(ctx); !errors.Is(err, way.want) || result.ExitCode <= 128 || result.TimedOut {
				t.Errorf("ended by %s: error %v, exit code %d, timed out %v", way.name, err, result.ExitCode, result.TimedOut)
			}
		})
		b.awaitSleepers(600, 4)
		// The neighbour is the younger, so that age cannot tell the two apart.
		neighbour := b.launch(t.Context(), runner.Command{Argv: runner.Script(`(setsid sleep 700 &); cat`)})
		b.awaitSleepers(700, 1)
		cancel()
		running.Wait()
		b.awaitSleepers(600, 0)
		b.awaitSleepers(700, 1)
		echoes(t, neighbour.Stdin, neighbour.Stdout)
		must(t, neighbour.Close())
		b.awaitSleepers(700, 0)
	}
	b.awaitSleepers(500, 2)
	b.says(`echo $KEPT`, "yes")
}

func (s suite) streams(t *testing.T) {
	b := s.start(t)
	unread := b.launch(t.Context(), runner.Command{Argv: []string{"yes"}})
	process := b.launch(t.Context(), runner.Command{Argv: runner.Script(`echo $GREETING >/dev/stderr; cat; exit 3`), Split: true})
	echoes(t, process.Stdin, process.Stdout)
	b.checkpoint()
	sent := make([]byte, 1<<20) // It is more than the pipes hold.
	_, _ = rand.Read(sent)
	wrote := make(chan error, 1)
	go func() {
		_, err := process.Stdin.Write(sent)
		wrote <- errors.Join(err, process.Stdin.Close())
	}()
	got, err := io.ReadAll(process.Stdout)
	must(t, errors.Join(err, <-wrote))
	equal(t, "the output is the input", bytes.Equal(got, sent), true)
	result, err := process.Wait()
	must(t, err)
	said, err := io.ReadAll(process.Stderr)
	must(t, err)
	equal(t, "exit code and standard error", fmt.Sprint(result.ExitCode, " ", string(said)), "3 hello\n")
	must(t, unread.Close())
	if _, err := unread.Stdout.Read(sent); err == nil {
		t.Error("a closed process could still be read")
	}
	if _, err := b.policy.Start(t.Context(), runner.Command{Argv: []string{"no-such-program"}}); err == nil {
		t.Error("a missing program was started")
	}

	trapping := b.launch(t.Context(), runner.Command{Argv: runner.Script(`trap 'echo caught; exit 5' USR1; sleep 600 & wait`)})
	b.awaitSleepers(600, 1)
	must(t, trapping.Signal(syscall.SIGUSR1))
	said, err = io.ReadAll(trapping.Stdout)
	must(t, err)
	result, err = trapping.Wait()
	must(t, err)
	equal(t, "after a signal", fmt.Sprint(result.ExitCode, " ", string(said)), "5 caught\n")
}

func (s suite) dial(t *testing.T) {
	env := s.environment()
	env.Start = []string{`python3 -c '
import os, socket
server = socket.create_server(("127.0.0.1", 8000))
if os.fork():
    os._exit(0)
while True:
    with server.accept()[0] as conn:
        conn.sendall(conn.makefile("rb").readline())'`}
	b := s.restore(t, s.prepare(t, env))
	for range 2 {
		conn, err := b.Dial(t.Context(), 8000)
		must(t, err)
		echoes(t, conn, conn)
		_, err = conn.Read(make([]byte, 1))
		equal(t, "a read after the server has closed", err, io.EOF)
		must(t, conn.Close())
	}
	if _, err := b.Dial(t.Context(), 8001); err == nil {
		t.Error("a closed port was dialled")
	}
	b.says(`echo sound`, "sound")
}
