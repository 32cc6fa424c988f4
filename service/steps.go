package service

import (
	"context"
	"errors"

	"github.com/danielgtaylor/huma/v2"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy"
)

// OpenRequest chooses the task of a step-by-step episode.
type OpenRequest struct {
	Dataset string `json:"dataset,omitempty" doc:"A served dataset. It may be left out if only one is served."`
	TaskChoice
	Seed          *int64 `json:"seed,omitempty"`
	PolicyVersion string `json:"policy_version,omitempty" maxLength:"200" doc:"A label for the tables."`
	GroupID       string `json:"group_id,omitempty" maxLength:"200" doc:"Episodes with the same one are a group, and get attempts from 0 on."`
}

// Opened is an episode that waits for step 0.
type Opened struct {
	EpisodeID string `json:"episode_id"`
	Dataset   string `json:"dataset"`
	TaskInfo
	Tools []policy.Definition `json:"tools,omitempty" doc:"What a step may call, with the tools of the task's MCP servers."`
	User  bool                `json:"user,omitempty" doc:"Whether a simulated user answers completions."`
}

func (s *Service) postEpisode(ctx context.Context, in *body[OpenRequest]) (*body[Opened], error) {
	opened, err := s.OpenEpisode(ctx, &in.Body)
	return &body[Opened]{opened}, err
}

// OpenEpisode starts a step-by-step episode. It waits for room on the host until ctx ends.
func (s *Service) OpenEpisode(ctx context.Context, request *OpenRequest) (Opened, error) {
	task, name, err := s.Catalog.find(request.Dataset, request.TaskChoice)
	if err != nil {
		return Opened{}, err
	}
	job := s.newJob(name, task, request.PolicyVersion)
	if err := job.Recipe.CheckClient(task.ID); err != nil {
		return Opened{}, invalid("%v", err)
	}
	if request.Seed != nil {
		job.Row.Seed = *request.Seed
	}
	memory := s.idleMemory(job)
	if err := s.reserve(ctx, 1, memory); err != nil {
		return Opened{}, err
	}
	if request.GroupID != "" {
		job.Row.GroupID, job.Row.Attempt = request.GroupID, s.sessions.groups.nextAttempt(request.GroupID)
	}
	var episode *episodes.Episode
	if job.Grant, err = s.admit(ctx, s.Engine.Need(job)); err == nil {
		// The build goes on when the client gives up, so that its next try does not start it again.
		episode, err = s.Engine.Open(s.lifetime, job)
	}
	if err != nil {
		job.Grant.Release()
		s.unreserve(1, memory)
		return Opened{}, s.fault(ctx, err)
	}
	tools := policy.Definitions(episode.OfferedTools())
	s.register(ctx, job, memory, episode, nil)
	return Opened{job.Row.EpisodeID, name, describe(task, job.Recipe), tools, job.Recipe.HasUser}, nil
}

// StepRequest is an action with its number, which makes it safe to send again.
type StepRequest struct {
	Step int `json:"step" minimum:"0" doc:"Steps count from 0, and a fork goes on from its parent's."`
	Action
}

// Observation is what came of a step.
type Observation struct {
	Content    string   `json:"content" doc:"The output as a model is to read it, with any exit code or time-out."`
	Output     string   `json:"output" doc:"After a completion, the user's next message."`
	ExitCode   *int     `json:"exit_code" doc:"Null if no command ran to its end."`
	TimedOut   bool     `json:"timed_out"`
	Truncated  bool     `json:"truncated" doc:"Whether the middle of the output was left out."`
	Images     []string `json:"images,omitempty" doc:"Data URLs, for each of which the output has a line."`
	Done       bool     `json:"done" doc:"Whether the episode takes no more steps. It can still be graded."`
	StopReason string   `json:"stop_reason,omitempty"`
}

type episodeInput[T any] struct {
	ID   string `path:"id"`
	Body T
}

type idInput struct {
	ID string `path:"id"`
}

func (s *Service) postStep(ctx context.Context, in *episodeInput[StepRequest]) (*body[Observation], error) {
	seen, err := s.Step(ctx, in.ID, in.Body)
	return &body[Observation]{seen}, err
}

// Step takes an open episode's next step. For a step that was taken already with the same action,
// it returns the same observation.
func (s *Service) Step(ctx context.Context, id string, request StepRequest) (seen Observation, err error) {
	if err := request.check(); err != nil {
		return seen, err
	}
	err = s.use(ctx, id, func(e *session) error {
		switch next := len(e.episode.Steps()); {
		case request.Step > next:
			return conflict("step %d is out of order: the next is %d", request.Step, next)
		case request.Step == next:
			if err := s.take(ctx, e, &request.Action); err != nil {
				return err
			}
		case e.actions[request.Step] != request.digest():
			return conflict("step %d was taken with another action: the next is %d", request.Step, next)
		}
		steps := e.episode.Steps()
		step := &steps[request.Step]
		seen = Observation{Content: step.Content(), Output: step.Output, TimedOut: step.TimedOut, Truncated: step.Truncated, Images: step.Images}
		if !step.IsReply() {
			seen.ExitCode = step.ExitCode
		}
		if reason := e.episode.StopReason(); request.Step == len(steps)-1 && reason != "" && (reason != episodes.Error || e.endedInError) {
			seen.Done, seen.StopReason = true, reason
		}
		return s.save(e)
	})
	return seen, err
}

