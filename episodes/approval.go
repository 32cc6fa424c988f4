package episodes

import (
	"context"
	"fmt"
	"regexp"
)

// approve asks a person about an action if a pattern says so. The outcome is empty if none does.
func (ep *Episode) approve(ctx context.Context, step int, a action) (outcome string, allowed bool, err error) {
	if needed, err := ep.needsApproval(a); !needed {
		return "", err == nil, err
	}
	event := Event{Step: &step, Source: "system", Kind: "approval", Target: a.String(), Detail: "asked"}
	if err := ep.audit("", event, nil); err != nil {
		return "", false, err
	}
	answer := Decision{Reason: "this run has no one to ask"}
	if ep.job.Approver != nil {
		ep.idle(ctx, func() { answer, err = ep.job.Approver(ctx, ep.row.EpisodeID, step, ep.job.Redactor.String(a.String())) })
		if err != nil {
			return "", false, fmt.Errorf("asking for approval: %w", err)
		}
	}
	outcome = decision(answer.Allowed)
	if answer.By != "" {
		event.Source, outcome = "user", outcome+" by "+answer.By
	}
	if answer.Reason != "" {
		outcome += ": " + answer.Reason
	}
	event.Decision, event.Detail = decision(answer.Allowed), outcome
	if answer.ID != "" {
		event.Detail += " (request " + answer.ID + ")"
	}
	ep.eventBy(answer.By, event)
	if answer.Allowed {
		ep.setStep(&step)
		defer ep.setStep(nil)
		err = ep.noteEffect()
	}
	return outcome, answer.Allowed, err
}

func (ep *Episode) needsApproval(a action) (bool, error) {
	for _, pattern := range ep.approvals() {
		if matched, err := regexp.MatchString(pattern, a.String()); matched || err != nil {
			return matched, err
		}
	}
	return false, nil
}
