package plan

import (
	"context"
	"fmt"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
)

// EnvironmentKey names the environment of a task in run.json. Only task folders have one each.
func (c *Cell) EnvironmentKey(task *datasets.Task) string {
	parts := []string{c.Dataset.Name}
	if task.Agent != nil {
		parts = append(parts, task.ID)
	}
	if c.Variant.Name != "" {
		parts = append(parts, c.Variant.Name)
	}
	if len(c.Policy.Settings) > 0 {
		parts = append(parts, c.Policy.Name)
	}
	return strings.Join(parts, " ")
}

// Environment returns the digest that goes with a task's EnvironmentKey.
func (c *Cell) Environment(ctx context.Context, engine *episodes.Engine, task *datasets.Task) (string, error) {
	if task.Agent == nil {
		task = c.Tasks[0]
	}
	return engine.Environment(ctx, task, c.Settings.Episode)
}

// Environments returns the digest of every environment in the plan, by its key.
func (p *Plan) Environments(ctx context.Context, engine *episodes.Engine) (map[string]string, error) {
	digests := map[string]string{}
	for _, c := range p.Cells {
		for _, task := range c.Tasks {
			if key := c.EnvironmentKey(task); digests[key] == "" {
				var err error
				if digests[key], err = c.Environment(ctx, engine, task); err != nil {
					return nil, fmt.Errorf("the environment of %s: %w", key, err)
				}
			}
		}
	}
	return digests, nil
}
