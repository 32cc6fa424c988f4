package container_test

import (
	"os"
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
