package snapshots

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// adding returns the build function of a link whose state is its parent's and text.
func adding(parent *Snapshot, text string) func(context.Context, string) error {
	return func(ctx context.Context, dir string) error {
		return errors.Join(writing(text, new(int))(ctx, dir), parent.MarkChild(dir))
	}
}

// grow adds a checkpoint of a run for each letter, which is also its key, and holds only the last.
func grow(t *testing.T, s *Store, last *Snapshot, runID, letters string) *Snapshot {
	previous := ""
	for _, letter := range strings.Split(letters, "") {
		last = got(s.Checkpoint(t.Context(), letter, runID, &Image{}, adding(last, letter)))
		s.Release(previous)
		previous = letter
	}
	return last
}

func startOf(t *testing.T, s *Store, text string) *Snapshot {
	return got(s.Snapshot(t.Context(), "start", "start", writing(text, new(int))))
}

func findCheckpoint(t *testing.T, s *Store, key string) (*Snapshot, error) {
	return s.Checkpoint(t.Context(), key, "", &Image{}, func(context.Context, string) error { return fs.ErrNotExist })
}

// stateAt returns the merged state of a checkpoint, and whether it was merged for this call.
func stateAt(t *testing.T, s *Store, key string) (state string, merged bool, err error) {
	last, err := findCheckpoint(t, s, key)
	if err != nil {
		return "", false, err
	}
	defer s.Release(key)
	dir, err := s.Merged(t.Context(), last, func(ctx context.Context, chain []string, dir string) error {
		var whole []byte
		for _, link := range chain {
			whole = append(whole, got(os.ReadFile(filepath.Join(link, "memory")))...)
		}
		merged = true
		return writing(string(whole), new(int))(ctx, dir)
	})
	if err != nil {
		return "", merged, err
	}
	return string(got(os.ReadFile(filepath.Join(dir, "memory")))), merged, nil
}

func wantState(t *testing.T, s *Store, key, want string, wantMerge bool) {
	t.Helper()
	if state, merged, err := stateAt(t, s, key); state != want || merged != wantMerge || err != nil {
		t.Errorf("checkpoint %s is %q (merged anew: %v), want %q (%v): %v", key, state, merged, want, wantMerge, err)
	}
}

func wantKinds(t *testing.T, entries []Entry, want string) {
	t.Helper()
	var kinds []string
	for _, e := range entries {
		if kinds = append(kinds, e.Kind); e.Retired {
			kinds[len(kinds)-1] += "(retired)"
		}
	}
	if slices.Sort(kinds); strings.Join(kinds, " ") != want {
		t.Errorf("the entries are %v, want %s", kinds, want)
	}
}

func TestAChainIsMergedOnceAndOnlyTheMergeIsCollected(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	grow(t, s, startOf(t, s, "0"), "run", "abc")
	check(t, s.Close())

	s = open(t, dir)
	wantState(t, s, "b", "0ab", true)
	wantState(t, s, "b", "0ab", false)
	wantKinds(t, got(s.GC(0)), "merged")
	wantState(t, s, "b", "0ab", true)
	copies := got(filepath.Glob(filepath.Join(dir, "store/entries/merged/*/data/memory")))
	check(t, errors.Join(os.Chmod(copies[0], 0o600), os.Truncate(copies[0], 1)))
	wantState(t, s, "b", "0ab", true)
}

func TestAMergeServesOnlyTheStoreThatMadeIt(t *testing.T) {
	dir := t.TempDir()
	s, other := open(t, dir), open(t, dir)
	grow(t, s, startOf(t, s, "0"), "run", "ab")
	wantState(t, s, "b", "0ab", true)
	wantState(t, other, "b", "0ab", true)
	wantState(t, s, "b", "0ab", false)
	check(t, s.Close())
	wantKinds(t, got(other.List()), "checkpoint checkpoint merged snapshot")
	wantState(t, other, "b", "0ab", false)
}

func TestAStartThatIsBuiltAgainLeavesItsChainsAsTheyWere(t *testing.T) {
	s := open(t, t.TempDir())
	grow(t, s, startOf(t, s, "0"), "run", "ab")
	check(t, s.Discard("start"))
	grow(t, s, startOf(t, s, "1"), "run", "c")
	s.Release("start")
	got(s.Remove("start"))
	wantKinds(t, got(s.GC(0)), "")
	wantState(t, s, "b", "0ab", true)
	wantState(t, s, "c", "1c", true)
	got(s.Remove("run"))
	wantKinds(t, got(s.List()), "")
}

func TestWhatABranchNeedsGoesOnlyWithIt(t *testing.T) {
	s := open(t, t.TempDir())
	grow(t, s, startOf(t, s, "0"), "parent", "abc")
	grow(t, s, got(findCheckpoint(t, s, "b")), "branch", "x")
	for _, key := range []string{"start", "b", "x"} {
		s.Release(key)
	}
	wantState(t, s, "b", "0ab", true)
	wantState(t, s, "c", "0abc", true)
	wantKinds(t, got(s.Remove("parent")), "checkpoint checkpoint(retired) checkpoint(retired)")
	wantKinds(t, got(s.GC(0)), "")
	if _, _, err := stateAt(t, s, "b"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a checkpoint that was removed: %v", err)
	}
	last := got(findCheckpoint(t, s, "x"))
	wantState(t, s, "x", "0abx", true)
	check(t, s.RemoveCheckpoints([]string{last.ID}))
	wantKinds(t, got(s.List()), "snapshot")
}

