package service

import (
	"context"
	"errors"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy"
)

// OpenRequest chooses the task of a step-by-step episode.
type OpenRequest struct {
	Dataset string `json:"dataset,omitempty" doc:"A served dataset. It may be left out if only one is served."`
	TaskChoice
	Seed          *int64 `json:"seed,omitempty"`
	PolicyVersion string `json:"policy_version,omitempty" maxLength:"200" doc:"A label for the tables."`
}

// Opened is an episode that waits for step 0.
type Opened struct {
	EpisodeID string `json:"episode_id"`
	Dataset   string `json:"dataset"`
	TaskInfo
}

func (s *Service) openEpisode(_ context.Context, in *body[OpenRequest]) (*body[Opened], error) {
	opened, err := s.open(&in.Body)
	return &body[Opened]{opened}, err
}

func (s *Service) open(request *OpenRequest) (Opened, error) {
	task, name, err := s.Catalog.find(request.Dataset, request.TaskChoice)
	if err == nil {
		err = s.sessions.reserve(1, s.Limits.Episodes)
	}
	if err != nil {
		return Opened{}, err
	}
	job := s.newJob(name, task, request.PolicyVersion)
	if request.Seed != nil {
		job.Row.Seed = *request.Seed
	}
	live, err := s.Engine.Open(s.life, job)
	if err != nil {
		_ = s.sessions.reserve(-1, s.Limits.Episodes)
		return Opened{}, s.fault(s.life, err)
	}
	s.adopt(job, live, nil)
	return Opened{job.Row.EpisodeID, name, describe(task)}, nil
}

// Action is a command or a completion.
type Action struct {
	Command    *string `json:"command,omitempty" doc:"A script for the episode's shell, in an interactive task."`
	Completion *string `json:"completion,omitempty" doc:"The final reply, after which the episode takes no more steps."`
}

func (a Action) equals(b Action) bool {
	same := func(x, y *string) bool { return x == y || x != nil && y != nil && *x == *y }
	return same(a.Command, b.Command) && same(a.Completion, b.Completion)
}

// StepRequest is an action with its number, which makes it safe to send again.
type StepRequest struct {
	Step int `json:"step" minimum:"0" doc:"Steps count from 0, and a fork goes on from its parent's."`
	Action
}

// Observation is what came of a step.
type Observation struct {
	Output     string `json:"output"`
	ExitCode   *int   `json:"exit_code" doc:"Null if no command ran to its end."`
	TimedOut   bool   `json:"timed_out"`
	Truncated  bool   `json:"truncated" doc:"Whether the middle of the output was left out."`
	Done       bool   `json:"done" doc:"Whether the episode takes no more steps. It can still be graded."`
	StopReason string `json:"stop_reason,omitempty"`
}

type episodeInput[T any] struct {
	ID   string `path:"id"`
	Body T
}

type idInput struct {
	ID string `path:"id"`
}

func (s *Service) stepEpisode(ctx context.Context, in *episodeInput[StepRequest]) (*body[Observation], error) {
	seen, err := s.step(ctx, in.ID, in.Body)
	return &body[Observation]{seen}, err
}

func (s *Service) step(ctx context.Context, id string, request StepRequest) (seen Observation, err error) {
	if (request.Command == nil) == (request.Completion == nil) {
		return seen, invalid("give either command or completion")
	}
	err = s.use(ctx, id, func(e *session) error {
		switch next := len(e.live.Steps()); {
		case request.Step > next:
			return conflict("step %d is out of order: the next is %d", request.Step, next)
		case request.Step == next:
			if err := s.take(e, request.Action); err != nil {
				return err
			}
		case !e.actions[request.Step].equals(request.Action):
			return conflict("step %d was taken with another action: the next is %d", request.Step, next)
		}
		steps := e.live.Steps()
		step := &steps[request.Step]
		seen = Observation{Output: step.Output, ExitCode: step.ExitCode, TimedOut: step.TimedOut, Truncated: step.Truncated}
		if reason := e.live.StopReason(); request.Step == len(steps)-1 && reason != "" && reason != episodes.Error {
			seen.Done, seen.StopReason = true, reason
		}
		return s.save(e)
	})
	return seen, err
}

