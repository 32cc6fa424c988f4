package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
)

// writeLines writes a file with a line for each number from first up to last.
func (u *user) writeLines(name string, first, last int, line func(i int) string) {
	var text strings.Builder
	for i := first; i < last; i++ {
		text.WriteString(line(i) + "\n")
	}
	u.write(name, text.String())
}

func sum(i int) string { return fmt.Sprintf(`{"question": "What is %d + 1?", "answer": %d}`, i, i+1) }

// grades returns each task's grading and verdict in a run of one attempt a task.
func (u *user) grades(run string) map[string]string {
	grades := map[string]string{}
	for key, row := range u.rows(run) {
		grades[key.task] = row.Grading + " " + row.Verdict
	}
	return grades
}

func (u *user) expectGrades(run, want string) {
	u.Helper()
	if got := fmt.Sprint(u.grades(run)); got != want {
		u.Errorf("%s has %s, want %s", run, got, want)
	}
}

func TestRepliesThatBreakTheGraderDoNotRaiseTheMean(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeLines("tasks.jsonl", 0, 8, func(i int) string { return fmt.Sprintf(`{"prompt": "Say 1 (%d)."}`, i) })
	u.write("grade.py", "def grade(task, completion):\n    return int(completion)\n")
	for name, replies := range map[string]string{"weak": "11xxxxxx", "sound": "00111111"} {
		u.writeLines(name+".jsonl", 0, 8, func(i int) string { return fmt.Sprintf(`{"task_id": %d, "completion": "%c"}`, i, replies[i]) })
	}
	u.run(1, "run tasks.jsonl --grader grade.py --policy samples:weak.jsonl --policy samples:sound.jsonl --out run").says("anywhere from 0.250 to 1.000")
	u.run(0, "compare run --json").says(`"p_value": null`, `"tasks": 8`)
}

func TestSamplesThatLeaveOutTasksAreRefused(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeLines("tasks.jsonl", 0, 20, sum)
	u.writeLines("samples.jsonl", 0, 2, func(i int) string { return fmt.Sprintf(`{"task_id": %d, "completion": "%d"}`, i, i+1) })
	const command = "run tasks.jsonl --policy samples:samples.jsonl "
	u.run(2, command+"--out run").says(`no samples for 18 of the 20 tasks of tasks, such as "2"`, "--partial")
	u.run(2, command+"--limit 3 --dry-run").says("no samples for 1 of the 3 tasks")
	u.run(0, command+"--limit 2 --dry-run")
	u.run(0, command+"--tasks 0,1 --dry-run")
	u.run(0, command+"--partial --out run")
	u.run(0, "report run").says("--partial")
}

func TestCompareAndRegradeRefuseOtherQuestions(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeLines("a/test.jsonl", 0, 5, sum)
	u.writeLines("b/test.jsonl", 1, 6, sum)
	u.run(0, "run a/test.jsonl --policy oracle --out a/run")
	u.run(0, "run b/test.jsonl --policy nop --out b/run")
	u.run(2, "compare a/run b/run").says("the questions differ")
	u.run(2, "regrade a/run --dataset b/test.jsonl").says("the questions differ")
	u.run(2, "regrade a/run --temperature 1").says("--temperature would change nothing")
	u.writeLines("short.jsonl", 0, 4, sum)
	u.run(2, "regrade a/run --dataset short.jsonl").says("1 recorded episodes are not in the dataset", "--partial")
}

func TestAFieldInThePromptTemplateIsPartOfTheQuestion(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	server := u.model(func(modeltest.Request) modeltest.Reply { return modeltest.Reply{Text: "1"} })
	for name, fields := range map[string]string{"a": `"context": "x"`, "b": `"context": "y"`, "c": `"context": "x", "level": 2`} {
		u.write(name+"/set.jsonl", `{"question": "Which?", "answer": 1, `+fields+`}`)
		u.run(0, "run "+name+"/set.jsonl --policy openai:m --prompt-template {{context}}{{prompt}} --out "+name+"/run --base-url", server.URL)
	}
	u.run(2, "compare a/run b/run").says("the questions differ")
	u.run(2, "regrade a/run --dataset b/set.jsonl").says("the questions differ")
	u.run(0, "compare a/run c/run")
	u.run(0, "regrade a/run --dataset c/set.jsonl --out again")
}

