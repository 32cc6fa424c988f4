package report

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/plan"
	"github.com/reprise/reprise/scoring/stats"
)

// Side chooses one policy under one variant in a run. An empty name matches all, and what is left must be one.
type Side struct {
	Store           *store.Store
	Policy, Variant string
}

// Comparison is B minus A, paired by task.
type Comparison struct {
	stats.Comparison
	A Arm `json:"a"`
	B Arm `json:"b"`
	// Flipped lists the tasks that one side solves and the other does not, largest change first.
	// A side solves a task when at least half of its scored attempts pass.
	Flipped  []Flip   `json:"flipped"`
	Warnings []string `json:"warnings"`
}

// Arm describes one side of a comparison.
type Arm struct {
	Run      string `json:"run"`
	Policy   string `json:"policy"`
	Variant  string `json:"variant"`
	Episodes int    `json:"episodes"`
	Errors   int    `json:"errors"`
	// MeanReward is over the tasks that both sides scored.
	MeanReward stats.Estimate `json:"mean_reward"`
}

// Flip is a task with the share of its attempts that passed on each side.
type Flip struct {
	Dataset string  `json:"dataset"`
	TaskID  string  `json:"task_id"`
	A       float64 `json:"a"`
	B       float64 `json:"b"`
}

// conditions are the columns that should be the same on both sides of a task.
var conditions = [...]string{"environment", "grading", "backend"}

type taskName struct{ dataset, id string }

type armTask struct {
	stats.Task
	conditions [len(conditions)][]string // The distinct values of each, sorted.
}

type arm struct {
	Arm
	tasks map[taskName]*armTask // Those with a scored attempt.
}

// Compare pairs the tasks of two sides. If b has no Store it is in a's run, and if both sides then
// choose alike, they must match two policies or variants, which are taken in alphabetical order.
func Compare(ctx context.Context, a, b Side) (*Comparison, error) {
	armsA, warnings, err := readArms(ctx, a.Store)
	if err != nil {
		return nil, err
	}
	armsB := armsA
	if b.Store != nil && b.Store.Location() != a.Store.Location() {
		var more []string
		if armsB, more, err = readArms(ctx, b.Store); err != nil {
			return nil, err
		}
		warnings = append(warnings, more...)
	}
	if b.Store == nil && a.Policy == b.Policy && a.Variant == b.Variant {
		pair, err := a.choose(armsA, 2)
		if err != nil {
			return nil, err
		}
		return compareArms(pair[0], pair[1], warnings)
	}
	first, err := a.choose(armsA, 1)
	if err != nil {
		return nil, err
	}
	second, err := b.choose(armsB, 1)
	if err != nil {
		return nil, err
	}
	return compareArms(first[0], second[0], warnings)
}

func readArms(ctx context.Context, s *store.Store) ([]*arm, []string, error) {
	arms := map[[2]string]*arm{}
	columns := append([]string{"dataset", "policy", "variant", "task_id", "reward"}, conditions[:]...)
	rows := 0
	warnings, err := scan(ctx, s, columns, func(row *episodes.Episode) {
		rows++
		a := entry(arms, [2]string{row.Policy, row.Variant})
		if a.tasks == nil {
			*a = arm{Arm{Run: s.Location(), Policy: row.Policy, Variant: row.Variant}, map[taskName]*armTask{}}
		}
		if a.Episodes++; row.Reward == nil {
			a.Errors++
			return
		}
		task := entry(a.tasks, taskName{row.Dataset, row.TaskID})
		task.Add(*row.Reward)
		for i, value := range [len(conditions)]string{row.Environment, row.Grading, row.Backend} {
			if at, found := slices.BinarySearch(task.conditions[i], value); !found {
				task.conditions[i] = slices.Insert(task.conditions[i], at, value)
			}
		}
	})
	if all := planned(ctx, s); rows < all {
		warnings = append(warnings, fmt.Sprintf("%s is not finished: these are %d of its %d episodes", s.Location(), rows, all))
	}
	return slices.SortedFunc(maps.Values(arms), func(a, b *arm) int {
		return cmp.Or(cmp.Compare(a.Policy, b.Policy), cmp.Compare(a.Variant, b.Variant))
	}), warnings, err
}

// planned returns how many episodes a run is to have, or 0 if its run.json does not say.
func planned(ctx context.Context, s *store.Store) int {
	if blobs, err := blob.Open(ctx, s.Location()); err == nil {
		if manifest, err := plan.ReadManifest(ctx, blobs); err == nil {
			return manifest.Episodes
		}
	}
	return 0
}

