package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"
)

const (
	defaultStall = 20 * time.Second
	// maxDoublings bounds how often a host's time for the start of an answer is doubled.
	maxDoublings = 4
)

// defaultBase pings an HTTP/2 connection that is silent, or else each new try would go to the same dead one.
var defaultBase = sync.OnceValue(func() http.RoundTripper {
	base := http.DefaultTransport.(*http.Transport).Clone()
	base.HTTP2 = &http.HTTP2Config{SendPingTimeout: defaultStall / 2, PingTimeout: defaultStall}
	base.MaxIdleConnsPerHost = 32
	return base
})

// Client is an http.RoundTripper whose errors, and those of its responses' bodies, tell Retry whether
// to go on. A status such as 429 or 503 is such an error, and so is a server that falls silent.
// It remembers which hosts have answered: a broken connection to one of those is an outage, and
// to any other most likely a wrong name or a missing network.
//
// The zero value is ready for use, and is safe for concurrent use.
type Client struct {
	// Base makes the requests. If it is nil, they are made as by http.DefaultTransport.
	Base http.RoundTripper
	// Stall is how long a server may send nothing. It is 20 seconds if zero.
	Stall time.Duration

	// hosts maps a scheme and a host to their *host, and reminders a name that is waited for to its *rate.Sometimes.
	hosts, reminders sync.Map
}

type host struct {
	answered atomic.Bool
	// slowStarts counts the answers that did not begin in time. Each doubles the time for the
	// next, since a caching mirror may send nothing until it has the whole file.
	slowStarts atomic.Int32
}

func (c *Client) host(name string) *host {
	h, _ := c.hosts.LoadOrStore(name, new(host))
	return h.(*host)
}

// RoundTrip makes one request. Its errors name no more of the URL than the host, since the rest may be signed.
func (c *Client) RoundTrip(request *http.Request) (*http.Response, error) {
	name, h, state := request.URL.Host, c.host(request.URL.Scheme+"://"+request.URL.Host), attemptOf(request.Context())
	ctx, cancel := context.WithCancelCause(request.Context())
	body := &watchedBody{ctx: ctx, cancel: cancel, host: name, stall: cmp.Or(c.Stall, defaultStall)}
	body.timer = time.AfterFunc(body.stall<<min(h.slowStarts.Load(), maxDoublings), func() { cancel(errStalled) })
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	response, err := cmp.Or(c.Base, defaultBase()).RoundTrip(request.WithContext(httptrace.WithClientTrace(ctx, trace)))
	body.timer.Stop()
	if err != nil {
		defer cancel(nil)
		stalled := errors.Is(context.Cause(ctx), errStalled)
		switch {
		case request.Context().Err() != nil:
			return nil, err
		case stalled && connected.Load():
			h.slowStarts.Add(1)
			return nil, Transient(fmt.Errorf("%s did not answer in time", name))
		case stalled:
			err = fmt.Errorf("connecting to %s timed out", name)
		}
		return nil, connectionFault(err, h.answered.Load(), state)
	}
	h.answered.Store(true)
	state.answered.Store(true)
	body.ReadCloser, response.Body = response.Body, body
	if isBusy(response.StatusCode) {
		defer func() { _ = body.Close() }()
		return nil, busyFault(name, response)
	}
	return response, nil
}

// watchedBody is a response's body whose failures are Transient. Its timer runs only during a
// Read, so that a slow reader is not taken for a silent server.
type watchedBody struct {
	io.ReadCloser
	// ctx is the request's, and the timer cancels it with errStalled.
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	stall  time.Duration
	host   string
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.stall)
	n, err := b.ReadCloser.Read(p)
	b.timer.Stop()
	switch {
	case err == nil || err == io.EOF:
		return n, err
	case errors.Is(context.Cause(b.ctx), errStalled):
		err = fmt.Errorf("%w for %s", errStalled, b.stall)
	}
	return n, Transient(fmt.Errorf("the answer of %s broke off: %w", b.host, err))
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
