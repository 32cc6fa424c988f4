package guest

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// maxHostsFile is how much of /etc/hosts is searched for a name.
const maxHostsFile = 16 << 20

var loopbackAddresses = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

// ownAddresses returns those of the guest's own addresses that a host stands for, and how that is known.
func (g *guest) ownAddresses(host string, from member) (addresses []netip.Addr, question wire.Question) {
	if host == "localhost" || strings.HasSuffix(host, ".localhost") {
		return loopbackAddresses, wire.AskOwnName
	}
	literal, notLiteral := netip.ParseAddr(host)
	_ = g.inNetwork(from, func() error {
		if addresses = []netip.Addr{literal.Unmap()}; notLiteral != nil {
			addresses = listedAddresses(from.root, host)
		}
		addresses = slices.DeleteFunc(addresses, func(address netip.Addr) bool { return !isOwnAddress(address) })
		return nil
	})
	switch {
	case host == hostname && len(addresses) == 0:
		return loopbackAddresses, wire.AskOwnName
	case host == hostname || notLiteral == nil:
		return addresses, wire.AskOwnName
	}
	return addresses, wire.AskListedName
}

// listedAddresses looks a name up in a root's /etc/hosts as it is now. A task may have made that anything.
func listedAddresses(root, name string) []netip.Addr {
	hosts, err := resolveIn(root, "/etc/hosts")
	if err != nil {
		return nil
	}
	file, err := os.OpenFile(hosts, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	return searchHosts(io.LimitReader(file, maxHostsFile), name)
}

func searchHosts(hosts io.Reader, name string) (addresses []netip.Addr) {
	lines := bufio.NewScanner(hosts)
	lines.Buffer(nil, maxHostsFile)
	for lines.Scan() {
		line, _, _ := strings.Cut(lines.Text(), "#")
		fields := strings.Fields(line)
		if len(fields) < 2 || !slices.ContainsFunc(fields[1:], func(have string) bool { return strings.EqualFold(strings.TrimSuffix(have, "."), name) }) {
			continue
		}
		if address, err := netip.ParseAddr(fields[0]); err == nil && !slices.Contains(addresses, address.Unmap()) && len(addresses) < 16 {
			addresses = append(addresses, address.Unmap())
		}
	}
	return addresses
}

// isOwnAddress reports whether an address is on one of this thread's networks, none of which leaves the sandbox.
func isOwnAddress(address netip.Addr) bool {
	if address.IsLoopback() || address.IsUnspecified() {
		return true
	}
	networks, _ := net.InterfaceAddrs() // Without them, the host decides.
	return slices.ContainsFunc(networks, func(network net.Addr) bool {
		prefix, err := netip.ParsePrefix(network.String())
		return err == nil && prefix.Contains(address)
	})
}

// inNetwork calls do inside the sandbox, in a member's network namespace.
func (g *guest) inNetwork(m member, do func() error) error {
	if m.root == "/" {
		return g.inside(do)
	}
	return g.inside(func() error {
		runtime.LockOSThread() // A namespace belongs to a thread.
		defer runtime.UnlockOSThread()
		home, err := openNetwork()
		if err != nil {
			return err
		}
		defer closeFDs(home)
		if err := unix.Setns(m.network, unix.CLONE_NEWNET); err != nil {
			return os.NewSyscallError("setns", err)
		}
		return errors.Join(do(), os.NewSyscallError("setns", unix.Setns(home, unix.CLONE_NEWNET)))
	})
}
