package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"
)

// guest is the state of one connection from a guest, which makes one attempt at a time. Its
// connections to targets are its own, so that nothing passes between sandboxes.
type guest struct {
	ctx       context.Context
	cancel    context.CancelFunc
	session   *Session
	meter     meter
	transport *http.Transport
}

// routeKey is the context key of the checked addresses of a request's target.
type routeKey struct{}

func newGuest(ctx context.Context, session *Session) *guest {
	g := &guest{session: session}
	g.ctx, g.cancel = context.WithCancel(ctx)
	g.transport = &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			route, _ := ctx.Value(routeKey{}).([]netip.AddrPort)
			return g.dial(route)
		},
		TLSClientConfig:        &tls.Config{RootCAs: session.proxy.config.RootCAs},
		TLSHandshakeTimeout:    connectTimeout,
		DisableCompression:     true,
		MaxIdleConns:           4,
		MaxResponseHeaderBytes: 4 * maxHeaderBytes,
	}
	return g
}

func (g *guest) close() {
	g.cancel()
	g.transport.CloseIdleConnections()
}

// dial is the only way to a target.
func (g *guest) dial(route []netip.AddrPort) (net.Conn, error) {
	err := errors.New("no address was checked")
	for i, address := range route {
		timeout := connectTimeout
		if i < len(route)-1 {
			timeout = 3 * time.Second // Another may answer.
		}
		ctx, cancel := context.WithTimeout(g.ctx, timeout)
		var conn net.Conn
		conn, err = g.session.proxy.config.Dial(ctx, address)
		cancel()
		if err == nil {
			return &meteredConn{Conn: conn, ctx: g.ctx, session: g.session, meter: &g.meter}, nil
		}
	}
	return nil, err
}

const errUnlogged = denial("the attempt could not be recorded")

// begin records that an attempt goes ahead, and returns the function that records its end.
func (g *guest) begin(t target, what string, effect bool) (end func(outcome string, outage Outage, err error), err error) {
	if g.session.report(Attempt{Target: t.String(), Allowed: true, Detail: what, Request: what, Effect: effect}) != nil {
		return nil, errUnlogged
	}
	return func(outcome string, outage Outage, err error) {
		if g.meter.cut.Swap(false) {
			err = g.session.overBudget()
		}
		if err != nil {
			outcome = err.Error()
		}
		denied := errors.As(err, new(denial))
		if denied || g.ctx.Err() != nil {
			outage = NoOutage
		}
		_ = g.session.report(Attempt{ // Nothing is left to stop.
			Target: t.String(), Allowed: !denied, Detail: outcome + ": " + what, Request: what, Outage: outage,
			Effect: effect, Done: true, Sent: g.meter.sent.Swap(0), Received: g.meter.received.Swap(0),
		})
	}, nil
}

// admit returns the checked addresses of a target. If there are none it has recorded the attempt
// and answered the guest.
func (g *guest) admit(w http.ResponseWriter, t target, what string, effect bool) []netip.AddrPort {
	route, err := g.session.route(g.ctx, t)
	if errors.As(err, new(denial)) {
		g.refuse(w, t.String(), what, err)
	} else if err != nil {
		if end, unrecorded := g.begin(t, what, effect); unrecorded == nil {
			end("", Unreached, err)
		}
		g.answer(w, t.String(), err)
	}
	return route
}

func (g *guest) refuse(w http.ResponseWriter, target, what string, why error) {
	g.session.deny(target, why.Error()+": "+what)
	g.answer(w, target, denial(why.Error()))
}

// answer tells the guest why its attempt came to nothing.
func (g *guest) answer(w http.ResponseWriter, target string, err error) {
	status, verb := http.StatusBadGateway, "could not reach"
	if errors.As(err, new(denial)) {
		status, verb = http.StatusForbidden, "denied"
	}
	http.Error(w, g.session.printable(fmt.Sprintf("the sandbox's proxy %s %s: %v", verb, target, err)), status)
}

// proxyRequest serves a request that is addressed to the proxy.
func (g *guest) proxyRequest(w http.ResponseWriter, r *http.Request) {
	g.pace()
	defaultPort := defaultPorts[r.URL.Scheme]
	t, err := parseTarget(r.URL.Host, defaultPort)
	switch {
	case r.Method != http.MethodConnect && defaultPort == 0:
		g.refuse(w, r.Host, describe(r), errors.New("it is not a proxy request for an HTTP URL"))
	case err != nil || t.port == 0:
		g.refuse(w, r.URL.Host, describe(r), errors.New("the host or port is malformed"))
	case r.Method == http.MethodConnect:
		g.connect(w, t)
	default:
		g.serve(w, r, t, r.URL.Scheme)
	}
}

// serve answers a request for a target.
func (g *guest) serve(w http.ResponseWriter, r *http.Request, t target, scheme string) {
	if g.session.downloads.Set != nil {
		g.serveDownload(w, r, t, scheme)
	} else {
		g.forward(w, r, t, scheme, hasEffect(r), nil)
	}
}

// pace waits for the session's next attempt, and drops the connection if the session ends first.
func (g *guest) pace() {
	if g.session.attempts.Wait(g.ctx) != nil {
		panic(http.ErrAbortHandler)
	}
}

// describe leaves out the query, which often holds credentials.
func describe(r *http.Request) string {
	if path := r.URL.EscapedPath(); path != "" {
		return r.Method + " " + path
	}
	return r.Method
}

// hasEffect reports whether repeating a request could change something at its target.
func hasEffect(r *http.Request) bool {
	safe := r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions
	return !safe || r.Header.Get("Upgrade") != ""
}

// serveHTTP serves HTTP/1 on one connection, until it is closed and no handler runs.
func serveHTTP(ctx context.Context, conn net.Conn, handler http.HandlerFunc) {
	var running sync.WaitGroup
	listener := &oneConn{conn: conn, address: conn.LocalAddr(), done: make(chan struct{})}
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			running.Add(1)
			defer running.Done()
			handler(w, r)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed || state == http.StateHijacked {
				close(listener.done)
			}
		},
		BaseContext:                  func(net.Listener) context.Context { return ctx },
		ErrorLog:                     log.New(io.Discard, "", 0),
		MaxHeaderBytes:               maxHeaderBytes,
		ReadHeaderTimeout:            time.Minute,
		IdleTimeout:                  5 * time.Minute,
		DisableGeneralOptionsHandler: true,
	}
	_ = server.Serve(listener) // It always ends with the listener's error.
	running.Wait()
}

// oneConn is a listener that yields one connection, and fails once the server is done with it.
type oneConn struct {
	conn    net.Conn
	address net.Addr
	done    chan struct{}
}

func (l *oneConn) Accept() (net.Conn, error) {
	if conn := l.conn; conn != nil {
		l.conn = nil
		return conn, nil
	}
	<-l.done
	return nil, net.ErrClosed
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.address }
