package access

import (
	"encoding/binary"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// FromOwner reports whether a request came over loopback from a process of the account that runs this one.
func FromOwner(r *http.Request) bool {
	server, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	client, err := netip.ParseAddrPort(r.RemoteAddr)
	if !ok || err != nil || !client.Addr().IsLoopback() {
		return false
	}
	uid, err := socketOwner(client, server.AddrPort())
	return err == nil && uid == os.Geteuid()
}

// socketID, diagRequest and diagReply are the kernel's inet_diag_sockid, inet_diag_req_v2 and
// inet_diag_msg, the last two after their netlink headers. See sock_diag(7).
type (
	socketID struct {
		Port, PeerPort       [2]byte
		Address, PeerAddress [16]byte
		Interface            uint32
		Cookie               [2]uint32
	}
	diagRequest struct {
		Header                          unix.NlMsghdr
		Family, Protocol, Extensions, _ uint8
		States                          uint32
		ID                              socketID
	}
	diagReply struct {
		Header                                unix.NlMsghdr
		Family, State, Timer, Retransmits     uint8
		ID                                    socketID
		Expires, Received, Queued, UID, Inode uint32
	}
)

// socketOwner asks the kernel whose TCP socket is connected from one address of this host to another.
func socketOwner(from, to netip.AddrPort) (uid int, err error) {
	const all = ^uint32(0)
	request := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: all, ID: socketID{Cookie: [2]uint32{all, all}}}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if from.Addr().Unmap().Is4() {
		request.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(request.ID.Port[:], from.Port())
	binary.BigEndian.PutUint16(request.ID.PeerPort[:], to.Port())
	copy(request.ID.Address[:], from.Addr().Unmap().AsSlice())
	copy(request.ID.PeerAddress[:], to.Addr().Unmap().AsSlice())

	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(fd) }()
	message, _ := binary.Append(nil, binary.NativeEndian, request) // It has a fixed size.
	if _, err := unix.Write(fd, message); err != nil {
		return 0, err
	}
	answer := make([]byte, 1024)
	if _, err := unix.Read(fd, answer); err != nil {
		return 0, err
	}
	var reply diagReply
	if _, err := binary.Decode(answer, binary.NativeEndian, &reply); err != nil {
		return 0, err
	}
	// For want of the connection the kernel may name a listener on its port. A socket that its
	// process has closed has no inode, and may be reported as root's.
	if reply.Header.Type != unix.SOCK_DIAG_BY_FAMILY || reply.ID.PeerPort != request.ID.PeerPort || reply.Inode == 0 {
		return 0, errors.New("no process holds that socket")
	}
	return int(reply.UID), nil
}
