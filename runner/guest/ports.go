package guest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"time"

	"golang.org/x/net/netutil"

	"github.com/reprise/reprise/runner/internal/wire"
)

// maxRelays bounds the connections that a port relays at once; more wait their turn.
const maxRelays = 256

// listen relays the connections to a loopback port to the host, which decides what they reach.
func (g *guest) listen(request wire.Port) error {
	return g.listenWith(request.Port, func(conn net.Conn) { g.serveProxy(conn, request, member{root: "/"}) })
}

// listenWith opens a port of the sandbox's loopback for good, unless it is open.
func (g *guest) listenWith(port int, serve func(net.Conn)) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.listeners[port] != nil {
		return nil
	}
	return g.inside(func() error {
		listener, err := openPort(port, serve)
		if err == nil {
			g.listeners[port] = listener
		}
		return err
	})
}

// relayPort opens a port in this thread's network namespace, which is that of clients, and relays until the listener is closed.
func (g *guest) relayPort(request wire.Port, clients member) (net.Listener, error) {
	return openPort(request.Port, func(conn net.Conn) { g.serveProxy(conn, request, clients) })
}

// openPort serves each connection in a goroutine of its own, until the listener is closed.
func openPort(port int, serve func(net.Conn)) (net.Listener, error) {
	socket, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return nil, err
	}
	listener := netutil.LimitListener(socket, maxRelays)
	go func() {
		for {
			conn, err := listener.Accept()
			if err == nil {
				go serve(conn)
			} else if errors.Is(err, net.ErrClosed) {
				return
			} else {
				time.Sleep(time.Second)
			}
		}
	}()
	return listener, nil
}

// dial connects a stream of the host's to a port.
func (g *guest) dial(stream *stream, request wire.Port) {
	var conn net.Conn
	err := g.inside(func() error {
		address, err := lookUpHost(request.Host)
		if err != nil {
			return err
		}
		// Only a server whose backlog is full, or an address that no service has, makes this wait.
		conn, err = net.DialTimeout("tcp4", fmt.Sprint(address, ":", request.Port), 10*time.Second)
		return err
	})
	reply(stream, wire.Response{}, err)
	if err == nil {
		splice(conn, stream)
		_ = conn.Close()
	}
}

// lookUpHost returns a host's IPv4 address, going by /etc/hosts alone. "" is the loopback.
func lookUpHost(host string) (netip.Addr, error) {
	if address, err := netip.ParseAddr(cmp.Or(host, "127.0.0.1")); err == nil {
		return address, nil
	}
	for _, address := range listedAddresses("/", host) {
		if address.Is4() {
			return address, nil
		}
	}
	if host == "localhost" {
		return lookUpHost("")
	}
	return netip.Addr{}, fmt.Errorf("%s is not in the sandbox's /etc/hosts: %w", host, fs.ErrNotExist)
}

// splice copies in both directions until the host closes the stream, or the connection fails.
func splice(conn net.Conn, stream io.ReadWriteCloser) {
	go func() {
		_, _ = io.Copy(stream, conn)
		_ = stream.Close()
	}()
	_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, stream, make([]byte, 256<<10))
}
