package snapshots

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/blob"
)

// cutWriter hangs up once it has sent some bytes.
type cutWriter struct {
	http.ResponseWriter
	left int
}

func (w *cutWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	if w.left -= n; w.left == 0 {
		w.ResponseWriter.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

func TestASnapshotThatIsCutOnItsWayFromABucketIsNotBuiltAgain(t *testing.T) {
	f, text := fleet{t, t.TempDir()}, make([]byte, 1<<18)
	got(rand.Read(text))
	f.want(f.host(), string(text), string(text))
	var cuts atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		data, err := os.ReadFile(filepath.Join(f.dir, strings.TrimPrefix(r.URL.Path, "/bucket/")))
		if err != nil || r.Method == http.MethodPut {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("ETag", `"1"`)
		if r.Method == http.MethodGet && len(data) > len(text)/2 && cuts.Add(1) <= 2 {
			w = &cutWriter{w, len(data) / 3}
		}
		http.ServeContent(w, r, "", time.Unix(1e9, 0), bytes.NewReader(data))
	}))
	defer server.Close()
	for name, value := range map[string]string{"ENDPOINT_URL_S3": server.URL, "REGION": "here", "ACCESS_KEY_ID": "id", "SECRET_ACCESS_KEY": "key"} {
		t.Setenv("AWS_"+name, value)
	}
	bucket := blob.RetryingStore{Store: got(blob.Open(t.Context(), "s3://bucket"))}
	if f.want(open(t, t.TempDir()).WithRemote(bucket), "built again", string(text)); cuts.Load() != 3 {
		t.Errorf("the snapshot was asked for %d times", cuts.Load())
	}
}

// failingRemote cannot read the objects whose keys have a prefix.
type failingRemote struct {
	Remote
	prefix string
}

func (r failingRemote) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if strings.HasPrefix(key, r.prefix) {
		return nil, os.ErrPermission
	}
	return r.Remote.Get(ctx, key)
}

func TestAFailureOfTheSharedStoreIsAnOutage(t *testing.T) {
	t.Parallel()
	f := fleet{t, t.TempDir()}
	f.want(f.host(), "first", "first")
	for _, prefix := range []string{"keys/", "packs/"} {
		_, err := open(t, t.TempDir()).WithRemote(failingRemote{f.remote(), prefix}).Snapshot(t.Context(), "key", "", nil)
		if !IsOutage(err) || !errors.Is(err, os.ErrPermission) {
			t.Errorf("without %s: %v", prefix, err)
		}
	}
}
