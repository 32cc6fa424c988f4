package guest

import (
	"io"
	"net"
	"time"

	"github.com/reprise/reprise/internal/wire"
)

// maxRelays bounds the connections that a port relays at once; more wait their turn.
const maxRelays = 64

// listen relays the connections to a loopback port to the host, which decides what they reach.
func (a *agent) listen(request wire.Listen) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.listening[request.Port] {
		return nil
	}
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: request.Port})
	if err != nil {
		return err
	}
	a.listening[request.Port] = true
	go func() {
		slots := make(chan struct{}, maxRelays)
		for {
			slots <- struct{}{}
			conn, err := listener.AcceptTCP()
			go func() {
				defer func() { <-slots }()
				if err != nil {
					time.Sleep(time.Second)
					return
				}
				a.relay(conn, request)
			}()
		}
	}()
	return nil
}

func (a *agent) relay(conn *net.TCPConn, request wire.Listen) {
	defer func() { _ = conn.Close() }()
	stream, err := a.session.Load().Open()
	if err != nil {
		return
	}
	defer func() { _ = stream.Close() }()
	if wire.Send(stream, request) != nil {
		return
	}
	go func() {
		_, _ = io.Copy(stream, conn)
		_ = stream.Close()
	}()
	_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, stream, make([]byte, 256<<10))
}
