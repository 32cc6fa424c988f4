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
	interfaces, err := openLinks()
	if err != nil {
		return err
	}
	defer interfaces.close()
	if boot.Kernel != wire.KernelGVisor { // That one starts out so.
		const settings = "/proc/sys/net/ipv4/"
		// A user namespace can name only the groups that it has. Where /proc/sys is read-only, the kernel's defaults stand.
		for _, groups := range []string{"0 2147483647", "0 65535", "0 0"} {
			if os.WriteFile(settings+"ping_group_range", []byte(groups), 0) == nil {
				break
			}
		}
		_ = os.WriteFile(settings+"ip_unprivileged_port_start", []byte("0"), 0)
		if err := interfaces.raise("lo", 0); err != nil {
			return err
		}
	}
	if err := interfaces.addAddress("lo", secondAddress); !errors.Is(err, unix.EEXIST) {
		return err
	}
	return nil
}
