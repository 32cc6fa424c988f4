package egress

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Rules is a list of what may be reached. The zero value allows nothing.
type Rules struct {
	list []rule
}

// rule is a set of hosts and ports. It has either a name or addresses.
type rule struct {
	// name is a host, "*." and a domain, or "*".
	name      string
	addresses netip.Prefix
	// port is 0 for any.
	port uint16
}

// ParseRules reads rules, each of which is one of these, with an optional :PORT (else any port):
//
//	example.com      that host
//	*.example.com    any host below that domain, but not the domain itself
//	*                any public host; ":443" is short for "*:443"
//	192.0.2.7        that address; IPv6 goes in brackets before a port
//	10.1.0.0/16      those addresses
//
// Loopback, private and other special addresses are reached only if a rule gives them as an address
// or as a range that is wholly special. A name that resolves to one needs that rule as well.
func ParseRules(texts []string) (Rules, error) {
	var rules Rules
	for _, text := range texts {
		r, err := parseRule(text)
		if err != nil {
			return Rules{}, fmt.Errorf("network rule %q: %w", text, err)
		}
		rules.list = append(rules.list, r)
	}
	return rules, nil
}

func parseRule(text string) (rule, error) {
	if strings.Contains(text, "://") {
		return rule{}, errors.New("give a host, such as example.com:443, not a URL")
	}
	host, port, err := splitPort(strings.TrimSpace(text))
	if err != nil {
		return rule{}, err
	}
	switch domain, wild := strings.CutPrefix(host, "*."); {
	case host == "*", host == "" && port != 0:
		return rule{name: "*", port: port}, nil
	case wild:
		name, err := parseName(domain)
		return rule{name: "*." + name, port: port}, err
	case strings.Contains(host, "/"):
		prefix, err := netip.ParsePrefix(host)
		if err != nil || prefix.Addr().Is4In6() {
			return rule{}, errors.New("it is not a range such as 10.1.0.0/16, and a host cannot have a path")
		}
		if prefix != prefix.Masked() {
			return rule{}, fmt.Errorf("the range has bits set after its prefix: use %v or %v", prefix.Masked(), prefix.Addr())
		}
		return rule{addresses: prefix, port: port}, nil
	}
	t, err := parseHost(host, port)
	return t.rule(), err
}

// splitPort returns port 0 if the text has none.
func splitPort(text string) (host string, port uint16, err error) {
	if inner, found := strings.CutPrefix(text, "["); found && strings.HasSuffix(inner, "]") {
		return strings.TrimSuffix(inner, "]"), 0, nil
	}
	if !strings.HasPrefix(text, "[") && strings.Count(text, ":") != 1 {
		return text, 0, nil
	}
	host, digits, err := net.SplitHostPort(text)
	if err != nil {
		return "", 0, errors.New("it is not HOST or HOST:PORT")
	}
	number, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || number == 0 {
		return "", 0, errors.New("the port must be a number from 1 to 65535")
	}
	return host, uint16(number), nil
}

var (
	hostName = regexp.MustCompile(`^([A-Za-z0-9_]([A-Za-z0-9_-]{0,61}[A-Za-z0-9_])?\.)*[A-Za-z0-9]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?$`)
	// Some resolvers take a name that ends in a number, such as 127.1 or 0x7f000001, for an address.
	numericEnd = regexp.MustCompile(`(?i)(^|\.)([0-9]+|0x[0-9a-f]*)$`)
)

func parseName(text string) (string, error) {
	text = strings.TrimSuffix(text, ".")
	if len(text) > 253 || !hostName.MatchString(text) || numericEnd.MatchString(text) {
		return "", errors.New("it is neither an ASCII host name nor an IP address")
	}
	return strings.ToLower(text), nil
}

// target is one host and port, in their one spelling.
type target struct {
	// host is a name, or else the text of address.
	host    string
	address netip.Addr
	port    uint16
}

// parseTarget reads HOST or HOST:PORT.
func parseTarget(text string, defaultPort uint16) (target, error) {
	host, port, err := splitPort(text)
	if err != nil {
		return target{}, err
	}
	return parseHost(host, cmp.Or(port, defaultPort))
}

func parseHost(host string, port uint16) (target, error) {
	if address, err := netip.ParseAddr(host); err == nil && address.Zone() == "" {
		return target{address.Unmap().String(), address.Unmap(), port}, nil
	}
	name, err := parseName(host)
	return target{host: name, port: port}, err
}

func (t target) String() string { return net.JoinHostPort(t.host, strconv.Itoa(int(t.port))) }

var defaultPorts = map[string]uint16{"http": 80, "https": 443}

// hostHeader is String without the scheme's default port.
func (t target) hostHeader(scheme string) string {
	return strings.TrimSuffix(t.String(), fmt.Sprint(":", defaultPorts[scheme]))
}

// rule returns the rule that holds the target alone.
func (t target) rule() rule {
	if t.address.IsValid() {
		return rule{addresses: netip.PrefixFrom(t.address, t.address.BitLen()), port: t.port}
	}
	return rule{name: t.host, port: t.port}
}

// holds reports whether other is a subset of r. It knows nothing of special addresses.
func (r rule) holds(other rule) bool {
	switch {
	case r.port != 0 && r.port != other.port:
		return false
	case r.name == "*":
		return true
	case r.addresses.IsValid():
		return within(other.addresses, r.addresses)
	case strings.HasPrefix(r.name, "*."):
		return strings.HasSuffix(other.name, r.name[1:])
	}
	return r.name == other.name
}

func within(inner, outer netip.Prefix) bool {
	return inner.Bits() >= outer.Bits() && outer.Contains(inner.Addr())
}

func (r Rules) allow(t target) bool {
	wanted := t.rule()
	return slices.ContainsFunc(r.list, func(have rule) bool { return have.holds(wanted) })
}

// Covers reports whether the rules grant a task's wish, which is written like a rule. A wish that
// names no port is granted by a rule for any one port. A malformed wish is never granted.
func (r Rules) Covers(wish string) bool {
	wanted, err := parseRule(wish)
	return err == nil && slices.ContainsFunc(r.list, func(have rule) bool {
		if wanted.port == 0 {
			have.port = 0
		}
		return have.holds(wanted) && (!isSpecial(wanted.addresses) || isSpecial(have.addresses))
	})
}
