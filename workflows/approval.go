package workflows

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.temporal.io/sdk/client"
	sdk "go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/approval"
	"github.com/reprise/reprise/episodes/capacity"
)

// Each request for approval is a workflow of its own, which ends with its first signal or at its
// timeout. The server thus refuses any other decision, and the history knows only the request's id.
const (
	approvalWorkflow = "reprise.Approval"
	decisionSignal   = "decision"
)

// approvalGrace is how long past its time a request waits for a server that is away.
const approvalGrace = 10 * time.Second

// ErrNotWaiting says that a decision had no effect.
var ErrNotWaiting = errors.New("no action waits under that id: it has been decided, has expired, or was never asked")

// signedDecision is a decision as it is signalled. By its token a sender knows whether it was the first.
type signedDecision struct {
	episodes.Decision
	Token string `json:"token"`
}

func approvalID(runID, id string) string { return workflowID(runID) + "/approval/" + id }

func awaitDecision(ctx workflow.Context) (first signedDecision, err error) {
	workflow.GetSignalChannel(ctx, decisionSignal).Receive(ctx, &first)
	return first, nil
}

// Decide answers one request for approval, or returns ErrNotWaiting.
func (c *Client) Decide(ctx context.Context, runID, id string, decision episodes.Decision) error {
	sent, taken := signedDecision{decision, rand.Text()}, signedDecision{}
	err := c.inner.SignalWorkflow(ctx, approvalID(runID, id), "", decisionSignal, sent)
	if err == nil {
		err = c.inner.GetWorkflow(ctx, approvalID(runID, id), "").Get(ctx, &taken)
	}
	if _, ended := errors.AsType[*sdk.WorkflowExecutionError](err); !ended && ignoreNotFound(err) != nil {
		return err
	}
	if taken != sent {
		return ErrNotWaiting
	}
	return nil
}

// Waiting reports whether a request for approval can still be answered.
func (c *Client) Waiting(ctx context.Context, runID, id string) (bool, error) {
	return c.open(ctx, approvalID(runID, id))
}

// approver returns the function by which an episode asks a person. That may take hours, so another
// episode may have its slot meanwhile.
func (b *batchRun) approver(row *episodes.Row, options approval.Options, grant *capacity.Grant) episodes.Approver {
	return func(ctx context.Context, episodeID string, step int, action string) (episodes.Decision, error) {
		r := approval.New(options.Wait())
		r.Run, r.RunID, r.EpisodeID, r.TaskID, r.Policy = b.Ref.Location, b.Ref.RunID, episodeID, row.TaskID, row.Policy
		r.Step, r.Action = step, action
		grant.Park()
		decision, err := b.ask(ctx, r, options)
		decision.ID = r.ID
		return decision, err
	}
}

// ask makes a request known, and waits for its outcome.
func (b *batchRun) ask(ctx context.Context, r approval.Request, options approval.Options) (episodes.Decision, error) {
	temporal, log := b.worker.client.inner, b.worker.config.Log
	var announcing sync.WaitGroup
	defer announcing.Wait()
	waiting, stop := context.WithDeadline(ctx, r.ExpiresAt.Add(approvalGrace))
	defer stop()
	pending, err := temporal.ExecuteWorkflow(waiting, client.StartWorkflowOptions{
		ID: approvalID(r.RunID, r.ID), TaskQueue: controlQueue(b.Ref.Backend), WorkflowExecutionTimeout: options.Wait(),
	}, approvalWorkflow)
	if err != nil {
		return episodes.Decision{}, err
	}
	var answer signedDecision
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), approvalGrace)
		defer cancel()
		// If either fails, the request still expires.
		if answer.Token == "" {
			_ = temporal.TerminateWorkflow(ctx, pending.GetID(), "", "the action no longer waits")
		}
		_ = r.Withdraw(ctx, b.session.blobs)
	}()
	if err := b.worker.retrier(b.session, logTimeout).Do(waiting, func() error { return r.Post(waiting, b.session.blobs) }); err != nil {
		return episodes.Decision{}, err
	}
	log.Info(r.Notice(r.Run))
	announcing.Go(func() {
		if err := options.Announce(waiting, r); err != nil && !errors.Is(err, context.Canceled) {
			log.Warn("the approval webhook did not take request "+r.ID, "error", err)
		}
	})
	if err := b.worker.client.result(waiting, pending.GetID(), &answer); err == nil {
		return answer.Decision, nil
	}
	return episodes.Decision{Reason: fmt.Sprintf("no one answered within %v", options.Wait())}, ctx.Err()
}
