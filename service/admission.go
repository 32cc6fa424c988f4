package service

import (
	"context"
	"fmt"
	"time"

	"github.com/danielgtaylor/huma/v2"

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

// reserve takes room for n open episodes of so much memory each, all at once. It waits for the memory
// until ctx ends. Episodes that wait count as open.
func (s *Service) reserve(ctx context.Context, n int, memory int64) error {
	if open := s.openEpisodes.Add(int64(n)); open > int64(s.Limits.Episodes) {
		s.unreserve(n, 0)
		return huma.Error429TooManyRequests(fmt.Sprintf("%d episodes are open, and the limit is %d (--max-episodes): close some", open-int64(n), s.Limits.Episodes))
	}
	if s.Capacity.Reserve(ctx, int64(n)*memory) != nil {
		s.unreserve(n, 0)
		return unavailable(context.Cause(ctx))
	}
	return nil
}

func (s *Service) unreserve(n int, memory int64) {
	s.openEpisodes.Add(int64(-n))
	s.Capacity.Unreserve(int64(n) * memory)
}

// idleMemory returns what an open episode reserves. One without tools or a user's file has no sandbox between
// requests, and one that is too large for the host is open alone.
func (s *Service) idleMemory(job episodes.Job) int64 {
	if !job.Recipe.HasSandbox() {
		return 0
	}
	return min(s.Engine.Need(job).Memory, s.Capacity.Memory())
}

// reserveForks takes room for n forks of an episode, and returns what each has reserved. Forks that
// are too large for the host share out all that their parent leaves, and so are open alone with it.
func (s *Service) reserveForks(ctx context.Context, parent *session, n int) (memory int64, err error) {
	memory = min(s.idleMemory(parent.job), (s.Capacity.Memory()-parent.memory)/int64(n))
	ctx, cancel := context.WithTimeoutCause(ctx, min(maxForkWait, s.Limits.Idle),
		huma.Error429TooManyRequests("the open episodes leave too little of the host's memory for the forks: close some, or lower --memory"))
	defer cancel()
	return memory, s.reserve(ctx, n, memory)
}
