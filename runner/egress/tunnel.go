package egress

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"time"
)

const tlsHandshakeRecord = 22

// connect serves a CONNECT request. Nothing is dialled until the guest has shown what it speaks.
func (g *guest) connect(w http.ResponseWriter, t target) {
	recorded, err := g.session.hasRecorded(g.ctx, t)
	if err != nil {
		g.answer(w, t.String(), errUnusableSet)
		return
	}
	var route []netip.AddrPort
	if !recorded { // A recorded host is not even looked up, until a request has to be sent to it.
		if route = g.admit(w, t, "CONNECT", true); route == nil {
			return
		}
	}
	raw, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		g.refuse(w, t.String(), "CONNECT", err)
		return
	}
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	source := bufio.NewReader(io.MultiReader(bytes.NewReader(early), raw))
	conn := &replayConn{raw, source}
	_ = conn.SetDeadline(time.Now().Add(connectTimeout))
	_, _ = io.WriteString(conn, "HTTP/1.1 200 Connection established\r\n\r\n") // If this fails, so does the read.
	first, err := source.Peek(1)
	switch {
	case err != nil:
		err = errors.New("nothing was sent into the tunnel")
	case first[0] == tlsHandshakeRecord:
		err = g.tunnelTLS(conn, t, route)
	case looksLikeHTTP(source):
		g.serveInside(conn, t, "http")
	default:
		err = errors.New("the tunnel carries neither TLS nor HTTP")
	}
	if err != nil {
		g.session.deny(t.String(), err.Error()+": CONNECT")
	}
}

var requestStart = regexp.MustCompile(`^[A-Z]+ (/|https?:)`)

// looksLikeHTTP only chooses the reason for a denial: what passes is parsed in full.
func looksLikeHTTP(source *bufio.Reader) bool {
	start, _ := source.Peek(len("GET / HTTP/1.0\r\n"))
	return requestStart.Match(start)
}

// tunnelTLS returns an error if it denied the tunnel.
func (g *guest) tunnelTLS(conn *replayConn, t target, route []netip.AddrPort) error {
	name, speaksHTTP1, err := conn.peekGreeting()
	if err != nil {
		return err
	}
	// A client that connects to an address sends no name.
	if named, _ := parseHost(name, t.port); named != t && (name != "" || !t.address.IsValid()) {
		return fmt.Errorf("the TLS name %q is not the tunnel's host", name)
	}
	s := g.session
	if s.proxy.guardsSecret(t) || s.downloads.Set != nil && speaksHTTP1 {
		return g.endTLS(conn, t)
	}
	if route == nil {
		if route, err = s.route(g.ctx, t); err != nil {
			return err
		}
	}
	if s.downloads.Record {
		s.unrecorded(t, "CONNECT", "the client does not speak HTTP/1.1")
	}
	end, err := g.begin(t, "CONNECT", true) // Any request may be inside.
	if err != nil {
		return err
	}
	_ = conn.SetDeadline(time.Time{})
	upstream, err := g.dial(route)
	if err != nil {
		end("", Unreached, err)
		return nil
	}
	relay(g.ctx, conn, upstream)
	end("closed", NoOutage, nil)
	return nil
}

// endTLS stands in for the target, and serves the requests inside the tunnel.
func (g *guest) endTLS(conn net.Conn, t target) error {
	leaf, err := g.session.proxy.authority.certificate(t)
	if err != nil {
		return err
	}
	inner := tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{*leaf}, NextProtos: []string{"http/1.1", "http/1.0"}})
	if err := inner.HandshakeContext(g.ctx); err != nil {
		return fmt.Errorf("TLS failed; the client must trust the run's certificate authority (%w)", err)
	}
	g.serveInside(inner, t, "https")
	return nil
}

// serveInside serves the HTTP requests in a tunnel. Each is an attempt of its own.
func (g *guest) serveInside(conn net.Conn, t target, scheme string) {
	_ = conn.SetDeadline(time.Time{})
	serveHTTP(g.ctx, conn, func(w http.ResponseWriter, r *http.Request) {
		g.pace()
		if named, _ := parseTarget(r.Host, t.port); named != t {
			g.refuse(w, t.String(), describe(r), fmt.Errorf("the Host header %q is not the tunnel's host", r.Host))
		} else if r.Method == http.MethodConnect {
			g.refuse(w, t.String(), describe(r), errors.New("a tunnel cannot hold another"))
		} else {
			g.serve(w, r, t, scheme)
		}
	})
}

// relay copies both ways until the target stops sending, and closes both connections. A guest that
// has stopped sending may still be waiting for its response, so it is given a while.
func relay(ctx context.Context, guest, upstream net.Conn) {
	defer context.AfterFunc(ctx, func() { _ = upstream.Close() })()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		if _, err := io.Copy(upstream, guest); err != nil {
			_ = upstream.Close()
		} else if half, ok := upstream.(*meteredConn).Conn.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
		_ = upstream.SetReadDeadline(time.Now().Add(time.Minute))
	}()
	_, _ = io.CopyBuffer(guest, upstream, make([]byte, chunk))
	_ = guest.Close()
	_ = upstream.Close()
	<-sent
}

// replayConn is a connection from which something has been read already.
type replayConn struct {
	net.Conn
	source io.Reader
}

func (c *replayConn) Read(p []byte) (int, error) { return c.source.Read(p) }

// peekGreeting returns the name in the TLS greeting, and whether the protocols that it offers leave room for
// HTTP/1. It leaves the greeting to be read again.
func (c *replayConn) peekGreeting() (_ string, speaksHTTP1 bool, _ error) {
	var seen bytes.Buffer
	var name *string
	listener := mutedConn{&replayConn{c.Conn, io.TeeReader(io.LimitReader(c.source, maxHeaderBytes), &seen)}}
	_ = tls.Server(listener, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		name = &hello.ServerName
		offered := hello.SupportedProtos
		speaksHTTP1 = len(offered) == 0 || slices.Contains(offered, "http/1.1") || slices.Contains(offered, "http/1.0")
		return nil, io.EOF // That is all that we wanted.
	}}).Handshake()
	if name == nil {
		return "", false, errors.New("the TLS greeting is malformed")
	}
	c.source = io.MultiReader(&seen, c.source)
	return *name, speaksHTTP1, nil
}

// mutedConn drops what is written to it.
type mutedConn struct{ net.Conn }

func (mutedConn) Write(p []byte) (int, error) { return len(p), nil }
