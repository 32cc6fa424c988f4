// Package stats turns the rewards of a run into scores with 95% intervals.
//
// The task is the unit of evidence: each task gives one number however many attempts it has, so
// repeating attempts does not make a small set of tasks look like a large one.
package stats

import (
	"maps"
	"math"
	"slices"
)

// Tolerance is how far errors may be able to move a value that is still given.
const Tolerance = 0.01

// Estimate is a value with its 95% interval. All its numbers are finite.
//
// Errors are not random: a weak policy's replies are the ones that break a grader. So the interval
// covers every error being 0 and every error being 1.
type Estimate struct {
	// Value is nil if errors could move it by more than Tolerance. Otherwise Low ≤ Value ≤ High.
	Value *float64 `json:"value"`
	Low   float64  `json:"low"`
	High  float64  `json:"high"`
	// Range is what the value is with the errors at their worst and at their best; nil if they cannot move it.
	Range *[2]float64 `json:"range,omitempty"`
}

// Task sums up the attempts at one task.
type Task struct {
	// N counts the scored attempts, and Passes those with a reward of 1 or more.
	N, Passes int
	// Sum is the total of their rewards.
	Sum float64
	// Errors counts the attempts that have no reward.
	Errors int
}

// Attempts counts them all, scored or not.
func (t Task) Attempts() int { return t.N + t.Errors }

// Record counts one attempt, whose reward is nil if it ended in error.
func (t *Task) Record(reward *float64) {
	if reward == nil {
		t.Errors++
	} else {
		t.Add(*reward)
	}
}

// Add counts one scored attempt.
func (t *Task) Add(reward float64) {
	t.N++
	t.Sum += reward
	if reward >= 1 {
		t.Passes++
	}
}

// largest caps a task's mean, so that absurd rewards cannot overflow a sum of squares.
const largest = 1e100

func (t Task) tried() bool   { return t.Attempts() > 0 && !math.IsNaN(t.Sum) }
func (t Task) mean() float64 { return max(-largest, min(largest, t.Sum/float64(t.N))) }

// assuming returns the task as it would be if each error had a reward.
func (t Task) assuming(reward float64) Task {
	whole := Task{N: t.Attempts(), Passes: t.Passes, Sum: t.Sum + reward*float64(t.Errors)}
	if reward >= 1 {
		whole.Passes += t.Errors
	}
	return whole
}

// errorRewards returns the worst and the best reward that an error may stand for: 0 and 1, or
// further out where the tasks' mean rewards are.
func errorRewards(tasks ...Task) (worst, best float64) {
	worst, best = 0, 1
	for _, t := range tasks {
		if t.tried() && t.N > 0 {
			worst, best = min(worst, t.mean()), max(best, t.mean())
		}
	}
	return worst, best
}

// outcomes holds one number a task: with its errors at their worst, at their best, and left out.
// The last lacks the tasks that then have too few attempts.
type outcomes struct{ worst, best, scored []float64 }

// estimate takes over the numbers, which are expected between floor and 1.
func (o outcomes) estimate(floor float64) Estimate {
	e := newSample(o.worst, floor, 1).estimate()
	if slices.Sort(o.best); slices.Equal(o.worst, o.best) {
		return e
	}
	best := newSample(o.best, floor, 1).estimate()
	least, most := *e.Value, *best.Value
	e = Estimate{Low: min(e.Low, best.Low), High: max(e.High, best.High), Range: &[2]float64{least, most}}
	if most-least <= Tolerance+1e-12 {
		e.Value = new(max(least, min(most, *newSample(o.scored, floor, 1).estimate().Value)))
	}
	return e
}

// over estimates the mean of a score, which needs so many attempts, over the tasks that have them.
func over(tasks []Task, attempts int, score func(Task) float64) Estimate {
	room := func() []float64 { return make([]float64, 0, len(tasks)) }
	o := outcomes{room(), room(), room()}
	worst, best := errorRewards(tasks...)
	for _, t := range tasks {
		if t.tried() && t.Attempts() >= attempts {
			o.worst, o.best = append(o.worst, score(t.assuming(worst))), append(o.best, score(t.assuming(best)))
		}
		if t.tried() && t.N >= attempts {
			o.scored = append(o.scored, score(t))
		}
	}
	return o.estimate(0)
}

// MeanReward returns the mean of the tasks' mean rewards, leaving out tasks with no attempt.
// With no task left it is 0, in [0, 1].
func MeanReward(tasks []Task) Estimate { return over(tasks, 1, Task.mean) }

// Lacking counts the tasks with fewer than k attempts. Unless there are none, there is no pass@k:
// those that are left need not be like them.
func Lacking(tasks []Task, k int) (count int) {
	for _, t := range tasks {
		if t.Attempts() < k {
			count++
		}
	}
	return count
}

// PassAt returns the unbiased estimate of pass@k, the chance that at least one of k attempts passes.
// k must be 1 or more, and no task Lacking.
func PassAt(tasks []Task, k int) Estimate {
	return over(tasks, k, func(t Task) float64 { return 1 - drawOnly(t.N-t.Passes, t.N, k) })
}

// PassAll is PassAt for pass^k, the chance that all of k attempts pass.
func PassAll(tasks []Task, k int) Estimate {
	return over(tasks, k, func(t Task) float64 { return drawOnly(t.Passes, t.N, k) })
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
	// Tasks counts the tasks that both runs attempted.
	Tasks int `json:"tasks"`
	// Difference is the mean over those tasks of B's mean reward minus A's.
	Difference Estimate `json:"difference"`
	// PValue is two-sided, and nil where the Difference has no Value. With one pass-or-fail attempt
	// a task it is that of McNemar's exact test. Errors count as whatever makes it largest.
	PValue *float64 `json:"p_value"`
}

// Compare pairs the tasks of two runs by their keys, and returns b minus a.
func Compare(a, b map[string]Task) Comparison {
	var o outcomes
	worst, best := errorRewards(slices.AppendSeq(slices.Collect(maps.Values(a)), maps.Values(b))...)
	for id, before := range a {
		after := b[id]
		if !before.tried() || !after.tried() {
			continue
		}
		o.worst = append(o.worst, after.assuming(worst).mean()-before.assuming(best).mean())
		o.best = append(o.best, after.assuming(best).mean()-before.assuming(worst).mean())
		if before.N > 0 && after.N > 0 {
			o.scored = append(o.scored, after.mean()-before.mean())
		}
	}
	c := Comparison{Tasks: len(o.worst), Difference: o.estimate(-1)}
	if c.Difference.Value != nil {
		c.PValue = new(pValue(newSample(o.worst, -1, 1), newSample(o.best, -1, 1), 0))
	}
	return c
}
