package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/scoring/stats"
)

// NamedScore is the mean of one of the scores that graders give beside the reward, over the Tasks that have it.
type NamedScore struct {
	stats.Estimate
	Tasks int `json:"tasks"`
}

// scoresShown limits a group's named scores in text; JSON and CSV have them all.
const scoresShown = 20

// namedTally gathers the named scores of a group or a slice.
//
// An episode that lacks a score because it failed by being stopped has a 0, as for its reward. For any other
// that lacks it, the score is unknown, as for an error. A score that some finished episodes lack is that
// of only those tasks that have it at all.
type namedTally struct {
	// given holds each score's values by task, and stopped counts each task's episodes that were stopped.
	given   map[string]map[int32]givenScore
	stopped map[int32]int32
	// finished counts the episodes that were neither stopped nor errors.
	finished int
}

type givenScore struct {
	stats.Task
	// stopped counts the values that came from episodes that were stopped.
	stopped int
}

func (n *namedTally) add(task int32, row *episodes.Row) {
	if row.Reward == nil {
		return
	}
	if n.given == nil {
		n.given, n.stopped = map[string]map[int32]givenScore{}, map[int32]int32{}
	}
	stopped := *row.Reward < 1 && row.StopReason != "done"
	if stopped {
		n.stopped[task]++
	} else {
		n.finished++
	}
	for name, value := range row.Scores {
		if strings.EqualFold(name, "reward") {
			continue
		}
		if n.given[name] == nil {
			n.given[name] = map[int32]givenScore{}
		}
		score := n.given[name][task]
		score.Add(value)
		if stopped {
			score.stopped++
		}
		n.given[name][task] = score
	}
}

// means takes the rewards of the same episodes, by their tasks' numbers.
func (n *namedTally) means(rewards []stats.Task) map[string]NamedScore {
	means := map[string]NamedScore{}
	for name, given := range n.given {
		finished := 0
		for _, score := range given {
			finished += score.N - score.stopped
		}
		var tasks []stats.Task
		for task, reward := range rewards {
			score, has := given[int32(task)]
			if !has && finished != n.finished {
				continue
			}
			score.N += int(n.stopped[int32(task)]) - score.stopped
			score.Errors = reward.Attempts() - score.N
			tasks = append(tasks, score.Task)
		}
		means[name] = NamedScore{stats.MeanReward(tasks), len(tasks)}
	}
	return means
}

// scoreNames returns the names of the scores of all groups, those of the most tasks first.
func (r *Report) scoreNames() []string {
	tasks := map[string]int{}
	for _, g := range r.Groups {
		for name, score := range g.Scores {
			tasks[name] += score.Tasks
		}
	}
	return slices.SortedFunc(maps.Keys(tasks), func(a, b string) int { return cmp.Or(tasks[b]-tasks[a], strings.Compare(a, b)) })
}

// shownScores returns the names of the scores that text shows, and a note on the others.
func (r *Report) shownScores() (names []string, note string) {
	names = r.scoreNames()
	if more := len(names) - scoresShown; more > 0 {
		return names[:scoresShown], fmt.Sprintf("JSON and CSV have %s.", plural(more, "more named score"))
	}
	return names, ""
}

func (r *Report) scoresTable() *table {
	t := newTable(append(slices.Clone(nameColumns), "score"), "tasks", "mean")
	names, _ := r.shownScores()
	for _, g := range r.Groups {
		for _, name := range names {
			if score, ok := g.Scores[name]; ok {
				t.add(append(r.distinctNames(g), name), count(score.Tasks), reward(&score.Estimate))
			}
		}
	}
	return t
}

// named returns the estimate of a named score, or nil.
func (s Score) named(name string) *stats.Estimate {
	if score, ok := s.Scores[name]; ok {
		return &score.Estimate
	}
	return nil
}
