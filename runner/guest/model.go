package guest

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/reprise/reprise/runner/internal/wire"
)

// modelPort holds the calls that an agent makes to its model, until the host answers them. The host fetches each by
// a request of its own, so none depends on a session, and the clone of a snapshot offers them again. The zero value is closed.
type modelPort struct {
	// room counts the bytes of the bodies that are being read or held.
	room bodyRoom

	mu   sync.Mutex
	open bool
	// calls are in the order of their numbers, of which last is the highest yet. arrived closes at the next call.
	calls   []*modelCall
	last    int
	arrived chan struct{}
	// caller is the process that made the first call since the port was opened, or 0.
	caller int
}

type modelCall struct {
	number int
	line   string
	body   []byte
	conn   net.Conn
	// last says that the caller wants the connection closed after the answer.
	last bool
}

func (g *guest) handleModel(stream *stream, request *wire.Model) {
	port := &g.model
	switch request.Op {
	case wire.ModelOpen:
		port.reset(true)
		reply(stream, wire.Response{}, g.listenWith(wire.ModelPort, port.serve))
	case wire.ModelClose:
		port.reset(false)
		reply(stream, wire.Response{}, nil)
	case wire.ModelNext:
		if call := port.next(request.Call, stream.hangup()); call != nil {
			reply(stream, wire.Response{Serial: call.number, Data: []byte(call.line)}, nil)
			_ = wire.SendChunks(stream, func(w io.Writer) error { // The host sees a failure as a cut stream.
				_, err := w.Write(call.body)
				return err
			})
		}
	case wire.ModelAnswer:
		response, err := io.ReadAll(wire.Chunks(stream))
		reply(stream, wire.Response{Done: err == nil && port.answer(request.Call, response)}, err)
	case wire.ModelForeign:
		reply(stream, wire.Response{Done: port.isForeign(request.Call)}, nil)
	}
}

func (p *modelPort) reset(open bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, call := range p.calls {
		_ = call.conn.Close()
		p.room.release(call.body)
	}
	p.open, p.calls, p.caller = open, nil, 0
}

func (p *modelPort) serve(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	for client := bufio.NewReader(conn); p.hold(conn, client); {
	}
}

// hold reads a connection's next call, and holds it for as long as its caller waits. It reports whether another follows.
func (p *modelPort) hold(conn net.Conn, client *bufio.Reader) bool {
	head, whole, _ := readHead(client, func(line string) bool { return strings.Contains(line, " HTTP/1.") })
	if !whole {
		return false
	}
	if strings.EqualFold(head.header("Expect"), "100-continue") {
		_, _ = io.WriteString(conn, "HTTP/1.1 100 Continue\r\n\r\n")
	}
	body, err := p.room.read(client, &head)
	if errors.Is(err, errNoRoom) {
		_, _ = io.WriteString(conn, "HTTP/1.1 413 Content Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
	}
	call := &modelCall{line: head.lines[0], body: body, conn: conn, last: strings.EqualFold(head.header("Connection"), "close")}
	if err != nil || !p.add(call) {
		p.room.release(body)
		return false
	}
	_, err = client.Peek(1)
	return p.take(call.number) == nil && err == nil
}

func (p *modelPort) add(call *modelCall) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.open {
		return false
	}
	if p.caller == 0 {
		p.caller = peerProcess(call.conn)
	}
	p.last++
	call.number, p.calls = p.last, append(p.calls, call)
	if p.arrived != nil {
		close(p.arrived)
		p.arrived = nil
	}
	return true
}

// next returns the first call above a number, or nil once stop has closed.
func (p *modelPort) next(after int, stop <-chan struct{}) *modelCall {
	for {
		p.mu.Lock()
		if i := slices.IndexFunc(p.calls, func(call *modelCall) bool { return call.number > after }); i >= 0 {
			defer p.mu.Unlock()
			return p.calls[i]
		}
		if p.arrived == nil {
			p.arrived = make(chan struct{})
		}
		arrived := p.arrived
		p.mu.Unlock()
		select {
		case <-arrived:
		case <-stop:
			return nil
		}
	}
}

// index is called with p.mu held.
func (p *modelPort) index(number int) int {
	return slices.IndexFunc(p.calls, func(call *modelCall) bool { return call.number == number })
}

// take removes a call, and returns nil if it is not held.
func (p *modelPort) take(number int) (call *modelCall) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := p.index(number); i >= 0 {
		call = p.calls[i]
		p.calls = slices.Delete(p.calls, i, i+1)
		p.room.release(call.body)
	}
	return call
}

// answer reports whether the caller was still waiting. It does not wait for that to read.
func (p *modelPort) answer(number int, response []byte) bool {
	call := p.take(number)
	if call != nil {
		go func() {
			if strings.HasPrefix(call.line, "HEAD ") {
				head, _, _ := bytes.Cut(response, []byte("\r\n\r\n"))
				response = response[:min(len(head)+4, len(response))]
			}
			if _, err := call.conn.Write(response); err != nil || call.last {
				_ = call.conn.Close()
			}
		}()
	}
	return call != nil
}

func (p *modelPort) isForeign(number int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := p.index(number)
	return i < 0 || !holdsSocket(p.caller, peerSocket(p.calls[i].conn))
}
