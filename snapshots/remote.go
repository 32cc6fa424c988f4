package snapshots

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"

	"github.com/reprise/reprise/snapshots/internal/cache"
	"github.com/reprise/reprise/snapshots/internal/sparse"
)

// Remote is storage that the hosts of a fleet share. Keys are paths with slashes.
type Remote interface {
	// Get opens an object. For one that is absent the error matches fs.ErrNotExist.
	Get(ctx context.Context, key string) (io.ReadCloser, error)
	// Create stores a small object, whole or not at all. If the key is taken it changes nothing,
	// and the error matches fs.ErrExist.
	Create(ctx context.Context, key string, data []byte) error
	// Upload stores size bytes under a key that has never been used.
	Upload(ctx context.Context, key string, body io.ReaderAt, size int64) error
}

// RemoteError is a failure of a Remote. It wraps the Remote's own error.
type RemoteError struct{ error }

func (e RemoteError) Unwrap() error { return e.error }

func remoteError(doing string, err error) error {
	return RemoteError{fmt.Errorf("%s the shared store: %w", doing, err)}
}

// WithRemote returns a view of the same store that looks in remote for snapshots and built layers
// before it builds them, and publishes them there afterwards; with nil, one that shares nothing.
// A view remembers what the remote said, so keep it for the length of a run. Closing a view closes the store.
func (s *Store) WithRemote(remote Remote) *Store {
	return &Store{local: s.local, remote: remote, host: s.host, noLayers: s.noLayers}
}

// agree returns the copy of an object that all hosts use: the first to be published that is sound.
func (s *Store) agree(ctx context.Context, o object) (cache.Ref, error) {
	log := s.ledger(o.kind, o.key)
	for {
		last, err := log.await(ctx)
		if err != nil {
			return cache.Ref{}, err
		}
		if last.State == statePublished {
			ref, err := s.adopt(ctx, o, last)
			if !errors.Is(err, sparse.ErrCorrupt) {
				return ref, err
			}
		}
		// Taking the lease also withdraws a copy that is corrupt.
		if err := log.append(ctx, record{State: stateBuilding}); errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return cache.Ref{}, err
		}
		s.discarded.Delete(o.key)
		err = log.publish(ctx, func() (record, error) {
			ref, err := s.findOrBuild(ctx, o)
			if err == nil {
				err = s.shareParents(ctx, ref)
			}
			if err != nil {
				return record{}, err
			}
			pack, err := s.upload(ctx, ref)
			return record{State: statePublished, ID: ref.Name, Pack: pack}, err
		})
		if err != nil {
			return cache.Ref{}, err
		}
	}
}

// adopt makes a published copy local. One that must not be used is a sparse.ErrCorrupt.
func (s *Store) adopt(ctx context.Context, o object, published record) (cache.Ref, error) {
	ref := cache.Ref{Kind: o.kind, Name: published.ID}
	if bad, _ := s.discarded.Load(o.key); bad == ref.Name {
		return ref, sparse.ErrCorrupt
	}
	if ok, err := s.intact(ctx, ref); ok || err != nil {
		return ref, err
	}
	o.build = func(ctx context.Context, dir string) error { return download(ctx, s.remote, published.Pack, dir) }
	return s.add(ctx, o, ref.Name)
}

func packKey(pack string) string { return "packs/" + pack + ".zst" }

func download(ctx context.Context, remote Remote, pack, dir string) error {
	body, err := remote.Get(ctx, packKey(pack))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %w", sparse.ErrCorrupt, err)
	} else if err != nil {
		return remoteError("fetching from", err)
	}
	defer func() { _ = body.Close() }()
	source := &watchedReader{r: body}
	z, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer z.Close()
	if err = sparse.Unpack(z, dir); source.err != nil {
		return remoteError("fetching from", source.err)
	}
	return err
}

// watchedReader tells a broken connection from a broken object.
type watchedReader struct {
	r   io.Reader
	err error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.r.Read(p)
	if err != nil && err != io.EOF {
		w.err = err
	}
	return n, err
}

// upload stores an entry under a new name, since a corrupt object of the same digest cannot be replaced.
func (s *Store) upload(ctx context.Context, ref cache.Ref) (pack string, err error) {
	draft, err := s.cache.Draft()
	if err != nil {
		return "", err
	}
	defer draft.Close()
	f, err := os.Create(filepath.Join(draft.Dir, "pack"))
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	z, err := zstd.NewWriter(f, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(2))
	if err != nil {
		return "", err
	}
	if err := errors.Join(sparse.Pack(ctx, z, s.cache.Path(ref)), z.Close()); err != nil {
		return "", err
	}
	size, err := f.Seek(0, io.SeekCurrent)
	if err != nil {
		return "", err
	}
	pack = ref.Name + "-" + rand.Text()
	if err := s.remote.Upload(ctx, packKey(pack), f, size); err != nil {
		return "", remoteError("publishing to", err)
	}
	return pack, nil
}
