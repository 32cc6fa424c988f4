package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/blob"
)

// The stop reasons of an episode that could have taken more steps.
const (
	reasonGraded  = "done"
	reasonClosed  = "closed"
	reasonExpired = "expired"
)

var (
	errClosedInStep = errors.New("the client closed the episode while a step was running")
	errDiedOpen     = errors.New("the service died while the episode was open")
	errNeverActed   = errors.New("the client took no step, so the episode is not recorded")
)

// session is an open step-by-step episode: one whose client sends each turn in a request.
//
// A session is idle, in use or closed. It is in use while a request holds its lock, so its
// episodes.Episode sees one call at a time. Its grant is paused unless such a call is running.
// Work on the episode runs under the session's own context, not the request's: a step goes on when
// its connection breaks, and the client gets its result by sending the step again. Each step is in
// the store before it is answered, so a killed service loses none that a client has seen.
//
// The session owns its episode, its grant and its reservation. Only finish gives them up, when the
// client asks for a final grade or closes the episode, when the idle timer fires, or when the
// service stops. It closes the sandbox, releases the grant, records the row, deletes the saved
// steps, and last gives back the reservation. The row depends on what the client did:
//
//   - If it took a step, or asked for a final grade, the episode is scored as it stands.
//   - If it did neither, there is no row, since no policy has earned a verdict. The steps that a
//     fork inherits are its parent's.
//   - If a step was cut off, or the service is stopping, the row is an error.
type session struct {
	job episodes.Job
	// memory is the size of the session's reservation.
	memory    int64
	ctx       context.Context
	interrupt context.CancelCauseFunc
	stepping  atomic.Bool

	// lock guards the rest. It is a channel so that a request can give up waiting for it.
	lock chan struct{}
	// episode is nil once the session is closed.
	episode *episodes.Episode
	// actions holds what was asked at each step, inherited ones included.
	actions []actionDigest
	acted   bool
	// endedInError says that the last step was taken, and met a fault that has ended the episode.
	endedInError bool
	// budgetReason is the stop reason that a client has given with its final grade.
	budgetReason string
	saved        savedParts
	idle         *time.Timer
	lastUsed     time.Time
}

// sessions finds episodes by their ids.
type sessions struct {
	groups clientGroups

	mu   sync.Mutex
	open map[string]*session
	// closed keeps outcomes for a while, so that a request to close can be repeated. That of an
	// episode that left no row has no verdict.
	closed map[string]Outcome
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

// register makes an idle session, which takes over an episode, its job's grant and its reservation.
// If ctx has ended, no client will learn the episode's id, so the session is closed at once.
func (s *Service) register(ctx context.Context, job episodes.Job, memory int64, episode *episodes.Episode, actions []actionDigest) {
	e := &session{job: job, memory: memory, episode: episode, actions: slices.Clone(actions), lock: make(chan struct{}, 1)}
	e.ctx, e.interrupt = context.WithCancelCause(s.lifetime)
	e.lock <- struct{}{}
	defer s.unlock(e)
	e.idle = time.AfterFunc(s.Limits.Idle, func() { s.expire(e) })
	s.sessions.mu.Lock()
	s.sessions.open[job.Row.EpisodeID] = e
	s.sessions.mu.Unlock()
	if ctx.Err() != nil {
		_ = s.finish(e, reasonClosed) // It logs its own failure.
	}
}

// use calls do with an open episode's session, locked. do resumes the grant if it needs the host.
func (s *Service) use(ctx context.Context, id string, do func(*session) error) error {
	if e, _ := s.sessions.find(id); e != nil {
		select {
		case e.lock <- struct{}{}:
		case <-ctx.Done():
			return unavailable(context.Cause(ctx))
		}
		defer s.unlock(e)
		if e.episode != nil {
			return do(e)
		}
	}
	if _, closed := s.sessions.find(id); closed != nil {
		return notFound("episode %s is closed (%s)", id, closed.StopReason)
	}
	return notFound("no episode %.100q is open", id)
}

// unlock makes a session idle. Its reservation, and not its grant, stands for its memory meanwhile.
func (s *Service) unlock(e *session) {
	e.job.Grant.Pause(false)
	e.lastUsed = time.Now()
	if e.episode != nil {
		e.idle.Reset(s.Limits.Idle)
	}
	<-e.lock
}

// resume waits until the host has room for the episode to work.
func (e *session) resume(ctx context.Context) error {
	if _, err := e.job.Grant.Resume(ctx); err != nil {
		return unavailable(context.Cause(ctx))
	}
	return nil
}

// savedParts is how far the record of an open episode has got.
type savedParts struct {
	// stored counts the parts that the store has. waiting are those that follow them, if it has failed to take one.
	stored  int
	waiting []store.OpenPart
	// steps and events count those of all the parts, and prompts has their prompts.
	steps, events int
	prompts       episodes.PromptCoder
}

// save makes what has happened in an open episode durable, as it must be before it is answered.
// The caller holds the lock.
func (s *Service) save(e *session) error {
	e.job.Grant.Pause(false)
	record, steps, events := e.episode.Unfinished(errDiedOpen, e.saved.steps, e.saved.events)
	saved := &e.saved
	if e.acted && (steps != saved.steps || events != saved.events) {
		saved.waiting = append(saved.waiting, store.NewOpenPart(record, &saved.prompts))
		saved.steps, saved.events = steps, events
	}
	ctx, cancel := context.WithTimeout(s.lifetime, storeTimeout)
	defer cancel()
	for len(saved.waiting) > 0 {
		if err := (blob.Retrier{}).Do(ctx, func() error { return s.Store.SaveOpen(ctx, saved.stored, saved.waiting[0]) }); err != nil {
			return s.fault(s.lifetime, fmt.Errorf("the step cannot be recorded: %w", err))
		}
		saved.stored, saved.waiting = saved.stored+1, slices.Delete(saved.waiting, 0, 1)
	}
	return nil
}

func (s *Service) expire(e *session) {
	e.lock <- struct{}{}
	defer func() { <-e.lock }()
	// A request may have used the session since the timer fired.
	if e.episode != nil && time.Since(e.lastUsed) >= s.Limits.Idle {
		_ = s.finish(e, reasonExpired) // It logs its own failure.
	}
}

// finish closes a session, and keeps its outcome for a while. The caller holds the lock.
func (s *Service) finish(e *session, reason string) error {
	all, id := &s.sessions, e.job.Row.EpisodeID
	result := Outcome{EpisodeID: id, StopReason: reason}
	err := CatchPanic(s.Log, func() error { return s.record(e, &result) })
	e.episode, e.saved = nil, savedParts{}
	e.idle.Stop()
	e.interrupt(nil)
	s.unreserve(1, e.memory)
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.open, id)
	if err != nil {
		return s.fault(s.lifetime, err)
	}
	all.closed[id] = result
	time.AfterFunc(max(s.Limits.Idle, time.Minute), func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		delete(all.closed, id)
	})
	return nil
}

