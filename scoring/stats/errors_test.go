package stats

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestErrorsThatCouldMoveAScoreLeaveItUnknown(t *testing.T) {
	weak := slices.Concat(coins(10, 10), slices.Repeat([]Task{{Errors: 1}}, 30))
	for name, e := range map[string]Estimate{"mean": MeanReward(weak), "pass@1": PassAt(weak, 1)} {
		if e.Value != nil || *e.Range != [2]float64{0.25, 1} || e.Low != MeanReward(coins(10, 40)).Low || e.High != 1 {
			t.Errorf("%s is %+v in %v", name, e, e.Range)
		}
	}
	c := Compare(keyed(coins(30, 40)), keyed(weak))
	if c.Tasks != 40 || c.PValue != nil || c.Difference.Value != nil || *c.Difference.Range != [2]float64{-0.5, 0.25} {
		t.Errorf("the comparison is %+v in %v", c, c.Difference.Range)
	}
}

func TestAFewErrorsLeaveAScoreKnown(t *testing.T) {
	tasks := append(coins(33, 99), Task{Errors: 1})
	near(t, "the mean", *MeanReward(tasks).Value, 1.0/3, 1e-12)
	if e := MeanReward(append(tasks, Task{Errors: 1})); e.Value != nil {
		t.Errorf("two errors in 101 give %v", *e.Value)
	}
	// An error beside a pass cannot move pass@2.
	near(t, "pass@2", *PassAt([]Task{{N: 1, Passes: 1, Sum: 1, Errors: 1}, {N: 2}}, 2).Value, 0.5, 0)
}

func TestAnIntervalCoversWhateverTheErrorsWere(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count, rarity := rapid.IntRange(1, 120).Draw(t, "tasks"), rapid.SampledFrom([]int{3, 1000}).Draw(t, "rarity")
		draw := func() (seen, truth []Task) {
			seen, truth = make([]Task, count), make([]Task, count)
			for i := range 2 * count {
				reward := float64(rapid.IntRange(0, 1).Draw(t, "reward"))
				if truth[i/2].Add(reward); rapid.IntRange(1, rarity).Draw(t, "error") == 3 {
					seen[i/2].Record(nil)
				} else {
					seen[i/2].Record(&reward)
				}
			}
			return seen, truth
		}
		a, trueA := draw()
		b, trueB := draw()
		c, trueC := Compare(keyed(a), keyed(b)), Compare(keyed(trueA), keyed(trueB))
		for _, pair := range [][2]Estimate{
			{MeanReward(a), MeanReward(trueA)}, {PassAt(a, 2), PassAt(trueA, 2)}, {PassAll(a, 2), PassAll(trueA, 2)}, {c.Difference, trueC.Difference},
		} {
			seen, truth := pair[0], *pair[1].Value
			if truth < seen.Low || truth > seen.High || seen.Value != nil && max(*seen.Value-truth, truth-*seen.Value) > Tolerance+1e-9 {
				t.Fatalf("%+v misses %v", seen, truth)
			}
		}
		excluded := c.Difference.Low > 0 || c.Difference.High < 0
		if (c.PValue == nil) != (c.Difference.Value == nil) || c.PValue != nil && excluded != (*c.PValue < 0.05) {
			t.Fatalf("the p-value disagrees with the difference: %+v", c)
		}
	})
}
