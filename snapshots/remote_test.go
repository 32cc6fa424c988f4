package snapshots

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/blob"
)

type blobRemote struct{ blob.Store }

func (b blobRemote) Upload(ctx context.Context, key string, body io.ReaderAt, size int64) error {
	return b.Store.Upload(ctx, key, io.NewSectionReader(body, 0, size), size)
}

func (b blobRemote) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	return b.Store.Get(ctx, key)
}

// fleet makes hosts that share nothing but a folder.
type fleet struct {
	t   *testing.T
	dir string
}

func (f fleet) remote() Remote { return blobRemote{got(blob.Open(f.t.Context(), f.dir))} }

func (f fleet) host() *Store { return open(f.t, f.t.TempDir()).WithRemote(f.remote()) }

// ask returns the content of the snapshot that a host comes to, if it would build text.
func (f fleet) ask(s *Store, text string) string {
	snapshot := got(s.Snapshot(f.t.Context(), "key", "", writing(text, new(int))))
	return string(got(os.ReadFile(filepath.Join(snapshot.Dir, "memory"))))
}

func (f fleet) want(s *Store, text, want string) {
	f.t.Helper()
	if have := f.ask(s, text); have != want {
		f.t.Errorf("the host came to %.20q, want %.20q", have, want)
	}
}

func TestAFleetBuildsOnce(t *testing.T) {
	f, calls := fleet{t, t.TempDir()}, make([]int, 6)
	var group sync.WaitGroup
	for i := range calls {
		host := f.host()
		group.Go(func() { got(host.Snapshot(t.Context(), "key", "", writing(fmt.Sprint(i), &calls[i]))) })
	}
	group.Wait()
	if strings.Count(fmt.Sprint(calls), "0") != 5 {
		t.Errorf("builds by host: %v", calls)
	}
}

func TestTheFirstPublishedCopyWins(t *testing.T) {
	f := fleet{t, t.TempDir()}
	first, second := open(t, t.TempDir()), open(t, t.TempDir())
	f.want(first, "first", "first")
	f.want(second, "second", "second")
	f.want(first.WithRemote(f.remote()), "rebuilt", "first")
	f.want(second.WithRemote(f.remote()), "rebuilt", "first")
	f.want(second, "rebuilt", "second")
}

func TestBadCopiesAreReplacedForAll(t *testing.T) {
	other := fleet{t, t.TempDir()}
	other.ask(other.host(), "other")
	packOf := func(f fleet) string { return got(filepath.Glob(f.dir + "/packs/*.zst"))[0] }
	for name, spoil := range map[string]func(f fleet){
		"flipped": func(f fleet) { damage(t, packOf(f), 30) },
		"cut":     func(f fleet) { check(t, os.Truncate(packOf(f), 20)) },
		"gone":    func(f fleet) { check(t, os.Remove(packOf(f))) },
		"swapped": func(f fleet) { check(t, os.WriteFile(packOf(f), got(os.ReadFile(packOf(other))), 0)) },
		"record":  func(f fleet) { damage(t, got(filepath.Glob(f.dir + "/keys/*/1.json"))[0], 0) },
		"discarded": func(f fleet) {
			host := f.host()
			f.want(host, "", "first")
			check(t, host.Discard("key"))
			f.want(host, "second", "second")
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := fleet{t, t.TempDir()}
			f.ask(f.host(), "first")
			spoil(f)
			f.want(f.host(), "second", "second")
			f.want(f.host(), "third", "second")
		})
	}
}

func TestALeaseHoldsUntilItExpires(t *testing.T) {
	f := fleet{t, t.TempDir()}
	lease := func(n int, age time.Duration) {
		text := fmt.Sprintf(`{"version":1,"state":"building","owner":"x","time":%q}`, time.Now().Add(-age).Format(time.RFC3339))
		check(t, f.remote().Create(t.Context(), fmt.Sprintf("keys/snapshot-%s/%d.json", sum("key"), n), []byte(text)))
	}
	lease(0, 0)
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	calls := 0
	if _, err := f.host().Snapshot(ctx, "key", "", writing("early", &calls)); !errors.Is(err, context.DeadlineExceeded) || calls > 0 {
		t.Errorf("under another's lease: %d builds, %v", calls, err)
	}
	lease(1, 2*leaseTime)
	_, err := f.host().Snapshot(t.Context(), "key", "", func(context.Context, string) error { return errors.New("no boot") })
	wantError(t, err, "no boot")
	log := &ledger{remote: f.remote(), prefix: "keys/snapshot-" + sum("key")}
	if check(t, log.refresh(t.Context())); log.last.State != stateFree {
		t.Errorf("a failed build left the key %s", log.last.State)
	}
	f.want(f.host(), "late", "late")
}

func TestBuiltLayersAreShared(t *testing.T) {
	f := fleet{t, t.TempDir()}
	dir := files{"Dockerfile": "FROM scratch\nCOPY a /\nRUN make\n", "a": "a"}.write(t, t.TempDir())
	a := got(f.host().Build(t.Context(), Dockerfile{Context: dir}, nil, layerOf(files{"made": "first"})))
	check(t, os.Chtimes(filepath.Join(dir, "a"), time.Unix(5, 0), time.Unix(5, 0)))
	s := f.host()
	b := got(s.Build(t.Context(), Dockerfile{Context: dir}, nil, layerOf(files{"made": "second"})))
	if expect(t, top(t, s, b), files{"made": "first"}); a.Digest != b.Digest {
		t.Errorf("digests %s and %s", a.Digest, b.Digest)
	}
}
