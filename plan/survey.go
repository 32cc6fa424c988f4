package plan

import (
	"context"
	"fmt"
	"slices"

	"github.com/reprise/reprise/datasets"
)

// survey is what a launch needs to know of all of a combination's tasks, so that it reads them only once.
type survey struct {
	// formats and graders name those of any task, in the order in which they were met.
	formats, graders []string
	// environments has the position of the first task in each.
	environments []int
	// requirers groups the tasks whose graders require or want something of their image.
	requirers []*alike
	// approving has the positions of the tasks that may wait for a person.
	approving Ranges
}

// alike is tasks that ask the same of one environment: the position of the first, and their count.
type alike struct{ position, tasks int }

// survey returns that of the combination's tasks, which it reads unless it has done so before.
func (c *Combination) survey(ctx context.Context) (*survey, error) {
	if s := c.surveyed.Load(); s != nil {
		return s, nil
	}
	return c.surveyWith(ctx, func(*datasets.Task) {})
}

// surveyWith makes the survey anew, and shows each task to visit on the way.
func (c *Combination) surveyWith(ctx context.Context, visit func(*datasets.Task)) (*survey, error) {
	s, environments, requirers := &survey{}, map[string]bool{}, map[[2]string]*alike{}
	err := c.eachTask(ctx, func(position int, task *datasets.Task) error {
		visit(task)
		recipe, asked := c.Recipe(task), ""
		s.formats = appendNew(s.formats, task.Format)
		for _, grader := range recipe.Graders {
			s.graders = appendNew(s.graders, grader.Name)
			if needs := &grader.Needs; len(needs.Requires)+len(needs.Wants) > 0 {
				asked += fmt.Sprintf("%#v%#v", needs.Requires, needs.Wants)
			}
		}
		if !environments[recipe.EnvironmentName] {
			environments[recipe.EnvironmentName], s.environments = true, append(s.environments, position)
		}
		if key := [2]string{recipe.EnvironmentName, asked}; requirers[key] != nil {
			requirers[key].tasks++
		} else if asked != "" {
			requirers[key] = &alike{position, 1}
			s.requirers = append(s.requirers, requirers[key])
		}
		if len(recipe.Approve) > 0 {
			s.approving.add(position)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	c.surveyed.Store(s)
	return s, nil
}

func appendNew(names []string, more ...string) []string {
	for _, name := range more {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}
