package policy

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/reprise/reprise/internal/textfile"
)

const (
	shell        = "/bin/sh"
	maxLineBytes = 16 << 20
	// exitGrace is how long a program may take to leave once its input has ended.
	exitGrace = 5 * time.Second
	// drainTime is how long a process that left the group may keep the pipes of a dead one open.
	drainTime = time.Second
)

// launcher runs the command beside a watcher that kills their process group when descriptor 3
// reaches its end. Only we hold the other side, so that happens however we die.
const launcher = `( (read -r _ <&3; kill -KILL 0) </dev/null >/dev/null 2>&1 & ); exec ` + shell + ` -c -- "$1" 3<&-`

// process is a command in a process group of its own, with lines in and out. Call stop to end it.
type process struct {
	cmd                     *exec.Cmd
	stdin, stdout, lifeline *os.File
	lines                   *bufio.Scanner
	// stderr may be read once exited is closed.
	stderr tail
	exited chan struct{}
}

func startProcess(command string) (*process, error) {
	inR, inW, err1 := os.Pipe()
	outR, outW, err2 := os.Pipe()
	lifeR, lifeW, err3 := os.Pipe()
	defer closeAll(inR, outW, lifeR)
	p := &process{stdin: inW, stdout: outR, lifeline: lifeW, exited: make(chan struct{})}
	p.cmd = exec.Command(shell, "-c", launcher, "reprise", command)
	p.cmd.Env = append(os.Environ(), "PYTHONUNBUFFERED=1")
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr, p.cmd.ExtraFiles = inR, outW, &p.stderr, []*os.File{lifeR}
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p.cmd.WaitDelay = drainTime
	err := errors.Join(err1, err2, err3)
	if err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		closeAll(inW, outR, lifeW)
		return nil, err
	}
	p.lines = bufio.NewScanner(outR)
	p.lines.Buffer(nil, maxLineBytes)
	go func() {
		_ = p.cmd.Wait() // ProcessState tells the rest.
		close(p.exited)
	}()
	return p, nil
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}

// exchange writes a line and returns the next one that is not blank. The error is io.EOF if the
// command has ended or closed its output.
func (p *process) exchange(ctx context.Context, message []byte) ([]byte, error) {
	p.setDeadline(time.Time{})
	done, watched := make(chan struct{}), make(chan struct{})
	defer func() { close(done); <-watched }()
	go func() {
		defer close(watched)
		select {
		case <-done:
		case <-ctx.Done():
			p.setDeadline(time.Now())
		case <-p.exited:
			_ = p.stdin.SetDeadline(time.Now())
			_ = p.stdout.SetDeadline(time.Now().Add(drainTime))
		}
	}()
	// A command that no longer reads may still have written its next line.
	_, _ = p.stdin.Write(append(message, '\n'))
	for p.lines.Scan() && ctx.Err() == nil {
		if line := bytes.TrimSpace(textfile.Decode(p.lines.Bytes())); len(line) > 0 {
			return line, nil
		}
	}
	if errors.Is(p.lines.Err(), bufio.ErrTooLong) {
		return nil, fmt.Errorf("wrote a line of more than %d MiB", maxLineBytes>>20)
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, io.EOF
}

func (p *process) setDeadline(t time.Time) {
	_ = p.stdin.SetDeadline(t)
	_ = p.stdout.SetDeadline(t)
}

// stop ends the input, waits up to grace for the command to leave, and kills its process group.
func (p *process) stop(grace time.Duration) *os.ProcessState {
	if p.lifeline == nil {
		return p.cmd.ProcessState
	}
	closeAll(p.stdin)
	select {
	case <-p.exited:
	case <-time.After(grace):
	}
	// The watcher keeps the group's id from being given to another.
	_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL)
	_ = p.cmd.Process.Kill() // It may have left the group.
	<-p.exited
	closeAll(p.stdout, p.lifeline)
	p.lifeline = nil
	return p.cmd.ProcessState
}

// tailBytes is how much of a program's standard error is kept.
const tailBytes = 2048

// tail keeps the end of what was written to it, and one byte more if that is not all.
type tail []byte

func (t *tail) Write(data []byte) (int, error) {
	*t = append(*t, data...)
	if extra := len(*t) - tailBytes - 1; extra > 0 {
		*t = (*t)[:copy(*t, (*t)[extra:])]
	}
	return len(data), nil
}

// String leaves out a first word that was cut, since the rest of a key would not be recognised.
func (t *tail) String() string {
	text := string(*t)
	if len(text) > tailBytes {
		text = text[max(strings.IndexAny(text[:tailBytes/4], " \t\n\"',"), 1):]
	}
	return strings.TrimSpace(strings.ToValidUTF8(text, ""))
}
