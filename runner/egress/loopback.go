package egress

import (
	"context"
	"slices"
)

// Direct reports whether the session has no use for a host on any port: no rule names it, and nothing is
// recorded for it. If that is a name of the loopback interface, it can then only mean the guest's own.
func (s *Session) Direct(ctx context.Context, host string) bool {
	t, err := parseHost(host, 0)
	return err != nil || !s.claims(ctx, t)
}

// claims reports whether a rule other than one for all public hosts allows the target, or the set has
// entries for it. Port 0 stands for any.
func (s *Session) claims(ctx context.Context, t target) bool {
	wanted := t.rule()
	named := slices.ContainsFunc(s.rules.list, func(have rule) bool {
		if t.port == 0 {
			have.port = 0
		}
		return have.name != "*" && have.holds(wanted) && (!isSpecial(wanted.addresses) || isSpecial(have.addresses))
	})
	if named {
		return true
	}
	recorded, err := s.hasRecorded(ctx, t)
	return recorded || err != nil
}
