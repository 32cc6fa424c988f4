package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// stallTime is a little under the time for which pip, the least patient of the usual clients, waits for a response.
const stallTime = 12 * time.Second

// forward passes one request to its target, and the response back. A redirect is just a response.
// effect is as in Attempt, and recording may be nil.
func (g *guest) forward(w http.ResponseWriter, r *http.Request, t target, scheme string, effect bool, recording *recording) {
	what := describe(r)
	route := g.admit(w, t, what, effect)
	if route == nil {
		return
	}
	proxy, out := g.session.proxy, outbound(r, t, scheme, route)
	respond := copyResponse
	if recording != nil {
		out, respond = recording.prepare(out), recording.keep
	}
	guarded := proxy.guardsSecret(t)
	if r.Header.Get("Upgrade") != "" && recording == nil && !guarded && scheme == "https" && g.session.downloads.Set != nil {
		keepUpgrade(out, r)
		respond = copyUpgraded
	}
	if guarded {
		used, err := proxy.insertSecrets(out, t)
		if err != nil {
			g.refuse(w, t.String(), what, err)
			return
		}
		if used != nil {
			what = "with " + strings.Join(used, ", ") + ": " + what
		}
	}
	end, err := g.begin(t, what, effect)
	if err != nil {
		g.refuse(w, t.String(), what, err)
		return
	}
	resp, outage, err := g.roundTrip(out)
	if err == nil {
		defer func() { _ = resp.Body.Close() }()
		if guarded {
			err = proxy.scrub(resp)
		}
	}
	if err != nil {
		if guarded {
			err = withoutQuotes(err)
		}
		end("", outage(), err)
		recording.skip("the server did not answer")
		g.answer(w, t.String(), err)
		return
	}
	if err := respond(w, resp); err != nil {
		end(fmt.Sprintf("status %d, cut off", resp.StatusCode), outage(), nil)
		panic(http.ErrAbortHandler) // The guest must not take the part for the whole.
	}
	end(fmt.Sprint("status ", resp.StatusCode), outage(), nil)
}

// roundTrip sends a request. It also returns a function that says, once the body has been read, how the
// target has failed. A request that the guest soon gave up is no failure of the target's.
func (g *guest) roundTrip(out *http.Request) (*http.Response, func() Outage, error) {
	var connected atomic.Bool
	ctx := httptrace.WithClientTrace(out.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	began := time.Now()
	resp, err := g.transport.RoundTrip(out.WithContext(ctx))
	failed := err != nil && (ctx.Err() == nil || time.Since(began) > stallTime)
	body := &watchedBody{ctx: ctx}
	if err == nil {
		failed = resp.StatusCode >= http.StatusInternalServerError || resp.StatusCode == http.StatusTooManyRequests
		if body.ReadCloser = resp.Body; resp.Body != http.NoBody && resp.StatusCode != http.StatusSwitchingProtocols {
			resp.Body = body
		}
	}
	return resp, func() Outage {
		switch {
		case failed && !connected.Load():
			return Unreached
		case failed || body.cut:
			return Unanswered
		}
		return NoOutage
	}, err
}

// watchedBody notes whether a response's body was cut off by its sender.
type watchedBody struct {
	io.ReadCloser
	ctx context.Context
	cut bool
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.cut = b.cut || err != nil && err != io.EOF && b.ctx.Err() == nil
	return n, err
}

// withoutQuotes cuts an error short where it begins to quote a server, whose words may hold a piece
// of a secret that is too small to recognise.
func withoutQuotes(err error) error {
	if text, _, found := strings.Cut(err.Error(), `"`); found {
		return errors.New(strings.TrimRight(text, ": ["))
	}
	return err
}

// outbound returns the request to send. Its URL and Host are made from the checked target.
func outbound(r *http.Request, t target, scheme string, route []netip.AddrPort) *http.Request {
	out := r.Clone(context.WithValue(r.Context(), routeKey{}, route))
	out.URL.Scheme, out.URL.Host, out.URL.User, out.URL.Opaque = scheme, t.String(), nil, ""
	out.Host = t.hostHeader(scheme)
	out.RequestURI, out.Close, out.Trailer = "", false, nil
	dropHopHeaders(out.Header)
	out.Header.Del("Expect") // The server on the guest's side answers it.
	if out.Header["User-Agent"] == nil {
		out.Header.Set("User-Agent", "") // Else Go adds its own.
	}
	return out
}

// dropHopHeaders removes the headers that concern one connection only.
func dropHopHeaders(header http.Header) {
	for _, list := range header["Connection"] {
		for name := range strings.SplitSeq(list, ",") {
			header.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range []string{"Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authorization", "Proxy-Authenticate", "Te", "Trailer", "Transfer-Encoding", "Upgrade"} {
		header.Del(name)
	}
}

var buffers = sync.Pool{New: func() any { return new([chunk]byte) }}

func copyResponse(w http.ResponseWriter, resp *http.Response) error {
	if resp.StatusCode < http.StatusOK {
		return errors.New("the server changed protocol unasked")
	}
	dropHopHeaders(resp.Header)
	setHeader(w, resp.Header)
	w.WriteHeader(resp.StatusCode)
	buffer := buffers.Get().(*[chunk]byte)
	defer buffers.Put(buffer)
	_, err := io.CopyBuffer(flushing{w}, resp.Body, buffer[:])
	return err
}

// flushing passes each piece of a streamed response on at once.
type flushing struct{ w http.ResponseWriter }

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err == nil {
		err = http.NewResponseController(f.w).Flush()
	}
	return n, err
}
