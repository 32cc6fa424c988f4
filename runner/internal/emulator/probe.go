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
const probeTimeout = 15 * time.Second

// Probe boots an empty image on this machine's own KVM, with the guest agent at the given path.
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
	defer func() { err = errors.Join(err, store.Close()) }()
	backend, err := firecracker.New(firecracker.Config{Store: store, Dir: dir, Guest: guest, NoJailer: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, backend.Close()) }()
	empty := filepath.Join(dir, "image")
	if err := os.MkdirAll(filepath.Join(empty, "tmp"), 0o755); err != nil {
		return err
	}
	image, err := store.Image(ctx, empty)
	if err != nil {
		return err
	}
	machine, err := backend.Boot(ctx, runner.Spec{Image: image, Limits: runner.Limits{Memory: 64 << 20, Disk: 8 << 20, CPUs: 1, Processes: 16}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := machine.Connect(ctx)
	if err == nil {
		err = conn.Close()
	}
	_, cleanup := machine.Stop()
	return errors.Join(err, cleanup)
}
