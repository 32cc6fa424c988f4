package workflows

import (
	"context"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/capacity"
	"github.com/reprise/reprise/episodes/policy"
)

// share pauses an episode's grant while it waits.
type share struct {
	grant    *capacity.Grant
	resident bool
}

func (s *share) during(ctx context.Context, wait func()) time.Duration {
	s.grant.Pause(s.resident)
	wait()
	// Once ctx has ended the episode starts nothing more, but it may still record a reply.
	waited, _ := s.grant.Resume(ctx)
	return waited
}

// yieldIn has a job give up its share whenever it waits for a model, a program or a person.
func (s *share) yieldIn(job *episodes.Job) {
	job.Policy = yieldingPolicy{job.Policy, s}
	if judge := job.Judge; judge != nil {
		job.Judge = func(ctx context.Context, prompt string) (reply string, err error) {
			s.during(ctx, func() { reply, err = judge(ctx, prompt) })
			return reply, err
		}
	}
	if ask := job.Approver; ask != nil {
		job.Approver = func(ctx context.Context, episodeID string, step int, action string) (decision episodes.Decision, err error) {
			s.during(ctx, func() { decision, err = ask(ctx, episodeID, step, action) })
			return decision, err
		}
	}
}

type yieldingPolicy struct {
	policy.Policy
	share *share
}

func (p yieldingPolicy) Start(ctx context.Context, brief policy.Brief) (policy.Actor, error) {
	actor, err := p.Policy.Start(ctx, brief)
	if err != nil {
		return nil, err
	}
	return yieldingActor{actor, p.share}, nil
}

type yieldingActor struct {
	policy.Actor
	share *share
}

func (a yieldingActor) Next(ctx context.Context, past []policy.Turn) (turn policy.Turn, err error) {
	queued := a.share.during(ctx, func() { turn, err = a.Actor.Next(ctx, past) })
	turn.Waited += queued
	return turn, err
}
