package service

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/plan"
)

// environment is the settings that tasks run under: those of one served dataset, or the service's own.
// It does not change.
type environment struct {
	// combination makes the jobs of any task.
	combination *plan.Combination
	// settings are all that hold, and own those of them that are the dataset's and not the service's.
	settings, own plan.Values
	// agent is the operator's, or nil. It is not among the settings.
	agent *plan.PinnedAgent
	// format, if set, reads every row, those that come with requests too.
	format string
}

// servedTask is a task with the environment that it runs in.
type servedTask struct {
	*datasets.Task
	env *environment
}

// parse reads a row that came with a request, and checks that it can run under the settings.
func (e *environment) parse(row []byte) (*datasets.Task, error) {
	task, err := datasets.Options{Format: e.format}.Parse(row)
	if err != nil {
		return nil, err
	}
	job := e.combination.Job(&task)
	_, err = episodes.Check(&task, job.Settings, job.Judge != nil)
	return &task, err
}

// dataset describes a rollout's dataset. settings are the rollout's, and its values replace the
// environment's own, which would otherwise win over them.
func (e *environment) dataset(name, source string, settings plan.Values) []plan.Dataset {
	own := plan.Values{}
	for key := range e.own {
		if value, ok := settings[key]; ok {
			own[key] = value
		}
	}
	return []plan.Dataset{{Name: name, Source: source, Format: e.format, Settings: own}}
}

// planRows plans a run of just these rows, so that it need not read and keep their whole dataset.
// The plan's input is there only until use returns.
func (e *environment) planRows(ctx context.Context, request plan.Request, cache, name string, tasks []*datasets.Task, use func(*plan.Plan) error) error {
	var lines bytes.Buffer
	for _, task := range tasks {
		if err := json.Compact(&lines, withID(task.Row, task.ID)); err != nil {
			return err
		}
		lines.WriteByte('\n')
	}
	dir, err := os.MkdirTemp("", "reprise-tasks-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	source := filepath.Join(dir, url.PathEscape(name)+".jsonl")
	if err := os.WriteFile(source, lines.Bytes(), 0o600); err != nil {
		return err
	}
	request.Datasets = e.dataset(name, source, request.Settings)
	p, _, err := request.Plan(ctx, cache, false)
	if err != nil {
		return inputError{errors.New(strings.ReplaceAll(err.Error(), source, name))}
	}
	p.Spec.Datasets[0].Source = name
	return use(p)
}

// inputError marks a plan that failed because of the request, and not because of the host.
type inputError struct{ error }
