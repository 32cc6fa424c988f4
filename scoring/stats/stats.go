// Package stats turns the rewards of a run into scores with 95% intervals.
//
// The task is the unit of evidence: each task gives one number however many attempts it has, so
// repeating attempts does not make a small set of tasks look like a large one.
package stats

import "math"

// Estimate is a value with its 95% interval. All three numbers are finite, and Low ≤ Value ≤ High.
type Estimate struct {
	Value float64 `json:"value"`
	Low   float64 `json:"low"`
	High  float64 `json:"high"`
}

// Task sums up the scored attempts at one task. Episodes that ended in an error do not belong here.
type Task struct {
	// N counts the attempts, and Passes those with a reward of 1 or more.
	N, Passes int
	// Sum is the total of their rewards.
	Sum float64
}

// Add counts one attempt.
func (t *Task) Add(reward float64) {
	t.N++
	t.Sum += reward
	if reward >= 1 {
		t.Passes++
	}
}

// largest caps a task's mean, so that absurd rewards cannot overflow a sum of squares.
const largest = 1e100

func (t Task) scored() bool  { return t.N > 0 && !math.IsNaN(t.Sum) }
func (t Task) mean() float64 { return max(-largest, min(largest, t.Sum/float64(t.N))) }

// MeanReward returns the mean of the tasks' mean rewards, leaving out tasks with no attempt.
// With no task left it is 0, in [0, 1].
func MeanReward(tasks []Task) Estimate {
	var means []float64
	for _, t := range tasks {
		if t.scored() {
			means = append(means, t.mean())
		}
	}
	return newSample(means, 0, 1).estimate()
}

// PassAt returns the unbiased estimate of pass@k, the chance that at least one of k attempts passes,
// and how many tasks it left out for having fewer than k attempts. With none left it is 0, in [0, 1].
func PassAt(tasks []Task, k int) (e Estimate, leftOut int) {
	return overTasks(tasks, k, func(t Task) float64 { return 1 - drawOnly(t.N-t.Passes, t.N, k) })
}

// PassAll returns the unbiased estimate of pass^k, the chance that all of k attempts pass.
// It leaves out tasks as PassAt does.
func PassAll(tasks []Task, k int) (e Estimate, leftOut int) {
	return overTasks(tasks, k, func(t Task) float64 { return drawOnly(t.Passes, t.N, k) })
}

func overTasks(tasks []Task, k int, chance func(Task) float64) (Estimate, int) {
	var chances []float64
	for _, t := range tasks {
		if k > 0 && t.N >= k {
			chances = append(chances, chance(t))
		}
	}
	return newSample(chances, 0, 1).estimate(), len(tasks) - len(chances)
}

// drawOnly is the chance that k draws from n things, without replacement, all come from m of them.
func drawOnly(m, n, k int) float64 {
	if m < k {
		return 0
	}
	p := 1.0
	for i := range k {
		p *= float64(m-i) / float64(n-i)
	}
	return p
}

// Comparison is the paired difference between two runs.
type Comparison struct {
	// Tasks counts the tasks that both runs scored.
	Tasks int `json:"tasks"`
	// Difference is the mean over those tasks of B's mean reward minus A's.
	Difference Estimate `json:"difference"`
	// PValue is two-sided. With one pass-or-fail attempt a task it is that of McNemar's exact test.
	PValue float64 `json:"p_value"`
}

// Compare pairs the tasks of two runs by their keys, and returns b minus a.
func Compare(a, b map[string]Task) Comparison {
	var differences []float64
	for id, before := range a {
		if after := b[id]; before.scored() && after.scored() {
			differences = append(differences, after.mean()-before.mean())
		}
	}
	s := newSample(differences, -1, 1)
	return Comparison{Tasks: len(differences), Difference: s.estimate(), PValue: s.pValue(0)}
}
