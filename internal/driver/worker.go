package driver

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/backends"
	"github.com/reprise/reprise/internal/temporal"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/workflows"
)

var backendNames = []string{autoBackend, "firecracker", "gvisor", "container"}

// OpenBackend opens a backend, and logs which one "auto" chose and why. An unknown name is BadInput.
func OpenBackend(ctx context.Context, config backends.Config) (*runner.Runner, backends.Choice, error) {
	if !slices.Contains(backendNames, config.Name) {
		return nil, backends.Choice{}, refusef("--backend %q is not one of %s", config.Name, strings.Join(backendNames, ", "))
	}
	sandboxes, choice, err := backends.Open(ctx, config)
	if err == nil && config.Name == autoBackend {
		config.Log.Info(fmt.Sprintf("using the %s backend: %s", choice.Name, choice.Reason))
	}
	return sandboxes, choice, err
}

// WorkerOptions describe a worker for an outside server.
type WorkerOptions struct {
	Backend     backends.Config
	Temporal    temporal.Server
	Concurrency int
	// Drain is how long the episodes under way may go on once the worker is told to stop.
	Drain time.Duration
	Log   *slog.Logger
}

// Work runs episodes for an outside server until ctx ends.
func Work(ctx context.Context, options WorkerOptions) error {
	sandboxes, choice, err := OpenBackend(ctx, options.Backend)
	if err != nil {
		return err
	}
	defer func() { _ = sandboxes.Close() }()
	client, err := workflows.Dial(ctx, options.Temporal, options.Log)
	if err != nil {
		return err
	}
	defer client.Close()
	worker, err := client.StartWorker(workflows.WorkerConfig{
		Engine: episodes.NewEngine(sandboxes), Backend: choice.Name, Cache: options.Backend.Cache,
		Concurrency: options.Concurrency, Log: options.Log,
		OnFatal: func(err error) { options.Log.Error("stopping a run", "error", err) },
	})
	if err != nil {
		return err
	}
	options.Log.Info("waiting for work", "temporal", options.Temporal.Address, "backend", choice.Name)
	<-ctx.Done()
	options.Log.Info("draining", "limit", options.Drain)
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), options.Drain)
	defer cancel()
	worker.Stop(drain)
	return nil
}
