package wire

import (
	"errors"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// HungUp reports whether the other end of a socket or pipe has been closed, and waits up to timeout
// for that. It reads nothing.
func HungUp(link syscall.Conn, timeout time.Duration) (hup bool) {
	raw, err := link.SyscallConn()
	if err != nil {
		return true
	}
	_ = raw.Control(func(fd uintptr) {
		polled := []unix.PollFd{{Fd: int32(fd)}}
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			_, err = unix.Poll(polled, int(timeout.Milliseconds()))
		}
		hup = polled[0].Revents&unix.POLLHUP != 0
	})
	return hup
}
