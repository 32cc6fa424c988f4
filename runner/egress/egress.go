// Package egress is the proxy on the host through which a sandbox reaches what it is allowed to.
//
// It carries HTTP and TLS and nothing else. A tunnel must begin with a TLS greeting that names the
// tunnel's host, or hold plain HTTP requests to that host. TLS is passed on unread, except to the
// host of a secret: there the proxy ends it, puts the secret in and takes it out of the response. It
// also ends all TLS of a session that has recorded downloads, to answer from them and to add to them.
package egress

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/reprise/reprise/internal/redact"
)

const (
	// connectTimeout limits a lookup, a dial and a handshake, each.
	connectTimeout = 30 * time.Second
	maxHeaderBytes = 64 << 10
	// maxConnections is how many connections a session serves at once. More are closed.
	maxConnections = 512
)

// Config sets up a Proxy. The limits hold for each Session apart, and a zero value means the default.
type Config struct {
	Secrets []Secret
	// Downloads says that sessions may have recorded downloads.
	Downloads bool

	// MaxBytes limits what is sent and received together. The default is 16 GiB.
	MaxBytes int64
	// BytesPerSecond slows transfers. By default nothing does.
	BytesPerSecond int64
	// AttemptsPerSecond slows requests and tunnels, allowed or not. The default is 100.
	AttemptsPerSecond int

	// Lookup and Dial default to the host's resolver and to TCP.
	Lookup func(ctx context.Context, host string) ([]netip.Addr, error)
	Dial   func(ctx context.Context, address netip.AddrPort) (net.Conn, error)
	// RootCAs verifies the hosts whose TLS the proxy ends. The default is the host's own list.
	RootCAs *x509.CertPool
}

// Proxy serves the sandboxes of one run. It holds nothing to close, and is safe for concurrent use.
type Proxy struct {
	config Config
	own    []netip.Addr
	// authority is nil if there are neither secrets nor downloads, and scrubber if there are no secrets.
	authority *authority
	scrubber  *redact.Redactor
}

// New returns a Proxy. For secrets and downloads it makes a certificate authority, whose key is never stored.
func New(config Config) (*Proxy, error) {
	if config.MaxBytes < 0 || config.BytesPerSecond < 0 || config.AttemptsPerSecond < 0 {
		return nil, errors.New("a network limit cannot be negative")
	}
	config.Secrets = slices.Clone(config.Secrets)
	config.MaxBytes = cmp.Or(config.MaxBytes, 16<<30)
	config.AttemptsPerSecond = cmp.Or(config.AttemptsPerSecond, 100)
	if config.Lookup == nil {
		config.Lookup = func(ctx context.Context, host string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		}
	}
	if config.Dial == nil {
		config.Dial = func(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address.String())
		}
	}
	own, err := ownAddresses()
	if err != nil {
		return nil, fmt.Errorf("list the host's own addresses: %w", err)
	}
	p := &Proxy{config: config, own: own}
	if len(config.Secrets) == 0 && !config.Downloads {
		return p, nil
	}
	if slices.ContainsFunc(config.Secrets, func(s Secret) bool { return s.values == nil }) {
		return nil, errors.New("a secret must come from ParseSecret")
	}
	p.scrubber = newScrubber(config.Secrets)
	if p.authority, err = newAuthority(); err != nil {
		return nil, fmt.Errorf("make the run's certificate authority: %w", err)
	}
	return p, nil
}

// CACert returns, as PEM, the certificate that a guest must trust where the proxy ends TLS. It is nil
// if the proxy never does, and differs from one Proxy to the next.
func (p *Proxy) CACert() []byte {
	if p.authority == nil {
		return nil
	}
	return slices.Clone(p.authority.pem)
}

// Serve speaks the HTTP proxy protocol on one connection from a guest, which must support deadlines.
// It returns when the connection or ctx ends, having closed it and made its last call to the session.
func (p *Proxy) Serve(ctx context.Context, conn net.Conn, session *Session) {
	conn = &stream{Conn: conn}
	defer func() { _ = conn.Close() }()
	if session == nil || session.proxy != p {
		return
	}
	defer session.connections.Add(-1)
	if session.connections.Add(1) > maxConnections {
		if session.attempts.Allow() {
			session.deny("", fmt.Sprintf("more than %d connections are open", maxConnections))
		}
		return
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	g := newGuest(ctx, session)
	defer g.close()
	serveHTTP(ctx, conn, g.proxyRequest)
}
