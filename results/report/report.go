// Package report scores a run and compares two, and writes the results for people and programs.
package report

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math"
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
	byVersion    = "policy_version"
)

// Options choose what a report holds.
type Options struct {
	// K lists the k of pass@k. The default is 1, and those of 5, 10, 20 and 100 for which each
	// of a group's tasks has enough attempts.
	K []int
	// By breaks each group down by "dataset", "stop_reason", "policy_version" or a key of the
	// tasks' metadata, which may be written "metadata.KEY".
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
	// Agent is the NAME@VERSION of the installed agent that took the policy's turns, if one did.
	Agent string `json:"agent,omitempty"`
	// Format and Graders are as in the plan's summary. Runs of earlier releases have neither on record.
	Format  string   `json:"format,omitempty"`
	Graders []string `json:"graders,omitempty"`
	// Models counts the episodes by the names that the policy's server gave its model.
	Models map[string]int `json:"models,omitempty"`
	Score
	Breakdown []Slice `json:"breakdown,omitempty"`
}

// Slice is the episodes of a group that share a value of Options.By.
type Slice struct {
	Value string `json:"value"`
	Score
}

// Score sums up a set of episodes. Errors widen its estimates, and may leave them without a value.
type Score struct {
	Tasks    int `json:"tasks"`
	Episodes int `json:"episodes"`
	Errors   int `json:"errors"`
	// Violations counts the episodes that have at least one event of kind violation, whatever their verdict.
	Violations int `json:"violations"`
	// MeanReward is nil if no episode was scored.
	MeanReward *stats.Estimate `json:"mean_reward"`
	// Scores holds the means of the named scores.
	Scores map[string]NamedScore `json:"scores,omitempty"`
	// PassAt and PassAll (pass^k) lack a k for which some task has too few attempts.
	PassAt  map[int]stats.Estimate `json:"pass_at"`
	PassAll map[int]stats.Estimate `json:"pass_all"`
	// LeftOut counts, for every k, the tasks with fewer than k attempts.
	LeftOut      map[int]int    `json:"left_out"`
	Passes       int            `json:"passes"`
	StopReasons  map[string]int `json:"stop_reasons"`
	InputTokens  int64          `json:"input_tokens"`
	OutputTokens int64          `json:"output_tokens"`
	// CachedTokens are among InputTokens, and ReasoningTokens among OutputTokens.
	CachedTokens    int64 `json:"cached_tokens"`
	ReasoningTokens int64 `json:"reasoning_tokens"`
	// Cost is in dollars. It is nil unless an episode has a price.
	Cost *float64 `json:"cost"`
	// CutOff counts the episodes that stopped with length, and Refused those that stopped with refusal.
	CutOff  int `json:"cut_off"`
	Refused int `json:"refused"`
}

