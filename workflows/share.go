package workflows

import (
	"context"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy"
)

// share is what one episode has of the budget. It is used by the episode's goroutine alone.
type share struct {
	budget *budget
	held   need
	// resident says that the episode has a sandbox while it waits, and so keeps its memory.
	resident bool
}

// during gives back what is idle while wait runs, and returns how long it then took to get it again.
func (s *share) during(ctx context.Context, wait func()) time.Duration {
	idle := s.held
	if s.resident {
		idle.memory = 0
	}
	s.budget.give(idle)
	s.held = need{0, s.held.memory - idle.memory}
	wait()
	began := time.Now()
	// Once ctx has ended the episode starts nothing more, but it may still record a reply.
	if s.budget.take(ctx, idle, true) {
		s.held = need{idle.cpus, s.held.memory + idle.memory}
	}
	return time.Since(began)
}

func (s *share) release() { s.budget.give(s.held) }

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