// record ends a session's episode for the reason in result. If that leaves a row, it makes the row
// durable and puts its outcome into result.
func (s *Service) record(e *session, result *Outcome) (err error) {
	defer e.job.Grant.Release()
	var record episodes.Record
	switch {
	case e.ctx.Err() == nil && !e.acted && result.StopReason != reasonGraded:
		_, err = e.episode.Abandon(errNeverActed)
		return err
	case e.ctx.Err() == nil && e.resume(e.ctx) == nil:
		record, err = e.episode.Finish(e.ctx, cmp.Or(e.budgetReason, result.StopReason))
	default:
		record, err = e.episode.Abandon(context.Cause(e.ctx))
	}
	if err != nil {
		return err
	}
	e.job.Grant.Release() // The wait for the store needs none of the host.
	s.recorder.add(record)
	ctx := context.WithoutCancel(s.lifetime) // Episodes that are open as the service stops are recorded too.
	if err := s.recorder.sync(ctx); err != nil {
		return err
	}
	*result = outcome(&record.Episode)
	_ = s.Store.ForgetOpen(ctx, result.EpisodeID, e.saved.stored+len(e.saved.waiting)) // Otherwise the next start does.
	return nil
}

// end closes an episode, unless it is closed already, and returns its outcome.
func (s *Service) end(ctx context.Context, id, reason string) (Outcome, error) {
	err := s.use(ctx, id, func(e *session) error { return s.finish(e, reason) })
	if _, closed := s.sessions.find(id); closed != nil && (closed.Verdict != "" || reason != reasonGraded) {
		return *closed, nil
	}
	return Outcome{}, err
}

// FinishEpisode grades an open episode in place, and closes it. Asking again gives the same outcome.
func (s *Service) FinishEpisode(ctx context.Context, id string) (Outcome, error) {
	return s.end(ctx, id, reasonGraded)
}

// CloseEpisode closes an episode for a client that has lost interest, and so does not wait for a step.
func (s *Service) CloseEpisode(id string) error {
	s.CancelStep(id)
	_, err := s.end(s.lifetime, id, reasonClosed)
	return err
}

// CancelStep cuts off the episode's running step, if it has one. The episode then ends as an error.
func (s *Service) CancelStep(id string) {
	if e, _ := s.sessions.find(id); e != nil && e.stepping.Load() {
		e.interrupt(errClosedInStep)
	}
}

// closeSessions is called once all work has been cut off, so it grades nothing.
func (s *Service) closeSessions() {
	s.sessions.mu.Lock()
	ids := slices.Collect(maps.Keys(s.sessions.open))
	s.sessions.mu.Unlock()
	var closing sync.WaitGroup
	for _, id := range ids {
		closing.Go(func() { _, _ = s.end(context.Background(), id, reasonClosed) }) // A failure has been logged.
	}
	closing.Wait()
}
