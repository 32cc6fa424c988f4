package guest

import (
	"errors"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// secondAddress is there for glibc. While 127.0.0.1 is the only one, it resolves no name to IPv4 for a
// program that asks with AI_ADDRCONFIG, not even localhost.
var secondAddress = netip.MustParsePrefix("127.0.1.1/32")

// setUpNetwork gives this thread's network namespace its loopback interface, and Docker's settings: any
// user may ping, and listen on any port. It may be called again.
func setUpNetwork(boot wire.Boot) error {
	if boot.Kernel == wire.KernelGVisor { // It lacks only the address.
		interfaces, err := openLinks()
		if err != nil {
			return err
		}
		defer interfaces.close()
		if err := interfaces.addAddress("lo", secondAddress); !errors.Is(err, unix.EEXIST) {
			return err
		}
		return nil
	}
	const settings = "/proc/sys/net/ipv4/"
	// A user namespace can name only the groups that it has. Where /proc/sys is read-only, the kernel's defaults stand.
	for _, groups := range []string{"0 2147483647", "0 65535", "0 0"} {
		if os.WriteFile(settings+"ping_group_range", []byte(groups), 0) == nil {
			break
		}
	}
	_ = os.WriteFile(settings+"ip_unprivileged_port_start", []byte("0"), 0)
	return raiseLoopback()
}

// raiseLoopback avoids netlink. Linux frees such a socket only later, and networkUse would count it.
func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer closeFDs(fd)
	up, _ := unix.NewIfreq("lo") // It fails only for a name that is too long.
	up.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	alias, _ := unix.NewIfreq("lo:0")
	return os.NewSyscallError("raising loopback", errors.Join(
		alias.SetInet4Addr(secondAddress.Addr().AsSlice()), unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, up), unix.IoctlIfreq(fd, unix.SIOCSIFADDR, alias),
	))
}
