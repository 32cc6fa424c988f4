package e2e

import (
	"encoding/json"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/testenv"
)

const humanEval = "data/humaneval/HumanEval.jsonl.gz"

type estimate struct {
	Value, Low, High float64
	Range            [2]float64
}

type scores struct {
	Groups []struct {
		Policy, Variant         string
		Tasks, Episodes, Errors int
		MeanReward              estimate            `json:"mean_reward"`
		PassAt                  map[string]estimate `json:"pass_at"`
	}
}

func TestSamplesGetTheirKnownVerdicts(t *testing.T) {
	for _, c := range []struct {
		name, dataset, samples, flags string
		passes                        int
		passAt                        map[string]float64
		// expect gives the verdict of a file's row where the row does not.
		expect func(row int) bool
	}{
		{name: "codegen", dataset: humanEval, samples: "data/humaneval/codegen16b.samples.jsonl", passes: 723,
			passAt: map[string]float64{"1": 0.220427, "10": 0.499886, "20": 0.579268}},
		{name: "codellama", dataset: humanEval, samples: "data/humaneval/codellama34b.samples.jsonl", passes: 81},
		{name: "chat", dataset: humanEval, samples: "data/humaneval/gpt4turbo-chat.samples.jsonl", passes: 146},
		{name: "example", dataset: "data/humaneval/example_problem.jsonl", samples: "data/humaneval/example_samples.jsonl",
			passes: 3, expect: func(row int) bool { return row >= 3 }},
		{name: "unearned", dataset: humanEval, samples: "cases/unearned.samples.jsonl", flags: "--partial", expect: func(int) bool { return false }},
		{name: "apps", dataset: "data/apps/apps.jsonl", samples: "data/apps/passing.samples.jsonl", flags: "--partial", passes: 127},
		{name: "gsm8k", dataset: "data/gsm8k/test.jsonl", samples: "data/gsm8k/175b-verification.samples.jsonl", passes: 742},
	} {
		t.Run(c.name, func(t *testing.T) {
			u, samples := newUser(t), testenv.Shared(t, c.samples)
			var printed scores
			u.run(0, "run --out run --json --k 1,10,20 "+c.flags, testenv.Shared(t, c.dataset), "--policy", "samples:"+samples).decode(&printed)
			if passes := u.compareVerdicts(samples, c.expect); passes != c.passes {
				t.Errorf("%d samples pass, want %d", passes, c.passes)
			}
			for k, want := range c.passAt {
				if got := printed.Groups[0].PassAt[k]; math.Abs(got.Value-want) > 1e-6 || got.Low >= want || got.High <= want {
					t.Errorf("pass@%s = %+v, want %v", k, got, want)
				}
			}
		})
	}
}

func TestSamplesGetTheirKnownVerdictsOnGVisor(t *testing.T) {
	testenv.Tool(t, "runsc")
	u, samples := newUser(t), testenv.Shared(t, "data/humaneval/codellama34b.samples.jsonl")
	u.run(0, "run --out run --backend gvisor", testenv.Shared(t, humanEval), "--policy", "samples:"+samples)
	if passes := u.compareVerdicts(samples, nil); passes != 81 {
		t.Errorf("%d samples pass, want 81", passes)
	}
}

// compareVerdicts checks the run against a samples file, row by row, and counts the passes.
func (u *user) compareVerdicts(samples string, expect func(row int) bool) (passes int) {
	data, err := os.ReadFile(samples)
	u.must(err)
	lines := strings.Split(strings.TrimSpace(string(data)), "\n")
	rows, attempts := u.rows("run"), map[string]int{}
	if len(rows) != len(lines) {
		u.Errorf("%d episodes for %d samples", len(rows), len(lines))
	}
	for i, line := range lines {
		var sample struct {
			TaskID json.RawMessage `json:"task_id"`
			Pass   bool            `json:"expected_pass"`
		}
		u.must(json.Unmarshal([]byte(line), &sample))
		task := strings.Trim(string(sample.TaskID), `"`)
		row := rows[attempt{"samples:" + samples, "", task, attempts[task]}]
		attempts[task]++
		want, reward := episodes.Fail, 0.0
		if sample.Pass || (expect != nil && expect(i)) {
			want, reward = episodes.Pass, 1
		}
		if row.Verdict != want || *row.Reward != reward {
			u.Errorf("line %d, task %s: %s (%s), want %s: %s%.300s", i+1, task, row.Verdict, row.StopReason, want, row.Error, row.GraderOutput)
		}
		if row.Verdict == episodes.Pass {
			passes++
		}
	}
	return passes
}

func TestReferenceSolutionsPass(t *testing.T) {
	for _, c := range []struct {
		name, dataset, flags string
		tasks                int
	}{
		{"humaneval", humanEval, "", 164},
		{"official", humanEval, "--grading official", 164},
		{"mbpp", "data/mbpp/mbpp.jsonl", "--timeout 60s", 974},
		{"sanitized", "data/mbpp/sanitized-mbpp.json", "--timeout 60s", 427},
	} {
		t.Run(c.name, func(t *testing.T) {
			u := newUser(t)
			u.run(0, "run --policy oracle --out run "+c.flags, testenv.Shared(t, c.dataset))
			u.allPass("run", c.tasks)
		})
	}
}
