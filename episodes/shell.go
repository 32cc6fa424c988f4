package episodes

import (
	"context"
	"fmt"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/runner"
)

// CheckStart refuses a task whose start InStart cannot open under the settings, and warns of what it
// asks for in vain. Unlike Check, it passes over all that only the solution and the graders need.
func CheckStart(task *datasets.Task, settings Settings) (warnings []string, err error) {
	if err := checkSettings(settings); err != nil {
		return nil, err
	}
	first := Resolve(task, settings).eachStage()[0]
	if !first.hasPolicyCell() {
		return nil, fmt.Errorf("task %q has one turn and no shell, so there is no sandbox to open", task.ID)
	}
	return checkGrants(task, &Recipe{Environment: first.Environment, Build: first.Build, Act: first.Act}, settings)
}

// InStart puts a sandbox in the state in which the job's policy would take its first step, and calls
// use with the policy's cell and variables. Nothing is graded or recorded.
func (e *Engine) InStart(ctx context.Context, job Job, use func(cell *runner.Cell, env []string) error) error {
	ctx, end := e.runner.Use(ctx)
	defer end()
	ep := e.newEpisode(job)
	defer ep.closeBox()
	if err := ep.try(ctx, func(ctx context.Context) error { return ep.reachStage(ctx, 0) }); err != nil {
		return err
	}
	return use(ep.box.policy, ep.box.env())
}
