package service

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/datasets/samples"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/plan"
)

// newJob returns an episode, in a group of its own, whose turns a client brings.
func (s *Service) newJob(dataset string, task servedTask, version string) episodes.Job {
	job := task.env.combination.Job(task.Task)
	job.Audit, job.Redactor, job.Calibrations = s.Audit, s.Catalog.redactor, s.Store.Calibration
	job.PutArtifact = s.Store.PutArtifact
	row := &job.Row
	row.RunID, row.EpisodeID, row.GroupID, row.Worker = s.RunID, newID(), newID(), s.worker
	row.Dataset, row.Policy = dataset, plan.ClientPolicy
	row.PolicyVersion, row.Seed = version, int64(rand.Int32())
	return job
}

func actionTurn(number int, action samples.Action) policy.Turn {
	return policy.Turn{Calls: []policy.Call{policy.ActionCall(fmt.Sprintf("s%08d", number), action)}}
}

// labelTurn adds what the tables need to a client's turn. A task that is not in the run's copy of
// a dataset is kept in its prompt.
func (s *Service) labelTurn(turn *policy.Turn, job *episodes.Job, number int) {
	turn.Version = job.Row.PolicyVersion
	if set := s.Catalog.sets[job.Row.Dataset]; number == 0 && (set == nil || !set.inFiles(job.Task)) {
		turn.Prompt, _ = json.Marshal(job.Task.Conversation())
	}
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

// Play runs an episode of a Protocol's own recipe, whose turns come from next, and returns its row
// once that is durable. It sets the image and the limits of the recipe's Environment to the
// operator's. No other setting, such as a budget of steps, applies.
func (s *Service) Play(ctx context.Context, dataset, taskID string, recipe *episodes.Recipe, next func(number int) policy.Turn) (row episodes.Row, err error) {
	job := s.newJob(dataset, servedTask{&datasets.Task{ID: taskID, Prompt: recipe.Prompt}, s.Catalog.shared}, "")
	recipe.Environment.Image, recipe.Environment.Limits = job.Settings.Image, job.Settings.Limits()
	job.Recipe, job.Settings, job.Policy = recipe, episodes.Settings{}, &scripted{s, &job, next}
	if job.Grant, err = s.admit(ctx, s.Engine.Need(job)); err != nil {
		return row, err
	}
	record, err := s.run(ctx, job)
	if err == nil {
		err = s.recorder.sync(ctx)
	}
	if err != nil {
		return row, s.fault(ctx, err)
	}
	return record.Episode, nil
}

// scripted is the policy of a job whose turns came with its request.
type scripted struct {
	service *Service
	job     *episodes.Job
	next    func(number int) policy.Turn
}

func (p *scripted) Start(context.Context, policy.Brief) (policy.Actor, error) { return p, nil }
func (p *scripted) Close() error                                              { return nil }

func (p *scripted) Next(_ context.Context, past []policy.Turn) (policy.Turn, error) {
	turn := p.next(len(past))
	p.service.labelTurn(&turn, p.job, len(past))
	return turn, nil
}
