package runner

import (
	"cmp"
	"context"
	"io"
	"sync"
	"syscall"
	"time"

	"github.com/reprise/reprise/runner/internal/wire"
)

// noLimit is a time limit that is never reached.
const noLimit = 365 * 24 * time.Hour

// Process is a command that runs in a cell beside any others. It is safe for concurrent use.
//
// It owns all that it starts, even what calls setsid or outlives its parent. A signal, the time limit,
// the end of Start's context and Close reach those processes, and no others. It is running until its
// first process ends, which Wait reports. What that leaves in the background lives on, and the streams
// stay readable, until Close or the end of the context. The caller closes it, or else its Sandbox.
//
// The guest holds all its state, and each call here is a short request. So a Process carries on
// across a Checkpoint, and one whose output is not read blocks only itself, as on a full pipe.
type Process struct {
	// Closing Stdin ends the input, and hangs up a terminal.
	Stdin io.WriteCloser
	// Stderr is empty unless the command is Split.
	Stdout, Stderr io.Reader

	cell     *Cell
	serial   int
	terminal bool
	close    func() error

	// exited is done once result and err are set.
	exited context.Context
	result Result
	err    error
}

// Start starts a command, and returns at once. The Process's streams take the place of the command's
// Stdin and MaxOutput. A program that is missing is an error.
func (c *Cell) Start(ctx context.Context, command Command) (*Process, error) {
	return c.start(ctx, c.resolve(command), command.Timeout)
}

// StartTerminal starts an interactive shell on a terminal whose TERM is kind, in the folder and with
// the exported variables of the cell's own shell. env is as for Shell.
func (c *Cell) StartTerminal(ctx context.Context, env []string, kind string) (*Process, error) {
	if _, err := c.Shell(ctx, "", env, time.Minute); err != nil { // This applies a checkpoint's state.
		return nil, err
	}
	command := c.resolve(Command{Env: env, Terminal: true})
	command.Script = kind
	return c.start(ctx, command, 0)
}

func (c *Cell) start(ctx context.Context, command *wire.Command, timeout time.Duration) (*Process, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	// Without the answer, nothing could end the process.
	a, err := c.sandbox.exchange(context.WithoutCancel(ctx), exchange{request: wire.Request{Cell: c.name, Start: command}})
	if err != nil {
		return nil, err
	}
	return c.newProcess(ctx, a.Serial, command.Terminal, timeout), nil
}

func (c *Cell) newProcess(ctx context.Context, serial int, terminal bool, timeout time.Duration) *Process {
	exited, markExited := context.WithCancel(context.Background())
	p := &Process{cell: c, serial: serial, terminal: terminal, exited: exited}
	p.Stdin, p.Stdout, p.Stderr = pipe{p, 0}, pipe{p, 1}, pipe{p, 2}
	release := sync.OnceValue(p.release)
	forget := context.AfterFunc(ctx, func() { _ = release() })
	p.close = func() error {
		forget()
		return release()
	}
	go func() {
		defer markExited()
		p.result, p.err = p.watch(cmp.Or(timeout, noLimit))
		p.err = cmp.Or(ctx.Err(), p.err)
	}()
	return p
}

// watch waits for the first process to end, and kills all of them at the time limit.
func (p *Process) watch(timeout time.Duration) (result Result, err error) {
	// A guest that stops answering is noticed by the requests below, and needs no action of the stopwatch's.
	watch := startStopwatch(p.cell.sandbox.machine, timeout, func() { _ = p.Signal(syscall.SIGKILL) }, func() {})
	var a answer
	for err == nil && !a.Done {
		a, err = p.control(wire.Control{Op: wire.OpWait})
	}
	result.ExitCode = a.ExitCode
	result.Charged, result.TimedOut = watch.stop()
	return result, err
}

// Wait returns once the first process has ended. The Result holds no output. The error is the
// context's if that ended first.
func (p *Process) Wait() (Result, error) {
	<-p.exited.Done()
	return p.result, p.err
}

// Signal sends a signal to the process and to all that it started.
func (p *Process) Signal(signal syscall.Signal) error {
	_, err := p.control(wire.Control{Op: wire.OpSignal, Signal: int(signal)})
	return err
}

// Resize sets the size of the process's terminal.
func (p *Process) Resize(rows, columns int) error {
	_, err := p.control(wire.Control{Op: wire.OpResize, Rows: uint16(rows), Columns: uint16(columns)})
	return err
}

// Close kills the process and all that it started, and drops their unread output. It may be called more than once.
func (p *Process) Close() error { return p.close() }

func (p *Process) release() error {
	killErr := p.Signal(syscall.SIGKILL)
	<-p.exited.Done()
	_, err := p.control(wire.Control{Op: wire.OpRelease})
	return cmp.Or(killErr, err)
}

func (p *Process) control(control wire.Control) (answer, error) {
	control.Serial = p.serial
	return p.cell.sandbox.exchange(context.Background(), exchange{request: wire.Request{Cell: p.cell.name, Control: &control}})
}

// pipe is the host's end of one of a process's standard descriptors.
type pipe struct {
	process *Process
	fd      int
}

func (p pipe) Read(buffer []byte) (int, error) {
	for {
		// Background jobs may keep a terminal open, so it also ends by falling silent after the exit.
		last := p.process.terminal && p.process.exited.Err() != nil
		a, err := p.process.control(wire.Control{Op: wire.OpRead, FD: p.fd, Count: len(buffer)})
		if err != nil || len(a.Data) > 0 || len(buffer) == 0 {
			return copy(buffer, a.Data), err
		} else if a.Done || last {
			return 0, io.EOF
		}
	}
}

func (p pipe) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		var a answer
		chunk := data[written:min(len(data), written+256<<10)]
		a, err = p.process.control(wire.Control{Op: wire.OpWrite, FD: p.fd, Data: chunk})
		written += min(max(a.Count, 0), len(chunk))
	}
	return written, err
}

func (p pipe) Close() error {
	_, err := p.process.control(wire.Control{Op: wire.OpClose, FD: p.fd})
	return err
}
