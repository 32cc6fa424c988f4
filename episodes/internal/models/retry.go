package models

import (
	"net/http"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// retryPauses is the backoff.BackOff of one call of Complete. It stands in for backoff.WithMaxElapsedTime,
// which would charge the first request, and every wait for a slot, to the time that retries may take.
type retryPauses struct {
	backoff.ExponentialBackOff
	// left is the time that remains for pauses and for the requests after them.
	left time.Duration
	// last is the latest request's fault, and retries counts the pauses so far.
	last    *fault
	retries int
}

func newRetryPauses(budget time.Duration) *retryPauses {
	return &retryPauses{left: budget, ExponentialBackOff: backoff.ExponentialBackOff{
		InitialInterval: 190 * time.Millisecond, MaxInterval: 12 * time.Second, Multiplier: 2, RandomizationFactor: 0.33,
	}}
}

// failed records a request's fault, and the time that the request took once it had a slot.
func (p *retryPauses) failed(f *fault, took time.Duration) {
	p.last = f
	if p.retries > 0 {
		p.left -= took
	}
}

// NextBackOff is never less than the server asked for, and is spread so that episodes that failed
// together do not come back together.
func (p *retryPauses) NextBackOff() time.Duration {
	if p.last.final() || p.left <= 0 || p.last.retryAfter > p.left {
		return backoff.Stop
	}
	pause := p.ExponentialBackOff.NextBackOff()
	pause = min(p.left, max(pause, p.last.retryAfter+pause/2))
	p.left -= pause
	p.retries++
	return pause
}

// retryAfter reads Retry-After-Ms, or Retry-After as seconds or a date. It is 0 if neither is sound.
func retryAfter(header http.Header, now time.Time) time.Duration {
	number := func(name string, unit time.Duration) time.Duration {
		if value, err := strconv.ParseFloat(header.Get(name), 64); err == nil && value > 0 {
			return time.Duration(min(value, 1e9) * float64(unit))
		}
		return 0
	}
	if wait := number("Retry-After-Ms", time.Millisecond); wait > 0 {
		return wait
	}
	if date, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		return max(0, date.Sub(now))
	}
	return number("Retry-After", time.Second)
}
