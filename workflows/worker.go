package workflows

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	"golang.org/x/time/rate"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/capacity"
	"github.com/reprise/reprise/episodes/telemetry"
	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/runner"
)

// identityFormat lets a run add up its workers' concurrency from Temporal's list of pollers.
const identityFormat = "%s batched=%d single=%d"

// WorkerConfig describes a worker.
type WorkerConfig struct {
	Engine *episodes.Engine
	// Backend is the name of the engine's backend. The worker serves only runs on that one.
	Backend string
	// Cache is the folder for copies of runs' inputs.
	Cache string
	// Capacity admits the episodes. The process may share it with other work.
	Capacity *capacity.Capacity
	// Fleet is nil for a worker that serves one run, alone.
	Fleet *Fleet
	// Signals keeps the episodes that one has spoiled from being recorded.
	Signals Signals

	Log *slog.Logger
	// Metrics and Tracer may be nil.
	Metrics *telemetry.Metrics
	Tracer  *telemetry.Tracer

	// OnEpisode, if set, is called as each episode ends, before it is committed.
	OnEpisode func(*episodes.Row)
	// OnFatal, if set, is called with a fault that stops a run.
	OnFatal func(error)
	// Audit, if set, is the open log of the one run that the worker serves, and stays the caller's
	// to close. Otherwise the worker opens and closes a log of its own for each run.
	Audit *audit.Log
}

// Fleet describes a worker that is one of many. It shares what it builds, and leaves to the others
// what it cannot do.
type Fleet struct {
	// Sandboxes takes the place of the worker's Engine.
	Sandboxes *runner.Runner
	// Snapshots is where builds are shared. If it is nil, each run's own store is.
	Snapshots blob.Store
	// SelfTest fails if this host cannot run any episode.
	SelfTest func(context.Context) error
}

// Worker runs workflows and episodes, for any number of runs on one backend.
//
// It polls a control queue for workflows and for work on tables, and a queue for each kind of
// batch. A gate on each batch queue asks for more only when the batches at hand have started all
// their episodes, and each episode then waits for a grant from the Capacity. All that the worker
// knows of a run is in a session, which it loads from the run's store and forgets when idle.
//
// A worker is first taking work. It is draining once Stop is called or its self-tests have failed:
// no episode starts, and those under way go on. It has stopped when Stop's context ends or the last
// episode does. Episodes that are cut off go back to their run, those that finished are committed,
// and then the audit logs are closed. The Client, the Engine and the Capacity are the caller's, and
// must outlive Stop.
type Worker struct {
	config WorkerConfig
	client *Client
	// queue is for the batches and flushes that are offered to this worker alone.
	name, queue string

	// Batches of one kind take turns to start their episodes, so that they finish one after another
	// and not all at the end. A turn is held by sending to its channel.
	scriptedTurn, modelTurn chan struct{}
	pollers                 []worker.Worker
	activities, episodes    atomic.Int64
	// lagging counts the scripted batches that only wait for slow episodes.
	lagging atomic.Int64

	// When taking ends no more episodes start, and when running ends those under way are cut off.
	taking, running context.Context
	stopTaking      context.CancelCauseFunc
	stopRunning     context.CancelFunc

	health      health
	suspensions suspensions
	company     company
	// builds holds the keys of the environments that episodes have used here.
	builds sync.Map
	// outages and refusals keep a lasting fault from flooding the log.
	outages, refusals rate.Sometimes

	mu       sync.Mutex
	sessions map[launchRef]*session
}

// StartWorker starts a worker, which the caller must stop before closing the client.
func (c *Client) StartWorker(config WorkerConfig) (*Worker, error) {
	host, _ := os.Hostname()
	config.Log = cmp.Or(config.Log, slog.Default())
	w := &Worker{
		config: config, client: c, name: fmt.Sprintf("%s:%d", cmp.Or(host, "localhost"), os.Getpid()),
		queue: "reprise-worker-" + strings.ToLower(rand.Text()), sessions: map[launchRef]*session{},
		scriptedTurn: make(chan struct{}, 1), modelTurn: make(chan struct{}, 1),
		outages: rate.Sometimes{Interval: 30 * time.Second}, refusals: rate.Sometimes{Interval: 30 * time.Second},
		company: company{surveys: rate.Sometimes{Interval: companyInterval}},
	}
	w.running, w.stopRunning = context.WithCancel(context.Background())
	w.taking, w.stopTaking = context.WithCancelCause(w.running)
	go w.suspensions.watch(w.running)
	w.addGauges()
	pollers, err := w.newPollers()
	if err != nil {
		w.stopRunning()
		return nil, err
	}
	for _, poller := range pollers {
		if err := poller.Start(); err != nil {
			w.stopRunning()
			w.Stop(w.running)
			return nil, fmt.Errorf("starting the worker: %w", err)
		}
		w.pollers = append(w.pollers, poller)
	}
	return w, nil
}

