package guest

import (
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// capture reads a pipe for as long as anyone can write to it, so that a background process neither
// blocks nor dies of SIGPIPE. It keeps the beginning and the end of what came since the last take.
type capture struct {
	raw syscall.RawConn

	mu     sync.Mutex
	buffer []byte
	limit  int
	output wire.Output
}

// newCapture returns a capture and the writing end of its pipe, which the caller closes.
func newCapture(limit int) (*capture, int, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, 0, os.NewSyscallError("pipe", err)
	}
	_ = unix.Fchmod(ends[1], 0o622) // So that a user other than root can open /dev/stdout.
	file := pollable(ends[0])
	raw, err := file.SyscallConn()
	if err != nil {
		return nil, 0, err
	}
	c := &capture{raw: raw, limit: limit}
	go func() {
		defer func() { _ = file.Close() }()
		_ = raw.Read(func(fd uintptr) bool {
			for {
				c.mu.Lock()
				n, err := c.read(int(fd))
				c.mu.Unlock()
				if n <= 0 && err != unix.EINTR {
					return err != unix.EAGAIN
				}
			}
		})
	}()
	return c, ends[1], nil
}

func (c *capture) read(fd int) (int, error) {
	if size := min(512+int(c.output.Bytes)*4, 64<<10); len(c.buffer) < size {
		c.buffer = make([]byte, size)
	}
	n, err := unix.Read(fd, c.buffer)
	if n > 0 {
		c.keep(c.buffer[:n])
	}
	return n, err
}

func (c *capture) keep(data []byte) {
	out := &c.output
	out.Bytes += int64(len(data))
	room := min(len(data), c.limit-c.limit/2-len(out.Head))
	out.Head = append(out.Head, data[:room]...)
	out.Tail = append(out.Tail, data[room:]...)
	if size := c.limit / 2; len(out.Tail) > 2*size {
		out.Tail = out.Tail[:copy(out.Tail, out.Tail[len(out.Tail)-size:])]
	}
}

// take returns all that was written before the call, and keeps up to limit bytes from now on.
func (c *capture) take(limit int) wire.Output {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.raw.Control(func(fd uintptr) { // It fails once the pipe has been read to its end.
		pending, _ := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
		for n := 1; pending > 0 && n > 0; pending -= n {
			n, _ = c.read(int(fd))
		}
	})
	out := c.output
	out.Tail = out.Tail[max(0, len(out.Tail)-c.limit/2):]
	c.output, c.limit = wire.Output{}, limit
	return out
}

// memoryFile returns a descriptor from which data can be read, as from a file.
func memoryFile(data []byte) (int, error) {
	fd, err := unix.MemfdCreate("input", unix.MFD_CLOEXEC)
	if err != nil {
		return 0, os.NewSyscallError("memfd_create", err)
	}
	for offset := 0; offset < len(data); {
		n, err := unix.Pwrite(fd, data[offset:], int64(offset))
		if err != nil {
			closeFDs(fd)
			return 0, os.NewSyscallError("write", err)
		}
		offset += n
	}
	return fd, nil
}

// streams are the standard descriptors of one process, and the captures on its output.
type streams struct {
	fds            [3]int
	stdout, stderr *capture
}

// openStreams gives standard output and error one pipe, unless they are split.
func openStreams(stdin []byte, limit int, split bool) (s streams, err error) {
	s.fds = [3]int{-1, -1, -1}
	if s.fds[0], err = memoryFile(stdin); err != nil {
		return streams{}, err
	}
	if s.stdout, s.fds[1], err = newCapture(limit); err != nil {
		closeFDs(s.fds[0])
		return streams{}, err
	}
	if !split {
		s.fds[2] = s.fds[1]
	} else if s.stderr, s.fds[2], err = newCapture(limit); err != nil {
		closeFDs(s.fds[:2]...)
		return streams{}, err
	}
	return s, nil
}

// release closes this side's copies of the descriptors, once the process has its own.
func (s streams) release() {
	closeFDs(s.fds[0], s.fds[1])
	if s.stderr != nil {
		closeFDs(s.fds[2])
	}
}

func (s streams) response(exitCode int) wire.Response {
	response := wire.Response{ExitCode: exitCode, Stdout: s.stdout.take(0)}
	if s.stderr != nil {
		response.Stderr = s.stderr.take(0)
	}
	return response
}
