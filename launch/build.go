package launch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/launch/backends"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/snapshots/hostfs"
)

// Built is a snapshot, and the tasks that start from it.
type Built struct {
	Snapshot string   `json:"snapshot"`
	Tasks    []string `json:"tasks"`
}

// BuildSnapshots builds what the plan's tasks start from. It goes on past a task that fails.
func BuildSnapshots(ctx context.Context, p *plan.Plan, config backends.Config) ([]Built, error) {
	built := []Built{}
	if err := p.InstallAgents(ctx, nil, config.Cache, slog.Default()); err != nil {
		return built, Refuse(err)
	}
	sandboxes, err := openBackend(ctx, config)
	if err != nil {
		return built, err
	}
	engine, failures := episodes.NewEngine(sandboxes.WithHost(p.Hide(hostfs.NewView()))), map[string]bool{}
	for _, combination := range p.Combinations {
		unread := combination.EachTask(ctx, func(task *datasets.Task) error {
			id, failure := engine.Prepare(ctx, task, combination.EpisodeSettings(task))
			i := slices.IndexFunc(built, func(b Built) bool { return b.Snapshot == id })
			switch {
			case failure != nil && !failures[failure.Error()]:
				failures[failure.Error()] = true
				err = errors.Join(err, fmt.Errorf("task %q: %w", task.ID, failure))
			case i >= 0:
				built[i].Tasks = append(built[i].Tasks, task.ID)
			case id != "":
				built = append(built, Built{id, []string{task.ID}})
			}
			return nil
		})
		err = errors.Join(err, unread)
	}
	return built, errors.Join(err, sandboxes.Close())
}
