// Package launch starts, resumes, follows and cancels runs. It joins a plan, a store, a backend and
// a Temporal server, which it runs itself unless it is given an address.
package launch

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/capacity"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/episodes/telemetry"
	"github.com/reprise/reprise/internal/temporal"
	"github.com/reprise/reprise/launch/backends"
	"github.com/reprise/reprise/launch/internal/embedded"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/snapshots/hostfs"
	"github.com/reprise/reprise/workflows"
)

// Options say where and how a plan runs.
type Options struct {
	// Out is the run's folder or bucket.
	Out     string
	Backend backends.Config
	// Temporal names an outside server. Without an address, the server and one worker run here.
	Temporal temporal.Server
	// Capacity admits the episodes that run in this process.
	Capacity *capacity.Capacity
	// Detach returns once an outside server has the run.
	Detach bool
	Log    *slog.Logger
	// Metrics and Tracer, if set, are told of the episodes that run in this process.
	Metrics *telemetry.Metrics
	Tracer  *telemetry.Tracer
	// OnProgress, if set, is told the counts of the whole run as they change.
	OnProgress func(store.Counts)
}

func (o *Options) outside() bool { return o.Temporal.Address != "" }

func (o *Options) progress(counts store.Counts) {
	if o.OnProgress != nil {
		o.OnProgress(counts)
	}
}

// launcher holds what a process needs to launch runs: its backend, and a client of Temporal. `run`
// has one for its only run, and `serve` one for all its rollouts. Each run has a driver of its own.
//
// With an outside server the client is there from the start. Otherwise the first driver that has
// episodes to run starts the embedded server and one worker, which then serve every run.
//
// Teardown goes in this order: the drivers return, the worker commits what it has finished, and
// close undoes the rest, last first. Whoever owns the folder of the embedded server keeps it locked
// until then.
type launcher struct {
	Options
	// sandboxes and engine are nil if this host lacks the backend and leaves all to an outside server.
	// With such a server the engine only checks plans, and pulls no layers.
	sandboxes *runner.Runner
	engine    *episodes.Engine
	// serverDir is the folder for the embedded server's files.
	serverDir string
	// alive ends, with the cause, when the process is stopping or the embedded server cannot go on.
	alive context.Context
	fail  context.CancelCauseFunc

	mu       sync.Mutex
	client   *workflows.Client
	worker   *workflows.Worker
	cleanups []func() error
}

func newLauncher(options Options) *launcher {
	l := &launcher{Options: options}
	l.alive, l.fail = context.WithCancelCause(context.Background())
	return l
}

// openBackend opens the backend. view is what its sandboxes see of the image "host".
func (l *launcher) openBackend(ctx context.Context, view hostfs.View) error {
	sandboxes, err := openBackend(ctx, l.Backend)
	if err != nil {
		return err
	}
	l.sandboxes, l.cleanups = sandboxes.WithHost(view), append(l.cleanups, sandboxes.Close)
	if l.outside() {
		l.engine = episodes.NewEngine(l.sandboxes.WithoutPulls())
	} else {
		l.engine = episodes.NewEngine(l.sandboxes)
	}
	return nil
}

// connect dials a server. It does nothing if there is no address.
func (l *launcher) connect(ctx context.Context, server temporal.Server) (err error) {
	if server.Address == "" {
		return nil
	}
	l.client, err = workflows.Dial(ctx, server, l.Log)
	if err == nil {
		l.cleanups = append(l.cleanups, func() error { l.client.Close(); return nil })
	}
	return err
}

// startEmbedded starts the embedded server and its worker, unless there is a client already.
// config holds the worker's hooks, if it is to serve only one run.
func (l *launcher) startEmbedded(config workflows.WorkerConfig) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.client != nil || l.alive.Err() != nil {
		return context.Cause(l.alive)
	}
	server, err := embedded.Start(l.serverDir, l.Log, l.fail)
	if err == nil {
		l.cleanups = append(l.cleanups, func() error { server.Stop(); return nil })
		err = l.connect(l.alive, server.Access)
	}
	if err == nil {
		config.Engine, config.Backend, config.Cache, config.Capacity = l.engine, l.sandboxes.Backend(), l.Backend.Cache, l.Capacity
		config.Log, config.Metrics, config.Tracer = l.Log, l.Metrics, l.Tracer
		config.Signals = workflows.Signals{Seen: l.alive, Delay: localSignalDelay}
		l.worker, err = l.client.StartWorker(config)
	}
	if err != nil {
		l.fail(err)
	}
	return context.Cause(l.alive)
}

// stopWorker cuts off the episodes that run in this process, and returns when those that had
// finished are committed. No run can be launched afterwards.
func (l *launcher) stopWorker() {
	l.fail(nil)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.worker != nil {
		l.worker.Stop(l.alive)
		l.worker = nil
	}
}

// close ends all that the launcher has started. Every driver must have returned.
func (l *launcher) close() (err error) {
	l.stopWorker()
	for _, cleanup := range slices.Backward(l.cleanups) {
		err = errors.Join(err, cleanup())
	}
	return err
}

// fleetBackends lists the backends for which an outside server has workers, the strongest first.
func (l *launcher) fleetBackends(ctx context.Context) []string {
	if !l.outside() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(backends.Names), func(name string) bool {
		workers, _ := l.client.Workers(ctx, name)
		return workers == 0
	})
}
