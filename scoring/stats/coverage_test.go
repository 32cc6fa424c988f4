package stats

import (
	"math/rand/v2"
	"testing"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
)

// attempt makes n attempts at a task that passes with the given chance.
func attempt(r *rand.Rand, n int, chance float64) (task Task) {
	for range n {
		if r.Float64() < chance {
			task.Add(1)
		} else {
			task.Add(0)
		}
	}
	return task
}

func TestIntervalsCoverTheTruth(t *testing.T) {
	// beta draws each task's chance of a pass from Beta(a, b).
	beta := func(r *rand.Rand, a, b float64, tasks, attempts int) []Task {
		drawn := make([]Task, tasks)
		for i := range drawn {
			drawn[i] = attempt(r, attempts, distuv.Beta{Alpha: a, Beta: b, Src: r}.Rand())
		}
		return drawn
	}
	for _, c := range []struct {
		name  string
		truth float64
		draw  func(*rand.Rand) Estimate
	}{
		{"mean of 164 tasks", 0.25, func(r *rand.Rand) Estimate { return MeanReward(beta(r, 0.3, 0.9, 164, 20)) }},
		{"mean near 0", 0.01, func(r *rand.Rand) Estimate { return MeanReward(beta(r, 0.02, 1.98, 50, 10)) }},
		{"mean near 1", 0.98, func(r *rand.Rand) Estimate { return MeanReward(beta(r, 0.49, 0.01, 30, 4)) }},
		{"mean of 3 tasks", 0.5, func(r *rand.Rand) Estimate { return MeanReward(beta(r, 0.2, 0.2, 3, 10)) }},
		{"pass@4", 0.8, func(r *rand.Rand) Estimate { return PassAt(beta(r, 1, 1, 100, 8), 4) }},
		{"pass^4", 0.2, func(r *rand.Rand) Estimate { return PassAll(beta(r, 1, 1, 100, 8), 4) }},
		{"rewards beyond 0 and 1", 3, func(r *rand.Rand) Estimate {
			tasks := make([]Task, 20)
			for i := range tasks {
				tasks[i].Add(10*r.ExpFloat64() - 7)
			}
			return MeanReward(tasks)
		}},
		{"paired difference", 0.05, func(r *rand.Rand) Estimate {
			var a, b []Task
			for range 100 {
				chance := r.Float64()
				a, b = append(a, attempt(r, 3, 0.9*chance)), append(b, attempt(r, 3, chance))
			}
			return Compare(keyed(a), keyed(b)).Difference
		}},
	} {
		const trials = 2000
		r, covered := rand.New(rand.NewPCG(1, 2)), 0.0
		for range trials {
			if e := c.draw(r); e.Low <= c.truth && c.truth <= e.High {
				covered++
			}
		}
		t.Logf("%s: %.1f%%", c.name, 100*covered/trials)
		if covered/trials < 0.94 {
			t.Errorf("%s: too few intervals hold the truth", c.name)
		}
	}
}

func TestIntervalsAreNotMuchWiderThanNormalOnesWithManyTasks(t *testing.T) {
	tasks := published(t, "humaneval/codegen16b.samples.jsonl")
	var means []float64
	for _, task := range tasks {
		means = append(means, task.mean())
	}
	e := MeanReward(tasks)
	ratio := (e.High - e.Low) / (2 * 1.96 * stat.StdErr(stat.StdDev(means, nil), float64(len(means))))
	t.Logf("%+v is %.3f times as wide", e, ratio)
	if ratio < 1 || ratio > 1.1 {
		t.Fail()
	}
}