func (w *Worker) newPollers() ([]worker.Worker, error) {
	// Unless it is told one, the SDK hashes the whole executable, which takes longer than the server's start.
	worker.SetBinaryChecksum("reprise " + plan.Versions()["reprise"])
	options := worker.Options{
		Identity: fmt.Sprintf(identityFormat, w.name, w.config.Capacity.Slots(false), w.config.Capacity.Slots(true)),
		// Stop cuts episodes off by itself, and then their batches must still commit.
		WorkerStopTimeout:            maxBatchTime,
		MaxHeartbeatThrottleInterval: time.Second / 2,
		DisableRegistrationAliasing:  true,
		// Workflow code may be kept off the CPU for long by the episodes beside it.
		DeadlockDetectionTimeout: time.Minute,
		OnFatalError:             w.stopTaking,
	}
	tuner, err := w.controlTuner()
	if err != nil {
		return nil, err
	}
	paced := options
	paced.Tuner = tuner
	controller := worker.New(w.client.inner, controlQueue(w.config.Backend), paced)
	registerWorkflows(controller)
	for name, run := range map[string]any{
		surveyActivity: func(ctx context.Context, ref launchRef) (fleetSize, error) { return w.survey(ctx, ref), nil },
		flushActivity:  w.flush, finishActivity: w.finish,
	} {
		controller.RegisterActivityWithOptions(run, activity.RegisterOptions{Name: name})
	}
	pollers, queues := []worker.Worker{controller}, []string{episodeQueue(w.config.Backend, false), episodeQueue(w.config.Backend, true)}
	if w.config.Fleet != nil {
		queues = append(queues, w.queue)
	}
	for _, queue := range queues {
		poller, err := w.newBatchPoller(queue, options)
		if err != nil {
			return nil, err
		}
		pollers = append(pollers, poller)
	}
	return pollers, nil
}

func (w *Worker) newBatchPoller(queue string, options worker.Options) (worker.Worker, error) {
	unused, err := worker.NewFixedSizeSlotSupplier(2)
	if err != nil {
		return nil, err
	}
	gate := newGate()
	options.DisableWorkflowWorker = true
	options.Tuner, err = worker.NewCompositeTuner(worker.CompositeTunerOptions{
		ActivitySlotSupplier: gate, WorkflowSlotSupplier: unused, LocalActivitySlotSupplier: unused,
		NexusSlotSupplier: unused, SessionActivitySlotSupplier: unused,
	})
	if err != nil {
		return nil, err
	}
	poller := worker.New(w.client.inner, queue, options)
	poller.RegisterActivityWithOptions(func(ctx context.Context, in batchInput) (batchResult, error) {
		return w.batch(ctx, in, gate)
	}, activity.RegisterOptions{Name: batchActivity})
	poller.RegisterActivityWithOptions(w.flush, activity.RegisterOptions{Name: flushActivity})
	poller.RegisterActivityWithOptions(w.finish, activity.RegisterOptions{Name: finishActivity})
	return poller, nil
}

func registerWorkflows(registry interface {
	RegisterWorkflowWithOptions(any, workflow.RegisterOptions)
}) {
	registry.RegisterWorkflowWithOptions(run, workflow.RegisterOptions{Name: runWorkflow})
	registry.RegisterWorkflowWithOptions(leg, workflow.RegisterOptions{Name: legWorkflow})
	registry.RegisterWorkflowWithOptions(shard, workflow.RegisterOptions{Name: shardWorkflow})
	registry.RegisterWorkflowWithOptions(awaitDecision, workflow.RegisterOptions{Name: approvalWorkflow})
}

// Stop takes no more work, and lets the episodes under way go on until ctx ends. It returns when
// all that finished is committed; the rest goes back to its run.
func (w *Worker) Stop(ctx context.Context) {
	w.stopTaking(errors.New("draining"))
	defer w.stopRunning()
	defer context.AfterFunc(ctx, w.stopRunning)()
	var stopping sync.WaitGroup
	for _, poller := range w.pollers {
		stopping.Go(poller.Stop)
	}
	stopping.Wait()
	w.mu.Lock()
	sessions := w.sessions
	w.sessions = map[launchRef]*session{}
	w.mu.Unlock()
	for _, s := range sessions {
		w.closeAudit(s)
	}
}
