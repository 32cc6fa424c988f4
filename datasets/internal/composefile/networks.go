package composefile

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/reprise/reprise/datasets/compose"
)

// addresses maps a network's name and then a service's to the address that the service has there.
type addresses map[string]map[string]netip.Prefix

// connect gives the services their addresses, and the names by which they find one another.
func (r *reader) connect(model *types.Project, services map[string]*compose.Service) error {
	assigned, err := r.assign(model)
	if err != nil {
		return err
	}
	for _, name := range model.ServiceNames() {
		s, service := model.Services[name], services[name]
		switch other, shares := strings.CutPrefix(s.NetworkMode, "service:"); {
		case shares && name != compose.Main && model.Services[other].Name != "" && !strings.HasPrefix(model.Services[other].NetworkMode, "service:"):
			service.NetworkOf, s = other, model.Services[other]
		case s.NetworkMode != "" && s.NetworkMode != "none":
			return r.needs("the network mode "+s.NetworkMode, "services", name, "network_mode")
		}
		if service.Hostname = s.Hostname; s.Name != compose.Main {
			service.Hostname = cmp.Or(s.Hostname, s.Name)
		}
		service.Hosts, service.Resolver = hosts(model, s, assigned), resolver(s)
		for _, network := range slices.Sorted(maps.Keys(s.Networks)) {
			if address, ok := assigned[network][name]; ok {
				service.Addresses = append(service.Addresses, address)
			}
		}
	}
	return nil
}

// assign gives each network that is used a subnet, and each of its services an address.
func (r *reader) assign(model *types.Project) (addresses, error) {
	subnets, err := r.declaredSubnets(model)
	if err != nil {
		return nil, err
	}
	assigned := addresses{}
	for _, network := range model.NetworkNames() {
		members := slices.DeleteFunc(model.ServiceNames(), func(name string) bool { _, on := model.Services[name].Networks[network]; return !on })
		subnet, declared := subnets[network]
		if !declared && (len(members) == 0 || len(model.Services) == 1) { // Main alone needs no interface.
			continue
		}
		for i := 0; !subnet.IsValid(); i++ {
			if i > 255 {
				return nil, r.needs("a subnet outside 172.30.0.0/16 for a network beside one that takes all of that", "networks", network)
			}
			free := netip.PrefixFrom(netip.AddrFrom4([4]byte{172, 30, byte(i), 0}), 24)
			if !slices.ContainsFunc(slices.Collect(maps.Values(subnets)), free.Overlaps) {
				subnet, subnets[network] = free, free
			}
		}
		if assigned[network], err = r.number(model, network, subnet, members); err != nil {
			return nil, err
		}
	}
	return assigned, nil
}

func (r *reader) declaredSubnets(model *types.Project) (map[string]netip.Prefix, error) {
	subnets := map[string]netip.Prefix{}
	for _, name := range model.NetworkNames() {
		network := model.Networks[name]
		if bool(network.External) || network.Driver != "" && network.Driver != "bridge" || network.EnableIPv6 != nil && *network.EnableIPv6 || len(network.Ipam.Config) > 1 {
			return nil, r.needs("a network that is not a bridge of its own with one IPv4 subnet", "networks", name)
		}
		if len(network.Ipam.Config) == 0 || network.Ipam.Config[0].Subnet == "" {
			continue
		}
		subnet, err := netip.ParsePrefix(network.Ipam.Config[0].Subnet)
		if err != nil || !subnet.Addr().Is4() || slices.ContainsFunc(slices.Collect(maps.Values(subnets)), subnet.Overlaps) {
			return nil, fmt.Errorf("%s: the subnet of network %s is not an IPv4 range of its own", r.where("networks", name, "ipam"), name)
		}
		subnets[name] = subnet.Masked()
	}
	return subnets, nil
}

// number gives a network's members the addresses that they ask for, and the rest the first free ones after the gateway's.
func (r *reader) number(model *types.Project, network string, subnet netip.Prefix, members []string) (map[string]netip.Prefix, error) {
	numbered, taken := map[string]netip.Prefix{}, map[netip.Addr]bool{}
	for _, isFixed := range []bool{true, false} {
		for _, name := range members {
			wanted := cmp.Or(model.Services[name].Networks[network], new(types.ServiceNetworkConfig)).Ipv4Address
			if isFixed != (wanted != "") {
				continue
			}
			address, _ := netip.ParseAddr(wanted) // No subnet has one that is not valid.
			if !isFixed {
				for address = subnet.Addr().Next().Next(); taken[address]; {
					address = address.Next()
				}
			}
			if !subnet.Contains(address) || taken[address] {
				return nil, fmt.Errorf("%s: network %s (%s) has no free address %s for service %s", r.where("services", name, "networks"), network, subnet, wanted, name)
			}
			numbered[name], taken[address] = netip.PrefixFrom(address, subnet.Bits()), true
		}
	}
	return numbered, nil
}

// hosts returns the names that a service can look up: its extra_hosts, and those of the services on its networks.
func hosts(model *types.Project, s types.ServiceConfig, assigned addresses) (hosts []compose.Host) {
	for _, name := range slices.Sorted(maps.Keys(s.ExtraHosts)) {
		for _, address := range s.ExtraHosts[name] {
			if _, err := netip.ParseAddr(address); err == nil { // "host-gateway" leads to the host, which no sandbox reaches.
				hosts = append(hosts, compose.Host{Address: address, Names: []string{name}})
			}
		}
	}
	isConnected := false
	for _, network := range slices.Sorted(maps.Keys(s.Networks)) {
		for _, name := range slices.Sorted(maps.Keys(assigned[network])) {
			names := namesOf(model.Services[name], network)
			for _, link := range s.Links {
				if linked, alias, ok := strings.Cut(link, ":"); ok && linked == name {
					names = append(names, alias)
				}
			}
			hosts, isConnected = append(hosts, compose.Host{Address: assigned[network][name].Addr().String(), Names: names}), true
		}
	}
	if !isConnected {
		hosts = append(hosts, compose.Host{Address: "127.0.0.1", Names: namesOf(s, "default")})
	}
	return hosts
}

func namesOf(s types.ServiceConfig, network string) (names []string) {
	all := []string{s.Hostname, s.Name, s.ContainerName}
	if s.Hostname != "" && s.DomainName != "" {
		all = slices.Insert(all, 0, s.Hostname+"."+s.DomainName)
	}
	if attached := s.Networks[network]; attached != nil {
		all = append(all, attached.Aliases...)
	}
	for _, name := range all {
		if name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func resolver(s types.ServiceConfig) (text string) {
	for _, server := range s.DNS {
		text += "nameserver " + server + "\n"
	}
	if len(s.DNSSearch) > 0 {
		text += "search " + strings.Join(s.DNSSearch, " ") + "\n"
	}
	if len(s.DNSOpts) > 0 {
		text += "options " + strings.Join(s.DNSOpts, " ") + "\n"
	}
	return text
}
