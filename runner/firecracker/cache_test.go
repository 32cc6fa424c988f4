package firecracker_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/firecracker"
	"github.com/reprise/reprise/snapshots"
)

func TestADeletedCacheIsBuiltAgain(t *testing.T) {
	needKVM(t)
	cache := filepath.Join(t.TempDir(), "cache")
	store, err := snapshots.Open(cache)
	check(t, err)
	backend, err := firecracker.New(firecracker.Config{Store: store, Dir: filepath.Join(cache, "sandboxes"), Guest: testenv.Guest(t)})
	check(t, err)
	r := runner.New(backend, store)
	defer func() { check(t, r.Close()) }()
	env := runner.Environment{Image: testenv.Image(t), Limits: runner.Limits{Memory: 64 << 20, CPUs: guestCPUs}}
	for range 2 {
		snapshot, err := r.Prepare(t.Context(), env)
		check(t, err)
		sandbox, err := snapshot.Restore(t.Context())
		check(t, err)
		check(t, sandbox.Close())
		_ = os.RemoveAll(cache) // It fails in part if a spare monitor is starting.
		if _, err := snapshot.Restore(t.Context()); !errors.Is(err, runner.ErrCacheDeleted) {
			t.Fatalf("restoring a deleted snapshot: %v", err)
		}
	}
}
