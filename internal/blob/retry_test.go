package blob_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/blob"
)

// flaky is a real store whose first upload breaks half-way, and whose every download breaks after five bytes.
type flaky struct {
	blob.Store
	uploads int
}

func (f *flaky) Upload(ctx context.Context, key string, r io.Reader, size int64) error {
	if f.uploads++; f.uploads == 1 {
		_, _ = io.CopyN(io.Discard, r, size/2)
		return blob.ErrUnavailable
	}
	return f.Store.Upload(ctx, key, r, size)
}

func (f *flaky) Get(ctx context.Context, key string) (io.ReadSeekCloser, error) {
	object, err := f.Store.Get(ctx, key)
	return &breaking{ReadSeekCloser: object}, err
}

type breaking struct {
	io.ReadSeekCloser
	broken bool
}

func (b *breaking) Read(p []byte) (int, error) {
	if b.broken {
		return 0, blob.ErrUnavailable
	}
	b.broken = true
	return b.ReadSeekCloser.Read(p[:5])
}

func TestRetriesOutlastBrokenTransfersAndNothingElse(t *testing.T) {
	folder, err := blob.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	const text = "all of these bytes, once"
	faults := 0
	store := blob.RetryingStore{Store: &flaky{Store: folder}, Retrier: blob.Retrier{OnFault: func(error, time.Duration) bool { faults++; return true }}}
	if err := store.Upload(t.Context(), "key", strings.NewReader(text), int64(len(text))); err != nil {
		t.Fatal(err)
	}
	body, err := store.Get(t.Context(), "key")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = body.Close() }()
	if got, err := io.ReadAll(body); string(got) != text || err != nil || faults != 6 {
		t.Errorf("read %q, %v, after %d faults", got, err, faults)
	}
	if _, err := store.Get(t.Context(), "absent"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing object: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	if err := (blob.Retrier{OnFault: func(error, time.Duration) bool { cancel(); return true }}).Do(ctx, func() error { return blob.ErrUnavailable }); !blob.Temporary(err) {
		t.Errorf("after the context ended: %v", err)
	}
}
