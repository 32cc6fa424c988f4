package lease_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/lease"
	"github.com/reprise/reprise/internal/testenv"
)

// hosts returns three views of one folder: that of its server, and those of two clients.
func hosts(t *testing.T) []string {
	dir := t.TempDir()
	return []string{dir, testenv.Mount(t, dir), testenv.Mount(t, dir)}
}

func TestHostsRemoveOnlyTheFoldersOfTheDead(t *testing.T) {
	t.Parallel()
	views, stays := hosts(t), map[string]bool{}
	plant := func(view, name string, age time.Duration) string {
		path := filepath.Join(view, "work-"+name+lease.Mark(view))
		testenv.Must(t, os.Mkdir(path, 0o700))
		testenv.Must(t, os.Chtimes(path, time.Now(), time.Now().Add(-age)))
		return path
	}
	stays[plant(views[1], "dead", 0)] = false
	gone := testenv.Mount(t, views[0])
	stays[plant(gone, "silent", lease.Expiry/2)] = true
	stays[plant(gone, "expired", 2*lease.Expiry)] = false
	for _, view := range append(views, views...) {
		dir, err := lease.New(view, "work-", 0o700, os.RemoveAll)
		testenv.Must(t, err)
		defer func() { _ = dir.Close() }()
		stays[dir.Path] = true
	}
	for path, want := range stays {
		if _, err := os.Stat(path); (err == nil) != want {
			t.Errorf("%s should stay: %v, but: %v", path, want, err)
		}
	}
}

func TestOneHostAtATimeHasAClaim(t *testing.T) {
	t.Parallel()
	var holders atomic.Int32
	var all sync.WaitGroup
	views := hosts(t)
	for _, view := range append(views, views...) {
		all.Go(func() {
			for got := 0; got < 10; time.Sleep(time.Millisecond) {
				release, err := lease.Claim(filepath.Join(view, "claim"))
				if errors.Is(err, lease.ErrClaimed) {
					continue
				} else if err != nil {
					t.Error(err)
					return
				}
				if got++; holders.Add(1) != 1 {
					t.Error("two hold the claim")
				}
				time.Sleep(time.Millisecond)
				holders.Add(-1)
				release()
			}
		})
	}
	all.Wait()
}

func TestTheClaimOfADeadHostExpires(t *testing.T) {
	t.Parallel()
	views := hosts(t)
	left := filepath.Join(views[1], "claim"+lease.Mark(views[1]))
	testenv.Must(t, os.WriteFile(left, nil, 0o600))
	if _, err := lease.Claim(filepath.Join(views[2], "claim")); !errors.Is(err, lease.ErrClaimed) {
		t.Fatalf("while it is fresh: %v", err)
	}
	testenv.Must(t, os.Chtimes(left, time.Now(), time.Now().Add(-lease.ClaimExpiry)))
	release, err := lease.Claim(filepath.Join(views[2], "claim"))
	testenv.Must(t, err)
	release()
}

func TestScratchIsOnALocalDiskAndThisUsersAlone(t *testing.T) {
	views, temp := hosts(t), t.TempDir()
	t.Setenv("TMPDIR", temp)
	if own := filepath.Join(views[0], "sandboxes"); lease.Local(own) != own {
		t.Errorf("a local folder was moved to %s", lease.Local(own))
	}
	if got := lease.Local(filepath.Join(views[1], "sandboxes")); lease.Mark(got) != "" {
		t.Errorf("%s is shared", got)
	}
	prefix := fmt.Sprint("reprise-test-", os.Getpid())
	taken := filepath.Join(temp, prefix+"-0")
	testenv.Must(t, errors.Join(os.Mkdir(taken, 0o777), os.Chown(taken, 65534, 65534)))
	got, err := lease.TempDir(prefix)
	testenv.Must(t, err)
	testenv.Must(t, os.Remove(got))
	if got == taken {
		t.Error("another user's folder was taken")
	}
}
