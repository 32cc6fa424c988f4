package runnertest

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/snapshots"
)

//go:embed churn.py
var churnSource string

// churn makes some random changes to the files, and returns a description of them all. With no seed it only describes them.
func (b box) churn(seed ...uint64) string {
	b.t.Helper()
	result := b.step(fmt.Sprintf("python3 -IS - %s <<'END'\n%sEND", strings.Trim(fmt.Sprint(seed), "[]"), churnSource))
	if result.ExitCode != 0 {
		b.t.Fatalf("changing files with the seed %v: %s%s", seed, result.Stdout.Text(), result.Stderr.Text())
	}
	return result.Stdout.Text()
}

// keep takes a checkpoint for a run of that name, and releases it.
func (b box) keep(runID string, step int) *runner.Snapshot {
	b.t.Helper()
	checkpoint, err := b.Keep(b.t.Context(), runID, fmt.Sprint(runID, step))
	must(b.t, err)
	checkpoint.Release()
	return checkpoint
}

// newRun returns the id of a run whose checkpoints go with the test, and a second opening of the store.
func (s suite) newRun(t *testing.T) (string, *snapshots.Store) {
	store, err := snapshots.Open(s.Runner.CacheDir())
	must(t, err)
	runID := fmt.Sprint("run-", rand.Uint64(), "-")
	t.Cleanup(func() {
		_, _ = store.Remove(runID) // The test may have removed them.
		must(t, store.Close())
	})
	return runID, store
}

func (s suite) restoreKept(t *testing.T, start *runner.Snapshot, runID string, step int) box {
	t.Helper()
	checkpoint, err := start.Kept(t.Context(), fmt.Sprint(runID, step))
	must(t, err)
	defer checkpoint.Release()
	return s.restore(t, checkpoint)
}

// chainsRestoreTheFiles grows a tree of checkpoints by seeded random changes. Some of its links are
// discarded at once, as a fork's are, and some sandboxes go on from an earlier link.
func (s suite) chainsRestoreTheFiles(t *testing.T) {
	seed, steps := uint64(1), 16
	if text := os.Getenv("REPRISE_TEST_SEED"); text != "" {
		_, err := fmt.Sscan(text, &seed)
		must(t, err)
	}
	if s.Slow {
		steps = 4
	} else if s.Heavy {
		steps = 8
	}
	random, start := rand.New(rand.NewPCG(seed, 0)), s.prepare(t, s.environment())
	runID, _ := s.newRun(t)
	live := s.restore(t, start)
	var states []string
	restoreAndCompare := func(step int) box {
		b := s.restoreKept(t, start, runID, step)
		if got := b.churn(); got != states[step] {
			t.Fatalf("with the seed %d, step %d restores as\n%s\nand was\n%s", seed, step, got, states[step])
		}
		b.says(`echo $step`, fmt.Sprint(step))
		return b
	}
	for step := range steps {
		if step%4 == 2 {
			live.churn(random.Uint64())
			must(t, live.checkpoint().Discard())
		}
		live.step(fmt.Sprint("step=", step))
		states = append(states, live.churn(random.Uint64()))
		live.keep(runID, step)
		if step%4 == 2 {
			must(t, live.Close())
			live = restoreAndCompare(step - random.IntN(2))
		}
	}
	must(t, live.Close())
	for step := steps - 1; step >= 0; step -= 2 {
		must(t, restoreAndCompare(step).Close())
	}
}

// chainsHoldOnlyChanges checks the size of a link, and what becomes of a chain that is removed or damaged.
func (s suite) chainsHoldOnlyChanges(t *testing.T) {
	const big, small = 6 << 20, 5 << 20 // Any step dirties 2 to 3 MiB of a virtual machine.
	start := s.prepare(t, s.environment())
	parentRun, store := s.newRun(t)
	branchRun, _ := s.newRun(t)
	parent := s.restore(t, start)
	parent.says(fmt.Sprintf(`head -c %d /dev/urandom >/big; sync`, big), "")
	first := parent.keep(parentRun, 0)
	parent.says(`echo parent >>/big`, "")
	second := parent.keep(parentRun, 1)
	must(t, parent.Close())

	branch := s.restoreKept(t, start, parentRun, 1)
	_, err := store.Remove(parentRun)
	if !errors.Is(err, snapshots.ErrInUse) {
		t.Errorf("removing the checkpoint that a sandbox builds on: %v", err)
	}
	branch.says(`printf branch | dd of=/big bs=1 seek=100000 conv=notrunc status=none`, "")
	sum := strings.TrimSpace(branch.step(`cksum /big`).Stdout.Text())
	third := branch.keep(branchRun, 2)
	if first.Size() < big || second.Size() > small || third.Size() > small {
		t.Errorf("a large file, a line more, and a word changed in a branch take %d, %d and %d bytes", first.Size(), second.Size(), third.Size())
	}
	branch.says(`echo later >/later`, "")
	branch.keep(branchRun, 3)
	must(t, branch.Close())

	_, err = store.Remove(parentRun)
	must(t, err)
	if _, err := start.Kept(t.Context(), fmt.Sprint(parentRun, 1)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a checkpoint that was removed: %v", err)
	}
	restored := s.restoreKept(t, start, branchRun, 2)
	restored.says(`cksum /big; ls /later 2>/dev/null`, sum)
	must(t, restored.Close())

	link := filepath.Join(store.Dir(), "store/entries/checkpoint", strings.TrimPrefix(second.ID, "sha256:"), "data")
	must(t, os.WriteFile(filepath.Join(link, "stray"), nil, 0o600))
	if _, err := start.Kept(t.Context(), fmt.Sprint(branchRun, 3)); !errors.As(err, new(snapshots.BrokenChainError)) {
		t.Errorf("a checkpoint after a damaged one: %v", err)
	}
	// Step 2 is still there as it was merged, and what follows it no longer builds on the chain.
	restored = s.restoreKept(t, start, branchRun, 2)
	restored.keep(branchRun, 4)
	must(t, restored.Close())
	s.restoreKept(t, start, branchRun, 4).says(`cksum /big`, sum)
}
