package firecracker_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/firecracker"
	"github.com/reprise/reprise/runner/internal/emulator"
	"github.com/reprise/reprise/runner/runnertest"
	"github.com/reprise/reprise/snapshots"
)

func TestMain(m *testing.M) {
	slog.SetLogLoggerLevel(slog.LevelDebug) // This shows the console of a guest that crashes.
	goleak.VerifyTestMain(m)
}

// slow is set on the emulated host.
var slow = os.Getenv("REPRISE_TEST_SLOW") != ""

// guestCPUs is two where the host has them, since one CPU hides the guest's races.
var guestCPUs = min(2, runtime.NumCPU())

// waitLimit is a time limit that nothing sound reaches.
const waitLimit = 5 * time.Minute

var probed struct {
	once sync.Once
	err  error
}

// needKVM skips a test where no guest boots, unless REPRISE_TEST_KVM says that one must.
func needKVM(t testing.TB) {
	t.Helper()
	probed.once.Do(func() {
		if os.Getenv("REPRISE_TEST_KVM") != "" {
			return
		}
		if probed.err = firecracker.Check(firecracker.Config{}); probed.err == nil {
			probed.err = emulator.Probe(context.Background(), testenv.Guest(t))
		}
	})
	if probed.err != nil {
		t.Skipf("no microVM boots here; `make test-firecracker` can use an emulated host: %v", probed.err)
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// workDir is beside the cache, and too long for a socket's address.
func workDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp(testenv.Cache(t), strings.Repeat("long-", 25))
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	return dir
}

func open(t testing.TB, config firecracker.Config) (*runner.Runner, *watched) {
	t.Helper()
	needKVM(t)
	store, err := snapshots.Open(testenv.Cache(t))
	check(t, err)
	config.Store, config.Guest = store, testenv.Guest(t)
	if config.Dir == "" {
		config.Dir = workDir(t)
	}
	backend, err := firecracker.New(config)
	check(t, err)
	w := &watched{Backend: backend, store: store}
	r := runner.New(w, store)
	t.Cleanup(func() {
		check(t, r.Close())
		if left, _ := filepath.Glob(filepath.Join(config.Dir, "firecracker-*")); len(left) > 0 {
			t.Errorf("Close left %v", left)
		}
	})
	return r, w
}

func TestConformance(t *testing.T) {
	r, backend := open(t, firecracker.Config{})
	t.Logf("%s; vCPUs: %d", backend, guestCPUs)
	runnertest.Run(t, runnertest.Config{Runner: r, Image: testenv.Image(t), CPUs: guestCPUs, Slow: slow})
}
