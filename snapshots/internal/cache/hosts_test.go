package cache

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/lease"
	"github.com/reprise/reprise/internal/testenv"
)

// twoHosts opens one cache through two mounts.
func twoHosts(t *testing.T) (a, b *Cache) {
	dir := t.TempDir()
	open := func() *Cache {
		c, err := Open(testenv.Mount(t, dir))
		testenv.Must(t, err)
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
	return open(), open()
}

func collectAll(t *testing.T, c *Cache) (removed int) {
	t.Helper()
	entries, err := c.List()
	testenv.Must(t, err)
	entries, err = c.Collect(entries, 0)
	testenv.Must(t, err)
	return len(entries)
}

func TestAnotherHostCollectsNothingThatIsInUse(t *testing.T) {
	t.Parallel()
	a, b := twoHosts(t)
	ref := Ref{"tree", "one"}
	draft, err := a.Draft()
	testenv.Must(t, err)
	collectAll(t, b)
	testenv.Must(t, draft.Publish(ref, "label"))
	draft.Close()
	if collectAll(t, b) != 0 || !b.InUse(ref) {
		t.Fatal("an entry that is held counts as idle")
	}
	a.Release(ref)
	if collectAll(t, b) != 1 {
		t.Error("an entry that was released stays")
	}
}

func TestWhatADeadHostLeftIsCollectedOnceItExpires(t *testing.T) {
	t.Parallel()
	a, b := twoHosts(t)
	published, err := a.Draft()
	testenv.Must(t, err)
	testenv.Must(t, published.Publish(Ref{"tree", "one"}, "label"))
	published.Close()
	draft, err := a.Draft()
	testenv.Must(t, err)
	defer draft.Close()
	left := []string{filepath.Dir(draft.Dir), a.holds.Path}
	for _, path := range left {
		testenv.Must(t, os.Chtimes(path, time.Now(), time.Now().Add(-lease.Expiry)))
	}
	if collectAll(t, b) != 1 {
		t.Error("the dead host still holds its entry")
	}
	for _, path := range left {
		if _, err := os.Stat(path); err == nil {
			t.Errorf("%s stays", path)
		}
	}
}

func TestOneHostBuildsWhileTheOtherWaits(t *testing.T) {
	t.Parallel()
	a, b := twoHosts(t)
	release, err := a.Lock(t.Context(), "key")
	testenv.Must(t, err)
	collectAll(t, b)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := b.Lock(ctx, "key"); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("while the other host has the lock: %v", err)
	}
	release()
	release, err = b.Lock(t.Context(), "key")
	testenv.Must(t, err)
	release()
}
