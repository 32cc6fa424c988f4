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
)

// Each request for approval is a workflow of its own, which ends with its first signal or at its
// timeout. The server thus refuses any other decision, and the history knows only the request's id.
const (
	approvalWorkflow = "reprise.Approval"
	decisionSignal   = "decision"
)

const (
	// maxParked bounds the episodes of one worker that wait for a person without taking up a slot.
	// Each may hold a sandbox.
	maxParked = 64
	// approvalGrace is how long past its time a request waits for a server that is away.
	approvalGrace = 10 * time.Second
)

// ErrNotWaiting says that a decision had no effect.
var ErrNotWaiting = errors.New("no action waits under that id: it has been decided, has expired, or was never asked")

// ballot is a decision as it is signalled. By its token a sender knows whether it was the first.
type ballot struct {
	episodes.Decision
	Token string `json:"token"`
}

func approvalID(runID, id string) string { return workflowID(runID) + "/approval/" + id }

func awaitDecision(ctx workflow.Context) (first ballot, err error) {
	workflow.GetSignalChannel(ctx, decisionSignal).Receive(ctx, &first)
	return first, nil
}

// Decide answers one request for approval, or returns ErrNotWaiting.
func (c *Client) Decide(ctx context.Context, runID, id string, decision episodes.Decision) error {
	sent, taken := ballot{decision, rand.Text()}, ballot{}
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

// slot is an episode's place in a pool. It is used by the episode's goroutine alone.
type slot struct {
	pool *pool
	held bool
}

func (s *slot) release() {
	if s.held {
		<-s.pool.slots
		s.held = false
	}
}

// lend lets another episode have the slot while wait runs, if there is room in parked.
func (s *slot) lend(ctx context.Context, parked chan struct{}, wait func()) error {
	select {
	case parked <- struct{}{}:
	default:
		wait()
		return nil
	}
	defer func() { <-parked }()
	s.release()
	wait()
	select {
	case s.pool.slots <- struct{}{}:
		s.held = true
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *batchRun) approver(row *episodes.Row, options approval.Options, place *slot) episodes.Approver {
	return func(ctx context.Context, episodeID string, step int, action string) (decision episodes.Decision, err error) {
		r := approval.New(options.Wait())
		r.Run, r.RunID, r.EpisodeID, r.TaskID, r.Policy = b.Ref.Location, b.Ref.RunID, episodeID, row.TaskID, row.Policy
		r.Step, r.Action = step, action
		lost := place.lend(ctx, b.worker.parked, func() { decision, err = b.ask(ctx, r, options) })
		decision.ID = r.ID
		return decision, errors.Join(err, lost)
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
	var answer ballot
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), approvalGrace)
		defer cancel()
		// If either fails, the request still expires.
		if answer.Token == "" {
			_ = temporal.TerminateWorkflow(ctx, pending.GetID(), "", "the action no longer waits")
		}
		_ = r.Withdraw(ctx, b.session.blobs)
	}()
	if err := r.Post(waiting, b.session.blobs); err != nil {
		return episodes.Decision{}, err
	}
	log.Info(r.Notice(r.Run))
	announcing.Go(func() {
		if err := options.Announce(waiting, r); err != nil && !errors.Is(err, context.Canceled) {
			log.Warn("the approval webhook did not take request "+r.ID, "error", err)
		}
	})
	for waiting.Err() == nil {
		err := pending.Get(waiting, &answer)
		if err == nil {
			return answer.Decision, nil
		}
		if _, ended := errors.AsType[*sdk.WorkflowExecutionError](err); ended {
			break
		}
		select {
		case <-waiting.Done():
		case <-time.After(time.Second):
		}
	}
	return episodes.Decision{Reason: fmt.Sprintf("no one answered within %v", options.Wait())}, ctx.Err()
}
