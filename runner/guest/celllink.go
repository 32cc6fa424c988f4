package guest

import (
	"bufio"
	"errors"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// cellLink is the socket between the guest and one of its cells. It carries only other sockets, one for each
// stream of requests. The kernel then does the work of a multiplexer, which would wake both sides more often.
type cellLink struct {
	*os.File
	// ahead is a stream that was opened before a snapshot, and has carried nothing.
	ahead atomic.Pointer[cellConn]
}

// open starts a stream, on the guest's side.
func (l *cellLink) open() (*cellConn, error) {
	if conn := l.ahead.Swap(nil); conn != nil {
		return conn, nil
	}
	raw, err := l.SyscallConn()
	if err != nil {
		return nil, err
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	defer closeFDs(ends[1])
	closed := raw.Write(func(fd uintptr) bool {
		for err = unix.EINTR; err == unix.EINTR; {
			err = unix.Sendmsg(int(fd), []byte{0}, unix.UnixRights(ends[1]), nil, unix.MSG_NOSIGNAL)
		}
		return err != unix.EAGAIN
	})
	if err := errors.Join(closed, err); err != nil {
		closeFDs(ends[0])
		return nil, err
	}
	return newCellConn(ends[0]), nil
}

// serve answers each stream in a goroutine of its own, on the cell's side, until the guest closes the link.
func (l *cellLink) serve(handle func(*stream, wire.Request)) error {
	raw, err := l.SyscallConn()
	if err != nil {
		return err
	}
	var data [1]byte
	control := make([]byte, unix.CmsgSpace(4))
	return raw.Read(func(fd uintptr) (ended bool) {
		for {
			n, size, _, _, err := unix.Recvmsg(int(fd), data[:], control, unix.MSG_CMSG_CLOEXEC)
			if err == unix.EINTR {
				continue
			} else if n <= 0 {
				return err != unix.EAGAIN
			}
			// A socket for which there was no room has been closed, as the guest will find.
			messages, _ := unix.ParseSocketControlMessage(control[:size])
			for i := range messages {
				fds, _ := unix.ParseUnixRights(&messages[i])
				for _, fd := range fds {
					go (&stream{Conn: newCellConn(fd), inCell: true}).serve(handle)
				}
			}
		}
	})
}

// cellConn is one side of a stream between the guest and a cell.
type cellConn struct {
	file *os.File
	*bufio.Reader
}

func newCellConn(fd int) *cellConn {
	file := os.NewFile(uintptr(fd), "cell")
	return &cellConn{file, bufio.NewReaderSize(file, 1024)}
}

func (c *cellConn) Write(p []byte) (int, error) { return c.file.Write(p) }
func (c *cellConn) Close() error                { return c.file.Close() }

// hangUp ends what this side sends. It can still read the answer.
func (c *cellConn) hangUp() {
	if raw, err := c.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) })
	}
}
