package guest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// acceptDelay is the longest that a new connection waits while the one before still seems to be open.
const acceptDelay = 5 * time.Second

func (g *guest) serve(conn io.ReadWriteCloser) error {
	session, err := wire.Server(conn)
	if err != nil {
		return err
	}
	g.attach(session)
	serveSession(session, &g.requests, g.handle)
	return nil
}

// attach makes a session the only one, ending the one before.
func (g *guest) attach(session *yamux.Session) {
	if old := g.session.Swap(session); old != nil {
		_ = old.Close()
	}
}

// serveVsock serves one connection after another. A snapshot is taken between two, so whatever can be made
// before the next arrives is: its session, and the kernel's socket, which a blocking accept makes first.
func (g *guest) serveVsock() error {
	listener, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = errors.Join(unix.Bind(listener, &unix.SockaddrVM{CID: unix.VMADDR_CID_ANY, Port: wire.VsockPort}), unix.Listen(listener, unix.SOMAXCONN))
	}
	if err != nil {
		return fmt.Errorf("the guest kernel has no vsock: %w", err)
	}
	delay := time.NewTimer(acceptDelay)
	for {
		delay.Stop()
		conn := &awaitedConn{arrived: make(chan struct{})}
		session, err := wire.Server(conn)
		if err != nil {
			return err
		}
		go serveSession(session, &g.requests, g.handle)
		if conn.file, err = accept(listener); err != nil {
			return err
		}
		g.attach(session)
		close(conn.arrived)
		delay.Reset(acceptDelay)
		select {
		case <-session.CloseChan():
		case <-delay.C:
		}
	}
}

func accept(listener int) (*os.File, error) {
	for {
		fd, _, errno := unix.Syscall6(unix.SYS_ACCEPT4, uintptr(listener), 0, 0, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0, 0)
		if errno == 0 {
			return os.NewFile(fd, "link"), nil
		} else if errno != unix.EINTR && errno != unix.ECONNABORTED {
			return nil, os.NewSyscallError("accept", errno)
		}
	}
}

// awaitedConn is a connection whose calls wait until it has arrived.
type awaitedConn struct {
	arrived chan struct{}
	file    *os.File
}

func (c *awaitedConn) Read(p []byte) (int, error)  { return c.wait().Read(p) }
func (c *awaitedConn) Write(p []byte) (int, error) { return c.wait().Write(p) }
func (c *awaitedConn) Close() error                { return c.wait().Close() }

func (c *awaitedConn) wait() *os.File {
	<-c.arrived
	return c.file
}

// pollable takes over a descriptor as a file whose Close interrupts a Read.
func pollable(fd int) *os.File {
	unix.CloseOnExec(fd)
	_ = unix.SetNonblock(fd, true) // A bad descriptor shows at the first read.
	return os.NewFile(uintptr(fd), "link")
}
