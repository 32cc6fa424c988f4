package viewer

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unique"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/results/export"
	"github.com/reprise/reprise/scoring/stats"
)

// listed are the columns that are kept in memory for every episode.
var listed = []string{
	"episode_id", "dataset", "task_id", "policy", "variant", "attempt", "verdict", "reward", "stop_reason",
	"parent_episode_id", "parent_step", "steps", "input_tokens", "output_tokens",
	"restore_ms", "model_ms", "exec_ms", "grade_ms",
}

// run follows one run's tables. It reads each part once, and keeps the sums up to date.
type run struct {
	Name    string
	Backend string
	Planned int
	// Fault is why the latest refresh failed.
	Fault error

	source *export.Run
	// parts is how many have been read, since the store last counted a repair.
	parts, repairs int
	// rows only grows. errors is replaced, since a resume withdraws them.
	rows, errors []*row
	groups       map[groupKey]*group
}

type groupKey struct{ Dataset, Policy, Variant string }

// group is one policy under one variant on one dataset, in one run.
type group struct {
	groupKey
	Run *run
	tally
	tasks map[string]*tally
	stops map[string]int
}

// tally sums up episodes.
type tally struct {
	stats.Task
	cost
}

// cost is what episodes took. MS follows phases.
type cost struct {
	MS                   [len(phases)]float64
	Steps, Input, Output int64
}

var phases = [...]string{"restore", "model", "steps", "grading"}

// row is what the lists show of an episode.
type row struct {
	ID, Task, Verdict, Stop string
	Group                   *group
	Attempt                 int
	Reward                  *float64
	Parent                  string
	ParentStep              *int
	cost
}

func (c cost) TotalMS() float64 { return c.MS[0] + c.MS[1] + c.MS[2] + c.MS[3] }
func (c cost) Tokens() int64    { return c.Input + c.Output }
func (t tally) Episodes() int   { return t.Attempts() }
func (t tally) MostPasses() int { return t.Passes + t.Errors }
func (r *run) Done() int        { return len(r.rows) + len(r.errors) }

// count adds a row to the sums or, if it is an error and sign is -1, takes it out again.
func (t *tally) count(r *row, sign int) {
	if r.Reward == nil {
		t.Errors += sign
	} else {
		t.Add(*r.Reward)
	}
	for i, ms := range r.MS {
		t.MS[i] += float64(sign) * ms
	}
	t.Steps += int64(sign) * r.Steps
	t.Input += int64(sign) * r.Input
	t.Output += int64(sign) * r.Output
}

func (r *run) count(e *row, sign int) {
	g := e.Group
	task := g.tasks[e.Task]
	if task == nil {
		task = new(tally)
		g.tasks[e.Task] = task
	}
	task.count(e, sign)
	g.count(e, sign)
	if g.stops[e.Stop] += sign; g.stops[e.Stop] == 0 {
		delete(g.stops, e.Stop)
	}
	if task.Episodes() == 0 {
		delete(g.tasks, e.Task)
	}
	if g.Episodes() == 0 {
		delete(r.groups, g.groupKey)
	}
}

// add counts an episode, and returns its row.
func (r *run) add(e *episodes.Row) *row {
	key := groupKey{e.Dataset, e.Policy, e.Variant}
	if r.groups[key] == nil {
		r.groups[key] = &group{groupKey: key, Run: r, tasks: map[string]*tally{}, stops: map[string]int{}}
	}
	added := &row{
		ID: e.EpisodeID, Task: e.TaskID, Verdict: unique.Make(e.Verdict).Value(), Stop: unique.Make(e.StopReason).Value(),
		Group: r.groups[key], Attempt: e.Attempt, Reward: e.Reward, Parent: e.ParentEpisodeID, ParentStep: e.ParentStep,
		cost: cost{[...]float64{e.RestoreMS, e.ModelMS, e.ExecMS, e.GradeMS}, int64(e.Steps), e.InputTokens, e.OutputTokens},
	}
	r.count(added, 1)
	return added
}

// refresh takes in what the run has written since the last call.
func (r *run) refresh(ctx context.Context) error {
	manifest, err := r.source.Manifest(ctx)
	if err != nil {
		return err
	}
	repairs, err := r.source.Store.Repairs(ctx)
	if err != nil {
		return err
	}
	if r.groups == nil || repairs != r.repairs { // A repair changes parts that have been read.
		*r = run{Name: r.Name, source: r.source, repairs: repairs, groups: map[groupKey]*group{}}
	}
	r.Planned, r.Backend = manifest.Episodes, manifest.Backend
	for part, err := range r.source.Store.Parts(ctx, r.parts, listed...) {
		if err != nil {
			return err
		}
		if part.Number == 0 {
			r.replaceErrors(part.Rows)
			break
		}
		for i := range part.Rows {
			r.rows = append(r.rows, r.add(&part.Rows[i]))
		}
		r.parts = part.Number
	}
	return nil
}

func (r *run) replaceErrors(now []episodes.Row) {
	slices.SortFunc(now, func(a, b episodes.Row) int { return strings.Compare(a.EpisodeID, b.EpisodeID) })
	if slices.EqualFunc(r.errors, now, func(a *row, b episodes.Row) bool { return a.ID == b.EpisodeID && a.MS[1] == b.ModelMS }) {
		return
	}
	for _, e := range r.errors {
		r.count(e, -1)
	}
	r.errors = nil
	for i := range now {
		r.errors = append(r.errors, r.add(&now[i]))
	}
}

// version changes whenever the run's pages would.
func (r *run) version() string {
	return fmt.Sprintf("%d.%d.%d.%d.%t;", r.repairs, r.parts, len(r.errors), r.Planned, r.Fault == nil)
}
