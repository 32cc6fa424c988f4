package workflows

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/client"
	sdk "go.temporal.io/sdk/temporal"

	"github.com/cenkalti/backoff/v5"

	"github.com/reprise/reprise/internal/temporal"
	"github.com/reprise/reprise/plan"
)

// pollerAge is how lately a worker must have asked for work to count. An idle one asks once a minute.
const pollerAge = 90 * time.Second

// ErrCancelled is the outcome of a run that was cancelled.
var ErrCancelled = errors.New("the run was cancelled")

// Client starts, follows and stops runs on one Temporal server.
type Client struct {
	inner client.Client
}

// Dial connects to a server.
func Dial(ctx context.Context, server temporal.Server, log *slog.Logger) (*Client, error) {
	inner, err := server.Dial(ctx, log)
	if err != nil {
		return nil, err
	}
	return &Client{inner}, nil
}

// Close ends the connection. Runs go on.
func (c *Client) Close() { c.inner.Close() }

// workflowID is the same for all launches of a run, so that a server drives one at a time.
func workflowID(runID string) string { return "reprise-" + runID }

// Start begins a launch that is already in the run's store. location is the run's folder, as an
// absolute path, or its s3:// address.
func (c *Client) Start(ctx context.Context, location string, l *plan.Launch) error {
	state := runState{Ref: launchRef{location, l.RunID, l.Number, l.Backend}, BatchSize: 32}
	// Until episodes have been timed, a scripted one of a task folder is taken to need minutes, and
	// any other milliseconds.
	if slices.ContainsFunc(l.Datasets, func(d plan.Dataset) bool { return d.Input.File == "" }) {
		state.BatchSize = 2
	}
	for _, todo := range []span{{Count: l.Batched.Len()}, {Single: true, Count: l.Single.Len()}} {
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
		return errors.New("the run is already under way")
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

// Trouble returns the fault, if there is one, that keeps workers from writing a run's tables or from
// finishing its latest batches. It shows a store or a registry that only they cannot reach.
func (c *Client) Trouble(ctx context.Context, runID string) error {
	return c.trouble(ctx, workflowID(runID))
}

func (c *Client) trouble(ctx context.Context, workflow string) error {
	described, _ := c.inner.DescribeWorkflowExecution(ctx, workflow, "")
	for _, pending := range described.GetPendingActivities() {
		if failure := pending.GetLastFailure(); failure.GetApplicationFailureInfo() != nil && pending.GetAttempt() > 2 {
			worker, _, _ := strings.Cut(pending.GetLastWorkerIdentity(), " ")
			return fmt.Errorf("worker %s: %s", worker, failure.GetMessage())
		}
	}
	children := described.GetPendingChildren()
	if len(children) == 0 {
		return nil
	}
	latest := slices.MaxFunc(children, func(a, b *workflowpb.PendingChildExecutionInfo) int {
		return cmp.Compare(a.GetInitiatedId(), b.GetInitiatedId())
	})
	return c.trouble(ctx, latest.GetWorkflowId())
}

// result waits for a workflow to end, and decodes what it returned. It outlasts a server that is away.
func (c *Client) result(ctx context.Context, workflow string, into any) error {
	_, err := backoff.Retry(ctx, func() (any, error) {
		err := c.inner.GetWorkflow(ctx, workflow, "").Get(ctx, into)
		if errors.As(err, new(*sdk.WorkflowExecutionError)) || errors.As(err, new(*serviceerror.NotFound)) {
			err = backoff.Permanent(err)
		}
		return nil, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(time.Second)), backoff.WithMaxElapsedTime(0))
	return err
}

// Wait returns when a run has ended: nil, ErrCancelled, or the fault that stopped it. If ctx ends
// first, it returns the cause.
func (c *Client) Wait(ctx context.Context, runID string) error {
	return outcome(c.result(ctx, workflowID(runID), nil))
}

// outcome strips what Temporal wraps around the error of a workflow.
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
	fleet, err := c.fleetSize(ctx, backend)
	return fleet.Workers, err
}

func (c *Client) fleetSize(ctx context.Context, backend string) (fleetSize, error) {
	queue, err := c.inner.DescribeTaskQueue(ctx, controlQueue(backend), enums.TASK_QUEUE_TYPE_ACTIVITY)
	var fleet fleetSize
	for _, poller := range queue.GetPollers() {
		var name string
		var batched, single int
		_, err := fmt.Sscanf(poller.GetIdentity(), identityFormat, &name, &batched, &single)
		if err == nil && time.Since(poller.GetLastAccessTime().AsTime()) < pollerAge {
			fleet = fleetSize{Workers: fleet.Workers + 1, Batched: fleet.Batched + batched, Single: fleet.Single + single}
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
