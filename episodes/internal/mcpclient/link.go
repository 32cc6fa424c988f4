package mcpclient

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/reprise/reprise/datasets"
)

const (
	// maxRead bounds what is read from a server from one request to the next.
	maxRead = 16 << 20
	// maxServerRequests bounds the server's own requests that are answered in that time.
	maxServerRequests = 100
)

// ErrTooLarge says that a server sent more than is read of one answer.
var ErrTooLarge = fmt.Errorf("it sent more than the limit of %d MiB", maxRead>>20)

var (
	errNotListening = errors.New("it cannot be reached")
	errRefused      = errors.New("it refused the handshake")
)

// link is one connection to a server. It stands between the SDK's client and its transport, as the
// mcp.Connection of the one and the user of the other, to do what the SDK does not: it keeps answers as
// the server wrote them, bounds what the server sends, and takes up a session that another link began.
type link struct {
	mcp.Connection
	client *mcp.ClientSession
	// life ends with the link, or when the connection breaks.
	life context.Context
	end  context.CancelFunc
	// stdio is nil for a server of another transport.
	stdio *stdioConn
	// offset is added to the ids of requests, so that they differ from those of the session's earlier links.
	offset int64
	// replayed gets the answer to the handshake of a resumed session, which is the first that the SDK reads.
	replayed   chan jsonrpc.Message
	resumed    bool
	handshaken atomic.Bool

	// bytesLeft and requestsLeft are what the server may still send before our next request.
	bytesLeft, requestsLeft atomic.Int64
	// status is that of the last HTTP response, or -1 if the last request got none.
	status atomic.Int64

	mu    sync.Mutex
	state Session
	// asked is our last request, and answer is nil until that has one.
	asked  *jsonrpc.Request
	answer *jsonrpc.Response
}

// openLink connects, and offers the given version of the protocol or else the SDK's newest.
func openLink(ctx context.Context, config *Config, resume Session, version string) (*link, error) {
	l := &link{state: resume, resumed: resume.Handshake != nil, replayed: make(chan jsonrpc.Message, 1)}
	if l.resumed {
		version = sessionProtocol
	}
	if l.resumed || resume.Process != 0 {
		l.offset = 1<<20 + rand.Int64N(1<<30)
	}
	l.life, l.end = context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, l.end)()
	l.bytesLeft.Store(maxRead)
	l.requestsLeft.Store(maxServerRequests)
	var err error
	if config.Server.Transport != datasets.MCPStdio {
		l.Connection, err = l.httpTransport(config).Connect(l.life)
	} else if l.stdio, err = openStdio(l, config, resume.Process); err == nil {
		l.Connection, l.state.Process = l.stdio, l.stdio.process.ID()
	}
	if err == nil {
		// It offers the server nothing: no roots, no model and no person to ask.
		client := mcp.NewClient(&mcp.Implementation{Name: "reprise", Version: "1"}, &mcp.ClientOptions{Capabilities: &mcp.ClientCapabilities{}})
		l.client, err = client.Connect(l.life, l, &mcp.ClientSessionOptions{ProtocolVersion: version})
	}
	if err != nil {
		l.close()
		return nil, l.explain(ctx, err)
	}
	return l, nil
}

// explain sorts the error of a handshake.
func (l *link) explain(ctx context.Context, err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch status := l.status.Load(); {
	case l.bytesLeft.Load() < 0:
		err = ErrTooLarge
	case ctx.Err() != nil:
		err = errors.New("it did not answer in time")
	case l.answer != nil || status == 400:
		err = fmt.Errorf("%w: %.500s", errRefused, err.Error())
	case l.stdio != nil:
		err = errors.New("it ended before it answered")
	case status < 0 || status >= 500:
		err = fmt.Errorf("%w: %.500s", errNotListening, err.Error())
	default:
		err = fmt.Errorf("%.500s", err.Error())
	}
	if l.stdio != nil {
		return l.stdio.withStderr(err)
	}
	return err
}

func (l *link) close() {
	l.end()
	if l.Connection != nil {
		_ = l.Close() // It fails if the sandbox has gone, and the server with it.
	}
	if l.client != nil {
		_ = l.client.Close()
	}
}

