package guest

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/hashicorp/yamux"
	"github.com/mdlayher/vsock"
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

func (g *guest) serveVsock() error {
	listener, err := vsock.ListenContextID(unix.VMADDR_CID_ANY, wire.VsockPort, nil)
	if err != nil {
		return fmt.Errorf("the guest kernel has no vsock: %w", err)
	}
	for {
		conn, err := listener.Accept()
		if errors.Is(err, unix.ECONNABORTED) {
			continue
		} else if err != nil {
			return err
		}
		session, err := g.attach(conn)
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