func (s *Service) take(e *session, action Action) error {
	var turn policy.Turn
	switch {
	case action.Completion != nil:
		turn.Message = *action.Completion
	case e.job.Task.Interactive == nil:
		return invalid("task %q has no shell: give a completion", e.job.Task.ID)
	default:
		turn = commandTurn(len(e.actions), *action.Command)
	}
	stamp(&turn, &e.job, len(e.actions))
	e.stepping.Store(true)
	err := e.live.Take(e.ctx, turn)
	e.stepping.Store(false)
	if len(e.live.Steps()) > len(e.actions) {
		e.actions = append(e.actions, action)
	}
	return s.liveFault(e, err)
}

func (s *Service) liveFault(e *session, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, episodes.ErrOver):
		return conflict("%v: grade it or close it", err)
	case errors.Is(err, episodes.ErrNotForkable):
		return conflict(`%v. Grade it in place with {"final": true}, or serve with the gvisor or firecracker backend`, err)
	case errors.Is(context.Cause(e.ctx), errClosedInStep):
		return conflict("%v", errClosedInStep)
	}
	return s.fault(e.ctx, err)
}

// ForkRequest asks for n episodes in one's present state.
type ForkRequest struct {
	N int `json:"n" minimum:"1"`
}

// Forks are episodes that wait for the same step as their parent.
type Forks struct {
	EpisodeIDs  []string `json:"episode_ids"`
	NextStep    int      `json:"next_step"`
	KeepsMemory bool     `json:"keeps_memory" doc:"False if the forks have their parent's disk, but not its processes or its shell."`
}

func (s *Service) forkEpisode(ctx context.Context, in *episodeInput[ForkRequest]) (*body[Forks], error) {
	n := in.Body.N
	if err := s.checkN(n); err != nil {
		return nil, err
	}
	var forks Forks
	err := s.use(ctx, in.ID, func(e *session) error {
		if err := s.sessions.reserve(n, s.Limits.Episodes); err != nil {
			return err
		}
		for range n {
			forks.EpisodeIDs = append(forks.EpisodeIDs, newID())
		}
		made, err := e.live.Fork(s.life, forks.EpisodeIDs...)
		if err != nil {
			_ = s.sessions.reserve(-n, s.Limits.Episodes)
			return s.liveFault(e, err)
		}
		for i, live := range made {
			job := e.job
			job.Row.EpisodeID = forks.EpisodeIDs[i]
			s.adopt(job, live, e.actions)
		}
		forks.NextStep, forks.KeepsMemory = len(e.actions), e.live.KeepsMemory()
		return nil
	})
	return &body[Forks]{forks}, err
}

func (s *Service) checkN(n int) error {
	if n > s.Limits.N {
		return invalid("n is %d, and the limit is %d (--max-n)", n, s.Limits.N)
	}
	return nil
}

// GradeRequest may be left out.
type GradeRequest struct {
	Final bool `json:"final,omitempty" doc:"Grade in place, and close the episode."`
}

func (s *Service) gradeEpisode(ctx context.Context, in *episodeInput[*GradeRequest]) (graded *body[Outcome], err error) {
	graded = &body[Outcome]{}
	if in.Body != nil && in.Body.Final {
		graded.Body, err = s.end(ctx, in.ID, "done")
		return graded, err
	}
	return graded, s.use(ctx, in.ID, func(e *session) error {
		row, err := e.live.Grade(e.ctx)
		graded.Body = outcome(&row)
		if err != nil {
			return s.liveFault(e, err)
		}
		return s.save(e)
	})
}

func (s *Service) closeEpisode(_ context.Context, in *idInput) (*struct{}, error) {
	return nil, s.drop(in.ID)
}
