package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/danielgtaylor/huma/v2"
	"golang.org/x/sync/errgroup"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/datasets/samples"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/plan"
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
	Completion *string    `json:"completion,omitempty" doc:"A body, a whole program or a chat answer."`
	Response   *string    `json:"response,omitempty" doc:"Another name for completion."`
	Solution   *string    `json:"solution,omitempty" doc:"Another name for completion. Of several, the first that is not a copy of the task's own field counts."`
	Actions    []*command `json:"actions,omitempty" doc:"Shell commands, for an interactive task."`

	reply samples.Reply
}

// command is a string whose type the decoder checks, which reports only the first fault. The
// validator would make an error of each, and a body may have a million commands.
type command string

// Schema gives the type as an extension, which the OpenAPI document shows and the validator does not see.
func (command) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{Extensions: map[string]any{"type": huma.TypeString}}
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
		if s.admit(work, &job) != nil {
			break
		}
		running.Go(func() error {
			record, err := s.run(work, job)
			results[i] = outcome(&record.Episode)
			return err
		})
	}
	err = errors.Join(running.Wait(), ctx.Err())
	if err == nil {
		err = s.recorder.sync(ctx)
	}
	if err != nil {
		return nil, s.fault(ctx, err)
	}
	return &body[ScoreResults]{ScoreResults{results}}, nil
}

// run plays a job that has been admitted, releases its grant, and hands its record to the recorder.
func (s *Service) run(ctx context.Context, job episodes.Job) (record episodes.Record, err error) {
	defer job.Grant.Release()
	err = CatchPanic(s.Log, func() error {
		if record, err = s.Engine.Run(ctx, job); err == nil {
			s.recorder.add(record)
		}
		return err
	})
	return record, err
}

// scoreJobs returns a job for each sample, or the first sample's fault. The samples of one task share a group.
func (s *Service) scoreJobs(request *ScoreRequest) ([]episodes.Job, error) {
	jobs := make([]episodes.Job, len(request.Samples))
	latest := map[[2]string]*episodes.Row{}
	for i, sample := range request.Samples {
		task, name, err := s.Catalog.find(request.Dataset, sample.TaskChoice)
		var player *samplePolicy
		if err == nil {
			player, err = sample.newPolicy(task)
		}
		if problem, ok := errors.AsType[huma.StatusError](err); ok {
			return nil, huma.NewError(problem.GetStatus(), fmt.Sprintf("samples[%d]: %v", i, err))
		}
		jobs[i] = s.newJob(name, task, request.PolicyVersion)
		row, key := &jobs[i].Row, [2]string{name, task.ID}
		if before := latest[key]; before != nil {
			row.GroupID, row.Attempt = before.GroupID, before.Attempt+1
		}
		player.job = &jobs[i]
		latest[key], jobs[i].Policy = row, player
	}
	return jobs, nil
}

// newPolicy returns the policy that plays the sample, if the sample has what the task takes.
func (sample *Sample) newPolicy(task *datasets.Task) (*samplePolicy, error) {
	if !sample.reply.Empty() {
		text, err := sample.reply.Choose(task)
		if err != nil {
			return nil, invalid("the sample %v", err)
		}
		sample.Completion = &text
	}
	switch {
	case task.Interactive == nil && (sample.Completion == nil || sample.Actions != nil):
		return nil, invalid("task %q takes a completion, and no actions", task.ID)
	case task.Interactive != nil && (sample.Actions == nil || slices.Contains(sample.Actions, nil)):
		return nil, invalid("task %q is interactive: give actions, a list of shell commands", task.ID)
	}
	return &samplePolicy{sample: sample}, nil
}

// newJob returns an episode, in a group of its own, whose turns a client brings.
func (s *Service) newJob(dataset string, task *datasets.Task, version string) episodes.Job {
	job := s.Catalog.combination.Job(task)
	job.Audit, job.Redactor = s.Audit, s.Catalog.redactor
	row := &job.Row
	row.RunID, row.EpisodeID, row.GroupID, row.Worker = s.RunID, newID(), newID(), s.worker
	row.Dataset, row.Policy = dataset, plan.ClientPolicy
	row.PolicyVersion, row.Seed = version, int64(rand.Int32())
	return job
}

func commandTurn(number int, command string) policy.Turn {
	arguments, _ := json.Marshal(map[string]string{"command": command})
	return policy.Turn{Calls: []policy.Call{{ID: fmt.Sprintf("s%08d", number), Tool: policy.Bash, Arguments: string(arguments)}}}
}

// labelTurn adds what the tables need to a client's turn. An inline task is kept nowhere but in its prompt.
func labelTurn(turn *policy.Turn, job *episodes.Job, number int) {
	turn.Version = job.Row.PolicyVersion
	if number == 0 && job.Row.Dataset == inlineName {
		turn.Prompt, _ = json.Marshal([]map[string]string{{"role": "user", "content": job.Task.Prompt}})
	}
}

func describe(task *datasets.Task) TaskInfo {
	return TaskInfo{task.ID, task.Prompt, task.Interactive != nil}
}

// samplePolicy plays a sample: its commands, and then its completion if it has one.
// It makes each turn when it is asked, as a sample may have far more commands than an episode has steps.
type samplePolicy struct {
	sample *Sample
	job    *episodes.Job
}

func (p *samplePolicy) Start(context.Context, policy.Brief) (policy.Actor, error) { return p, nil }
func (p *samplePolicy) Close() error                                              { return nil }

func (p *samplePolicy) Next(_ context.Context, past []policy.Turn) (turn policy.Turn, err error) {
	sample, number := p.sample, len(past)
	if number < len(sample.Actions) {
		turn = commandTurn(number, string(*sample.Actions[number]))
		turn.Last = number == len(sample.Actions)-1 && sample.Completion == nil
	} else if sample.Completion != nil {
		turn = policy.Turn{Message: *sample.Completion, FinishReason: sample.reply.FinishReason}
	}
	labelTurn(&turn, p.job, number)
	return turn, nil
}
