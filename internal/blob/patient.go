package blob

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"time"
)

const firstPause, longestPause = 100 * time.Millisecond, 5 * time.Second

// Patience waits for a store that is away. The zero value is ready for use.
type Patience struct {
	// OnFault, if set, is told of each failure that is waited out.
	OnFault func(error)
}

// Do repeats a call for as long as it fails with a Temporary error and ctx lasts.
func (p Patience) Do(ctx context.Context, call func() error) error {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		err := call()
		if !Temporary(err) || ctx.Err() != nil {
			return err
		}
		if p.OnFault != nil {
			p.OnFault(err)
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause/2 + rand.N(pause/2)): // A fleet must not come back all at once.
		}
	}
}

// Patient reads and adds objects, and waits whenever its store is away. It is a snapshots.Remote.
type Patient struct {
	Patience
	Store Store
}

// Get streams an object that never changes, and picks up where a broken connection left off.
func (p Patient) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	r := &patientReader{Patient: p, ctx: ctx, key: key}
	if err := p.Do(ctx, r.open); err != nil {
		return nil, err
	}
	return r, nil
}

// Create is that of the Store.
func (p Patient) Create(ctx context.Context, key string, data []byte) error {
	return p.Do(ctx, func() error { return p.Store.Create(ctx, key, data) })
}

// Upload is that of the Store. It can try again only if body can seek.
func (p Patient) Upload(ctx context.Context, key string, body io.Reader, size int64) error {
	seeker, ok := body.(io.Seeker)
	if !ok {
		return p.Store.Upload(ctx, key, body, size)
	}
	start, err := seeker.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	return p.Do(ctx, func() error {
		if _, err := seeker.Seek(start, io.SeekStart); err != nil {
			return err
		}
		return p.Store.Upload(ctx, key, body, size)
	})
}

type patientReader struct {
	Patient
	ctx    context.Context
	key    string
	object Object // Nil after a fault.
	offset int64
}

func (r *patientReader) open() error {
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

func (r *patientReader) Read(p []byte) (n int, err error) {
	err = r.Do(r.ctx, func() (err error) {
		if err := r.open(); err != nil {
			return err
		}
		n, err = r.object.Read(p)
		r.offset += int64(n)
		if Temporary(err) {
			if _ = r.Close(); n > 0 {
				return nil
			}
		}
		return err
	})
	return n, err
}

func (r *patientReader) Close() (err error) {
	if r.object != nil {
		err, r.object = r.object.Close(), nil
	}
	return err
}
