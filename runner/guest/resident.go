package guest

import (
	"bufio"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// interruptGrace is how long a resident that has been interrupted may take to answer, before it is killed.
const interruptGrace = 2 * time.Second

// resident is a process that answers Calls. Its socket, unlike a pipe, cannot be opened through /proc.
type resident struct {
	*process
	// mu is held for the length of a call.
	mu      sync.Mutex
	socket  *os.File
	answers *bufio.Scanner
	output  *capture
}

// call carries out a Call, and forgets a resident that has ended.
func (c *cell) call(call *wire.Call, serial int, stop <-chan struct{}) (wire.Response, error) {
	r, err := c.findResident(call, serial)
	if err != nil {
		return asResponse(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	answered := make(chan bool, 1)
	go func() {
		_, _ = r.socket.Write(append(call.Line, '\n')) // If the process has gone, the read ends too.
		answered <- r.answers.Scan() && r.answers.Err() == nil
	}()
	var grace <-chan time.Time
	for {
		select {
		case <-stop:
			_ = unix.Kill(-r.pid, unix.SIGINT)
			stop, grace = nil, time.After(interruptGrace)
		case <-grace:
			r.signal(unix.SIGKILL, nil)
		case whole := <-answered:
			if whole {
				return wire.Response{Data: bytes.Clone(r.answers.Bytes()), Stdout: r.output.take(call.MaxOutput)}, nil
			}
			answered, grace = nil, time.After(interruptGrace) // It is about to exit, or has broken the protocol.
		case status := <-r.exited:
			r.signal(unix.SIGKILL, nil)
			_ = r.socket.Close()
			c.residents.Delete(call.Name)
			return wire.Response{Done: true, ExitCode: exitCode(status), Stdout: r.output.take(0)}, nil
		}
	}
}

// findResident returns the one that the call names, and starts it if the call says how.
func (c *cell) findResident(call *wire.Call, serial int) (*resident, error) {
	if found, ok := c.residents.Load(call.Name); ok {
		return found.(*resident), nil
	} else if call.Start == nil {
		return nil, fmt.Errorf("the process %q: %w", call.Name, fs.ErrNotExist)
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	defer closeFDs(ends[1])
	r := &resident{socket: pollable(ends[0])}
	streams, err := openStreams(call.Start.Stdin, call.MaxOutput, false)
	if err == nil {
		r.process, err = c.start(call.Start, serial, append(streams.fds[:], ends[1]))
		streams.release()
	}
	if err != nil {
		_ = r.socket.Close()
		return nil, err
	}
	r.output, r.answers = streams.stdout, bufio.NewScanner(r.socket)
	r.answers.Buffer(nil, wire.MaxAnswer)
	c.residents.Store(call.Name, r)
	return r, nil
}
