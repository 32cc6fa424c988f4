package firecracker

import (
	"context"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// handshakeTimeout limits one try at connecting to the guest, which a reset of its vsock device
// can leave unanswered.
const handshakeTimeout = 10 * time.Second

// dial connects to a Unix socket by descriptor, since a socket's address holds only 107 bytes of
// path. It follows no link that a jailed monitor may have put there.
func dial(ctx context.Context, path string) (net.Conn, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	defer func() { _ = unix.Close(fd) }()
	return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d", fd))
}

// dialGuest asks Firecracker, through the socket at path, for a connection to the guest's port.
func dialGuest(ctx context.Context, path string) (net.Conn, error) {
	conn, err := dial(ctx, path)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	_, err = fmt.Fprintf(conn, "CONNECT %d\n", wire.VsockPort)
	// The answer is one line, "OK PORT". A refusal is a hang-up.
	for last := []byte{0}; err == nil && last[0] != '\n'; {
		_, err = conn.Read(last)
	}
	if !keep() {
		return nil, ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// killListener kills the process that listens on the socket at path, if any does.
func killListener(path string) {
	conn, err := dial(context.Background(), path)
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	if raw, err := conn.(*net.UnixConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil && peer.Pid > 0 {
				_ = unix.Kill(int(peer.Pid), unix.SIGKILL) // It may be dying already.
			}
		})
	}
}
