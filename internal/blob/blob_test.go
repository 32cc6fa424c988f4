package blob

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/reprise/reprise/internal/blob/blobtest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, location string) Store {
	t.Helper()
	s, err := Open(t.Context(), location)
	must(t, err)
	return s
}

func keys(t *testing.T, s Store, prefix string) string {
	t.Helper()
	entries, err := s.List(t.Context(), prefix)
	must(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Key)
	}
	return strings.Join(names, " ")
}

func conform(t *testing.T, s Store) {
	must(t, s.Check(t.Context()))
	for name, test := range map[string]func(*testing.T, Store){
		"missing objects": missingObjects, "listing": listing, "one creator wins": oneCreatorWins, "streaming": streaming,
	} {
		t.Run(name, func(t *testing.T) { test(t, s) })
	}
}

func missingObjects(t *testing.T, s Store) {
	if _, err := s.Get(t.Context(), "no/such"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Get: %v", err)
	}
	if _, err := s.ReadFile(t.Context(), "no/such"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("ReadFile: %v", err)
	}
	if found, err := s.Exists(t.Context(), "no/such"); found || err != nil {
		t.Errorf("Exists: %v, %v", found, err)
	}
	must(t, s.Delete(t.Context(), "no/such"))
	for _, key := range []string{"", ".", "../up", "/root", "a//b"} {
		if err := s.Put(t.Context(), key, nil); !errors.Is(err, fs.ErrInvalid) {
			t.Errorf("Put(%q): %v", key, err)
		}
	}
}

func listing(t *testing.T, s Store) {
	for _, key := range []string{"l/b/1", "l/a", "l/b-2", "l/b/c/d", "lm"} {
		must(t, s.Put(t.Context(), key, []byte(key)))
	}
	for prefix, want := range map[string]string{
		"l/": "l/a l/b-2 l/b/1 l/b/c/d", "l/b": "l/b-2 l/b/1 l/b/c/d", "l/b/": "l/b/1 l/b/c/d", "lm": "lm", "none/": "",
	} {
		if got := keys(t, s, prefix); got != want {
			t.Errorf("List(%q) = %q, want %q", prefix, got, want)
		}
	}
	must(t, s.Delete(t.Context(), "l/b/c/d", "l/b/1", "l/a"))
	if got := keys(t, s, "l"); got != "l/b-2 lm" {
		t.Errorf("after Delete: %q", got)
	}
}

// Many keys have two creators each, since SeaweedFS makes each loser of a key wait for seconds.
func oneCreatorWins(t *testing.T, s Store) {
	var results [40][2]error
	var group sync.WaitGroup
	for key := range results {
		for i := range 2 {
			group.Go(func() {
				results[key][i] = Retrier{}.Do(t.Context(), func() error { return s.Create(t.Context(), fmt.Sprint("race/deep/", key), []byte{byte(i)}) })
			})
		}
	}
	group.Wait()
	for key, result := range results {
		data, err := s.ReadFile(t.Context(), fmt.Sprint("race/deep/", key))
		must(t, err)
		if winner := data[0]; result[winner] != nil || !errors.Is(result[1-winner], fs.ErrExist) {
			t.Errorf("the creators got %v, and the data is that of number %d", result, winner)
		}
	}
}

func streaming(t *testing.T, s Store) {
	want := bytes.Repeat([]byte("0123456789"), uploadPartSize/10+1000)
	must(t, s.Put(t.Context(), "big", []byte("old")))
	must(t, s.Upload(t.Context(), "big", io.MultiReader(bytes.NewReader(want)), -1))
	cut := io.MultiReader(strings.NewReader("part"), iotest.ErrReader(syscall.ENOSPC))
	if err := s.Upload(t.Context(), "big", cut, -1); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("a failed upload gave %v", err)
	}
	object, err := s.Get(t.Context(), "big")
	must(t, err)
	defer func() { _ = object.Close() }()
	got, err := io.ReadAll(object)
	if err != nil || !bytes.Equal(got, want) {
		t.Errorf("read %d of %d bytes: %v", len(got), len(want), err)
	}
	middle := make([]byte, 3)
	_, err = object.Seek(1004, io.SeekStart)
	must(t, err)
	if _, err := io.ReadFull(object, middle); err != nil || string(middle) != "456" {
		t.Errorf("after a seek: %q, %v", middle, err)
	}
}

func TestFolder(t *testing.T) { conform(t, open(t, filepath.Join(t.TempDir(), "new", "run"))) }

func TestFolderSweepsOnlyTheFilesOfDeadWriters(t *testing.T) {
	dir := t.TempDir()
	live, err := (&folder{root: dir}).newTemp()
	must(t, err)
	defer func() { _ = live.Close() }()
	_, err = live.WriteString("half")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, tempDir, "dead"), []byte("half"), 0o600))

	s := open(t, dir)
	must(t, s.Put(t.Context(), "a", nil))
	if left, _ := filepath.Glob(filepath.Join(dir, tempDir, "*")); !slices.Equal(left, []string{live.Name()}) {
		t.Errorf("left %v, want only %s", left, live.Name())
	}
	if got := keys(t, s, ""); got != "a" {
		t.Errorf("listed %q", got)
	}
}

func wantRefusal(t *testing.T, location, words string, temporary bool) {
	t.Helper()
	err := open(t, location).Check(t.Context())
	if err == nil || !strings.Contains(err.Error(), words) || Temporary(err) != temporary {
		t.Errorf("Check: %v; want %q, temporary %v", err, words, temporary)
	}
}

func TestBucket(t *testing.T) {
	server := blobtest.Start(t)
	location := server.Location("runs/one")
	conform(t, open(t, location))
	wantRefusal(t, "s3://misspelt/run", `no bucket "misspelt"`, false)

	t.Run("credentials", func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "credentials")
		must(t, os.WriteFile(file, fmt.Appendf(nil, "[work]\naws_access_key_id=%s\naws_secret_access_key=%s\n",
			os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY")), 0o600))
		t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
		wantRefusal(t, location, "refused the credentials", false)
		for _, name := range []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY", "AWS_SECRET_KEY"} {
			t.Setenv(name, "")
		}
		t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
		t.Setenv("AWS_PROFILE", "work")
		must(t, open(t, location).Check(t.Context()))
	})
	t.Run("a server that ignores conditions", func(t *testing.T) {
		careless := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodDelete {
				w.WriteHeader(http.StatusNoContent)
			}
			_, _ = io.WriteString(w, "<ListBucketResult/>")
		}))
		defer careless.Close()
		t.Setenv("AWS_ENDPOINT_URL", careless.URL)
		wantRefusal(t, location, "ignores If-None-Match", false)
	})

	server.Stop()
	wantRefusal(t, location, "cannot reach "+server.Address, true)
	server.Resume()
	if data, err := open(t, location).ReadFile(t.Context(), "lm"); err != nil || string(data) != "lm" {
		t.Errorf("after a restart: %q, %v", data, err)
	}
}

func TestOpenRefusesBadLocations(t *testing.T) {
	for _, location := range []string{"", "gs://bucket/run", "s3://", "s3://bucket/../run"} {
		if _, err := Open(t.Context(), location); err == nil {
			t.Errorf("Open(%q) succeeded", location)
		}
	}
}
