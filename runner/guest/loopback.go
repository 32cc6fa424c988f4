package guest

import (
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// setUpNetwork gives this thread's new network namespace its loopback interface, and Docker's
// settings: any user may ping, and listen on any port. gVisor starts out that way.
func setUpNetwork(boot wire.Boot) error {
	if boot.Kernel == wire.KernelGVisor {
		return addSecondAddress()
	}
	const settings = "/proc/sys/net/ipv4/"
	// A user namespace can name only the groups that it has. Where /proc/sys is read-only, the kernel's defaults stand.
	for _, groups := range []string{"0 2147483647", "0 65535", "0 0"} {
		if os.WriteFile(settings+"ping_group_range", []byte(groups), 0) == nil {
			break
		}
	}
	_ = os.WriteFile(settings+"ip_unprivileged_port_start", []byte("0"), 0)
	return errors.Join(raiseLoopback(), addSecondAddress())
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer closeFDs(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return os.NewSyscallError("raising loopback", unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request))
}

// addSecondAddress gives the loopback 127.0.1.1, unless it has it. While 127.0.0.1 is the only address,
// glibc resolves no name to IPv4 for a program that asks with AI_ADDRCONFIG, not even localhost.
func addSecondAddress() error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return os.NewSyscallError("netlink", err)
	}
	defer closeFDs(fd)
	type request struct {
		Header    unix.NlMsghdr
		Address   unix.IfAddrmsg
		Attribute unix.RtAttr
		IP        [4]byte
	}
	const loopbackIndex = 1
	message, _ := binary.Append(nil, binary.NativeEndian, request{
		unix.NlMsghdr{Len: uint32(binary.Size(request{})), Type: unix.RTM_NEWADDR, Flags: unix.NLM_F_REQUEST | unix.NLM_F_CREATE},
		unix.IfAddrmsg{Family: unix.AF_INET, Prefixlen: 32, Scope: unix.RT_SCOPE_HOST, Index: loopbackIndex},
		unix.RtAttr{Len: unix.SizeofRtAttr + 4, Type: unix.IFA_LOCAL}, [4]byte{127, 0, 1, 1},
	})
	return os.NewSyscallError("adding an address", unix.Sendto(fd, message, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}))
}