func (s *Service) take(ctx context.Context, e *session, action *Action) error {
	steps := e.episode.Steps()
	switch {
	case action.Completion == nil && !e.job.Recipe.HasTools():
		return invalid("task %q has no shell: give a completion", e.job.Task.ID)
	case action.SameTurn && (len(steps) == 0 || steps[len(steps)-1].IsReply()):
		return invalid("same_turn needs a command or a call in the step before")
	}
	turn := action.turn(len(steps))
	s.labelTurn(&turn, &e.job, len(steps))
	if err := e.resume(ctx); err != nil {
		return err
	}
	e.acted = true
	e.stepping.Store(true)
	var err error
	if action.SameTurn {
		err = e.episode.TakeCall(e.ctx, turn.Calls[0])
	} else {
		err = e.episode.Take(e.ctx, turn)
	}
	e.stepping.Store(false)
	if len(e.episode.Steps()) > len(e.actions) {
		e.actions, e.endedInError = append(e.actions, action.digest()), e.episode.StopReason() == episodes.Error
	} else if err == nil {
		return conflict("the episode is over (%s): grade it or close it", e.episode.StopReason())
	}
	return s.episodeFault(e, err)
}

// episodeFault turns an error of an episode's method into the answer for its client.
func (s *Service) episodeFault(e *session, err error) error {
	switch {
	case err == nil || errors.As(err, new(huma.StatusError)):
		return err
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

func (s *Service) postFork(ctx context.Context, in *episodeInput[ForkRequest]) (*body[Forks], error) {
	n := in.Body.N
	if err := s.checkN(n); err != nil {
		return nil, err
	}
	var forks Forks
	err := s.use(ctx, in.ID, func(e *session) (err error) {
		memory, err := s.reserveForks(ctx, e, n)
		if err != nil {
			return err
		}
		if forks.EpisodeIDs, err = s.fork(ctx, e, n, memory); err != nil {
			s.unreserve(n, memory)
			return s.episodeFault(e, err)
		}
		forks.NextStep, forks.KeepsMemory = len(e.actions), e.episode.KeepsMemory()
		return nil
	})
	return &body[Forks]{forks}, err
}

// fork makes n sessions in the state of the parent, or none. Each fork's grant is paused as soon as
// it is given, so the request holds nothing while it waits for the next, and nothing if it fails.
// The grants leave out the reserved memory: forks that held some while they waited for more could
// deadlock with other work.
func (s *Service) fork(ctx context.Context, parent *session, n int, memory int64) (ids []string, err error) {
	need, wanted := s.Engine.Need(parent.job), make([]episodes.Fork, n)
	need.Memory -= s.idleMemory(parent.job)
	for i := range wanted {
		if wanted[i].Grant, err = s.admit(ctx, need); err != nil {
			return nil, err
		}
		wanted[i].Grant.Pause(false)
		wanted[i].ID = newID()
	}
	if err := parent.resume(ctx); err != nil {
		return nil, err
	}
	forks, err := parent.episode.Fork(s.lifetime, wanted...)
	for i, fork := range forks {
		job := parent.job
		job.Row.EpisodeID, job.Grant = wanted[i].ID, wanted[i].Grant
		s.register(ctx, job, memory, fork, parent.actions)
		ids = append(ids, wanted[i].ID)
	}
	return ids, err
}

func (s *Service) checkN(n int) error {
	if n > s.Limits.N {
		return invalid("n is %d, and the limit is %d (--max-n)", n, s.Limits.N)
	}
	return nil
}

// GradeRequest may be left out.
type GradeRequest struct {
	Final      bool   `json:"final,omitempty" doc:"Grade in place, and close the episode."`
	StopReason string `json:"stop_reason,omitempty" enum:"max_steps,max_tokens" doc:"With final: the client's own budget that has ended the episode."`
}

func (s *Service) postGrade(ctx context.Context, in *episodeInput[*GradeRequest]) (graded *body[Outcome], err error) {
	graded = &body[Outcome]{}
	if in.Body != nil && in.Body.Final {
		_ = s.use(ctx, in.ID, func(e *session) error { e.budgetReason = in.Body.StopReason; return nil }) // FinishEpisode meets the same fault.
		graded.Body, err = s.FinishEpisode(ctx, in.ID)
		return graded, err
	}
	return graded, s.use(ctx, in.ID, func(e *session) error {
		if err := e.resume(ctx); err != nil {
			return err
		}
		row, err := e.episode.Grade(e.ctx)
		graded.Body = outcome(&row)
		if err != nil {
			return s.episodeFault(e, err)
		}
		return s.save(e)
	})
}

func (s *Service) deleteEpisode(_ context.Context, in *idInput) (*struct{}, error) {
	return nil, s.CloseEpisode(in.ID)
}