func (l *link) session() Session {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

// alive reports whether the connection stands and, with ping, whether the server still knows the session.
func (l *link) alive(ctx context.Context, ping bool) bool {
	if l.life.Err() != nil || !ping || l.session().Handshake == nil { // The newer protocol has neither ping nor sessions.
		return l.life.Err() == nil
	}
	_, err := l.request(func() error { return l.client.Ping(ctx, nil) })
	return err == nil || errors.As(err, new(answeredError))
}

// request has send make a request through the SDK, and returns the server's own answer.
func (l *link) request(send func() error) (json.RawMessage, error) {
	l.mu.Lock()
	l.asked, l.answer = nil, nil
	l.mu.Unlock()
	l.bytesLeft.Store(maxRead)
	l.requestsLeft.Store(maxServerRequests)
	err := send()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.answer == nil && l.bytesLeft.Load() < 0 {
		return nil, ErrTooLarge
	} else if l.answer == nil {
		return nil, fmt.Errorf("%.500s", cmp.Or(err, errors.New("it gave no answer")).Error())
	}
	if cause, ok := errors.AsType[*jsonrpc.Error](l.answer.Error); ok {
		return nil, answeredError{cause}
	}
	return l.answer.Result, nil
}

// Connect makes the link an mcp.Transport.
func (l *link) Connect(context.Context) (mcp.Connection, error) { return l, nil }

func (l *link) Write(ctx context.Context, message jsonrpc.Message) error {
	request, ok := message.(*jsonrpc.Request)
	switch {
	case !ok:
	case l.resumed && request.Method == "initialize":
		l.replayed <- &jsonrpc.Response{ID: request.ID, Result: l.session().Handshake}
		return nil
	case l.resumed && request.Method == "notifications/initialized":
		return nil
	case request.IsCall():
		l.mu.Lock()
		l.asked, l.answer = request, nil
		l.mu.Unlock()
		message = &jsonrpc.Request{ID: shift(request.ID, l.offset), Method: request.Method, Params: request.Params}
	case request.Method == "notifications/cancelled":
		var cancelled struct{ RequestID int64 }
		_ = json.Unmarshal(request.Params, &cancelled) // The SDK wrote it.
		message = &jsonrpc.Request{Method: request.Method, Params: fmt.Appendf(nil, `{"requestId":%d}`, cancelled.RequestID+l.offset)}
	}
	return l.Connection.Write(ctx, message)
}

// Read passes on the answer to our last request, and some of the server's own. No notification is of use.
func (l *link) Read(ctx context.Context) (jsonrpc.Message, error) {
	if l.resumed && !l.handshaken.Swap(true) {
		select {
		case message := <-l.replayed:
			return message, nil
		case <-l.life.Done():
			return nil, io.EOF
		}
	}
	for {
		message, err := l.Connection.Read(ctx)
		if err != nil {
			l.end()
			return nil, err
		}
		switch message := message.(type) {
		case *jsonrpc.Request:
			if message.IsCall() && l.requestsLeft.Add(-1) >= 0 {
				return message, nil
			}
		case *jsonrpc.Response:
			shifted := *message // The transport still reads the original.
			if shifted.ID = shift(message.ID, -l.offset); l.accept(&shifted) {
				return &shifted, nil
			}
		}
	}
}

// accept keeps a response if it is the one that is awaited.
func (l *link) accept(response *jsonrpc.Response) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.asked == nil || l.answer != nil || response.ID != l.asked.ID {
		return false
	}
	if _, isServers := errors.AsType[*jsonrpc.Error](response.Error); response.Error == nil || isServers {
		l.answer = response // Any other is the transport's own, for a stream that ended too soon.
	}
	if l.asked.Method == "initialize" {
		l.state.Handshake = response.Result
	}
	return true
}

func shift(id jsonrpc.ID, by int64) jsonrpc.ID {
	if number, ok := id.Raw().(int64); ok {
		id, _ = jsonrpc.MakeID(float64(number + by)) // It takes any number.
	}
	return id
}

// bounded is a stream from the server, which fails and ends the link once that has sent too much.
type bounded struct {
	io.Reader
	link *link
}

func (b bounded) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if b.link.bytesLeft.Add(-int64(n)) < 0 {
		b.link.end()
		return 0, ErrTooLarge
	}
	return n, err
}
