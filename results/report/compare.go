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
	"github.com/reprise/reprise/scoring/stats"
)

// Side chooses one policy under one variant in a run. An empty name matches all, and what is left must be one.
type Side struct {
	Store           *store.Store
	Policy, Variant string
	// Cache is where the run's copies of its tasks may be unpacked.
	Cache string
}

// Comparison is B minus A, paired by task.
type Comparison struct {
	stats.Comparison
	A Arm `json:"a"`
	B Arm `json:"b"`
	// Flipped lists the tasks that one side solves and the other does not, largest change first.
	// A side solves a task when at least half of its attempts pass. Where errors leave that open, it has not flipped.
	Flipped  []Flip   `json:"flipped"`
	Warnings []string `json:"warnings"`
}

// Arm describes one side of a comparison.
type Arm struct {
	Run      string `json:"run"`
	Policy   string `json:"policy"`
	Variant  string `json:"variant"`
	Agent    string `json:"agent,omitempty"`
	Episodes int    `json:"episodes"`
	Errors   int    `json:"errors"`
	// MeanReward is over the tasks that both sides attempted.
	MeanReward stats.Estimate `json:"mean_reward"`
}

// Flip is a task with the share of its attempts that passed on each side.
type Flip struct {
	Dataset string  `json:"dataset"`
	TaskID  string  `json:"task_id"`
	A       float64 `json:"a"`
	B       float64 `json:"b"`
}

type taskName struct{ dataset, id string }

type armTask struct {
	stats.Task
	conditions
}

// arm is the rows of one policy under one variant.
type arm struct {
	Arm
	run    *storedRun
	cache  string
	tasks  map[taskName]*armTask
	models map[string]int
	copies copies
}

// Compare pairs the tasks of two sides. If b has no Store it is in a's run, and if both sides then
// choose alike, they must match two policies or variants, which are taken in alphabetical order.
func Compare(ctx context.Context, a, b Side) (*Comparison, error) {
	armsA, warnings, err := readArms(ctx, a)
	if err != nil {
		return nil, err
	}
	armsB := armsA
	if b.Store != nil && b.Store.Location() != a.Store.Location() {
		var more []string
		if armsB, more, err = readArms(ctx, b); err != nil {
			return nil, err
		}
		warnings = append(warnings, more...)
	}
	if b.Store == nil && a.Policy == b.Policy && a.Variant == b.Variant {
		pair, err := a.choose(armsA, 2)
		if err != nil {
			return nil, err
		}
		return compareArms(ctx, pair[0], pair[1], warnings)
	}
	first, err := a.choose(armsA, 1)
	if err != nil {
		return nil, err
	}
	second, err := b.choose(armsB, 1)
	if err != nil {
		return nil, err
	}
	return compareArms(ctx, first[0], second[0], warnings)
}

func readArms(ctx context.Context, side Side) ([]*arm, []string, error) {
	arms, run := map[[2]string]*arm{}, openRun(ctx, side.Store)
	columns := slices.Concat([]string{"dataset", "policy", "variant", "agent", "task_id", "reward"}, conditionColumns, modelColumns)
	warnings, err := run.scan(ctx, columns, func(row *episodes.Row) {
		a := entry(arms, [2]string{row.Policy, row.Variant})
		if a.tasks == nil {
			*a = arm{Arm{Run: run.Location(), Policy: row.Policy, Variant: row.Variant}, run, side.Cache, map[taskName]*armTask{}, map[string]int{}, copies{}}
		}
		a.Episodes++
		a.Agent = cmp.Or(a.Agent, row.Agent)
		if row.Reward == nil {
			a.Errors++
		}
		for _, model := range models(row) {
			a.models[model]++
		}
		task := entry(a.tasks, taskName{row.Dataset, row.TaskID})
		task.Record(row.Reward)
		task.note(row)
	})
	return slices.SortedFunc(maps.Values(arms), func(a, b *arm) int {
		return cmp.Or(cmp.Compare(a.Policy, b.Policy), cmp.Compare(a.Variant, b.Variant))
	}), warnings, err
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

// pair is a task on both sides.
type pair struct {
	nameA, nameB taskName
	a, b         *armTask
}

// pairTasks pairs by dataset and id. Two sides of one dataset each are paired by id alone, since a
// dataset is named after its file, which may have been renamed.
func pairTasks(a, b *arm) (pairs []pair) {
	_, oneA := a.onlyDataset()
	datasetB, oneB := b.onlyDataset()
	for _, name := range slices.SortedFunc(maps.Keys(a.tasks), compareNames) {
		other := name
		if oneA && oneB {
			other.dataset = datasetB
		}
		if task := b.tasks[other]; task != nil {
			pairs = append(pairs, pair{name, other, a.tasks[name], task})
		}
	}
	return pairs
}

func compareArms(ctx context.Context, a, b *arm, warnings []string) (*Comparison, error) {
	pairs := pairTasks(a, b)
	if len(pairs) == 0 {
		return nil, usage("the two sides have no task in common: A has %d and B has %d", len(a.tasks), len(b.tasks))
	}
	if err := checkQuestions(ctx, a, b, pairs); err != nil {
		return nil, err
	}
	c := &Comparison{A: a.Arm, B: b.Arm, Flipped: []Flip{}, Warnings: append([]string{}, warnings...)}
	tasksA, tasksB := map[string]stats.Task{}, map[string]stats.Task{}
	var listA, listB []stats.Task
	for _, p := range pairs {
		key := fmt.Sprintf("%q", p.nameA)
		tasksA[key], tasksB[key] = p.a.Task, p.b.Task
		listA, listB = append(listA, p.a.Task), append(listB, p.b.Task)
		if p.a.solved() && p.b.unsolved() || p.a.unsolved() && p.b.solved() {
			c.Flipped = append(c.Flipped, Flip{p.nameA.dataset, p.nameA.id, p.a.passRate(), p.b.passRate()})
		}
	}
	c.Comparison = stats.Compare(tasksA, tasksB)
	c.A.MeanReward, c.B.MeanReward = stats.MeanReward(listA), stats.MeanReward(listB)
	slices.SortStableFunc(c.Flipped, func(x, y Flip) int { return cmp.Compare(math.Abs(y.B-y.A), math.Abs(x.B-x.A)) })
	c.Warnings = append(c.Warnings, differences(a, b, pairs)...)
	return c, nil
}

func compareNames(a, b taskName) int {
	return cmp.Or(cmp.Compare(a.dataset, b.dataset), cmp.Compare(a.id, b.id))
}

func (t *armTask) solved() bool      { return 2*t.Passes >= t.Attempts() }
func (t *armTask) unsolved() bool    { return 2*(t.Passes+t.Errors) < t.Attempts() }
func (t *armTask) passRate() float64 { return float64(t.Passes) / float64(t.N) }
