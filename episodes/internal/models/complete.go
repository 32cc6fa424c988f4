package models

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// unparsedTries is how often a server may fail to parse the model's tool call before that counts as the model's reply.
const unparsedTries = 3

// Complete returns the model's next message. It retries every fault that a retry may cure. ErrRefused, ErrNoCredit,
// ErrSetting and ErrMaxTokens say that other requests would fail too, and no text of the policy's can cause them.
// Its errors never hold the key. Beside one, the Reply has only Lost.
func (c *Client) Complete(ctx context.Context, req Request) (Reply, error) {
	began := time.Now()
	call := completion{Client: c, draft: c.newDraft(req)}
	pauses := newRetryPauses(c.config.RetryTime)
	reply, err := backoff.Retry(ctx, func() (Reply, error) {
		reply, took, failure := call.try(ctx)
		if failure != nil {
			pauses.failed(failure, took)
			return Reply{}, c.explain(failure)
		}
		reply.Retries, reply.Waited = pauses.retries, time.Since(began)-took
		return reply, nil
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0), backoff.WithNotify(func(err error, _ time.Duration) {
		c.warnOnce(pauses.last.status, "retrying for up to %v: %v", c.config.RetryTime, err)
	}))
	reply.Lost = call.lost
	switch {
	case err == nil:
		return reply, nil
	case ctx.Err() != nil:
		return reply, ctx.Err()
	case pauses.last.final():
		return reply, err
	}
	return reply, fmt.Errorf("%v (gave up after %d retries)", err, pauses.retries)
}

// completion is the state of one call of Complete, across its retries.
type completion struct {
	*Client
	draft *draft
	lost  Usage
	// unparsed counts the replies in which the server could not parse a tool call.
	unparsed int
}

// try asks for a reply once, and decides what a fault means.
func (c *completion) try(ctx context.Context) (Reply, time.Duration, *fault) {
	reply, took, failure := c.negotiate(ctx, c.draft)
	if failure == nil {
		if failure = c.checkTruncation(c.draft, &reply); failure != nil {
			c.lost = c.lost.Plus(reply.usage())
		}
		return reply, took, failure
	}
	if failure.suspected {
		failure = c.confirm(ctx, failure)
	}
	if failure.unparsed {
		c.unparsed++
	}
	// What the policy brought about is a reply. As an error it would let the policy escape its verdict.
	switch {
	case errors.Is(failure.kind, errOutputBlocked), errors.Is(failure.kind, errPromptBlocked) && !c.draft.Opening:
		c.warnOnce(errPromptBlocked, "such episodes stop with refusal: %v", c.explain(failure))
		return Reply{Message: Message{Role: "assistant"}, FinishReason: "content_filter", Ending: Refusal}, took, nil
	case c.unparsed >= unparsedTries, failure.unparsed && c.config.RetryTime < 0:
		return Reply{Message: Message{Role: "assistant"}, FinishReason: "malformed_call"}, took, nil
	}
	return Reply{}, took, failure
}

// negotiate sends a request, and sends it again at once for as long as a concession may cure its fault.
func (c *completion) negotiate(ctx context.Context, d *draft) (Reply, time.Duration, *fault) {
	for {
		reply, took, failure := c.send(ctx, d)
		if failure == nil {
			c.learn(d)
			return reply, took, nil
		}
		c.lost = c.lost.Plus(reply.usage())
		if !c.concede(d, failure) {
			return Reply{}, took, failure
		}
	}
}

// Control returns a request that any server which works will answer.
func Control() Request {
	return Request{Messages: []Message{{Role: "user", Content: "Reply with OK."}}, Opening: true}
}

// confirm tests a fault that would stop the run, but that the conversation may have caused or worded, since errors
// quote requests. It sends the same settings with a conversation of our own, and returns the fault to act on.
func (c *completion) confirm(ctx context.Context, suspect *fault) *fault {
	control := Control()
	if len(c.draft.Tools) > 0 {
		control.Tools = []Tool{{Name: "wait", Description: "Do nothing."}}
	}
	d := c.newDraft(control)
	d.control = true
	reply, _, failure := c.negotiate(ctx, d)
	c.lost = c.lost.Plus(reply.usage())
	switch {
	case failure != nil && failure.stopsRun():
		return failure
	case failure == nil && suspect.status == http.StatusForbidden: // A filter or a firewall objects to the text.
		suspect.kind = errPromptBlocked
	}
	return suspect
}
