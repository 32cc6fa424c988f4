package blob

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Retrier repeats calls to a store that is unavailable. The zero value is ready for use.
type Retrier struct {
	// OnFault, if set, is called with each Temporary error and the time since the first. The call is
	// repeated only if it returns true.
	OnFault func(err error, waited time.Duration) (retry bool)
}

// Do repeats a call for as long as it fails with a Temporary error and ctx lasts. It returns the
// call's last error, even if ctx ended the retries. The pauses are random, so that a fleet of workers
// does not come back all at once.
func (r Retrier) Do(ctx context.Context, call func() error) (err error) {
	pauses := &backoff.ExponentialBackOff{
		InitialInterval: 75 * time.Millisecond, MaxInterval: 4 * time.Second, Multiplier: 2, RandomizationFactor: 0.3,
	}
	var first time.Time
	_, _ = backoff.Retry(ctx, func() (any, error) {
		err = call()
		if !Temporary(err) || ctx.Err() != nil {
			return nil, nil
		}
		first = cmp.Or(first, time.Now())
		if r.OnFault != nil && !r.OnFault(err, time.Since(first)) {
			return nil, nil
		}
		return nil, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0))
	return err
}

// RetryingStore reads and adds objects, and waits whenever its store is unavailable. It is a snapshots.Remote.
type RetryingStore struct {
	Retrier
	Store Store
}

// Get streams an object that never changes, and picks up where a broken connection left off.
func (s RetryingStore) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	r := &resumingReader{RetryingStore: s, ctx: ctx, key: key}
	if err := s.Do(ctx, r.open); err != nil {
		return nil, err
	}
	return r, nil
}

// Create adds a small object, as Store.Create does.
func (s RetryingStore) Create(ctx context.Context, key string, data []byte) error {
	return s.Do(ctx, func() error { return s.Store.Create(ctx, key, data) })
}

// Upload adds a large object, as Store.Upload does. Each try reads body from its start.
func (s RetryingStore) Upload(ctx context.Context, key string, body io.ReaderAt, size int64) error {
	return s.Do(ctx, func() error { return s.Store.Upload(ctx, key, io.NewSectionReader(body, 0, size), size) })
}

// resumingReader reads an object, and after a Temporary error opens it again at the same offset.
type resumingReader struct {
	RetryingStore
	ctx    context.Context
	key    string
	object io.ReadSeekCloser // Nil after a fault.
	offset int64
}

func (r *resumingReader) open() error {
	if r.object != nil {
		return nil
	}
	object, err := r.Store.Get(r.ctx, r.key)
	if err != nil {
		return err
	}
	if r.offset > 0 {
		if _, err := object.Seek(r.offset, io.SeekStart); err != nil {
			return errors.Join(err, object.Close())
		}
	}
	r.object = object
	return nil
}

func (r *resumingReader) Read(p []byte) (n int, err error) {
	err = r.Do(r.ctx, func() (err error) {
		if err := r.open(); err != nil {
			return err
		}
		n, err = r.object.Read(p)
		r.offset += int64(n)
		if Temporary(err) {
			_ = r.Close()
			if n > 0 {
				return nil
			}
		}
		return err
	})
	return n, err
}

func (r *resumingReader) Close() (err error) {
	if r.object != nil {
		err, r.object = r.object.Close(), nil
	}
	return err
}
