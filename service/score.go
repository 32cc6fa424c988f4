package service

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/danielgtaylor/huma/v2"
	"golang.org/x/sync/errgroup"

	"github.com/reprise/reprise/datasets/samples"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy"
)

// ScoreRequest is a batch of attempts that have been made already.
type ScoreRequest struct {
	Dataset       string   `json:"dataset,omitempty" doc:"A served dataset. It may be left out if only one is served."`
	Samples       []Sample `json:"samples" maxItems:"16384" nullable:"false"`
	PolicyVersion string   `json:"policy_version,omitempty" maxLength:"200" doc:"A label for the tables."`
}

// Sample is one attempt. Other fields are ignored, so that the rows of a samples file can be sent as they are.
type Sample struct {
	_ struct{} `additionalProperties:"true"`
	TaskChoice
	Completion *string         `json:"completion,omitempty" doc:"A body, a whole program or a chat answer."`
	Response   *string         `json:"response,omitempty" doc:"Another name for completion."`
	Solution   *string         `json:"solution,omitempty" doc:"Another name for completion. Of several, the first that is not a copy of the task's own field counts."`
	Actions    []*sampleAction `json:"actions,omitempty" doc:"For an interactive task: shell commands, or calls as {tool, arguments}."`

	reply samples.Reply
}

// sampleAction is an action whose type the decoder checks, which reports only the first fault. The
// validator would make an error of each, and a body may have a million commands.
type sampleAction struct{ samples.Action }

// Schema gives the type as an extension, which the OpenAPI document shows and the validator does not see.
func (sampleAction) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{Extensions: map[string]any{"type": []string{huma.TypeString, huma.TypeObject}}}
}

func (sample *Sample) UnmarshalJSON(data []byte) (err error) {
	type fields Sample
	if err := json.Unmarshal(data, (*fields)(sample)); err != nil {
		return err
	}
	sample.reply, err = samples.ParseReply(data)
	return err
}

// Outcome is how an episode was graded.
type Outcome struct {
	EpisodeID    string             `json:"episode_id"`
	Verdict      string             `json:"verdict" enum:"pass,fail,error"`
	Reward       *float64           `json:"reward" doc:"Null if the verdict is error, which is never the policy's doing."`
	Scores       map[string]float64 `json:"scores,omitempty"`
	StopReason   string             `json:"stop_reason"`
	Error        string             `json:"error,omitempty"`
	GraderOutput string             `json:"grader_output,omitempty" doc:"It may quote the tests: keep it from the policy."`
}

func outcome(row *episodes.Row) Outcome {
	return Outcome{row.EpisodeID, row.Verdict, row.Reward, row.Scores, row.StopReason, row.Error, row.GraderOutput}
}

// ScoreResults are in the order of the samples.
type ScoreResults struct {
	Results []Outcome `json:"results"`
}

func (s *Service) score(ctx context.Context, in *body[ScoreRequest]) (*body[ScoreResults], error) {
	jobs, err := s.scoreJobs(&in.Body)
	if err != nil {
		return nil, err
	}
	results := make([]Outcome, len(jobs))
	running, work := errgroup.WithContext(ctx)
	// A batch holds one place in the queue at a time, so that a large one does not shut others out.
	for i, job := range jobs {
		if job.Grant, err = s.admit(work, s.Engine.Need(job)); err != nil {
			break
		}
		running.Go(func() error {
			record, err := s.run(work, job)
			results[i] = outcome(&record.Episode)
			return err
		})
	}
	err = cmp.Or(running.Wait(), err) // Admission fails once an episode has, or the client has left.
	if err == nil {
		err = s.recorder.sync(ctx)
	}
	if err != nil {
		return nil, s.fault(ctx, err)
	}
	return &body[ScoreResults]{ScoreResults{results}}, nil
}

// scoreJobs returns a job for each sample, or the first sample's fault. The samples of one task share a group.
func (s *Service) scoreJobs(request *ScoreRequest) ([]episodes.Job, error) {
	jobs := make([]episodes.Job, len(request.Samples))
	latest := map[[2]string]*episodes.Row{}
	sandboxGroup := newID() // No other request's code runs on a kernel that this one's has.
	for i, sample := range request.Samples {
		task, name, err := s.Catalog.find(request.Dataset, sample.TaskChoice)
		if err == nil {
			jobs[i] = s.newJob(name, task, request.PolicyVersion)
			jobs[i].SandboxGroup = sandboxGroup
			err = sample.resolve(&jobs[i])
		}
		if problem, ok := errors.AsType[huma.StatusError](err); ok {
			return nil, huma.NewError(problem.GetStatus(), fmt.Sprintf("samples[%d]: %v", i, err))
		}
		row, key := &jobs[i].Row, [2]string{name, task.ID}
		if before := latest[key]; before != nil {
			row.GroupID, row.Attempt = before.GroupID, before.Attempt+1
		}
		latest[key], jobs[i].Policy = row, &scripted{s, &jobs[i], sample.turn}
	}
	return jobs, nil
}

// resolve chooses the sample's completion, and checks that it has what the job's task takes.
func (sample *Sample) resolve(job *episodes.Job) error {
	if err := job.Recipe.CheckClient(job.Task.ID); err != nil {
		return invalid("%v", err)
	}
	if !sample.reply.Empty() {
		text, err := sample.reply.Choose(job.Task)
		if err != nil {
			return invalid("the sample %v", err)
		}
		sample.Completion = &text
	}
	switch hasTools := job.Recipe.Converses(); {
	case !hasTools && (sample.Completion == nil || sample.Actions != nil):
		return invalid("task %q takes a completion, and no actions", job.Task.ID)
	case (job.Recipe.TakesPatch() || job.Recipe.GradesReply) && sample.Actions == nil && sample.Completion != nil:
	case hasTools && (sample.Actions == nil || slices.Contains(sample.Actions, nil)):
		return invalid("task %q is interactive: give actions, a list of shell commands, which is [] if only the completion counts", job.Task.ID)
	}
	return nil
}

// turn returns the sample's commands, and then its completion. Each is made when it is asked for, as
// a sample may have far more commands than an episode has steps.
func (sample *Sample) turn(number int) (turn policy.Turn) {
	switch {
	case number >= len(sample.Actions):
		turn = policy.Turn{Message: *cmp.Or(sample.Completion, new("")), FinishReason: sample.reply.FinishReason}
	case sample.Actions[number].Reply != "":
		turn.Message = sample.Actions[number].Reply
	default:
		turn = actionTurn(number, sample.Actions[number].Action)
	}
	turn.Last = number >= len(sample.Actions) || number == len(sample.Actions)-1 && sample.Completion == nil
	return turn
}
