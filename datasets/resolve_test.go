package datasets

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"

	"github.com/reprise/reprise/internal/fetch"
	"github.com/reprise/reprise/internal/testenv"
)

const served = `{"question":"q","answer":"1"}`

// serve makes "tiny" the name of a dataset on a loopback server.
func serve(t *testing.T, handler http.HandlerFunc) {
	server := httptest.NewServer(handler)
	sources["tiny"] = source{"tiny.jsonl", server.URL + "/tiny", fmt.Sprintf("%x", sha256.Sum256([]byte(served)))}
	t.Cleanup(func() {
		server.Close()
		delete(sources, "tiny")
	})
}

func TestANameIsDownloadedOnceAndAgainIfDamaged(t *testing.T) {
	var requests atomic.Int32
	serve(t, func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		_, _ = io.WriteString(w, served)
	})
	cache := t.TempDir()
	for i, want := range []int32{1, 1, 2} {
		path, err := Resolve(t.Context(), "Tiny", cache)
		if err != nil {
			t.Fatal(err)
		}
		same(t, []any{load(t, path).Name, requests.Load()}, []any{"tiny", want})
		if i == 1 {
			same(t, os.Truncate(path, 5), nil)
		}
	}
	t.Chdir(write(t, map[string]string{"tiny": served}))
	path, err := Resolve(t.Context(), "tiny", t.TempDir())
	same(t, []any{path, err, requests.Load()}, []any{"tiny", nil, int32(2)})
}

func TestADownloadOutlastsABusyServerAndACut(t *testing.T) {
	var requests atomic.Int32
	serve(t, func(w http.ResponseWriter, _ *http.Request) {
		switch requests.Add(1) {
		case 1:
			w.WriteHeader(http.StatusTooManyRequests)
		case 2:
			w.Header().Set("Content-Length", "1000")
			_, _ = io.WriteString(w, served[:5])
		default:
			_, _ = io.WriteString(w, served)
		}
	})
	_, err := Resolve(t.Context(), "tiny", t.TempDir())
	same(t, []any{err, requests.Load()}, []any{nil, int32(3)})
}

func TestAFailedDownloadSaysWhatToDoAndKeepsNothing(t *testing.T) {
	cache := t.TempDir()
	fails := func(name, want string) {
		t.Helper()
		_, err := Resolve(fetch.WithLimit(t.Context(), 0), name, cache)
		wantError(t, err, want)
	}
	serve(t, http.NotFound)
	fails("tiny", "404 Not Found")
	serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, served+" ") })
	fails("tiny", "digest is not the pinned")
	serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	fails("tiny", "/tiny some other way, and pass the file's path")
	fails("humaneval.jsonl", "no such file or directory, and not one of the names humaneval")
	if entries, _ := os.ReadDir(cache); len(entries) > 0 {
		t.Errorf("the cache holds %v", entries)
	}
}

func TestPinnedDigestsAreThoseOfThePublicFiles(t *testing.T) {
	for name, file := range map[string]string{"humaneval": "HumanEval.jsonl.gz", "mbpp": "mbpp.jsonl", "gsm8k": "test.jsonl"} {
		data, err := os.ReadFile(testenv.Shared(t, "data/"+name+"/"+file))
		if err != nil || !sources[name].matches(data) {
			t.Errorf("%s does not match its digest: %v", name, err)
		}
	}
}
