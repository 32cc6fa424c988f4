package snapshots

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// TestMain lets tests run this program as another process that uses a store.
func TestMain(m *testing.M) {
	dir := os.Getenv("SNAPSHOTS_TEST_STORE")
	if dir == "" {
		os.Exit(m.Run())
	}
	got(got(Open(dir)).Snapshot(context.Background(), "key", "child", func(_ context.Context, dir string) error {
		got(0, os.WriteFile(filepath.Join(dir, "memory"), []byte("child"), 0o600))
		fmt.Println("building")
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	}))
}

// startBuilder returns a process that is in the middle of a build, and finishes it when stdin is closed.
func startBuilder(t *testing.T, dir string) (cmd *exec.Cmd, stdin io.Closer) {
	cmd = exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), "SNAPSHOTS_TEST_STORE="+dir)
	stdin, stdout := got(cmd.StdinPipe()), got(cmd.StdoutPipe())
	check(t, cmd.Start())
	got(bufio.NewReader(stdout).ReadString('\n'))
	return cmd, stdin
}

func TestManyAskersCauseOneBuild(t *testing.T) {
	dir, calls := t.TempDir(), 0
	stores := []*Store{open(t, dir), open(t, dir), open(t, dir)}
	ids := make([]string, 30)
	var group sync.WaitGroup
	for i := range ids {
		group.Go(func() {
			ids[i] = got(stores[i%3].Snapshot(t.Context(), "key", "", writing(fmt.Sprint(i), &calls))).ID
		})
	}
	group.Wait()
	if calls != 1 || strings.Join(ids, "") != strings.Repeat(ids[0], 30) {
		t.Errorf("%d builds gave %v", calls, ids)
	}
}

func TestAnotherProcessIsWaitedFor(t *testing.T) {
	dir, calls := t.TempDir(), 0
	cmd, stdin := startBuilder(t, dir)
	s := open(t, dir)
	got(s.GC(0))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := s.Snapshot(ctx, "key", "", writing("parent", &calls)); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("while the other builds: %v", err)
	}
	check(t, stdin.Close())
	expect(t, got(s.Snapshot(t.Context(), "key", "", writing("parent", &calls))).Dir, files{"memory": "child"})
	check(t, cmd.Wait())
}

func TestAKilledBuildLeavesNothing(t *testing.T) {
	dir, calls := t.TempDir(), 0
	cmd, _ := startBuilder(t, dir)
	check(t, cmd.Process.Kill())
	_ = cmd.Wait()
	expect(t, got(open(t, dir).Snapshot(t.Context(), "key", "", writing("parent", &calls))).Dir, files{"memory": "parent"})
	if left := got(os.ReadDir(filepath.Join(dir, "store", "tmp"))); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestSnapshotsAreSparseReadOnlyAndSharedByContent(t *testing.T) {
	s, calls, text := open(t, t.TempDir()), 0, "a"+strings.Repeat("\x00", 8<<20)+"z"
	a := got(s.Snapshot(t.Context(), "a", "", writing(text, &calls)))
	if b := got(s.Snapshot(t.Context(), "b", "", writing(text, &calls))); a.ID != b.ID || a.Dir != b.Dir {
		t.Errorf("equal bytes are %v and %v", a, b)
	}
	expect(t, a.Dir, files{"memory": text})
	if st := got(os.Stat(filepath.Join(a.Dir, "memory"))).Sys().(*syscall.Stat_t); st.Blocks*512 > 1<<20 || st.Mode&0o222 != 0 {
		t.Errorf("%d blocks, mode %o", st.Blocks, st.Mode)
	}
}

func TestBadSnapshotsAreRebuilt(t *testing.T) {
	dir, calls := t.TempDir(), 0
	ask := func(s *Store, wantCalls int) *Snapshot {
		t.Helper()
		snapshot := got(s.Snapshot(t.Context(), "key", "", writing("good", &calls)))
		if expect(t, snapshot.Dir, files{"memory": "good"}); calls != wantCalls {
			t.Fatalf("%d builds, want %d", calls, wantCalls)
		}
		return snapshot
	}
	s := open(t, dir)
	_, err := s.Snapshot(t.Context(), "key", "", func(context.Context, string) error { return errors.New("no boot") })
	wantError(t, err, "no boot")
	ask(s, 1)
	damage(t, filepath.Join(ask(open(t, dir), 1).Dir, "memory"), 2)
	s = open(t, dir)
	ask(s, 2)
	check(t, s.Discard("key"))
	check(t, os.RemoveAll(filepath.Dir(ask(s, 3).Dir)))
	ask(s, 4)
}

func labels(entries []Entry) string {
	var all []string
	for _, e := range entries {
		all = append(all, e.Label)
	}
	return strings.Join(all, " ")
}

func TestCollectionTakesTheOldestThatIsIdle(t *testing.T) {
	dir, calls := t.TempDir(), 0
	use := func(names ...string) *Store {
		s := open(t, dir)
		for _, name := range names {
			got(s.Snapshot(t.Context(), name, name, writing(strings.Repeat(name, 1<<20), &calls)))
		}
		return s
	}
	live := use("a")
	check(t, use("b", "c", "d", "e", "f").Close())
	check(t, use("b").Close())
	if removed := labels(got(live.GC(9 << 19))); removed != "c d" {
		t.Errorf("removed %q", removed)
	}
	if _, err := open(t, dir).Remove("a"); !errors.Is(err, ErrInUse) {
		t.Errorf("removing what is in use: %v", err)
	}
	_, err := live.Remove("")
	wantError(t, err, "more than one")
	if removed := labels(got(live.Remove(got(live.List())[1].ID[:19]))); removed != "e" {
		t.Errorf("removed %q", removed)
	}
	t.Setenv("REPRISE_CACHE_LIMIT", "3.5M")
	if left := got(use("g").List()); labels(left) != "a b g" || !left[0].InUse || left[1].InUse {
		t.Errorf("after a build over the limit: %+v", left)
	}
}

func TestASnapshotCanBeCollectedOnceAllItsKeysAreReleased(t *testing.T) {
	s, calls := open(t, t.TempDir()), 0
	for _, key := range []string{"a", "b"} {
		got(s.Snapshot(t.Context(), key, "same", writing("same", &calls)))
	}
	s.Release("a")
	if removed := got(s.GC(0)); len(removed) > 0 {
		t.Errorf("removed %v, which another key uses", removed)
	}
	s.Release("b")
	if removed := labels(got(s.GC(0))); removed != "same" {
		t.Errorf("removed %q", removed)
	}
	expect(t, got(s.Snapshot(t.Context(), "a", "", writing("again", &calls))).Dir, files{"memory": "again"})
}

func TestOpenIsPrivateAndRefusesANewerFormat(t *testing.T) {
	dir := files{"store/version": "2\n"}.write(t, t.TempDir())
	check(t, os.Chmod(dir, 0o755))
	_, err := Open(dir)
	wantError(t, err, `version "2"`, "upgrade")
	if mode := got(os.Stat(dir)).Mode().Perm(); mode != 0o700 {
		t.Errorf("mode %v", mode)
	}
}
