package runner

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sync/semaphore"

	"github.com/reprise/reprise/runner/internal/wire"
	"github.com/reprise/reprise/snapshots"
)

const (
	// The proxy's ports on the guest's loopback, above the range that the kernel hands out.
	policyPort, verifierPort = 63128, 63129
	// maxConnections bounds what one sandbox can make the host hold open.
	maxConnections = 1024
)

// Network is a cell's only way out: an HTTP proxy on the host.
type Network struct {
	// Serve handles one connection from the guest. Its context ends at Disconnect, or with the sandbox.
	Serve func(ctx context.Context, conn net.Conn)
	// CA, if set, is a PEM certificate for the cell to trust beside the image's own.
	CA []byte
	// Claims, if set, reports whether Serve is to get the requests for a target that leads into the sandbox. The
	// others go to the sandbox's own server. Serve also gets those for a loopback address at which there is none.
	Claims func(ctx context.Context, target LocalTarget) bool
	// Env holds more variables for the cell, such as the placeholders of secrets.
	Env []string
	// Recording, if set, describes the recorded downloads that Serve answers from. apt is then told to take
	// indexes that have expired.
	Recording snapshots.Recording
	// Grants tells what Serve allows from what another Network's does.
	Grants string
	// Trouble, if set, returns what has gone wrong since its last call: the targets that Serve has denied,
	// and an error for one that it allowed and that did not answer.
	Trouble func() (denied []string, outage error)
}

func (n *Network) grants() string {
	if n == nil {
		return ""
	}
	return n.Grants
}

func (n *Network) trouble() (denied []string, outage error) {
	if n == nil || n.Trouble == nil {
		return nil, nil
	}
	return n.Trouble()
}

// recording is Recording, of a network that may be nil.
func (n *Network) recording() snapshots.Recording {
	if n == nil {
		return snapshots.Recording{}
	}
	return n.Recording
}

// Connect gives the cell's later commands a network, with the usual variables set. The verifier's
// takes a password, since the policy's processes share its loopback. A nil network does nothing.
func (c *Cell) Connect(ctx context.Context, network *Network) error {
	if network == nil {
		return nil
	}
	s, port, credentials := c.sandbox, policyPort, ""
	life, disconnect := context.WithCancel(s.life)
	c.mu.Lock()
	c.disconnect = disconnect
	c.mu.Unlock()
	serve := func(conn net.Conn) {
		if life.Err() == nil {
			network.serve(life, conn)
		}
	}
	if c.name == verifierCell {
		secret := "verifier:" + rand.Text()
		port, credentials, serve = verifierPort, secret+"@", requirePassword(secret, serve)
	}
	s.mu.Lock()
	s.networks[port] = serve
	s.mu.Unlock()
	if _, err := s.exchange(ctx, exchange{request: wire.Request{Listen: &wire.Port{Port: port}}}); err != nil {
		return err
	}
	proxy, direct := fmt.Sprintf("http://%s127.0.0.1:%d", credentials, port), network.directHosts(ctx)
	env := append([]string{
		"http_proxy=" + proxy, "https_proxy=" + proxy, "HTTP_PROXY=" + proxy, "HTTPS_PROXY=" + proxy,
		"no_proxy=" + direct, "NO_PROXY=" + direct,
	}, network.Env...)
	trusting, err := c.trust(ctx, network)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.env = append(env, trusting...)
	return err
}

// Disconnect cuts the connections of the cell's network, and refuses new ones.
func (c *Cell) Disconnect() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.disconnect()
}

// Dial connects to a TCP port of 127.0.0.1 in the sandbox. The context bounds only the connecting. The
// caller closes the connection.
func (s *Sandbox) Dial(ctx context.Context, port int) (net.Conn, error) {
	a, err := s.exchange(ctx, exchange{request: wire.Request{Dial: &wire.Port{Port: port}}})
	if err != nil {
		return nil, err
	}
	return dialed{a.conn}, nil
}

// dialed is a stream whose Close also ends a Read, as a net.Conn's must.
type dialed struct{ net.Conn }

func (d dialed) Close() error { return errors.Join(d.SetDeadline(time.Now()), d.Conn.Close()) }

// relay hands the streams that the guest opens to their networks, until the session ends.
func (s *Sandbox) relay(session *yamux.Session) {
	slots := semaphore.NewWeighted(maxConnections)
	for {
		stream, err := session.Accept()
		if err != nil {
			return
		}
		if !slots.TryAcquire(1) {
			_ = stream.Close()
			continue
		}
		s.relays.Go(func() {
			defer slots.Release(1)
			defer func() { _ = stream.Close() }()
			var origin wire.Port
			if wire.Receive(stream, &origin, 100) != nil {
				return
			}
			s.mu.Lock()
			serve := s.networks[origin.Port]
			s.mu.Unlock()
			if serve != nil {
				serve(stream)
			}
		})
	}
}

// requirePassword passes on only the connections whose first request has the proxy's password.
func requirePassword(secret string, serve func(net.Conn)) func(net.Conn) {
	want := base64.StdEncoding.EncodeToString([]byte(secret))
	return func(conn net.Conn) {
		_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
		var read bytes.Buffer
		lines := bufio.NewScanner(io.TeeReader(io.LimitReader(conn, 64<<10), &read))
		for lines.Scan() && lines.Text() != "" {
			name, value, _ := strings.Cut(lines.Text(), ":")
			if strings.EqualFold(name, "Proxy-Authorization") && strings.HasSuffix(value, " "+want) {
				_ = conn.SetReadDeadline(time.Time{})
				serve(replayed{conn, io.MultiReader(&read, conn)})
				return
			}
		}
		_, _ = io.WriteString(conn, "HTTP/1.1 407 Proxy Authentication Required\r\n"+
			"Proxy-Authenticate: Basic realm=\"verifier\"\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
	}
}

// replayed is a connection that reads again what was read from it already.
type replayed struct {
	net.Conn
	r io.Reader
}

func (r replayed) Read(p []byte) (int, error) { return r.r.Read(p) }