// Build scores the episodes in a run's tables. It works while the run is going.
func Build(ctx context.Context, s *store.Store, options Options) (*Report, error) {
	if i := slices.IndexFunc(options.K, func(k int) bool { return k < 1 }); i >= 0 {
		return nil, usage("k must be 1 or more, not %d", options.K[i])
	}
	columns := []string{"episode_id", "dataset", "policy", "variant", "agent", "task_id", "format", "reward", "scores", "stop_reason", "input_tokens", "output_tokens"}
	columns = slices.Concat(columns, []string{"cached_tokens", "reasoning_tokens", "cost"}, modelColumns)
	if !slices.Contains([]string{"", byDataset, byStopReason, byVersion}, options.By) {
		columns = append(columns, "metadata")
	}
	groups := map[[3]string]*tally{}
	keys := map[string]bool{}
	run := openRun(ctx, s)
	warnings, err := run.scanParts(ctx, columns, func(part store.Part) error {
		violated, err := s.WithEvent(ctx, part.Number, "violation")
		for i := range part.Rows {
			row := &part.Rows[i]
			group := entry(groups, [3]string{row.Dataset, row.Policy, row.Variant})
			group.add(row, violated[row.EpisodeID])
			group.agent = cmp.Or(group.agent, row.Agent)
			for _, model := range models(row) {
				group.models[model]++
			}
			if row.Format != "" {
				group.formats.add(row.Format)
			}
			if options.By != "" {
				group.slice(options.value(row)).add(row, violated[row.EpisodeID])
			}
			for key := range row.Metadata {
				keys[key] = true
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if slices.Contains(columns, "metadata") && !keys[options.key()] {
		choices := append([]string{byDataset, byStopReason, byVersion}, slices.Sorted(maps.Keys(keys))...)
		return nil, usage("no task has the metadata key %q; this run can be broken down by %s", options.key(), printable(strings.Join(choices, ", ")))
	}
	report := &Report{By: options.By, Warnings: warnings}
	for _, name := range slices.SortedFunc(maps.Keys(groups), func(a, b [3]string) int { return slices.Compare(a[:], b[:]) }) {
		group := groups[name].group(name, options)
		group.Graders = run.graders(group.Dataset)
		report.Groups, report.Warnings = append(report.Groups, group), append(report.Warnings, group.warnings()...)
	}
	return report, nil
}

// warnings says what a reader of the group's figures must know.
func (g Group) warnings() (warnings []string) {
	name := fmt.Sprintf("%s on %s", strings.TrimSpace(g.Policy+" "+g.Variant), g.Dataset)
	if m := g.MeanReward; m == nil {
		warnings = append(warnings, fmt.Sprintf("%s has no score: every episode ended in error. %s", name, retryAdvice))
	} else if m.Value == nil {
		warnings = append(warnings, fmt.Sprintf("%s has no mean reward: %s of %s ended in error, so it lies anywhere from %.3f to %.3f. %s",
			name, count(g.Errors), plural(g.Episodes, "episode"), m.Range[0], m.Range[1], retryAdvice))
	}
	for _, k := range slices.Sorted(maps.Keys(g.LeftOut)) {
		if lacking := g.LeftOut[k]; lacking > 0 {
			warnings = append(warnings, fmt.Sprintf("%s has no figures for k = %d: %s of %s had fewer attempts", name, k, count(lacking), plural(g.Tasks, "task")))
		}
	}
	if g.CutOff > 0 {
		warnings = append(warnings, fmt.Sprintf("%s: a reply was cut at the token limit in %s of %s (stop reason length). To allow longer replies, raise --max-tokens or the server's limit",
			name, count(g.CutOff), plural(g.Episodes, "episode")))
	}
	if g.Refused > 0 {
		warnings = append(warnings, fmt.Sprintf("%s: the model or its provider's filter refused in %s of %s (stop reason refusal)",
			name, count(g.Refused), plural(g.Episodes, "episode")))
	}
	if len(g.Models) > 1 {
		warnings = append(warnings, fmt.Sprintf("%s was answered by several models, whose scores are pooled: %s. To part them, report --by policy_version", name, describeModels(g.Models)))
	}
	return warnings
}

const retryAdvice = "The error column says why; to retry those episodes, repeat the run's command with the same --out"

func describeModels(episodes map[string]int) string {
	const most = 5
	var parts []string
	for _, model := range slices.Sorted(maps.Keys(episodes))[:min(len(episodes), most)] {
		parts = append(parts, fmt.Sprintf("%q (%s)", model, plural(episodes[model], "episode")))
	}
	if len(episodes) > most {
		parts = append(parts, fmt.Sprintf("and %d more", len(episodes)-most))
	}
	return strings.Join(parts, ", ")
}

func (o Options) key() string { return strings.TrimPrefix(o.By, "metadata.") }

func (o Options) value(row *episodes.Row) string {
	switch o.By {
	case byDataset:
		return row.Dataset
	case byStopReason:
		return row.StopReason
	case byVersion:
		return row.PolicyVersion
	}
	return row.Metadata[o.key()]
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
	// numbers gives a task's place in tasks, by a digest of its id, which takes less memory than the id.
	numbers map[[12]byte]int32
	tasks   []stats.Task
	slices  map[string]*tally
	models  map[string]int
	agent   string
	formats set
	named   namedTally
}

func (t *tally) add(row *episodes.Row, violated bool) {
	if t.numbers == nil {
		t.numbers, t.slices = map[[12]byte]int32{}, map[string]*tally{}
		t.models, t.counts.StopReasons = map[string]int{}, map[string]int{}
	}
	t.counts.Episodes++
	if violated {
		t.counts.Violations++
	}
	t.counts.StopReasons[cmp.Or(row.StopReason, "unknown")]++
	t.counts.InputTokens += row.InputTokens
	t.counts.OutputTokens += row.OutputTokens
	t.counts.CachedTokens += row.CachedTokens
	t.counts.ReasoningTokens += row.ReasoningTokens
	if row.Cost != nil {
		t.counts.Cost = new(*cmp.Or(t.counts.Cost, new(0.0)) + *row.Cost)
	}
	task := t.number(row.TaskID)
	t.tasks[task].Record(row.Reward)
	t.named.add(task, row)
}

// number returns a task's place in tasks, and makes one for it if it is new.
func (t *tally) number(id string) int32 {
	sum := sha256.Sum256([]byte(id))
	number, known := t.numbers[[12]byte(sum[:])]
	if !known {
		number = int32(len(t.tasks))
		t.numbers[[12]byte(sum[:])], t.tasks = number, append(t.tasks, stats.Task{})
	}
	return number
}

func (t *tally) slice(value string) *tally { return entry(t.slices, value) }

func (t *tally) group(name [3]string, options Options) Group {
	ks := options.K
	if len(ks) == 0 {
		ks = t.defaultK()
	}
	group := Group{Dataset: name[0], Policy: name[1], Variant: name[2], Agent: t.agent, Format: strings.Join(t.formats, ","), Models: t.models, Score: t.score(ks)}
	if options.By == byStopReason {
		ks = nil // Attempts chosen by how they ended are no sample to draw k from.
	}
	for _, value := range slices.Sorted(maps.Keys(t.slices)) {
		group.Breakdown = append(group.Breakdown, Slice{value, t.slices[value].score(ks)})
	}
	return group
}

func (t *tally) defaultK() []int {
	fewest := math.MaxInt
	for _, task := range t.tasks {
		fewest = min(fewest, task.Attempts())
	}
	return slices.DeleteFunc([]int{1, 5, 10, 20, 100}, func(k int) bool { return k > fewest })
}

// score ends the tally: no row can be added afterwards.
func (t *tally) score(ks []int) Score {
	t.numbers = nil
	score := t.counts
	score.Tasks, score.CutOff, score.Refused = len(t.tasks), score.StopReasons["length"], score.StopReasons["refusal"]
	tasks := t.tasks
	for _, task := range tasks {
		score.Passes += task.Passes
		score.Errors += task.Errors
	}
	if score.Errors < score.Episodes {
		score.MeanReward, score.Scores = new(stats.MeanReward(tasks)), t.named.means(tasks)
	}
	score.PassAt, score.PassAll, score.LeftOut = map[int]stats.Estimate{}, map[int]stats.Estimate{}, map[int]int{}
	for _, k := range ks {
		score.LeftOut[k] = stats.Lacking(tasks, k)
		if score.LeftOut[k] == 0 && score.MeanReward != nil {
			score.PassAt[k], score.PassAll[k] = stats.PassAt(tasks, k), stats.PassAll(tasks, k)
		}
	}
	return score
}
