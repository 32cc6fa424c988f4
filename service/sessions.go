package service

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/blob"
)

var (
	errClosedInStep = errors.New("the client closed the episode while a step was running")
	errDiedOpen     = errors.New("the service died while the episode was open")
)

// sessions are the step-by-step episodes.
type sessions struct {
	mu sync.Mutex
	// places counts the open episodes, and those that are being opened.
	places int
	open   map[string]*session
	// closed keeps outcomes for a while, so that a request to close can be repeated.
	closed map[string]Outcome
}

// session is one open episode.
type session struct {
	job episodes.Job
	// ctx is that of the episode's work, which goes on when a client's connection breaks.
	ctx       context.Context
	interrupt context.CancelCauseFunc
	stepping  atomic.Bool

	// turn is held by one request at a time, and guards the rest.
	turn chan struct{}
	// live is nil once the episode is closed.
	live *episodes.Episode
	// actions holds what was asked at each step.
	actions []Action
	// saved counts the records that the store has of the open episode, and the steps and events in them.
	saved struct{ records, steps, events int }
	idle  *time.Timer
	used  time.Time
}

func (all *sessions) count() int {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.places
}

// reserve takes n places, or with a negative n gives them back.
func (all *sessions) reserve(n, limit int) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.places+n > limit {
		return huma.Error429TooManyRequests(fmt.Sprintf("%d episodes are open, and the limit is %d (--max-episodes): close some", all.places, limit))
	}
	all.places += n
	return nil
}

// find returns an episode if it is open, or its outcome if it was closed lately.
func (all *sessions) find(id string) (*session, *Outcome) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if closed, ok := all.closed[id]; ok {
		return nil, &closed
	}
	return all.open[id], nil
}

// adopt makes a session of an episode that has a place.
func (s *Service) adopt(job episodes.Job, live *episodes.Episode, actions []Action) {
	e := &session{job: job, live: live, actions: slices.Clone(actions), turn: make(chan struct{}, 1)}
	e.ctx, e.interrupt = context.WithCancelCause(s.life)
	e.turn <- struct{}{}
	e.idle = time.AfterFunc(s.Limits.Idle, func() { s.expire(e) })
	s.sessions.mu.Lock()
	s.sessions.open[job.Row.EpisodeID] = e
	s.sessions.mu.Unlock()
	s.rest(e)
}

// use waits for an open episode's turn, and calls do.
func (s *Service) use(ctx context.Context, id string, do func(*session) error) error {
	if e, _ := s.sessions.find(id); e != nil {
		select {
		case e.turn <- struct{}{}:
		case <-ctx.Done():
			return unavailable(context.Cause(ctx))
		}
		defer s.rest(e)
		if e.live != nil {
			return do(e)
		}
	}
	if _, closed := s.sessions.find(id); closed != nil {
		return notFound("episode %s is closed (%s)", id, closed.StopReason)
	}
	return notFound("no episode %.100q is open", id)
}

// save makes what has happened in an open episode durable, as it must be before it is answered.
// The caller has its turn.
func (s *Service) save(e *session) error {
	record, steps, events := e.live.Unfinished(errDiedOpen, e.saved.steps, e.saved.events)
	if steps == e.saved.steps && events == e.saved.events {
		return nil
	}
	ctx, cancel := context.WithTimeout(s.life, storeTimeout)
	defer cancel()
	if err := (blob.Retrier{}).Do(ctx, func() error { return s.Store.SaveOpen(ctx, e.saved.records, record) }); err != nil {
		return s.fault(s.life, fmt.Errorf("the step cannot be recorded: %w", err))
	}
	e.saved.records, e.saved.steps, e.saved.events = e.saved.records+1, steps, events
	return nil
}

// rest gives up an episode's turn, and starts its idle time.
func (s *Service) rest(e *session) {
	if e.used = time.Now(); e.live != nil {
		e.idle.Reset(s.Limits.Idle)
	}
	<-e.turn
}

func (s *Service) expire(e *session) {
	e.turn <- struct{}{}
	defer func() { <-e.turn }()
	if e.live != nil && time.Since(e.used) >= s.Limits.Idle {
		if err := s.finish(e, "expired"); err != nil {
			s.Log.Warn("an idle episode could not be recorded", "error", err)
		}
	}
}

// finish grades an episode in place, records it and forgets it. The caller has its turn.
func (s *Service) finish(e *session, reason string) (err error) {
	var record episodes.Record
	if e.ctx.Err() != nil {
		record, err = e.live.Abandon(context.Cause(e.ctx))
	} else {
		record, err = e.live.Finish(e.ctx, reason)
	}
	e.live = nil
	e.idle.Stop()
	e.interrupt(nil)
	all, id := &s.sessions, e.job.Row.EpisodeID
	if err == nil {
		s.recorder.add(record)
		ctx := context.WithoutCancel(s.life) // Episodes that are open as the service stops are recorded too.
		if err = s.recorder.sync(ctx); err == nil {
			_ = s.Store.ForgetOpen(ctx, id, e.saved.records) // Otherwise the next start does.
		}
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	all.places--
	if delete(all.open, id); err != nil {
		return err
	}
	all.closed[id] = outcome(&record.Episode)
	time.AfterFunc(max(s.Limits.Idle, time.Minute), func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		delete(all.closed, id)
	})
	return nil
}

// end closes an episode, unless it is closed already, and returns its outcome.
func (s *Service) end(ctx context.Context, id, reason string) (Outcome, error) {
	err := s.use(ctx, id, func(e *session) error {
		if err := s.finish(e, reason); err != nil {
			return s.fault(ctx, err)
		}
		return nil
	})
	if _, closed := s.sessions.find(id); closed != nil {
		return *closed, nil
	}
	return Outcome{}, err
}

// drop is end for a client that has lost interest, and so does not wait for a step.
func (s *Service) drop(id string) error {
	s.cutStep(id)
	_, err := s.end(s.life, id, "closed")
	return err
}

func (s *Service) cutStep(id string) {
	if e, _ := s.sessions.find(id); e != nil && e.stepping.Load() {
		e.interrupt(errClosedInStep)
	}
}

// closeSessions comes after the end of the service's life, so it grades nothing.
func (s *Service) closeSessions() {
	s.sessions.mu.Lock()
	ids := slices.Collect(maps.Keys(s.sessions.open))
	s.sessions.mu.Unlock()
	var closing sync.WaitGroup
	for _, id := range ids {
		closing.Go(func() { _, _ = s.end(context.Background(), id, "") }) // A fault has been logged.
	}
	closing.Wait()
}
