package guest

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// connectMembers gives each member a network namespace, and returns their descriptors by name. The
// bridges between them are in one more, where no process runs. All last as long as the guest.
func (g *guest) connectMembers(request *wire.Arrange) (networks map[string]int, err error) {
	if len(request.Members) == 1 && len(request.Members[0].Addresses) == 0 {
		return nil, nil
	}
	runtime.LockOSThread() // A namespace belongs to a thread.
	defer runtime.UnlockOSThread()
	home, err := openNetwork()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.NewSyscallError("setns", unix.Setns(home, unix.CLONE_NEWNET))) }()
	if _, err := newNetwork(); err != nil {
		return nil, err
	}
	hub := hub{bridges: map[netip.Prefix]int32{}}
	if hub.links, err = openLinks(); err != nil {
		return nil, err
	}
	defer hub.close()
	networks = map[string]int{}
	for _, m := range request.Members {
		switch {
		case m.NetworkOf != "":
			networks[m.Name] = networks[m.NetworkOf]
			continue
		case m.Root == "/":
			networks[m.Name], err = home, os.NewSyscallError("setns", unix.Setns(home, unix.CLONE_NEWNET))
		default:
			networks[m.Name], err = g.newServiceNetwork(m.Root, request.ProxyPort)
		}
		if err == nil {
			err = hub.attach(networks[m.Name], m.Addresses)
		}
		if err != nil {
			return nil, err
		}
	}
	return networks, nil
}

// openNetwork returns a descriptor of this thread's network namespace.
func openNetwork() (int, error) {
	fd, err := unix.Open("/proc/thread-self/ns/net", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	return fd, os.NewSyscallError("opening the network namespace", err)
}

// newNetwork moves this thread into a new network namespace, and returns its descriptor.
func newNetwork() (int, error) {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return 0, os.NewSyscallError("making a network namespace", err)
	}
	return openNetwork()
}

// newServiceNetwork is newNetwork with a loopback interface, and the proxy's port on that.
func (g *guest) newServiceNetwork(root string, proxyPort int) (int, error) {
	network, err := newNetwork()
	if err == nil {
		err = withWritableProc(func() error { return setUpNetwork(g.boot) })
	}
	if err == nil {
		_, err = g.relayPort(wire.Port{Port: proxyPort}, member{root: root, network: network})
	}
	return network, err
}

// withWritableProc covers the guest's read-only /proc for the length of a call. No cell may open meanwhile.
func withWritableProc(do func() error) error {
	if err := mount("proc", "/proc", "proc", kernelFlags("/proc"), ""); err != nil {
		return err
	}
	return errors.Join(do(), os.NewSyscallError("unmounting /proc", unix.Unmount("/proc", unix.MNT_DETACH)))
}

// hub is the network namespace that has the bridges.
type hub struct {
	links
	bridges map[netip.Prefix]int32
	ports   int
}

// attach gives the thread's network namespace, which has that descriptor, an interface for each address.
func (h *hub) attach(network int, addresses []netip.Prefix) error {
	own, err := openLinks()
	if err != nil {
		return err
	}
	defer own.close()
	for i, address := range addresses {
		bridge, err := h.bridge(address.Masked())
		if err != nil {
			return err
		}
		h.ports++
		port, name := fmt.Sprint("port", h.ports), fmt.Sprint("eth", i)
		if err := h.addPair(port, name, network); err != nil {
			return needsModule("veth", err)
		}
		if err := errors.Join(h.raise(port, bridge), own.addAddress(name, address), own.raise(name, 0)); err != nil {
			return err
		}
	}
	return nil
}

// bridge returns the index of a subnet's bridge, which it makes at the first call.
func (h *hub) bridge(subnet netip.Prefix) (index int32, err error) {
	if index, ok := h.bridges[subnet]; ok {
		return index, nil
	}
	name := fmt.Sprint("bridge", len(h.bridges))
	if err := h.addBridge(name); err != nil {
		return 0, needsModule("bridge", err)
	}
	if err := h.raise(name, 0); err != nil {
		return 0, err
	}
	h.bridges[subnet], err = h.index(name)
	return h.bridges[subnet], err
}

func needsModule(name string, err error) error {
	if errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("the kernel has no %s driver; load it, or use the gvisor backend: %w", name, err)
	}
	return err
}
