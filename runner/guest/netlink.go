package guest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// links configures the interfaces of the network namespace in which it was opened. The messages are put
// together here because each cell is a start of this program, and gVisor refuses what the libraries add to them.
type links struct{ socket int }

// vethInfoPeer is the kernel's VETH_INFO_PEER.
const vethInfoPeer = 1

func openLinks() (links, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	return links{fd}, os.NewSyscallError("socket", err)
}

func (l links) close() { closeFDs(l.socket) }

func (l links) index(name string) (int32, error) {
	answer, err := l.ask("finding "+name, unix.RTM_GETLINK, 0, native(unix.IfInfomsg{}), linkName(name))
	if err != nil {
		return 0, err
	}
	var link unix.IfInfomsg
	_, err = binary.Decode(answer, binary.NativeEndian, &link)
	return link.Index, err
}

func (l links) addBridge(name string) error {
	return l.send("adding a bridge", unix.RTM_NEWLINK, unix.NLM_F_CREATE|unix.NLM_F_EXCL, native(unix.IfInfomsg{}), linkName(name),
		linkAttribute(unix.IFLA_LINKINFO, linkAttribute(unix.IFLA_INFO_KIND, []byte("bridge"))))
}

// addPair adds two interfaces that are joined as by a cable. The peer goes into another namespace.
func (l links) addPair(name, peer string, peerNetwork int) error {
	other := linkAttribute(vethInfoPeer, native(unix.IfInfomsg{}), linkName(peer), linkAttribute(unix.IFLA_NET_NS_FD, native(int32(peerNetwork))))
	return l.send("adding an interface", unix.RTM_NEWLINK, unix.NLM_F_CREATE|unix.NLM_F_EXCL, native(unix.IfInfomsg{}), linkName(name),
		linkAttribute(unix.IFLA_LINKINFO, linkAttribute(unix.IFLA_INFO_KIND, []byte("veth")), linkAttribute(unix.IFLA_INFO_DATA, other)))
}

// raise brings an interface up, as a port of a bridge unless that index is zero.
func (l links) raise(name string, bridge int32) error {
	index, err := l.index(name)
	if err != nil {
		return err
	}
	parts := [][]byte{native(unix.IfInfomsg{Index: index, Flags: unix.IFF_UP, Change: unix.IFF_UP})}
	if bridge != 0 {
		parts = append(parts, linkAttribute(unix.IFLA_MASTER, native(bridge)))
	}
	return l.send("raising "+name, unix.RTM_NEWLINK, 0, parts...)
}

func (l links) addAddress(name string, address netip.Prefix) error {
	index, err := l.index(name)
	if err != nil {
		return err
	}
	ip := address.Addr().AsSlice()
	return l.send("adding "+address.String(), unix.RTM_NEWADDR, unix.NLM_F_CREATE|unix.NLM_F_EXCL,
		native(unix.IfAddrmsg{Family: unix.AF_INET, Prefixlen: uint8(address.Bits()), Index: uint32(index)}),
		linkAttribute(unix.IFA_LOCAL, ip), linkAttribute(unix.IFA_ADDRESS, ip))
}

// send makes a request that is only acknowledged.
func (l links) send(what string, kind, flags uint16, parts ...[]byte) error {
	_, err := l.ask(what, kind, flags|unix.NLM_F_ACK, parts...)
	return err
}

// ask makes a request that is answered with one message, and returns the body of that.
func (l links) ask(what string, kind, flags uint16, parts ...[]byte) ([]byte, error) {
	body := slices.Concat(parts...)
	header := unix.NlMsghdr{Len: uint32(unix.NLMSG_HDRLEN + len(body)), Type: kind, Flags: flags | unix.NLM_F_REQUEST}
	if err := unix.Sendto(l.socket, append(native(header), body...), 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return nil, os.NewSyscallError(what, err)
	}
	answer := make([]byte, 16<<10)
	n, err := unix.Read(l.socket, answer)
	if err != nil || n < unix.NLMSG_HDRLEN+4 {
		return nil, errors.Join(fmt.Errorf("%s: the kernel did not answer", what), err)
	}
	_, _ = binary.Decode(answer, binary.NativeEndian, &header) // It is long enough.
	body = answer[unix.NLMSG_HDRLEN:n]
	if code := int32(binary.NativeEndian.Uint32(body)); header.Type == unix.NLMSG_ERROR && code != 0 {
		return nil, os.NewSyscallError(what, unix.Errno(-code))
	}
	return body, nil
}

func linkName(name string) []byte { return linkAttribute(unix.IFLA_IFNAME, []byte(name+"\x00")) }

func linkAttribute(kind uint16, parts ...[]byte) []byte {
	value := slices.Concat(parts...)
	return slices.Concat(native(unix.RtAttr{Len: uint16(unix.SizeofRtAttr + len(value)), Type: kind}), value, make([]byte, -len(value)&3))
}

// native returns a value of a fixed size as the kernel reads it.
func native(value any) []byte {
	data, _ := binary.Append(nil, binary.NativeEndian, value) // It fails only for a size that is not fixed.
	return data
}