func TestCompareNamesATasksOwnLimits(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("t", rewardIfDone, "")
	for _, seconds := range []string{"60", "30"} {
		u.write("tasks/t/task.toml", "[agent]\ntimeout_sec = "+seconds)
		u.run(0, "run tasks --policy nop --out", seconds)
	}
	u.run(0, "compare 60 30").says("own limits differ on 1 task")
}

func TestASampleThatWasCutOffIsNotGradedByItsLastNumber(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeLines("tasks.jsonl", 0, 3, sum)
	u.writeLines("samples.jsonl", 0, 3, func(i int) string {
		return fmt.Sprintf(`{"id": %d, "response": "So far %d", "finish_reason": %q}`, i, i+1, []string{"stop", "length", "content_filter"}[i])
	})
	u.run(0, "run tasks.jsonl --policy samples:samples.jsonl --out run")
	u.expectGrades("run", "map[0:answer pass 1:answer fail 2:answer fail]")
}

func TestVersionsOfAServedPolicyAreToldApart(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeLines("tasks.jsonl", 0, 1, sum)
	s := u.serve("tasks.jsonl")
	for step := range 2 {
		s.open(200, "POST /v1/score", fmt.Sprintf(`{"policy_version": "step-%d", "samples": [{"task_id": 0, "completion": "%[1]d"}]}`, step))
	}
	s.stop()
	u.run(0, "report served").says("pooled", "step-0", "step-1")
	u.run(0, "report served --by policy_version --json").says(`"value": "step-0"`, `"value": "step-1"`)
}

func TestAGraderGoesToTheDatasetThatHasNoTests(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(1, 0)
	u.write("prompts.jsonl", `{"id": "say", "prompt": "Say nothing."}`)
	u.write("grade.py", "def grade(task, completion):\n    return 1\n")
	u.write("sweep.yaml", "datasets: [tasks.jsonl, prompts.jsonl]\npolicies: [nop]\nsettings: {grader: grade.py}\n")
	const want = "map[add/0:isolated fail say:grader pass]"
	u.run(0, "run sweep.yaml --out sweep")
	u.expectGrades("sweep", want)
	u.run(0, "regrade sweep --out again")
	u.expectGrades("again", want)
	u.run(0, "run tasks.jsonl --policy nop --grader grade.py --out alone")
	u.expectGrades("alone", "map[add/0:grader pass]")

	s := u.serve("tasks.jsonl prompts.jsonl --grader grade.py")
	for dataset, task := range map[string]string{"tasks": "add/0", "prompts": "say"} {
		s.open(200, "POST /v1/score", fmt.Sprintf(`{"dataset": %q, "samples": [{"task_id": %q, "completion": ""}]}`, dataset, task))
	}
	rollout := s.rollout("POST /v1/rollouts", `{"dataset": "tasks", "task_ids": ["add/0"], "policy": "nop"}`)
	if lines, _ := s.stream(rollout.ID, 0, nil); len(lines) != 1 || lines[0].Grading != "isolated" {
		t.Errorf("a rollout gave %+v", lines)
	}
	s.stop()
	u.expectGrades("served", want)
}

func TestAnAttemptThatKeepsTheTestsFromCheckingFails(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	const row = `{"task_id": %q, "prompt": "def f():\n", "entry_point": "f", "canonical_solution": "    return [1]", "test": %q}` + "\n"
	u.write("tasks.jsonl", fmt.Sprintf(row, "loop", "def check(f):\n    for x in f():\n        assert x == 1")+
		fmt.Sprintf(row, "none", "def check(f):\n    f()"))
	u.write("samples.jsonl", `{"task_id": "loop", "completion": "    return []"} {"task_id": "none", "completion": "    return []"}`)
	u.run(1, "run tasks.jsonl --policy samples:samples.jsonl --out run")
	u.expectGrades("run", "map[loop:isolated fail none:isolated error]")
}

func TestCountsInRewardJSONGiveWayToRewardTxt(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	const counts = `test -e done && n=2 || n=0; echo "{\"points\": $n}" >/logs/verifier/reward.json`
	u.writeAgentTask("alone", counts, "touch done")
	u.writeAgentTask("beside", counts+"; echo 0.25 >/logs/verifier/reward.txt", "touch done")
	u.run(1, "run tasks --policy oracle --out run")
	u.expectGrades("run", "map[alone:shared error beside:shared fail]")
	if row := u.rows("run")[attempt{"oracle", "", "beside", 0}]; *row.Reward != 0.25 || row.Scores["points"] != 2 {
		t.Errorf("got %+v", row)
	}
}

