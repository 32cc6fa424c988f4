package gvisor_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/gvisor"
	"github.com/reprise/reprise/runner/runnertest"
	"github.com/reprise/reprise/snapshots"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t testing.TB, dir string) *runner.Runner {
	t.Helper()
	testenv.Tool(t, "runsc")
	store, err := snapshots.Open(testenv.Cache(t))
	if err != nil {
		t.Fatal(err)
	}
	backend, err := gvisor.New(gvisor.Config{Store: store, Dir: dir, Guest: testenv.Guest(t)})
	if err != nil {
		t.Fatal(err)
	}
	r := runner.New(backend, store)
	t.Cleanup(func() {
		if err := r.Close(); err != nil {
			t.Error(err)
		}
	})
	return r
}

// machines returns the folders of those that a backend runs in dir.
func machines(dir string) []string {
	found, _ := filepath.Glob(dir + "/gvisor-*/*/config.json") // The pattern is sound.
	return found
}

func TestConformance(t *testing.T) {
	dir := t.TempDir()
	runnertest.Run(t, runnertest.Config{
		Runner: open(t, dir), Image: os.Getenv("REPRISE_TEST_IMAGE"), Heavy: true, UserKernel: true, Machines: func() int { return len(machines(dir)) },
	})
}

func TestAsAnOrdinaryUser(t *testing.T) {
	testenv.Tool(t, "runsc")
	testenv.AsOrdinaryUser(t, "^TestConformance$/(Checkpoint|Candidate)")
}

func TestDeaths(t *testing.T) {
	testenv.Tool(t, "runsc")
	runnertest.Deaths(t, open, "", func(commandLine string) bool { return strings.HasPrefix(commandLine, "runsc-sandbox") })
}
