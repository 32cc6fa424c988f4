package blob

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/time/rate"
)

// outageTimeout is how long a request under WaitOutOutages is repeated.
const outageTimeout = 2 * time.Minute

type outagesKey struct{}

// WaitOutOutages returns a context under which a request to a bucket is repeated through a short outage,
// with a warning. It is for a command that has no other way to go on. A wrong address and credentials
// that have never worked still fail at once.
func WaitOutOutages(ctx context.Context, log *slog.Logger) context.Context {
	warnings := &rate.Sometimes{Interval: 30 * time.Second}
	return context.WithValue(ctx, outagesKey{}, func(err error) {
		warnings.Do(func() { log.Warn("waiting for the store", "error", err) })
	})
}

// request makes a request to the bucket, and explains its failure. If the credentials are at fault,
// it loads them again and repeats the request.
func (b *bucket) request(ctx context.Context, key string, call func() error) error {
	warn, waits := ctx.Value(outagesKey{}).(func(error))
	return Retrier{OnFault: func(err error, waited time.Duration) bool {
		_, checked := b.checked.Load(b.name)
		if !waits || waited > outageTimeout || !b.answered.Load() || errors.Is(err, ErrCredentials) && !checked {
			return false
		}
		warn(err)
		return true
	}}.Do(ctx, func() error {
		err := b.explain(key, call())
		if errors.Is(err, ErrCredentials) {
			b.credentials.reload(ctx)
			err = b.explain(key, call())
		}
		return err
	})
}
