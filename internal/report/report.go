// Package report scores a run and compares two, and writes the results for people and programs.
package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/scoring/stats"
)

// ErrUsage matches the errors that come from what was asked, rather than from the store.
var ErrUsage = errors.New("bad usage")

type usageError struct{ error }

func (usageError) Is(target error) bool { return target == ErrUsage }

func usage(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// The breakdowns that are not keys of task metadata.
const (
	byDataset    = "dataset"
	byStopReason = "stop_reason"
)

// Options choose what a report holds.
type Options struct {
	// K lists the k of pass@k. The default is 1, and those of 5, 10, 20 and 100 for which at least
	// half of a group's tasks have enough scored attempts.
	K []int
	// By breaks each group down by "dataset", "stop_reason" or a key of the tasks' metadata,
	// which may be written "metadata.KEY".
	By string
}

// Report is the scores of one run.
type Report struct {
	Groups   []Group  `json:"groups"`
	By       string   `json:"by,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Group is one policy, under one variant, on one dataset.
type Group struct {
	Dataset string `json:"dataset"`
	Policy  string `json:"policy"`
	Variant string `json:"variant"`
	Score
	Breakdown []Slice `json:"breakdown,omitempty"`
}

// Slice is the episodes of a group that share a value of Options.By.
type Slice struct {
	Value string `json:"value"`
	Score
}

// Score sums up a set of episodes. Errors count in Tasks, Episodes and the tokens, and in no estimate.
type Score struct {
	Tasks    int `json:"tasks"`
	Episodes int `json:"episodes"`
	Errors   int `json:"errors"`
	// MeanReward is nil if no episode was scored.
	MeanReward *stats.Estimate `json:"mean_reward"`
	// PassAt and PassAll (pass^k) lack a k for which every task was left out.
	PassAt  map[int]stats.Estimate `json:"pass_at"`
	PassAll map[int]stats.Estimate `json:"pass_all"`
	// LeftOut counts, for every k, the tasks with fewer than k scored attempts.
	LeftOut      map[int]int    `json:"left_out"`
	Passes       int            `json:"passes"`
	StopReasons  map[string]int `json:"stop_reasons"`
	InputTokens  int64          `json:"input_tokens"`
	OutputTokens int64          `json:"output_tokens"`
}

// Build scores the episodes in a run's tables. It works while the run is going.
func Build(ctx context.Context, s *store.Store, options Options) (*Report, error) {
	if i := slices.IndexFunc(options.K, func(k int) bool { return k < 1 }); i >= 0 {
		return nil, usage("k must be 1 or more, not %d", options.K[i])
	}
	columns := []string{"dataset", "policy", "variant", "task_id", "reward", "stop_reason", "input_tokens", "output_tokens"}
	if !slices.Contains([]string{"", byDataset, byStopReason}, options.By) {
		columns = append(columns, "metadata")
	}
	groups := map[[3]string]*tally{}
	keys := map[string]bool{}
	warnings, err := scan(ctx, s, columns, func(row *episodes.Episode) {
		group := entry(groups, [3]string{row.Dataset, row.Policy, row.Variant})
		group.add(row)
		if options.By != "" {
			group.slice(options.value(row)).add(row)
		}
		for key := range row.Metadata {
			keys[key] = true
		}
	})
	if err != nil {
		return nil, err
	}
	if slices.Contains(columns, "metadata") && !keys[options.key()] {
		choices := append([]string{byDataset, byStopReason}, slices.Sorted(maps.Keys(keys))...)
		return nil, usage("no task has the metadata key %q; this run can be broken down by %s", options.key(), printable(strings.Join(choices, ", ")))
	}
	report := &Report{By: options.By, Warnings: warnings}
	for _, name := range slices.SortedFunc(maps.Keys(groups), func(a, b [3]string) int { return slices.Compare(a[:], b[:]) }) {
		report.Groups = append(report.Groups, groups[name].group(name, options))
	}
	return report, nil
}

func (o Options) key() string { return strings.TrimPrefix(o.By, "metadata.") }

func (o Options) value(row *episodes.Episode) string {
	switch o.By {
	case byDataset:
		return row.Dataset
	case byStopReason:
		return row.StopReason
	}
	return row.Metadata[o.key()]
}

// scan visits the rows of a run that has some, and warns if the journal holds more.
func scan(ctx context.Context, s *store.Store, columns []string, visit func(*episodes.Episode)) (warnings []string, err error) {
	// Counting first means that a flush during the scan raises no warning.
	committed, err := s.Progress(ctx)
	if err != nil {
		return nil, err
	}
	rows := 0
	for row, err := range s.Episodes(ctx, columns...) {
		if err != nil {
			return nil, err
		}
		visit(&row)
		rows++
	}
	const advice = "wait for the run or service or, if it was interrupted, repeat its command"
	switch missing := committed.Total() - rows; {
	case rows == 0 && missing == 0:
		return nil, usage("%s holds no episodes: it is not a run, or none has finished yet", s.Location())
	case rows == 0:
		return nil, usage("%s has %s that are not in its tables yet: %s", s.Location(), plural(missing, "episode"), advice)
	case missing > 0:
		warnings = append(warnings, fmt.Sprintf("%s is unfinished, and this leaves out %s not in its tables yet: %s",
			s.Location(), plural(missing, "episode"), advice))
	}
	return warnings, nil
}

func entry[K comparable, V any](m map[K]*V, key K) *V {
	value := m[key]
	if value == nil {
		value = new(V)
		m[key] = value
	}
	return value
}

// tally gathers the rows of a group or a slice.
type tally struct {
	counts Score
	tasks  map[string]*stats.Task
	slices map[string]*tally
}

func (t *tally) add(row *episodes.Episode) {
	if t.tasks == nil {
		t.tasks, t.slices, t.counts.StopReasons = map[string]*stats.Task{}, map[string]*tally{}, map[string]int{}
	}
	t.counts.Episodes++
	t.counts.StopReasons[cmp.Or(row.StopReason, "unknown")]++
	t.counts.InputTokens += row.InputTokens
	t.counts.OutputTokens += row.OutputTokens
	if task := entry(t.tasks, row.TaskID); row.Reward == nil {
		t.counts.Errors++
	} else {
		task.Add(*row.Reward)
	}
}

func (t *tally) slice(value string) *tally { return entry(t.slices, value) }

func (t *tally) group(name [3]string, options Options) Group {
	ks := options.K
	if len(ks) == 0 {
		ks = t.defaultK()
	}
	group := Group{Dataset: name[0], Policy: name[1], Variant: name[2], Score: t.score(ks)}
	if options.By == byStopReason {
		ks = nil // Attempts chosen by how they ended are no sample to draw k from.
	}
	for _, value := range slices.Sorted(maps.Keys(t.slices)) {
		group.Breakdown = append(group.Breakdown, Slice{value, t.slices[value].score(ks)})
	}
	return group
}

func (t *tally) defaultK() []int {
	ks := []int{1}
	for _, k := range []int{5, 10, 20, 100} {
		enough := 0
		for _, task := range t.tasks {
			if task.N >= k {
				enough++
			}
		}
		if 2*enough >= len(t.tasks) {
			ks = append(ks, k)
		}
	}
	return ks
}

func (t *tally) score(ks []int) Score {
	score := t.counts
	score.Tasks = len(t.tasks)
	var tasks []stats.Task
	for _, id := range slices.Sorted(maps.Keys(t.tasks)) {
		tasks = append(tasks, *t.tasks[id])
		score.Passes += t.tasks[id].Passes
	}
	if score.Errors < score.Episodes {
		score.MeanReward = new(stats.MeanReward(tasks))
	}
	score.PassAt, score.PassAll, score.LeftOut = map[int]stats.Estimate{}, map[int]stats.Estimate{}, map[int]int{}
	for _, k := range ks {
		estimate, leftOut := stats.PassAt(tasks, k)
		if score.LeftOut[k] = leftOut; leftOut < len(tasks) {
			score.PassAt[k] = estimate
			score.PassAll[k], _ = stats.PassAll(tasks, k)
		}
	}
	return score
}
