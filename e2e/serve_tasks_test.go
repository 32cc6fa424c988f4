package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/reprise/reprise/episodes/modeltest"
)

// results gives "id: episodes errors pass_rate mean_reward" for each task of a listing.
func (s *served) results(route string) string {
	s.Helper()
	var list struct{ Tasks []map[string]any }
	s.must(json.NewDecoder(s.open(200, route, "")).Decode(&list))
	var lines []string
	for _, task := range list.Tasks {
		lines = append(lines, fmt.Sprint(task["task_id"], ": ", task["episodes"], task["errors"], task["pass_rate"], task["mean_reward"]))
	}
	return strings.Join(lines, "; ")
}

func TestAddedTasksRunInTheirEnvironmentAndKeepTheirCountsAcrossAKill(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("words.jsonl", `{"id": "a", "prompt": "Say a.", "word": "a"}`)
	u.write("word.py", "def grade(task, completion):\n    return 1.0 if completion == task['word'] else 0.5\n")
	u.write("zero.py", "def grade(task, completion):\n    return 0.0\n")
	u.write("served.yaml", `datasets:
  - {name: strict, path: words.jsonl, grader: zero.py, max_steps: 2}
  - {name: words, path: words.jsonl, grader: word.py, max_total_tokens: 500, temperature: 0.5}
`)
	held := make(chan struct{})
	release := sync.OnceFunc(func() { close(held) })
	model := u.model(func(r modeltest.Request) modeltest.Reply {
		switch {
		case string(r.Fields["temperature"]) != "0.25":
			return modeltest.Reply{Status: 500}
		case strings.Contains(r.Last(), "Say a."):
			<-held
		}
		return modeltest.Reply{Text: "b"}
	})
	u.Cleanup(release)
	arguments := "served.yaml --retry-time 0 --base-url " + model.URL
	s := u.serve(arguments)
	const row = `{"id": "b", "prompt": "Say b.", "word": "b"}`
	s.open(200, "POST /v1/datasets/words/tasks", `{"tasks": [`+row+`]}`)
	s.open(200, "POST /v1/score", `{"dataset": "words", "samples": [{"task_id": "b", "completion": "c"}]}`)
	for dataset, want := range map[string]string{"words": "pass", "strict": "fail"} {
		var answer struct{ Results []struct{ Verdict string } }
		u.must(json.NewDecoder(s.open(200, "POST /v1/score", `{"dataset": "`+dataset+`", "samples": [{"task": `+row+`, "completion": "b"}]}`)).Decode(&answer))
		if answer.Results[0].Verdict != want {
			t.Errorf("an inline task of %s gave %+v", dataset, answer)
		}
	}
	s.open(422, "POST /v1/score", `{"samples": [{"task": `+row+`, "completion": "b"}]}`) // No grader is shared.
	s.open(422, "POST /v1/rollouts", `{"dataset": "words", "task_ids": ["b"], "policy": "nop", "max_total_tokens": 501}`)
	s.stream(s.rollout("POST /v1/rollouts", `{"dataset": "words", "task_ids": ["b"], "policy": "openai:m"}`).ID, 0, nil)

	id := s.rollout("POST /v1/rollouts", `{"dataset": "words", "task_ids": ["a", "b"], "n": 3, "policy": "openai:m",
		"temperature": 0.25, "max_total_tokens": 400, "max_model_time": "1h", "timeout": 20, "policy_version": "v2"}`).ID
	s.stream(id, 0, func(count int) {
		if count != 3 {
			return
		}
		if got := s.results("GET /v1/datasets/words/tasks"); got != "a: 0 0 <nil> <nil>; b: 4 1 0.75 0.875" {
			t.Errorf("before the kill: %s", got)
		}
		s.kill()
	})
	release()
	s = u.serve(arguments)
	lines, _ := s.stream(id, 0, nil)
	for _, line := range lines {
		if line.Dataset != "words" || !strings.Contains(line.Settings, `"max_model_time":"1h0m0s","max_total_tokens":400`) || !strings.Contains(line.Settings, `"timeout":"20s"`) {
			t.Errorf("streamed %+v", line)
		}
	}
	for route, want := range map[string]string{
		"words/tasks":                   "a: 3 0 0 0.5; b: 4 1 0.75 0.875",
		"words/tasks?policy_version=v2": "a: 3 0 0 0.5; b: 3 0 1 1",
		"strict/tasks":                  "a: 0 0 <nil> <nil>",
	} {
		if got := s.results("GET /v1/datasets/" + route); got != want {
			t.Errorf("%s: got %s, want %s", route, got, want)
		}
	}
	s.stop()
	u.run(0, "export served --format chat").says("Say b.")
	u.audits("served", "tasks.add")
}
