package emulator

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/firecracker"
	"github.com/reprise/reprise/snapshots"
)

// probeTimeout is many times what a boot takes on hardware.
const probeTimeout = 20 * time.Second

// Probe boots an empty image on this machine's own KVM, with the guest at the given path.
// An error says why the emulated host is needed.
func Probe(ctx context.Context, guest string) (err error) {
	dir, err := os.MkdirTemp("", "reprise-probe-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	store, err := snapshots.Open(filepath.Join(dir, "cache"))
	if err != nil {
		return err
	}
	backend, err := firecracker.New(firecracker.Config{Store: store, Dir: dir, Guest: guest, NoJailer: true})
	if err != nil {
		return errors.Join(err, store.Close())
	}
	r, empty := runner.New(backend, store), filepath.Join(dir, "image")
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if err = os.MkdirAll(filepath.Join(empty, "tmp"), 0o755); err == nil {
		_, err = r.Prepare(ctx, runner.Environment{Image: empty, Limits: runner.Limits{Memory: 64 << 20, Disk: 8 << 20}})
	}
	return errors.Join(err, r.Close())
}
