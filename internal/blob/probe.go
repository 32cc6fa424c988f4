package blob

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"time"
)

// probe writes, contests, reads and removes one small object.
func probe(ctx context.Context, s Store) (err error) {
	key := tempDir + "/check-" + rand.Text()
	// The object is empty so that another process's sweep leaves it alone.
	if err := s.Create(ctx, key, nil); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		err = errors.Join(err, s.Delete(ctx, key))
	}()
	switch err := s.Create(ctx, key, []byte("second")); {
	case err == nil:
		return errors.New("it ignores If-None-Match, so it could record an episode twice: use a server with conditional writes")
	case !errors.Is(err, fs.ErrExist):
		return err
	}
	data, err := s.ReadFile(ctx, key)
	if err == nil && len(data) > 0 {
		return errors.New("it kept a write that it had refused")
	}
	return err
}