func (s Side) choose(arms []*arm, want int) ([]*arm, error) {
	var chosen []*arm
	var names []string
	for _, a := range arms {
		if cmp.Or(s.Policy, a.Policy) == a.Policy && cmp.Or(s.Variant, a.Variant) == a.Variant {
			chosen = append(chosen, a)
		}
		name := fmt.Sprintf("policy %q", a.Policy)
		if a.Variant != "" {
			name += fmt.Sprintf(" variant %q", a.Variant)
		}
		names = append(names, name)
	}
	if len(arms) < want {
		return nil, usage("%s has only %s: name a second run to compare it with", arms[0].Run, names[0])
	} else if len(chosen) != want {
		return nil, usage("%s: %d of its policies and variants match, and the comparison needs %d; it has %s; "+
			"choose with --policy-a, --policy-b, --variant-a and --variant-b",
			arms[0].Run, len(chosen), want, strings.Join(names, ", "))
	}
	return chosen, nil
}

// onlyDataset returns the name of the arm's dataset, if it has just one.
func (a *arm) onlyDataset() (dataset string, ok bool) {
	for name := range a.tasks {
		if ok && name.dataset != dataset {
			return "", false
		}
		dataset, ok = name.dataset, true
	}
	return dataset, ok
}

func compareArms(a, b *arm, warnings []string) (*Comparison, error) {
	c := &Comparison{A: a.Arm, B: b.Arm, Flipped: []Flip{}, Warnings: append([]string{}, warnings...)}
	// A dataset is named after its file, which may have been renamed between two runs.
	datasetA, oneA := a.onlyDataset()
	datasetB, oneB := b.onlyDataset()
	if oneA && oneB && datasetA != datasetB {
		c.warn("A ran the dataset %q and B %q; their tasks are paired by id alone", datasetA, datasetB)
	}
	tasksA, tasksB := map[string]stats.Task{}, map[string]stats.Task{}
	var listA, listB []stats.Task
	var differing [len(conditions)][]string
	for _, name := range slices.SortedFunc(maps.Keys(a.tasks), compareNames) {
		taskA, taskB := a.tasks[name], b.tasks[name]
		if oneA && oneB {
			taskB = b.tasks[taskName{datasetB, name.id}]
		}
		if taskB == nil {
			continue
		}
		key := fmt.Sprintf("%q", name)
		tasksA[key], tasksB[key] = taskA.Task, taskB.Task
		listA, listB = append(listA, taskA.Task), append(listB, taskB.Task)
		if rateA, rateB := taskA.passRate(), taskB.passRate(); (rateA >= 0.5) != (rateB >= 0.5) {
			c.Flipped = append(c.Flipped, Flip{name.dataset, name.id, rateA, rateB})
		}
		for i := range conditions {
			if !slices.Equal(taskA.conditions[i], taskB.conditions[i]) {
				differing[i] = append(differing[i], name.id)
			}
		}
	}
	if len(listA) == 0 {
		return nil, usage("the two sides have no scored task in common: A has %d and B has %d", len(a.tasks), len(b.tasks))
	}
	c.Comparison = stats.Compare(tasksA, tasksB)
	c.A.MeanReward, c.B.MeanReward = stats.MeanReward(listA), stats.MeanReward(listB)
	slices.SortStableFunc(c.Flipped, func(x, y Flip) int { return cmp.Compare(math.Abs(y.B-y.A), math.Abs(x.B-x.A)) })
	c.warnOfDifferences(len(a.tasks)-c.Tasks, len(b.tasks)-c.Tasks, differing)
	return c, nil
}

func compareNames(a, b taskName) int {
	return cmp.Or(cmp.Compare(a.dataset, b.dataset), cmp.Compare(a.id, b.id))
}

func (t *armTask) passRate() float64 { return float64(t.Passes) / float64(t.N) }

func (c *Comparison) warn(format string, args ...any) {
	c.Warnings = append(c.Warnings, fmt.Sprintf(format, args...))
}

func (c *Comparison) warnOfDifferences(onlyA, onlyB int, differing [len(conditions)][]string) {
	if onlyA+onlyB > 0 {
		c.warn("the tasks differ: %d scored only in A and %d only in B are left out", onlyA, onlyB)
	}
	for i, ids := range differing {
		if len(ids) > 0 {
			c.warn("the %s differs on %s, such as %q", conditions[i], plural(len(ids), "task"), ids[0])
		}
	}
	if c.A.Errors+c.B.Errors > 0 {
		c.warn("errors are left out: %d in A and %d in B", c.A.Errors, c.B.Errors)
	}
}
