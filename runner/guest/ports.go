package guest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/net/netutil"

	"github.com/reprise/reprise/runner/internal/wire"
)

// maxRelays bounds the connections that a port relays at once; more wait their turn.
const maxRelays = 64

// listen relays the connections to a loopback port to the host, which decides what they reach.
func (g *guest) listen(request wire.Port) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.listeners[request.Port] != nil {
		return nil
	}
	var listener net.Listener
	if err := g.inside(func() (err error) {
		listener, err = net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: request.Port})
		return err
	}); err != nil {
		return err
	}
	listener = netutil.LimitListener(listener, maxRelays)
	g.listeners[request.Port] = listener
	go func() {
		for {
			conn, err := listener.Accept()
			if err == nil {
				go g.relay(conn, request)
			} else if errors.Is(err, net.ErrClosed) {
				return
			} else {
				time.Sleep(time.Second)
			}
		}
	}()
	return nil
}

func (g *guest) relay(conn net.Conn, request wire.Port) {
	defer func() { _ = conn.Close() }()
	stream, err := g.session.Load().Open()
	if err != nil {
		return
	}
	defer func() { _ = stream.Close() }()
	if wire.Send(stream, request) == nil {
		splice(conn, stream)
	}
}

// dial connects a stream of the host's to a loopback port.
func (g *guest) dial(stream *stream, request wire.Port) {
	var conn net.Conn
	err := g.inside(func() (err error) {
		// Only a server whose backlog is full makes this wait.
		conn, err = net.DialTimeout("tcp4", fmt.Sprint("127.0.0.1:", request.Port), 10*time.Second)
		return err
	})
	reply(stream, wire.Response{}, err)
	if err == nil {
		splice(conn, stream)
		_ = conn.Close()
	}
}

// splice copies in both directions until the host closes the stream, or the connection fails.
func splice(conn, stream net.Conn) {
	go func() {
		_, _ = io.Copy(stream, conn)
		_ = stream.Close()
	}()
	_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, stream, make([]byte, 256<<10))
}
