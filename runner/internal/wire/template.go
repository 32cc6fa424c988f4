package wire

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// Template is the argument of "reprise-guest template JSON": a process that holds one image's
// namespaces and warm interpreters, and starts a guest for each Spawn that arrives on SocketFD.
// It first sends a TemplateReady there, and it exits, ending every sandbox, when the socket closes.
type Template struct {
	// Boot is what all guests have in common. Its paths are the host's.
	Boot Boot `json:"boot"`
	// Interpreters is the number of warm interpreters that share the forking.
	Interpreters int `json:"interpreters"`
}

// TemplateReady reports how a template's start went.
type TemplateReady struct {
	// Killed goes with an Error that a signal from outside has caused.
	Killed bool   `json:"killed,omitempty"`
	Error  string `json:"error,omitempty"`
	// TmpfsXattrs says that a tmpfs can be an overlay's upper layer here (Linux 6.6 and later).
	TmpfsXattrs bool `json:"tmpfs_xattrs"`
}

// Spawn asks a template for a guest. It carries a control socket, the guest's socket for orders, its
// console and its cgroup folders. On the control socket come a Spawned with a pidfd, then an Exited.
type Spawn struct{}

// Devices are those of a sandbox.
var Devices = [...]string{"null", "zero", "full", "random", "urandom", "tty"}

// Order asks a guest for a sandbox, and carries its link. A guest's first may also carry a detached mount of
// Devices for it alone. When the host closes the link, the guest removes the sandbox and sends a Cleared, or else exits.
type Order struct {
	// Scratch names a folder in the template's Boot.Scratch; empty for a tmpfs.
	Scratch string `json:"scratch,omitempty"`
}

// Clear is a Request that asks a guest on LinkStdio for a new sandbox in place of the present one. It has no
// Response. The guest ends the session, removes the sandbox, and sends a Cleared in a Pipe of its own, or else exits.
type Clear struct{}

// Cleared says that nothing is left of a guest's sandbox, and that it takes another Order or session.
type Cleared struct {
	// Proof, after a Clear, is the Entropy of the last Hello. gVisor lets a verifier's processes open the
	// guest's link, but that was sent before there were any, so they cannot answer in the guest's place.
	Proof []byte `json:"proof,omitempty"`
}

// Spawned answers a Spawn.
type Spawned struct {
	Error string `json:"error,omitempty"`
}

// Exited says that a guest, and so every process of its sandbox, is gone.
type Exited struct {
	Signaled bool `json:"signaled"`
}

// SocketPair returns two connected Unix sockets of the given type: one to use here, and one to
// hand to another process.
func SocketPair(kind int) (*net.UnixConn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	theirs := os.NewFile(uintptr(fds[1]), "socket")
	ours, err := Socket(fds[0])
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}

// Socket takes over a descriptor of a Unix socket.
func Socket(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer func() { _ = file.Close() }()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

// SendPacket sends v as JSON in one packet, with copies of the descriptors.
func SendPacket(conn *net.UnixConn, v any, fds ...int) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	_, _, err = conn.WriteMsgUnix(body, rights, nil)
	return err
}

// ReceivePacket reads what SendPacket sent. The caller closes the descriptors.
func ReceivePacket(conn *net.UnixConn, v any) ([]int, error) {
	body, rights := make([]byte, 4096), make([]byte, unix.CmsgSpace(16*4))
	n, rightsSize, _, _, err := conn.ReadMsgUnix(body, rights)
	if err != nil {
		return nil, err
	}
	if n == 0 {
		return nil, io.EOF
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(rights[:rightsSize]); len(messages) > 0 {
		if fds, err = unix.ParseUnixRights(&messages[0]); err != nil {
			return nil, err
		}
	}
	return fds, json.Unmarshal(body[:n], v)
}
