package guest

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/reprise/reprise/runner/internal/wire"
)

// serveProxy serves one connection to a proxy's port, from the sandbox or one of its services. Clients send all their
// HTTP there, also what is for a server in the sandbox. That is connected to its server, and the rest goes to the host.
func (g *guest) serveProxy(conn net.Conn, port wire.Port, from member) {
	defer func() { _ = conn.Close() }()
	client := bufio.NewReader(conn)
	var host *hostStream
	defer func() { host.finish() }()
	for {
		request, err := readProxyRequest(client)
		if len(request.lines) == 0 {
			return
		}
		if server, isLocal := g.dialLocal(request, port, from); isLocal {
			host.abandon()
			if server != nil {
				serveLocal(conn, client, server, request)
			} else if tcp, ok := conn.(*net.TCPConn); ok {
				_ = tcp.SetLinger(0) // The nearest to a refusal. A client would take any response for the server's.
			}
			return
		}
		if host == nil {
			if host = g.openHostStream(conn, port); host == nil {
				return
			}
		}
		length, framed := request.bodyLength()
		if !framed && request.isPlain() {
			request.setHeader("Connection", "close") // Where the next request would start is not known here.
		}
		if _, failed := host.Write(request.bytes()); failed != nil || err != nil && err != errLongHead {
			return
		}
		if !framed || !request.isPlain() {
			_, _ = io.Copy(host, client)
			return
		}
		if _, err := io.CopyN(host, client, length); err != nil {
			return
		}
	}
}

// hostStream is a stream to the host's proxy, whose answers are copied to a client. Its methods do nothing on nil.
type hostStream struct {
	net.Conn
	abandoned atomic.Bool
	done      chan struct{}
}

// openHostStream returns nil if the host is away. When the host ends the stream, the client is closed.
func (g *guest) openHostStream(client net.Conn, port wire.Port) *hostStream {
	stream := g.openRelay(port)
	if stream == nil {
		return nil
	}
	h := &hostStream{Conn: stream, done: make(chan struct{})}
	go func() {
		defer close(h.done)
		_, _ = io.CopyBuffer(struct{ io.Writer }{client}, stream, make([]byte, 256<<10))
		if !h.abandoned.Load() {
			_ = client.Close()
			_ = stream.Close()
		}
	}()
	return h
}

// finish tells the host that the client has no more to say, and waits for the last of its answers.
func (h *hostStream) finish() {
	if h != nil {
		_ = h.Close()
		<-h.done
	}
}

// abandon ends the stream between two requests, and leaves the client open.
func (h *hostStream) abandon() {
	if h != nil {
		h.abandoned.Store(true)
		_ = h.SetReadDeadline(time.Now())
		h.finish()
	}
}

// openRelay returns nil if the host is away.
func (g *guest) openRelay(port wire.Port) net.Conn {
	stream, err := g.session.Load().Open()
	if err != nil {
		return nil
	}
	if wire.Send(stream, port) != nil {
		_ = stream.Close()
		return nil
	}
	return stream
}

// dialLocal reports whether a request is for a server in the sandbox, and connects to it if it listens.
func (g *guest) dialLocal(request *proxyRequest, port wire.Port, from member) (server net.Conn, isLocal bool) {
	if request.host == "" {
		return nil, false
	}
	addresses, question := g.ownAddresses(request.host, from)
	if len(addresses) == 0 || !g.staysInside(question, request, port) {
		return nil, false
	}
	for _, address := range addresses {
		if g.inNetwork(from, func() (err error) {
			// Only a server whose backlog is full makes this wait.
			server, err = net.DialTimeout("tcp", net.JoinHostPort(address.String(), request.port), 10*time.Second)
			return err
		}) == nil {
			return server, true
		}
	}
	// With no server here, a loopback address may have meant the host's. That is then denied, and is on record.
	literal, _ := netip.ParseAddr(request.host)
	return nil, !literal.IsLoopback() && request.host != "localhost"
}

// staysInside has the host decide, since only it knows what is granted. With no answer there is no way out
// either, so the request stays inside. Not so the verifier's, which has a password: the policy must not
// be able to turn its downloads to a server of its own.
func (g *guest) staysInside(question wire.Question, request *proxyRequest, port wire.Port) bool {
	password, answer := request.header("Proxy-Authorization"), []byte{wire.StayInside}
	if password != "" {
		answer[0] = wire.GoOutside
	}
	if stream := g.openRelay(port); stream != nil {
		defer func() { _ = stream.Close() }()
		_, _ = fmt.Fprintf(stream, "%c %s %s\r\nProxy-Authorization: %s\r\n\r\n", question, request.host, request.port, password)
		_, _ = stream.Read(answer)
	}
	return answer[0] == wire.StayInside
}

// serveLocal joins a client to a server in the sandbox, for one request or tunnel.
func serveLocal(conn net.Conn, client io.Reader, server net.Conn, request *proxyRequest) {
	defer func() { _ = server.Close() }()
	var first []byte
	if request.isTunnel() {
		_, _ = io.WriteString(conn, "HTTP/1.1 200 Connection established\r\n\r\n")
	} else {
		first = request.forServer()
	}
	go func() {
		_, _ = server.Write(first)
		if _, err := io.Copy(server, client); err != nil {
			_ = server.Close()
		} else if tcp, ok := server.(*net.TCPConn); ok {
			_ = tcp.CloseWrite()
		}
	}()
	answers := bufio.NewReader(server)
	if !request.isTunnel() {
		copyResponseHead(conn, answers)
	}
	_, _ = io.Copy(conn, answers)
}
