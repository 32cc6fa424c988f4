package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/reprise/reprise/internal/redact"
)

// chunk is the most that is read or written at once.
const chunk = 256 << 10

// Attempt is a request or a tunnel that a guest asked for. It never holds a secret. One that is
// denied is reported once. One that is allowed is reported before anything is dialled, and again
// with Done when it has ended.
type Attempt struct {
	// Target is HOST:PORT.
	Target string
	// Allowed is false in a Done report if the transfer was cut off by policy.
	Allowed bool
	Detail  string
	// Effect says that repeating the attempt could change something outside. It is set for a request
	// with any method but GET, HEAD and OPTIONS, for one that asks for a protocol upgrade, and for a
	// tunnel whose contents the proxy cannot see. A tunnel that the proxy reads is not reported at
	// all: each request inside it is. An attempt that is denied before it starts has no effect.
	Effect bool
	// Replayed says that the recorded downloads answered. Nothing is dialled, and there is no Done report.
	Replayed bool
	// Unrecorded marks one more report of an allowed attempt, in a session that records: it says why a later
	// session will not find it in the set.
	Unrecorded bool

	// Request is the method and path, of an attempt that is allowed.
	Request string

	Done bool
	// Outage says that the attempt came to nothing through no doing of the guest's or the proxy's.
	Outage Outage
	// Sent and Received count the bytes to and from the target.
	Sent, Received int64
}

// Outage is how an allowed attempt failed beyond the proxy.
type Outage int

// The values of Outage.
const (
	NoOutage Outage = iota
	// Unreached is for a target that has no address, takes no connection, or fails the TLS handshake.
	Unreached
	// Unanswered is for a response that is missing or cut off, or whose status is 429 or 5xx.
	Unanswered
)

// Session is the access of one sandbox in one phase. All of its connections share its limits.
type Session struct {
	proxy  *Proxy
	rules  Rules
	record func(Attempt) error
	// downloads has no Set if the session has none. private finds what may not go into it.
	downloads Downloads
	private   *redact.Redactor

	attempts *rate.Limiter
	// speed counts bytes. Its burst is the most that one read or write may carry.
	speed       *rate.Limiter
	bytes       atomic.Int64
	connections atomic.Int32
	misses      atomic.Int64
}

// NewSession returns a session that may reach what the rules allow. If record is not nil it is told
// of each attempt, concurrently; an attempt that it returns an error for does not go ahead.
func (p *Proxy) NewSession(rules Rules, record func(Attempt) error) *Session {
	perSecond := p.config.AttemptsPerSecond
	s := &Session{proxy: p, rules: rules, record: record, attempts: rate.NewLimiter(rate.Limit(perSecond), perSecond)}
	s.speed = rate.NewLimiter(rate.Inf, chunk)
	if speed := p.config.BytesPerSecond; speed > 0 {
		s.speed = rate.NewLimiter(rate.Limit(speed), int(min(speed, chunk)))
	}
	return s
}

// UseDownloads gives recorded downloads to a session that has yet to be served. Its Proxy's Config must say so.
func (s *Session) UseDownloads(use Downloads) {
	s.downloads, s.private = use, s.proxy.newPrivate(use.Private)
}

// Misses counts the attempts that were denied, or met an Outage.
func (s *Session) Misses() int64 { return s.misses.Load() }

func (s *Session) spent() bool { return s.bytes.Load() >= s.proxy.config.MaxBytes }

func (s *Session) overBudget() denial {
	return denial(fmt.Sprintf("the limit of %d bytes is used up", s.proxy.config.MaxBytes))
}

func (s *Session) report(a Attempt) error {
	if !a.Allowed || a.Outage != NoOutage {
		s.misses.Add(1)
	}
	if s.record == nil {
		return nil
	}
	a.Target, a.Detail, a.Request = s.printable(a.Target), s.printable(a.Detail), s.printable(a.Request)
	return s.record(a)
}

// printable makes text from a guest or a server fit for a log.
func (s *Session) printable(text string) string {
	text = s.proxy.scrubber.String(text)
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, text[:min(len(text), 400)])
}

func (s *Session) deny(target, why string) {
	_ = s.report(Attempt{Target: target, Detail: why}) // It is denied either way.
}

// meter counts the bytes of one guest connection's upstream connections.
type meter struct {
	sent, received atomic.Int64
	// cut is set once the byte limit has stopped a transfer.
	cut atomic.Bool
}

// meteredConn is a connection to a target that keeps to its session's limits.
type meteredConn struct {
	net.Conn
	ctx     context.Context
	session *Session
	meter   *meter
}

// take waits until n bytes may pass. If not all of them may, it says how many, and why.
func (c *meteredConn) take(n int) (int, error) {
	s := c.session
	if err := s.speed.WaitN(c.ctx, n); err != nil {
		return 0, err
	}
	if over := s.bytes.Add(int64(n)) - s.proxy.config.MaxBytes; over > 0 {
		c.meter.cut.Store(true)
		return n - int(min(over, int64(n))), s.overBudget()
	}
	return n, nil
}

func (c *meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p[:min(len(p), c.session.speed.Burst())])
	if n == 0 {
		return 0, err
	}
	n, refused := c.take(n)
	c.meter.received.Add(int64(n))
	if refused != nil {
		return n, refused
	}
	return n, err
}

func (c *meteredConn) Write(p []byte) (written int, err error) {
	for written < len(p) {
		n, refused := c.take(min(len(p)-written, c.session.speed.Burst()))
		// Counted first, since the response may be reported before Write returns.
		c.meter.sent.Add(int64(n))
		n, err = c.Conn.Write(p[written : written+n])
		if written += n; refused != nil || err != nil {
			return written, errors.Join(refused, err)
		}
	}
	return written, nil
}
