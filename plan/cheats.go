package plan

import (
	"cmp"
	"context"
	"slices"

	"github.com/reprise/reprise/episodes/policy/cheats"
)

// applicableCheats holds for each of a plan's datasets the positions of the tasks on which a cheat has something to try.
type applicableCheats []map[*cheats.Cheat]Ranges

// findCheats reads the chosen tasks, once, if any of the plan's policies is a cheat.
func (p *Plan) findCheats(ctx context.Context) (found applicableCheats, err error) {
	if !slices.ContainsFunc(p.Spec.Policies, func(entry Policy) bool { return cheats.Find(entry.Spec) != nil }) {
		return nil, nil
	}
	for d, set := range p.datasets {
		found = append(found, map[*cheats.Cheat]Ranges{})
		for position := range p.chosen[d].all() {
			task, err := set.Task(position)
			if err != nil {
				return nil, err
			}
			applicable, err := cheats.For(task)
			if err != nil || ctx.Err() != nil {
				return nil, cmp.Or(err, ctx.Err())
			}
			for _, cheat := range applicable {
				positions := found[d][cheat]
				positions.add(position)
				found[d][cheat] = positions
			}
		}
	}
	return found, nil
}

// keep returns the positions in a dataset at which a policy is played: all the chosen ones, unless it is a cheat.
func (a applicableCheats) keep(entry *Policy, dataset int, chosen Ranges) Ranges {
	if cheat := cheats.Find(entry.Spec); cheat != nil {
		return a[dataset][cheat]
	}
	return chosen
}
