package service

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/docker/go-units"
	"golang.org/x/sync/semaphore"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/capacity"
)

// maxForkWait bounds how long forks wait for memory. Their parent keeps its own meanwhile, so
// parents that all waited without a limit could wait for one another for ever.
const maxForkWait = time.Minute

// admit waits until the Capacity has room. The caller releases the grant.
func (s *Service) admit(ctx context.Context, need capacity.Need) (*capacity.Grant, error) {
	began := time.Now()
	grant, err := s.Capacity.Admit(ctx, need)
	if err != nil {
		return nil, unavailable(context.Cause(ctx))
	}
	s.Metrics.Queued(time.Since(began))
	return grant, nil
}

// reservations bound the open episodes, by number and by the memory that their sandboxes may grow to.
//
// That memory is counted here, and in the Capacity only while an episode works. Clients can keep
// episodes open for as long as they like, and most use a small part of their limit. In the Capacity
// they would shut out all scoring on a host that is nearly empty. The Capacity still asks the host
// what is really free before it adds to the work that is running.
type reservations struct {
	limit, totalMemory int64
	memory             *semaphore.Weighted
	open               atomic.Int64
}

func newReservations(config *Config) *reservations {
	// A Capacity that only counts, as under --concurrency, has no total.
	total := cmp.Or(config.Capacity.Usage().Total.Memory, capacity.New(capacity.Config{}).Usage().Total.Memory)
	return &reservations{limit: int64(config.Limits.Episodes), totalMemory: total, memory: semaphore.NewWeighted(total)}
}

// reserve takes room for n episodes of so much memory each, all at once. It waits for the memory
// until ctx ends. Episodes that wait count as open.
func (r *reservations) reserve(ctx context.Context, n int, memory int64) error {
	if open := r.open.Add(int64(n)); open > r.limit {
		r.release(n, 0)
		return huma.Error429TooManyRequests(fmt.Sprintf("%d episodes are open, and the limit is %d (--max-episodes): close some", open-int64(n), r.limit))
	}
	if memory > 0 && r.memory.Acquire(ctx, int64(n)*memory) != nil {
		r.release(n, 0)
		return unavailable(context.Cause(ctx))
	}
	return nil
}

func (r *reservations) release(n int, memory int64) {
	r.open.Add(int64(-n))
	r.memory.Release(int64(n) * memory)
}

// idleMemory returns what an open episode reserves. One without tools has no sandbox between
// requests, and one that is too large for the host is open alone.
func (s *Service) idleMemory(job episodes.Job) int64 {
	if !job.Recipe.HasTools() {
		return 0
	}
	return min(s.Engine.Need(job).Memory, s.reservations.totalMemory)
}

// reserveForks takes room for n forks of an episode, or refuses if they can never fit beside it.
func (s *Service) reserveForks(ctx context.Context, parent *session, n int) error {
	if total := s.reservations.totalMemory; int64(n+1)*parent.memory > total {
		return invalid("the episode and %d forks, of %s each, can never fit in the %s of memory that this host has for them: ask for fewer, or lower --memory",
			n, units.BytesSize(float64(parent.memory)), units.BytesSize(float64(total)))
	}
	ctx, cancel := context.WithTimeoutCause(ctx, min(maxForkWait, s.Limits.Idle),
		huma.Error429TooManyRequests("the open episodes leave too little of the host's memory for the forks: close some, or lower --memory"))
	defer cancel()
	return s.reservations.reserve(ctx, n, parent.memory)
}
