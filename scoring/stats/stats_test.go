package stats

import (
	"encoding/json"
	"math"
	"reflect"
	"slices"
	"strconv"
	"testing"

	"gonum.org/v1/gonum/stat/combin"
	"pgregory.net/rapid"

	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/internal/textfile"
)

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance) {
		t.Errorf("%s = %.7f, want %.7f", what, got, want)
	}
}

// published reads the rewards, or the expected verdicts, of a public file.
func published(t *testing.T, name string) []Task {
	var tasks []Task
	index := map[any]int{}
	err := textfile.Rows(testenv.Shared(t, "data/"+name), nil, func(row textfile.Row) error {
		var r struct {
			ID     any  `json:"task_id"`
			Pass   bool `json:"expected_pass"`
			Reward float64
		}
		if err := json.Unmarshal(row.JSON, &r); err != nil {
			return err
		}
		if _, ok := index[r.ID]; !ok {
			index[r.ID], tasks = len(tasks), append(tasks, Task{})
		}
		if r.Pass {
			r.Reward = 1
		}
		tasks[index[r.ID]].Add(r.Reward)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return tasks
}

func keyed(tasks []Task) map[string]Task {
	m := map[string]Task{}
	for i, task := range tasks {
		m[strconv.Itoa(i)] = task
	}
	return m
}

// coins returns n tasks of one attempt each, of which the first passes pass.
func coins(passes, n int) []Task {
	return slices.Concat(slices.Repeat([]Task{{N: 1, Passes: 1, Sum: 1}}, passes), slices.Repeat([]Task{{N: 1}}, n-passes))
}

func TestPublishedScores(t *testing.T) {
	codegen := published(t, "humaneval/codegen16b.samples.jsonl")
	for k, want := range map[int]float64{1: 0.220427, 10: 0.499886, 20: 0.579268} {
		got := PassAt(codegen, k)
		near(t, "pass@"+strconv.Itoa(k), *got.Value, want, 5e-7)
	}
	airline := published(t, "tau-bench/gpt4o-airline.rewards.jsonl")
	for i, want := range []float64{0.420, 0.273, 0.220, 0.200} {
		got := PassAll(airline, i+1)
		near(t, "pass^"+strconv.Itoa(i+1), *got.Value, want, 5e-4)
	}
	for name, want := range map[string]float64{
		"humaneval/codegen16b": 723.0 / 3280, "humaneval/codellama34b": 81.0 / 164,
		"humaneval/gpt4turbo-chat": 146.0 / 164, "gsm8k/175b-verification": 742.0 / 1319,
	} {
		near(t, name, *MeanReward(published(t, name+".samples.jsonl")).Value, want, 1e-12)
	}
}

func TestEachTaskWeighsTheSameAndShortOnesAreCounted(t *testing.T) {
	tasks := []Task{{N: 100, Passes: 100, Sum: 100}, {N: 1}, {}}
	near(t, "mean", *MeanReward(tasks).Value, 0.5, 0)
	if lacking := Lacking(append(tasks, Task{N: 1, Errors: 1}), 2); lacking != 2 {
		t.Errorf("%d tasks lack two attempts", lacking)
	}
}

func TestPassRatesMatchCountingEverySubset(t *testing.T) {
	for n := 1; n <= 7; n++ {
		for passes := 0; passes <= n; passes++ {
			for k := 1; k <= n; k++ {
				var some, all float64
				subsets := combin.Combinations(n, k)
				for _, subset := range subsets {
					if slices.Min(subset) < passes {
						some++
					}
					if slices.Max(subset) < passes {
						all++
					}
				}
				at := PassAt([]Task{{N: n, Passes: passes}}, k)
				every := PassAll([]Task{{N: n, Passes: passes}}, k)
				near(t, "pass@k", *at.Value, some/float64(len(subsets)), 1e-12)
				near(t, "pass^k", *every.Value, all/float64(len(subsets)), 1e-12)
			}
		}
	}
}

func TestSingleAttemptsGiveTheExactIntervalAndTest(t *testing.T) {
	for _, c := range []struct {
		passes, n int
		low, high float64
	}{{0, 1, 0, 0.975}, {0, 10, 0, 0.308497}, {10, 10, 0.691503, 1}, {5, 10, 0.187086, 0.812914}, {1, 100, 0.000253, 0.054459}} {
		e := MeanReward(coins(c.passes, c.n))
		near(t, "low", e.Low, c.low, 1e-6)
		near(t, "high", e.High, c.high, 1e-6)
	}
	// B wins eight tasks and loses one: McNemar's exact test gives 2 × (1 + 9) / 2⁹.
	a, b := keyed(coins(20, 100)), keyed(coins(28, 100))
	b["0"], b["only in b"], a["99"] = Task{N: 1}, Task{N: 1, Passes: 1, Sum: 1}, Task{}
	c := Compare(a, b)
	near(t, "tasks", float64(c.Tasks), 99, 0)
	near(t, "difference", *c.Difference.Value, 7.0/99, 1e-12)
	near(t, "p", *c.PValue, 20.0/512, 1e-9)
}

func someTasks(reward *rapid.Generator[float64]) *rapid.Generator[[]Task] {
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) (task Task) {
		for _, r := range rapid.SliceOfN(reward, 0, 5).Draw(t, "rewards") {
			task.Add(r)
		}
		return task
	}), 0, 30)
}

func TestIntervalsAreFiniteAndOrderedForAnyRewards(t *testing.T) {
	tasks := rapid.OneOf(someTasks(rapid.Float64()), someTasks(rapid.Float64Range(-3, 3)), someTasks(rapid.SampledFrom([]float64{0, 1})))
	rapid.Check(t, func(t *rapid.T) {
		a, b := tasks.Draw(t, "a"), tasks.Draw(t, "b")
		at := PassAt(a, 2)
		all := PassAll(a, 2)
		c := Compare(keyed(a), keyed(b))
		for _, e := range []Estimate{MeanReward(a), at, all, c.Difference} {
			if !(e.Low <= *e.Value && *e.Value <= e.High && e.Low < e.High) || math.IsInf(e.High-e.Low, 0) {
				t.Fatalf("bad estimate %v", e)
			}
		}
		if excluded := c.Difference.Low > 0 || c.Difference.High < 0; !(*c.PValue >= 0 && *c.PValue <= 1) || excluded != (*c.PValue < 0.05) {
			t.Fatalf("p-value disagrees with the interval: %+v", c)
		}
	})
}

func TestDuplicatedAttemptsAddNoEvidence(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		once := someTasks(rapid.SampledFrom([]float64{0, 0.1, 1})).Draw(t, "tasks")
		var twice []Task
		for _, task := range once {
			twice = append(twice, Task{N: 2 * task.N, Passes: 2 * task.Passes, Sum: 2 * task.Sum})
		}
		if a, b := MeanReward(once), MeanReward(twice); !reflect.DeepEqual(a, b) {
			t.Fatalf("the estimate went from %v to %v", a, b)
		}
		self := Compare(keyed(once), keyed(once))
		if *self.Difference.Value != 0 || *self.PValue != 1 || !reflect.DeepEqual(self, Compare(keyed(once), keyed(twice))) {
			t.Fatalf("a run differs from itself: %+v", self)
		}
	})
}
