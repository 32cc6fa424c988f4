package workflows

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"go.temporal.io/sdk/activity"
	sdk "go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/plan"
)

// defaultSingle is the concurrency of episodes that mostly wait for a model.
const defaultSingle = 32

// identityFormat lets a run add up its workers' concurrency from Temporal's list of pollers.
const identityFormat = "%s batched=%d single=%d"

// WorkerConfig describes a worker.
type WorkerConfig struct {
	Engine *episodes.Engine
	// Backend is the name of the engine's backend. The worker serves only runs on that one.
	Backend string
	// Cache is the folder for copies of runs' inputs.
	Cache string
	// Concurrency is the number of episodes at once. Zero means one more than there are cores for
	// scripted episodes, and 32 for others.
	Concurrency int
	Log         *slog.Logger

	// OnEpisode, if set, is called as each episode ends, before it is committed.
	OnEpisode func(*episodes.Episode)
	// OnFatal, if set, is called with a fault that stops a run.
	OnFatal func(error)

	audit *audit.Log
}

// Worker runs workflows and episodes, for any number of runs.
type Worker struct {
	config WorkerConfig
	client *Client
	name   string

	batched, single *pool
	gate            *gate
	pollers         []worker.Worker
	activities      atomic.Int64
	// parked counts the episodes that have lent out their slots.
	parked chan struct{}

	// When taking ends no more episodes start, and when running ends those under way are cut off.
	taking, running         context.Context
	stopTaking, stopRunning context.CancelFunc

	mu       sync.Mutex
	sessions map[launchRef]*session
}

// StartWorker starts a worker, which the caller must stop before closing the client.
func (c *Client) StartWorker(config WorkerConfig) (*Worker, error) {
	host, _ := os.Hostname()
	config.Log = cmp.Or(config.Log, slog.Default())
	w := &Worker{
		config: config, client: c, name: fmt.Sprintf("%s:%d", cmp.Or(host, "localhost"), os.Getpid()),
		batched: newPool(runtime.GOMAXPROCS(0) + 1), single: newPool(defaultSingle),
		gate: newGate(), parked: make(chan struct{}, maxParked), sessions: map[launchRef]*session{},
	}
	if config.Concurrency > 0 {
		w.batched = newPool(config.Concurrency)
		w.single = w.batched
	}
	w.running, w.stopRunning = context.WithCancel(context.Background())
	w.taking, w.stopTaking = context.WithCancel(w.running)
	pollers, err := w.newPollers()
	if err != nil {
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
	worker.SetBinaryChecksum("reprise " + plan.Versions()["reprise"]) //nolint:staticcheck // A build id does not prevent that.
	options := worker.Options{
		Identity: fmt.Sprintf(identityFormat, w.name, cap(w.batched.slots), cap(w.single.slots)),
		// Stop cuts episodes off by itself, and then their batches must still commit.
		WorkerStopTimeout:            maxBatchTime,
		MaxHeartbeatThrottleInterval: time.Second / 2,
		DisableRegistrationAliasing:  true,
		// Workflow code may be kept off the CPU for long by the episodes beside it.
		DeadlockDetectionTimeout: time.Minute,
	}
	controller := worker.New(w.client.inner, controlQueue(w.config.Backend), options)
	registerWorkflows(controller)
	controller.RegisterActivityWithOptions(w.survey, activity.RegisterOptions{Name: surveyActivity})
	controller.RegisterActivityWithOptions(w.tableActivity((*store.Store).Flush, false), activity.RegisterOptions{Name: flushActivity})
	controller.RegisterActivityWithOptions(w.tableActivity((*store.Store).Finish, true), activity.RegisterOptions{Name: finishActivity})

	unused, err := worker.NewFixedSizeSlotSupplier(2)
	if err != nil {
		return nil, err
	}
	options.DisableWorkflowWorker = true
	options.Tuner, err = worker.NewCompositeTuner(worker.CompositeTunerOptions{
		ActivitySlotSupplier: w.gate, WorkflowSlotSupplier: unused, LocalActivitySlotSupplier: unused,
		NexusSlotSupplier: unused, SessionActivitySlotSupplier: unused,
	})
	if err != nil {
		return nil, err
	}
	runner := worker.New(w.client.inner, episodeQueue(w.config.Backend), options)
	runner.RegisterActivityWithOptions(w.batch, activity.RegisterOptions{Name: batchActivity})
	return []worker.Worker{runner, controller}, nil
}

func registerWorkflows(registry interface {
	RegisterWorkflowWithOptions(any, workflow.RegisterOptions)
}) {
	registry.RegisterWorkflowWithOptions(run, workflow.RegisterOptions{Name: runWorkflow})
	registry.RegisterWorkflowWithOptions(shard, workflow.RegisterOptions{Name: shardWorkflow})
	registry.RegisterWorkflowWithOptions(awaitDecision, workflow.RegisterOptions{Name: approvalWorkflow})
}

// Stop takes no more work, and lets the episodes under way go on until ctx ends. It returns when
// all that finished is committed; the rest goes back to its run.
func (w *Worker) Stop(ctx context.Context) {
	w.stopTaking()
	defer w.stopRunning()
	defer context.AfterFunc(ctx, w.stopRunning)()
	var stopping sync.WaitGroup
	for _, poller := range w.pollers {
		stopping.Go(poller.Stop)
	}
	stopping.Wait()
	w.sealAll()
}

// beat sends an activity's heartbeats, which are also how it learns that it is cancelled, until
// the returned function is called. The more activities there are, the less often each one beats.
func (w *Worker) beat(ctx context.Context) (stop func()) {
	w.activities.Add(1)
	longest := activity.GetInfo(ctx).HeartbeatTimeout / 4
	done := make(chan struct{})
	go func() {
		for last := time.Now(); ; {
			select {
			case <-done:
				return
			case <-time.After(time.Second):
			}
			if time.Since(last) >= min(time.Duration(w.activities.Load())*25*time.Millisecond, longest) {
				last = time.Now()
				activity.RecordHeartbeat(ctx)
			}
		}
	}()
	return func() {
		close(done)
		w.activities.Add(-1)
	}
}

// classify has Temporal retry a fault that may pass, and stop the run for any other.
func (w *Worker) classify(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case passing(err):
		w.config.Log.Warn("will try again", "error", err)
		return errors.New(err.Error()) // Temporal would store its causes, which are not redacted.
	}
	if w.config.OnFatal != nil {
		w.config.OnFatal(err)
	}
	return sdk.NewNonRetryableApplicationError(err.Error(), "", nil)
}

// passing covers a store that is away, and an episode's log that another worker is also writing.
func passing(err error) bool {
	return blob.Temporary(err) || errors.Is(err, fs.ErrExist) ||
		errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

func (w *Worker) survey(ctx context.Context, ref launchRef) (capacity, error) {
	fleet, err := w.client.capacity(ctx, ref.Backend)
	if err != nil || fleet.Workers == 0 {
		// The run can go on at the pace of this worker until the next survey.
		fleet = capacity{1, cap(w.batched.slots), cap(w.single.slots)}
	}
	return fleet, nil
}

// tableActivity makes an activity of a method of the store. The last one ends a launch.
func (w *Worker) tableActivity(change func(*store.Store, context.Context) (store.Counts, error), last bool) any {
	return func(ctx context.Context, ref launchRef) error {
		defer w.beat(ctx)()
		s, release, err := w.session(ctx, ref)
		if err == nil {
			defer release()
			var counts store.Counts
			if counts, err = change(s.store, ctx); err == nil && last {
				err = w.recordEnd(ctx, s, counts)
			}
		}
		return w.classify(ctx, err)
	}
}
