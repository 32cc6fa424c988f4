package blob

import (
	"context"
	"errors"
	"log/slog"
	"net/url"
	"os"
	"time"

	"golang.org/x/time/rate"
)

// outageTimeout is how long a request under WaitOutOutages is repeated.
const outageTimeout = 2 * time.Minute

// maxCutAnswers is how often one request is made while its answers break off.
const maxCutAnswers = 8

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
		err := b.explain(key, repeatIfCut(call))
		if errors.Is(err, ErrCredentials) {
			b.credentials.reload(ctx)
			err = b.explain(key, repeatIfCut(call))
		}
		return err
	})
}

// repeatIfCut repeats a call whose answer broke off, as minio-go does for one that got none. A flush
// makes thousands of requests, and would otherwise start again for each.
func repeatIfCut(call func() error) error {
	err := call()
	for try := 1; try < maxCutAnswers && brokenRead(err) && !errors.As(err, new(*url.Error)) && !os.IsTimeout(err); try++ {
		err = call()
	}
	return err
}
