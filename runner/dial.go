package runner

import (
	"context"
	"net"

	"github.com/reprise/reprise/runner/internal/wire"
)

// DialHost is Dial for any host that the policy can reach without the proxy: an IPv4 address, or a name in the
// sandbox's /etc/hosts, such as a service's. The error is fs.ErrNotExist for any other name.
func (s *Sandbox) DialHost(ctx context.Context, host string, port int) (net.Conn, error) {
	a, err := s.exchange(ctx, exchange{request: wire.Request{Dial: &wire.Port{Host: host, Port: port}}})
	if err != nil {
		return nil, err
	}
	return dialed{a.conn}, nil
}
