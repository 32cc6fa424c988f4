package guest

import (
	"bufio"
	"fmt"
	"io"
	"os"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

func (g *guest) serve(conn io.ReadWriteCloser) error {
	session, err := g.attach(conn)
	if err != nil {
		return err
	}
	serveSession(session, &g.requests, g.handle)
	return nil
}

// attach makes conn the one session, ending the one before.
func (g *guest) attach(conn io.ReadWriteCloser) (*yamux.Session, error) {
	session, err := wire.Server(conn)
	if err != nil {
		return nil, err
	}
	if old := g.session.Swap(session); old != nil {
		_ = old.Close()
	}
	return session, nil
}

// serveStdio serves the host until it is gone for good.
func (g *guest) serveStdio() error {
	in := bufio.NewReader(os.Stdin)
	for {
		if _, err := in.Peek(1); err != nil {
			return nil
		}
		if err := g.serve(wire.Pipe(in, os.Stdout)); err != nil {
			return err
		}
	}
}

func (g *guest) serveVsock() error {
	listener, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("the guest kernel has no vsock: %w", err)
	}
	if err := unix.Bind(listener, &unix.SockaddrVM{CID: unix.VMADDR_CID_ANY, Port: wire.VsockPort}); err != nil {
		return os.NewSyscallError("bind vsock", err)
	}
	if err := unix.Listen(listener, 4); err != nil {
		return os.NewSyscallError("listen on vsock", err)
	}
	// A thread that blocked in accept would hold the only processor until the runtime noticed.
	waiter, err := pollable(listener).SyscallConn()
	if err != nil {
		return err
	}
	for {
		var fd int
		if waitErr := waiter.Read(func(uintptr) bool {
			fd, _, err = unix.Accept4(listener, unix.SOCK_CLOEXEC)
			return err != unix.EAGAIN
		}); waitErr != nil {
			return waitErr
		}
		if err == unix.EINTR || err == unix.ECONNABORTED {
			continue
		}
		if err != nil {
			return os.NewSyscallError("accept on vsock", err)
		}
		session, err := g.attach(pollable(fd))
		if err != nil {
			return err
		}
		go serveSession(session, &g.requests, g.handle)
	}
}

// pollable takes over a descriptor as a file whose Close interrupts a Read.
func pollable(fd int) *os.File {
	unix.CloseOnExec(fd)
	_ = unix.SetNonblock(fd, true) // A bad descriptor shows at the first read.
	return os.NewFile(uintptr(fd), "link")
}