func TestARegradeHasTheGradedStateOrRefuses(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("t", "grep -qsx sleep /proc/*/comm && touch done; "+rewardIfDone, "")
	const start = "sleep 600 & until grep -qx sleep /proc/$!/comm; do :; done"
	u.write("server.jsonl", fmt.Sprintf(`{"task_id": "t", "actions": [%q]}`, start))
	u.run(0, "run tasks --policy samples:server.jsonl --checkpoints final --out run")
	u.allPass("run", 1)
	u.run(2, "regrade run --out again").says("does not hold", "--replay")
	u.run(1, "regrade run --partial --out partial")
	u.run(0, "regrade run --replay --out again")
	u.allPass("again", 1)

	u.write("random.jsonl", `{"task_id": "t", "actions": ["echo $RANDOM$RANDOM"]}`)
	u.run(0, "run tasks --policy samples:random.jsonl --out random")
	u.run(1, "regrade random --replay --out other").says("not the state that the policy saw")

	s := u.serve("tasks")
	var opened struct {
		ID string `json:"episode_id"`
	}
	u.must(json.NewDecoder(s.open(200, "POST /v1/episodes", `{"task_id": "t"}`)).Decode(&opened))
	s.open(200, "POST /v1/episodes/"+opened.ID+"/steps", fmt.Sprintf(`{"step": 0, "command": %q}`, start))
	s.open(409, "POST /v1/episodes/"+opened.ID+"/grade", "{}")
	s.open(200, "POST /v1/episodes/"+opened.ID+"/grade", `{"final": true}`)
	s.stop()
	u.allPass("served", 1)
}

func TestARegradesTimeoutLimitsTheVerifier(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("t", "test -e done && sleep 2; "+rewardIfDone, "touch done")
	u.run(0, "run tasks --policy oracle --checkpoints final --timeout 1s --out run")
	u.run(0, "regrade run --out same")
	u.allPass("same", 1)
	u.run(0, "regrade run --timeout 0.5s --out short")
	if row := u.rows("short")[attempt{"oracle", "", "t", 0}]; row.Verdict != episodes.Fail || row.StopReason != "timeout" {
		t.Errorf("got %+v", row)
	}
}

func TestCheckpointsAreKeptOrTheRunStops(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.env = append(u.env, "REPRISE_CACHE="+t.TempDir(), "REPRISE_CACHE_LIMIT=1M")
	u.writeAgentTask("t", rewardIfDone, "head -c 1M /dev/urandom >done")
	const command = "run tasks --policy oracle --checkpoints final --attempts 4 --concurrency 1 --out run"
	u.run(1, command+" --checkpoint-bytes 2M").says("raise --checkpoint-bytes")
	u.run(1, command+" --checkpoint-bytes 2M")
	u.run(0, command)
	u.run(0, "snapshot gc")
	u.run(0, "regrade run --out again")
	u.allPass("again", 4)
}

func TestEachStepHasItsServersNameForTheModel(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeLines("tasks.jsonl", 0, 2, sum)
	var weights atomic.Int32
	server := u.model(func(modeltest.Request) modeltest.Reply {
		return modeltest.Reply{Body: fmt.Sprintf(`{"model": "weights-%d", "choices": [{"message": {"content": "1"}}]}`, weights.Add(1))}
	})
	s := u.serve("tasks.jsonl --base-url " + server.URL)
	rollout := s.rollout("POST /v1/rollouts", `{"task_ids": [0, 1], "policy": "openai:m", "policy_version": "step-7"}`)
	s.stream(rollout.ID, 0, nil)
	s.stop()
	for _, row := range u.rows("served") {
		if step := u.steps("served", row)[0]; step.PolicyVersion != "step-7" || !strings.HasPrefix(step.Model, "weights-") {
			t.Errorf("got %+v", step)
		}
	}
	u.run(0, "report served").says("several models", "weights-1", "weights-2")
}

func TestTheCSVOfAnUnfinishedRunSaysSo(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.must(os.CopyFS(u.dir, os.DirFS("testdata/format1")))
	if p := u.run(0, "report run --format csv"); !strings.Contains(p.stderr.String(), "3 of its 6 episodes") || strings.Contains(p.stdout.String(), "finished") {
		t.Errorf("stdout: %s\nstderr: %s", &p.stdout, &p.stderr)
	}
}
