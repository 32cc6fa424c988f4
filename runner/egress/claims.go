package egress

import (
	"context"
	"slices"
)

// Claims reports whether the session is meant to reach a host: a rule names it, or something is recorded
// for it. A rule for all public hosts names none. Port 0 stands for any.
func (s *Session) Claims(ctx context.Context, host string, port uint16) bool {
	t, err := parseHost(host, port)
	if err != nil {
		return false
	}
	wanted := t.rule()
	named := slices.ContainsFunc(s.rules.list, func(have rule) bool {
		if port == 0 {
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

// Reaches reports whether the rules allow a host, and it has an address at which it may be dialled.
func (s *Session) Reaches(ctx context.Context, host string, port uint16) bool {
	t, err := parseHost(host, port)
	if err == nil {
		_, err = s.route(ctx, t)
	}
	return err == nil
}
