package workflows

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
	sdk "go.temporal.io/sdk/temporal"

	"github.com/reprise/reprise/internal/temporal"
)

// pollerAge is how lately a worker must have asked for work to count. An idle one asks once a minute.
const pollerAge = 90 * time.Second

var (
	// ErrCancelled is the outcome of a run that was cancelled.
	ErrCancelled = errors.New("the run was cancelled")
	// ErrRunning says that the server is already driving the run.
	ErrRunning = errors.New("the run is already under way")
)

// Server says how to reach a Temporal server.
type Server = temporal.Server

// Client starts, follows and stops runs on one Temporal server.
type Client struct {
	inner client.Client
}

// Dial connects to a server.
func Dial(ctx context.Context, server Server, log *slog.Logger) (*Client, error) {
	inner, err := server.Dial(ctx, log)
	if err != nil {
		return nil, err
	}
	return &Client{inner}, nil
}

// Close ends the connection. Runs go on.
func (c *Client) Close() { c.inner.Close() }

// Launch refers to a launch that is already in a run's store.
type Launch struct {
	// Location is the run's folder, as an absolute path, or its s3:// address.
	Location string
	RunID    string
	Number   int
	Backend  string
	// Batched and Single count the pending episodes: scripted ones, and all others.
	Batched, Single int
	// BatchSize is that of the first batches, before any episode has been timed.
	BatchSize int
}

// workflowID is the same for all launches of a run, so that a server drives one at a time.
func workflowID(runID string) string { return "reprise-" + runID }

// Start begins a launch, or returns ErrRunning.
func (c *Client) Start(ctx context.Context, l Launch) error {
	state := runState{Ref: launchRef{l.Location, l.RunID, l.Number, l.Backend}, BatchSize: max(l.BatchSize, 1)}
	for _, todo := range []span{{Count: l.Batched}, {Single: true, Count: l.Single}} {
		if todo.Count > 0 {
			state.Todo = append(state.Todo, todo)
		}
	}
	_, err := c.inner.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
		ID:                                       workflowID(l.RunID),
		TaskQueue:                                controlQueue(l.Backend),
		WorkflowExecutionErrorWhenAlreadyStarted: true,
	}, runWorkflow, state)
	if _, ok := errors.AsType[*serviceerror.WorkflowExecutionAlreadyStarted](err); ok {
		return ErrRunning
	}
	return err
}

// Running reports whether the server is driving a run.
func (c *Client) Running(ctx context.Context, runID string) (bool, error) {
	return c.open(ctx, workflowID(runID))
}

func (c *Client) open(ctx context.Context, workflow string) (bool, error) {
	described, err := c.inner.DescribeWorkflowExecution(ctx, workflow, "")
	if err != nil {
		return false, ignoreNotFound(err)
	}
	return described.GetWorkflowExecutionInfo().GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_RUNNING, nil
}

// Trouble returns the fault, if there is one, that keeps workers from writing a run's tables. It
// shows a store that only they cannot reach.
func (c *Client) Trouble(ctx context.Context, runID string) error {
	described, _ := c.inner.DescribeWorkflowExecution(ctx, workflowID(runID), "")
	for _, pending := range described.GetPendingActivities() {
		if failure := pending.GetLastFailure(); failure.GetApplicationFailureInfo() != nil && pending.GetAttempt() > 2 {
			worker, _, _ := strings.Cut(pending.GetLastWorkerIdentity(), " ")
			return fmt.Errorf("worker %s: %s", worker, failure.GetMessage())
		}
	}
	return nil
}

// Wait returns when a run has ended: nil, ErrCancelled, or the fault that stopped it. It outlasts
// a server that is away.
func (c *Client) Wait(ctx context.Context, runID string) error {
	for {
		err := c.inner.GetWorkflow(ctx, workflowID(runID), "").Get(ctx, nil)
		if _, ended := errors.AsType[*sdk.WorkflowExecutionError](err); ended {
			return outcome(err)
		}
		if ignoreNotFound(err) == nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(time.Second):
		}
	}
}

// outcome strips what Temporal wraps around the error of an activity.
func outcome(err error) error {
	if sdk.IsCanceledError(err) || sdk.IsTerminatedError(err) {
		return ErrCancelled
	}
	if fault, ok := errors.AsType[*sdk.ApplicationError](err); ok {
		return errors.New(fault.Message())
	}
	return err
}

// Cancel asks a run to stop. Its workers commit what they have finished, and then write the tables.
func (c *Client) Cancel(ctx context.Context, runID string) error {
	return ignoreNotFound(c.inner.CancelWorkflow(ctx, workflowID(runID), ""))
}

// Terminate ends a run without its workers' help. The caller must finish its store.
func (c *Client) Terminate(ctx context.Context, runID string) error {
	return ignoreNotFound(c.inner.TerminateWorkflow(ctx, workflowID(runID), "", "cancelled, and no worker answered"))
}

// Workers counts the workers that have lately asked for a backend's work.
func (c *Client) Workers(ctx context.Context, backend string) (int, error) {
	fleet, err := c.capacity(ctx, backend)
	return fleet.Workers, err
}

func (c *Client) capacity(ctx context.Context, backend string) (capacity, error) {
	queue, err := c.inner.DescribeTaskQueue(ctx, controlQueue(backend), enums.TASK_QUEUE_TYPE_ACTIVITY)
	var fleet capacity
	for _, poller := range queue.GetPollers() {
		var name string
		var batched, single int
		_, err := fmt.Sscanf(poller.GetIdentity(), identityFormat, &name, &batched, &single)
		if err == nil && time.Since(poller.GetLastAccessTime().AsTime()) < pollerAge {
			fleet = capacity{fleet.Workers + 1, fleet.Batched + batched, fleet.Single + single}
		}
	}
	return fleet, err
}

func ignoreNotFound(err error) error {
	if _, ok := errors.AsType[*serviceerror.NotFound](err); ok {
		return nil
	}
	return err
}
