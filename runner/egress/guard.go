package egress

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
)

// specialRanges holds what is not the public internet.
var specialRanges = prefixes(
	"0.0.0.0/8", "127.0.0.0/8", // this host
	"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", // private, and carrier-grade NAT
	"169.254.0.0/16", "168.63.129.16/32", // link-local, and Azure's host services
	"192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15", // protocols, relays and benchmarks
	"192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32", "3fff::/20", // documentation
	"224.0.0.0/3",                  // multicast, reserved and broadcast
	"::/3", "4000::/2", "8000::/1", // all but global unicast: loopback, NAT64, unique local, link-local
	"2001::/23", "2002::/16", // Teredo and 6to4, which embed IPv4 addresses
)

func prefixes(texts ...string) []netip.Prefix {
	list := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		list[i] = netip.MustParsePrefix(text)
	}
	return list
}

// isSpecial reports whether none of the addresses is public.
func isSpecial(addresses netip.Prefix) bool {
	return slices.ContainsFunc(specialRanges, func(special netip.Prefix) bool { return within(addresses, special) })
}

// ownAddresses returns the addresses of the host's interfaces, which may be public.
func ownAddresses() ([]netip.Addr, error) {
	list, err := net.InterfaceAddrs()
	var own []netip.Addr
	for _, entry := range list {
		if prefix, err := netip.ParsePrefix(entry.String()); err == nil {
			own = append(own, prefix.Addr().Unmap())
		}
	}
	return own, err
}

// reachable reports whether an allowed target may be dialled at this address.
func (s *Session) reachable(address netip.Addr, port uint16) bool {
	wanted := target{address: address, port: port}.rule()
	special := isSpecial(wanted.addresses)
	if !special && !slices.Contains(s.proxy.own, address) {
		return address.IsValid()
	}
	return slices.ContainsFunc(s.rules.list, func(have rule) bool {
		// A range such as 0.0.0.0/0 means the internet, and not what else it happens to hold.
		return have.holds(wanted) && (have.addresses.IsSingleIP() || isSpecial(have.addresses))
	})
}

// denial is a refusal by policy, as opposed to a failure of the network.
type denial string

func (d denial) Error() string { return string(d) }

func (s *Session) notAllowed() denial {
	if s.downloads.Set != nil {
		return "it is not among the recorded downloads, and no rule allows it"
	}
	return "no rule allows it"
}

// route returns the addresses at which the target may be dialled. It looks up only allowed names.
func (s *Session) route(ctx context.Context, t target) ([]netip.AddrPort, error) {
	if !s.rules.allow(t) {
		return nil, s.notAllowed()
	}
	if s.spent() {
		return nil, s.overBudget()
	}
	found := []netip.Addr{t.address}
	if !t.address.IsValid() {
		ctx, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		var err error
		if found, err = s.proxy.config.Lookup(ctx, t.host); err != nil || len(found) == 0 {
			// The resolver's own error would tell the guest about the host's network.
			return nil, fmt.Errorf("no address was found for %s", t.host)
		}
	}
	var route []netip.AddrPort
	for _, address := range found {
		if address = address.WithZone("").Unmap(); s.reachable(address, t.port) {
			route = append(route, netip.AddrPortFrom(address, t.port))
		}
	}
	if route == nil {
		return nil, denial(fmt.Sprintf("%v is a local or private address, and no rule gives it as an address", found[0].Unmap()))
	}
	return route, nil
}
