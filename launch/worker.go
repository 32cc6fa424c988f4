package launch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/reprise/reprise/episodes/capacity"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/temporal"
	"github.com/reprise/reprise/launch/backends"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/workflows"
)

const (
	selfTestTimeout = 90 * time.Second
	selfTestBytes   = 4 << 20
)

// openBackend opens a backend. An unknown name is BadInput.
func openBackend(ctx context.Context, config backends.Config) (*runner.Runner, error) {
	if config.Name != backends.Auto && !slices.Contains(backends.Names, config.Name) {
		return nil, refusef("--backend %q is not one of auto, %s", config.Name, strings.Join(backends.Names, ", "))
	}
	return backends.Open(ctx, config)
}

// WorkerOptions describe a worker for an outside server.
type WorkerOptions struct {
	Backend  backends.Config
	Temporal temporal.Server
	Capacity capacity.Config
	// SnapshotStore is a folder or bucket through which all runs share builds. Without one, each run's own store is used.
	SnapshotStore string
	// MetricsListen is the address for metrics and health checks, if they are wanted.
	MetricsListen string
	// Drain is how long the episodes under way may go on once the worker is told to stop.
	Drain time.Duration
	Log   *slog.Logger
}

// Work runs episodes for an outside server until ctx ends, or the worker takes itself out.
func Work(ctx context.Context, options WorkerOptions) error {
	var started atomic.Pointer[workflows.Worker]
	observers, err := Observe(ctx, options.MetricsListen, options.Log, func(ctx context.Context) error {
		if worker := started.Load(); worker != nil {
			return worker.Ready(ctx)
		}
		return errors.New("starting")
	})
	if err != nil {
		return err
	}
	defer observers.Close()
	sandboxes, err := openBackend(ctx, options.Backend)
	if err != nil {
		return err
	}
	defer func() { _ = sandboxes.Close() }()
	fleet, err := options.join(ctx, sandboxes)
	if err != nil {
		return err
	}
	client, err := workflows.Dial(ctx, options.Temporal, options.Log)
	if err != nil {
		return err
	}
	defer client.Close()
	unsignalled, stopWatching, err := withCanary(context.WithoutCancel(ctx))
	if err != nil {
		return err
	}
	defer stopWatching()
	worker, err := client.StartWorker(workflows.WorkerConfig{
		Fleet: fleet, Backend: sandboxes.Backend(), Cache: options.Backend.Cache, Capacity: capacity.New(options.Capacity),
		Log: options.Log, Metrics: observers.Metrics, Tracer: observers.Tracer, Signals: workflows.Signals{Seen: unsignalled, Delay: fleetSignalDelay},
	})
	if err != nil {
		return err
	}
	started.Store(worker)
	options.Log.Info("waiting for work", "temporal", options.Temporal.Address, "backend", sandboxes.Backend())
	select {
	case <-ctx.Done():
	case <-unsignalled.Done():
		options.Log.Warn("this worker's child processes were signalled; handing all work back")
	case <-worker.Out():
		err = worker.Err()
	}
	options.Log.Info("draining", "limit", options.Drain.String())
	drain, cancel := context.WithTimeout(unsignalled, options.Drain) // Spoiled episodes are not worth waiting for.
	defer cancel()
	worker.Stop(drain)
	return err
}

// join checks that this host can be of use to a fleet.
func (o *WorkerOptions) join(ctx context.Context, sandboxes *runner.Runner) (fleet *workflows.Fleet, err error) {
	fleet = &workflows.Fleet{
		Sandboxes: sandboxes,
		SelfTest:  func(ctx context.Context) error { return selfTest(ctx, sandboxes, o.Backend.Cache) },
	}
	if o.SnapshotStore != "" {
		if fleet.Snapshots, err = blob.Open(ctx, o.SnapshotStore); err != nil {
			return nil, refusef("--snapshot-store: %w", err)
		}
		if err := fleet.Snapshots.Check(ctx); err != nil {
			return nil, fmt.Errorf("--snapshot-store: %w", err)
		}
	}
	if err := fleet.SelfTest(ctx); err != nil {
		return nil, fmt.Errorf("this host cannot run episodes; try reprise doctor: %w", err)
	}
	return fleet, nil
}

// selfTest writes to the cache, and starts a sandbox of an empty image on the backend that episodes use.
func selfTest(ctx context.Context, sandboxes *runner.Runner, cache string) error {
	ctx, cancel := context.WithTimeout(ctx, selfTestTimeout)
	defer cancel()
	image := filepath.Join(cache, "selftests", "worker")
	if err := os.MkdirAll(filepath.Join(image, "tmp"), 0o755); err != nil {
		return err
	}
	probe, err := os.CreateTemp(filepath.Dir(image), "room-")
	if err != nil {
		return err
	}
	_, err = probe.Write(make([]byte, selfTestBytes))
	if err = errors.Join(err, probe.Close(), os.Remove(probe.Name())); err != nil {
		return err
	}
	// A new view remembers no earlier failure.
	snapshot, err := sandboxes.WithRemote(nil).Prepare(ctx, runner.Environment{Image: image, Limits: runner.Limits{Memory: 64 << 20}})
	if err != nil {
		return err
	}
	sandbox, err := snapshot.Restore(ctx)
	if err != nil {
		return err
	}
	return sandbox.Close()
}
