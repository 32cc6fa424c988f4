package e2e

import (
	"encoding/json"
	"fmt"
	"testing"
)

// rewards returns the reward of each dataset's episode in a run.
func (u *user) rewards(run string) string {
	u.Helper()
	rewards := map[string]*float64{}
	for row, err := range u.store(run).Episodes(u.Context()) {
		u.must(err)
		rewards[row.Dataset] = row.Reward
	}
	return u.encode(rewards)
}

func TestEachDatasetOfASweepIsGradedByItsOwnGrader(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	grader := func(name string, reward float64) {
		u.write("envs/"+name, fmt.Sprintf("def grade(task, completion):\n    return %g\n", reward))
	}
	grader("a.py", 0.25)
	grader("b.py", 0.5)
	u.write("envs/sums.jsonl", `{"question": "1 + 1?", "answer": "#### 2"}`)
	u.write("envs/all.yaml", `datasets:
  - {name: a, path: sums.jsonl, grader: a.py}
  - {name: b, path: sums.jsonl, grader: b.py}
  - {name: c, path: sums.jsonl}`)
	u.write("samples.jsonl", `{"task_id": 0, "completion": "2"}`)
	const run = "run envs/all.yaml --policy samples:samples.jsonl --out first"
	u.run(0, run)
	if got := u.rewards("first"); got != `{"a":0.25,"b":0.5,"c":1}` {
		t.Errorf("the rewards are %s", got)
	}
	grader("b.py", 0.75)
	u.run(2, run).says("grader of the dataset b was")
	u.run(2, "regrade first --grader envs/b.py").says("the different graders of a and b")
	u.run(0, "regrade first --dataset envs/all.yaml --out second")
	if got := u.rewards("second"); got != `{"a":0.25,"b":0.75,"c":1}` {
		t.Errorf("the rewards of the regrading are %s", got)
	}
}

func TestABranchKeepsItsDatasetsOwnSettings(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("t", rewardIfDone, "touch done")
	u.write("envs.yaml", "datasets: [{path: tasks, max_steps: 7, memory: 300MiB, system_prompt: Be brief.}]")
	u.write("steps.jsonl", `{"task_id": "t", "actions": ["touch done"]}`)
	u.run(0, "run envs.yaml --policy samples:steps.jsonl --checkpoints steps --out first")
	for _, parent := range u.allPass("first", 1) {
		u.run(0, "branch first "+parent.EpisodeID+" --step 0 --policy nop --max-steps 9 --out second")
	}
	for _, row := range u.allPass("second", 1) {
		var settings map[string]any
		u.must(json.Unmarshal([]byte(row.Settings), &settings))
		if settings["max_steps"] != 9.0 || settings["memory"] != float64(300<<20) || settings["system_prompt"] != "Be brief." {
			t.Errorf("the branch's settings are %s", row.Settings)
		}
	}
}

func TestValidateTellsApartTheDatasetsOfASweep(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("sums.jsonl", `{"question": "1 + 1?", "answer": "#### 2"}`)
	u.write("lax.py", "def grade(task, completion):\n    return 1\n")
	u.write("envs.yaml", "datasets: [sums.jsonl, {name: lax, path: sums.jsonl, grader: lax.py}]\npolicies: ['openai:unused']")
	u.run(1, "validate envs.yaml --attempts 1").says("0 of lax: broken", "nop passes", "1 of 2 tasks are sound")
}
