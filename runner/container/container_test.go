package container_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/container"
	"github.com/reprise/reprise/runner/runnertest"
	"github.com/reprise/reprise/snapshots"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t testing.TB, config container.Config) (*runner.Runner, *container.Backend) {
	t.Helper()
	store, err := snapshots.Open(testenv.Cache(t))
	if err != nil {
		t.Fatal(err)
	}
	config.Store, config.Guest = store, testenv.Guest(t)
	if config.Dir == "" {
		config.Dir = t.TempDir()
	}
	backend, err := container.New(config)
	if err != nil {
		t.Fatal(err)
	}
	r := runner.New(backend, store)
	t.Cleanup(func() {
		if err := r.Close(); err != nil {
			t.Error(err)
		}
	})
	return r, backend
}

// image is the host's, except on a host too bare to serve as one.
func image() string { return os.Getenv("REPRISE_TEST_IMAGE") }

func TestConformance(t *testing.T) {
	r, backend := open(t, container.Config{})
	t.Log(backend)
	runnertest.Run(t, runnertest.Config{Runner: r, Image: image(), OneUser: os.Geteuid() != 0, Slow: os.Getenv("REPRISE_TEST_SLOW") != ""})
}

// An ordinary user seldom has a cgroup, so this also tests the watchdog.
func TestAsAnOrdinaryUser(t *testing.T) {
	testenv.AsOrdinaryUser(t, "^(TestConformance|TestAGuestsNext.*|TestARootIsUsedAgain.*)$")
}

func TestDeaths(t *testing.T) {
	runnertest.Deaths(t, func(t testing.TB, dir string) *runner.Runner {
		r, _ := open(t, container.Config{Dir: dir})
		return r
	}, image(), func(commandLine string) bool { return strings.HasPrefix(commandLine, "reprise-guest init") })
}

// A disk of more than half the memory is a folder on the host, which only the watchdog limits.
func TestDiskOnTheHostIsLimitedAndRemoved(t *testing.T) {
	dir := t.TempDir()
	r, _ := open(t, container.Config{Dir: dir})
	snapshot, err := r.Prepare(t.Context(), runner.Environment{Image: image(), Limits: runner.Limits{Memory: 64 << 20, Disk: 48 << 20}})
	if err != nil {
		t.Fatal(err)
	}
	sandbox, err := snapshot.Restore(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	cell, err := sandbox.Policy(t.Context())
	if err == nil {
		_, err = cell.Shell(t.Context(), `mkdir -m 0 shut; for i in {1..40}; do head -c 4M /dev/zero >shut/$i; done`, nil, 0)
	}
	if err != runner.BrokenError("disk_full") {
		t.Errorf("got %v, want a full disk", err)
	}
	if err := sandbox.Close(); err != nil {
		t.Error(err)
	}
	if left, _ := filepath.Glob(dir + "/*/[0-9]*"); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}
