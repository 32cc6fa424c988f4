package fetch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/time/rate"
)

const (
	// defaultLimit is how long Retry goes on without progress, unless its context says otherwise.
	defaultLimit = 5 * time.Minute
	// maxPause bounds what a server can ask for with Retry-After.
	maxPause = 5 * time.Minute
	// doubtfulTries take about 6 seconds.
	doubtfulTries = 7
	// logInterval is how often the user is reminded of a wait for one host.
	logInterval = 30 * time.Second
)

type (
	limitKey   struct{}
	attemptKey struct{}
)

// WithLimit returns a context under which Retry gives up after so long without progress.
func WithLimit(ctx context.Context, limit time.Duration) context.Context {
	return context.WithValue(ctx, limitKey{}, limit)
}

// attempt is what one call of Retry's function has found out.
type attempt struct{ answered, expected, progressed atomic.Bool }

func attemptOf(ctx context.Context) *attempt {
	if a, ok := ctx.Value(attemptKey{}).(*attempt); ok {
		return a
	}
	return new(attempt)
}

// Expect tells the Retry that ctx came from that the server is known to exist, though it may not have
// answered this process. A connection that it refuses is then an outage.
func Expect(ctx context.Context) { attemptOf(ctx).expected.Store(true) }

// Progress tells the Retry that ctx came from that this call got further than any before. Its wait starts anew.
func Progress(ctx context.Context) { attemptOf(ctx).progressed.Store(true) }

// Retry calls try, whose requests go through c, until it succeeds or meets a fault that will not pass.
// Meanwhile it logs that it waits for a host, and what is wanted of it. If the wait reaches its limit,
// the error matches ErrUnavailable. If ctx ends, it is the cause.
func (c *Client) Retry(ctx context.Context, host, what string, try func(context.Context) error) error {
	limit, limited := ctx.Value(limitKey{}).(time.Duration)
	if !limited {
		limit = defaultLimit
	}
	pauses := &backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, Multiplier: 2, MaxInterval: 10 * time.Second, RandomizationFactor: 0.3}
	for since, doubts := time.Now(), 0; ; {
		state := new(attempt)
		err := try(context.WithValue(ctx, attemptKey{}, state))
		if err == nil {
			return nil
		} else if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if state.progressed.Load() {
			since = time.Now()
			pauses.Reset()
		}
		switch transient := errors.Is(err, ErrUnavailable); {
		case isBadCertificate(err): // A try of plain HTTP beside it may have failed in any way.
			return errors.New(withoutURL(err).Error())
		case transient && time.Since(since) >= limit:
			return fmt.Errorf("%s is unavailable: %w", host, withoutURL(err))
		case transient:
		case errors.Is(err, errDoubtful) && doubts+1 < doubtfulTries && time.Since(since) < limit:
			doubts++
		default:
			return withoutURL(err)
		}
		busy, _ := errors.AsType[busyError](err)
		c.sayWaiting(host, what, withoutURL(err))
		select {
		case <-time.After(min(busy.pause, maxPause) + pauses.NextBackOff()):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (c *Client) sayWaiting(host, what string, err error) {
	reminders, _ := c.reminders.LoadOrStore(host, &rate.Sometimes{Interval: logInterval})
	reminders.(*rate.Sometimes).Do(func() { slog.Warn(fmt.Sprintf("waiting for %s, to fetch %s", host, what), "error", err) })
}

// withoutURL drops the address that an http.Client puts before an error, since that of a redirect may
// be signed. Of the errors of several schemes it keeps the one that matters.
func withoutURL(err error) error {
	if busy, ok := errors.AsType[busyError](err); ok {
		return Transient(busy)
	}
	if request, ok := err.(*url.Error); ok {
		return request.Err
	}
	return err
}

// Persist repeats a call for as long as it ends in ErrUnavailable, for a caller that has nothing better to do than wait.
func Persist[T any](ctx context.Context, call func() (T, error)) (T, error) {
	for {
		if result, err := call(); !errors.Is(err, ErrUnavailable) || ctx.Err() != nil {
			return result, err
		}
	}
}