func TestAPinOutlastsADiscard(t *testing.T) {
	dir := t.TempDir()
	s, other := open(t, dir), open(t, dir)
	first := got(s.Snapshot(t.Context(), "first", "fork", adding(startOf(t, s, "0"), "a")))
	second := got(s.Snapshot(t.Context(), "second", "fork", adding(first, "b")))
	unpin := s.Pin(second)
	s.Release("start")
	check(t, errors.Join(s.Discard("first"), s.Discard("second")))
	wantKinds(t, got(other.GC(0)), "")
	if chain := got(s.Chain(t.Context(), second)); len(chain) != 3 {
		t.Errorf("the chain has %d links", len(chain))
	}
	unpin()
	wantKinds(t, got(s.List()), "snapshot")
}

func TestADiscardedLinkCountsForTheRunThatNeedsIt(t *testing.T) {
	s := open(t, t.TempDir())
	first := grow(t, s, startOf(t, s, "0"), "run", "a")
	fork := got(s.Snapshot(t.Context(), "fork", "fork", adding(first, "f")))
	last := grow(t, s, fork, "run", "b")
	check(t, s.Discard("fork"))
	if total := got(s.CheckpointBytes("run")); total != first.Size+fork.Size+last.Size {
		t.Errorf("the run's checkpoints take %d bytes, and its links %d, %d and %d", total, first.Size, fork.Size, last.Size)
	}
	wantState(t, s, "b", "0afb", true)
}

func TestABrokenChainIsNamedAndNeverMerged(t *testing.T) {
	for name, harm := range map[string]func(dir string){
		"damaged": func(dir string) { damage(t, filepath.Join(dir, "memory"), 0) },
		"missing": func(dir string) { check(t, os.RemoveAll(filepath.Dir(dir))) },
	} {
		dir := t.TempDir()
		s := open(t, dir)
		middle := grow(t, s, startOf(t, s, "0"), "run", "ab")
		grow(t, s, middle, "run", "cd")
		check(t, s.Close())
		harm(middle.Dir)

		s = open(t, dir)
		_, merged, err := stateAt(t, s, "d")
		broken, _ := errors.AsType[BrokenChainError](err)
		if merged || !errors.Is(err, fs.ErrNotExist) || len(broken.Lost) != 3 {
			t.Errorf("after a %s link: merged %v, lost %v, error %v", name, merged, broken.Lost, err)
		}
		wantError(t, err, middle.ID[len(digestPrefix):][:12], "damaged or missing")
		wantState(t, s, "a", "0a", true)
	}
}

func TestAnotherHostFetchesAWholeChain(t *testing.T) {
	f := fleet{t, t.TempDir()}
	first := f.host()
	grow(t, first, startOf(t, first, "0"), "run", "ab")
	check(t, first.Discard("start"))
	startOf(t, first, "1")
	second := f.host()
	wantState(t, second, "b", "0ab", true)

	// A branch has a remote of its own.
	branch := fleet{t, t.TempDir()}
	second = second.WithRemote(branch.remote())
	grow(t, second, got(findCheckpoint(t, second, "b")), "branch", "x")
	third := branch.host()
	wantState(t, third, "x", "0abx", true)
	got(third.Remove("branch"))
	wantKinds(t, got(third.List()), "")

	for _, pack := range got(filepath.Glob(filepath.Join(f.dir, "packs", "*"))) {
		if !strings.Contains(pack, got(findCheckpoint(t, first, "b")).ID[len(digestPrefix):]) {
			damage(t, pack, 20)
		}
	}
	if _, _, err := stateAt(t, f.host(), "b"); !errors.As(err, new(BrokenChainError)) {
		t.Errorf("a chain whose links are damaged in the remote: %v", err)
	}
}

func TestALongChainHoldsFewDescriptors(t *testing.T) {
	const links = 100
	dir := t.TempDir()
	s := open(t, dir)
	last := startOf(t, s, "")
	for i := range links {
		last = got(s.Checkpoint(t.Context(), fmt.Sprint(i), "run", &Image{}, adding(last, ".")))
	}
	check(t, s.Close())

	s = open(t, dir)
	last = got(findCheckpoint(t, s, fmt.Sprint(links-1)))
	before := len(got(os.ReadDir("/proc/self/fd")))
	chain := got(s.Chain(t.Context(), last))
	if opened := len(got(os.ReadDir("/proc/self/fd"))) - before; len(chain) != links+1 || opened > links/4 {
		t.Errorf("a chain of %d links holds %d descriptors", len(chain), opened)
	}
}
