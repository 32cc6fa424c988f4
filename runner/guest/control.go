package guest

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// pollTimeout is the longest that a Control waits before it answers with what it has.
const pollTimeout = 200 * time.Millisecond

// stdio are one side's ends of a process's standard input, output and error. Some may be nil or the same.
type stdio [3]*os.File

func (s stdio) close() {
	for _, file := range s {
		_ = file.Close()
	}
}

// openPipes gives standard output and error one pipe, unless they are split.
func openPipes(split bool) (ours, theirs stdio, err error) {
	var errs [3]error
	theirs[0], ours[0], errs[0] = os.Pipe()
	ours[1], theirs[1], errs[1] = os.Pipe()
	if theirs[2] = theirs[1]; split {
		ours[2], theirs[2], errs[2] = os.Pipe()
	}
	return ours, theirs, errors.Join(errs[:]...)
}

// startControlled starts a process, and keeps it for the Controls that name its serial number.
func (c *cell) startControlled(command *wire.Command, serial int) error {
	open := openPipes
	if command.Terminal {
		open = openTerminal
	}
	if len(command.Argv) == 0 && command.Terminal {
		command.Argv = c.shell.interactive(command)
	}
	ours, theirs, err := open(command.Split)
	defer theirs.close()
	var p *process
	if err == nil {
		for _, file := range theirs {
			_ = file.Chmod(0o666) // So that a user other than root can open /dev/stdout.
		}
		p, err = c.start(command, serial, []int{int(theirs[0].Fd()), int(theirs[1].Fd()), int(theirs[2].Fd())})
	}
	if err != nil {
		ours.close()
		return err
	}
	p.files = ours
	c.controlled.Store(serial, p)
	return nil
}

// control carries out one operation on a process.
func (c *cell) control(request *wire.Control) (response wire.Response, err error) {
	found, ok := c.controlled.Load(request.Serial)
	if !ok {
		return response, errors.New("the process is closed")
	}
	p := found.(*process)
	switch file := p.files[request.FD]; request.Op {
	case wire.OpRead:
		_ = file.SetReadDeadline(time.Now().Add(pollTimeout))
		response.Data = make([]byte, min(request.Count, 64<<10))
		response.Count, err = file.Read(response.Data)
		// A terminal's end is EIO, and closing its input closes its output too.
		response.Data, response.Done = response.Data[:response.Count], file == nil || err == io.EOF || errors.Is(err, unix.EIO) || errors.Is(err, os.ErrClosed)
	case wire.OpWrite:
		_ = file.SetWriteDeadline(time.Now().Add(pollTimeout))
		response.Count, err = file.Write(request.Data)
	case wire.OpClose:
		err = file.Close()
	case wire.OpResize:
		err = resizeTerminal(file, request.Rows, request.Columns)
	case wire.OpSignal:
		p.signal(unix.Signal(request.Signal), nil)
	case wire.OpWait:
		select {
		case status := <-p.exited:
			response.ExitCode, response.Done = exitCode(status), true
		case <-time.After(pollTimeout):
		}
	case wire.OpRelease:
		c.controlled.Delete(request.Serial)
		p.files.close()
	}
	if response.Done || errors.Is(err, os.ErrDeadlineExceeded) {
		return response, nil
	}
	return response, err
}
