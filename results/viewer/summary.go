package viewer

import (
	"cmp"
	"maps"
	"math"
	"net/http"
	"slices"

	"github.com/reprise/reprise/scoring/stats"
)

const (
	// colours is how many policies a chart can tell apart.
	colours = 8
	// costliest is how many tasks the page of costs names.
	costliest = 10
)

// summary is the scores and costs of all groups.
type summary struct {
	Boards []*board
	// Standalone leaves out the links, for a file that has no server.
	Standalone bool
}

// board ranks the groups of one dataset.
type board struct {
	Dataset string
	Entries []*entry
	// Low and High are the ends of the scale of rewards.
	Low, High float64
	// Curves is nil if no task has two attempts.
	Curves *chart
	// MostMS and MostTokens are the largest means for an episode, and the ends of their scales.
	MostMS, MostTokens float64
}

type entry struct {
	*group
	Board *board
	// Rank is shared by equal scores, and is 0 for an entry whose errors leave its mean unknown.
	// Colour counts from 1, and is 0 for an entry that is in no chart.
	Rank, Colour int
	Tasks        int
	// Mean is nil if every episode is an error.
	Mean    *stats.Estimate
	Points  []point
	Endings []ending
	// URL is that of the group's episodes, or empty in a file.
	URL string
}

type point struct {
	K        int
	Any, All stats.Estimate
}

type ending struct {
	Reason string
	Count  int
}

func (v *Viewer) summaryPage(*http.Request) (any, error) {
	s := v.summarize(nil)
	for _, b := range s.Boards {
		for _, e := range b.Entries {
			e.URL = listURL(e.group)
		}
	}
	return s, nil
}

func (v *Viewer) summarize(ks []int) (s summary) {
	for _, groups := range byDataset(v.groups()) {
		b := &board{Dataset: groups[0].Dataset, High: 1}
		for _, g := range groups {
			b.add(score(g, ks))
		}
		b.rank()
		b.Curves = plot(b.Entries)
		s.Boards = append(s.Boards, b)
	}
	return s
}

func score(g *group, ks []int) *entry {
	e := &entry{group: g, Tasks: len(g.tasks)}
	tasks := make([]stats.Task, 0, len(g.tasks))
	for _, task := range g.tasks {
		tasks = append(tasks, task.Task)
	}
	// A fixed order gives the same sums every time, and so the same ranks.
	slices.SortFunc(tasks, func(a, b stats.Task) int {
		return cmp.Or(cmp.Compare(a.Attempts(), b.Attempts()), cmp.Compare(a.N, b.N), cmp.Compare(a.Passes, b.Passes), cmp.Compare(a.Sum, b.Sum))
	})
	if g.N > 0 {
		e.Mean = new(stats.MeanReward(tasks))
	}
	if len(ks) == 0 {
		ks = curveK(tasks[0].Attempts())
	}
	for _, k := range slices.Compact(slices.Sorted(slices.Values(ks))) {
		if e.Mean != nil && stats.Lacking(tasks, k) == 0 {
			e.Points = append(e.Points, point{k, stats.PassAt(tasks, k), stats.PassAll(tasks, k)})
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(g.stops)) {
		e.Endings = append(e.Endings, ending{reason, g.stops[reason]})
	}
	slices.SortStableFunc(e.Endings, func(a, b ending) int { return b.Count - a.Count })
	return e
}

// curveK returns the k at which a curve is drawn: all up to 10, then 20, 50, 100 and so on, and most.
func curveK(most int) (ks []int) {
	for k := 1; k < min(most, 10); k++ {
		ks = append(ks, k)
	}
	for scale := 10; scale < most; scale *= 10 {
		for _, k := range []int{scale, 2 * scale, 5 * scale} {
			if k < most {
				ks = append(ks, k)
			}
		}
	}
	return append(ks, most)
}

func (b *board) add(e *entry) {
	e.Board, b.Entries = b, append(b.Entries, e)
	if e.Mean != nil {
		b.Low, b.High = min(b.Low, e.Mean.Low), max(b.High, e.Mean.High)
	}
	b.MostMS = max(b.MostMS, per(e.TotalMS(), e.Episodes()))
	b.MostTokens = max(b.MostTokens, per(e.Tokens(), e.Episodes()))
}

// rank puts the best first. Colours go by name, so that they stay put while the ranks change.
func (b *board) rank() {
	byName := slices.Clone(b.Entries)
	better := func(x, y *entry) int {
		return cmp.Compare(y.standing(), x.standing())
	}
	slices.SortStableFunc(b.Entries, better)
	for i, e := range b.Entries {
		switch {
		case math.IsInf(e.standing(), -1):
		case i > 0 && better(b.Entries[i-1], e) == 0:
			e.Rank = b.Entries[i-1].Rank
		default:
			e.Rank = i + 1
		}
	}
	colour := 0
	for _, e := range byName {
		if slices.Index(b.Entries, e) < colours {
			colour++
			e.Colour = colour
		}
	}
}

// standing is the mean reward, or minus infinity if it is unknown.
func (e *entry) standing() float64 {
	if e.Mean == nil || e.Mean.Value == nil {
		return math.Inf(-1)
	}
	return *e.Mean.Value
}

// At places a reward on the board's scale, from 0 to 1.
func (b *board) At(reward float64) float64 { return (reward - b.Low) / (b.High - b.Low) }

// PassAt1 is nil if it was not asked for, or no episode is scored.
func (e *entry) PassAt1() *point {
	if len(e.Points) == 0 || e.Points[0].K != 1 {
		return nil
	}
	return &e.Points[0]
}

// segment is a part of a stacked bar, in shares of the whole scale.
type segment struct {
	Name         string
	Start, Width float64
	Value        float64
}

// stack lays out an entry's mean for an episode of each total, on a scale that ends at most.
func (e *entry) stack(names []string, totals []float64, most float64) (segments []segment) {
	start := 0.0
	for i, total := range totals {
		mean := per(total, e.Episodes())
		segments = append(segments, segment{names[i], start, per(mean, most), mean})
		start += per(mean, most)
	}
	return segments
}

func (e *entry) TimeBar() []segment { return e.stack(phases[:], e.MS[:], e.Board.MostMS) }

func (e *entry) TokenBar() []segment {
	return e.stack([]string{"input", "output"}, []float64{float64(e.Input), float64(e.Output)}, e.Board.MostTokens)
}

type taskCost struct {
	*tally
	ID    string
	Entry *entry
}

// Costliest returns the tasks on which a policy spent the most time.
func (b *board) Costliest() (top []taskCost) {
	for _, e := range b.Entries {
		for id, task := range e.tasks {
			c := taskCost{task, id, e}
			at, _ := slices.BinarySearchFunc(top, c, func(x, y taskCost) int {
				return cmp.Or(cmp.Compare(y.TotalMS(), x.TotalMS()), cmp.Compare(x.ID, y.ID))
			})
			top = slices.Insert(top, at, c)[:min(len(top)+1, costliest)]
		}
	}
	return top
}

// Group is the entry's group, for the templates.
func (e *entry) Group() *group { return e.group }
