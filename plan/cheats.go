package plan

import (
	"context"
	"slices"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes/policy/cheats"
)

// applicableCheats holds the cheats that have something to try on each of a plan's tasks.
type applicableCheats map[*datasets.Task][]*cheats.Cheat

// findCheats reads the chosen tasks, once, if any of the plan's policies is a cheat.
func (p *Plan) findCheats(ctx context.Context) (found applicableCheats, err error) {
	if !slices.ContainsFunc(p.Spec.Policies, func(entry Policy) bool { return cheats.Find(entry.Spec) != nil }) {
		return nil, nil
	}
	found = applicableCheats{}
	for _, set := range p.datasets {
		for _, task := range p.Spec.choose(set) {
			if found[task], err = cheats.For(task); err != nil {
				return nil, err
			}
			if err := ctx.Err(); err != nil {
				return nil, err
			}
		}
	}
	return found, nil
}

// keep returns the tasks on which a policy is played: all of them, unless it is a cheat.
func (a applicableCheats) keep(entry *Policy, tasks []*datasets.Task) []*datasets.Task {
	cheat := cheats.Find(entry.Spec)
	if cheat == nil {
		return tasks
	}
	return slices.DeleteFunc(tasks, func(task *datasets.Task) bool { return !slices.Contains(a[task], cheat) })
}
