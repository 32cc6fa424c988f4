package service

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/plan"
)

const addSums = "POST /v1/datasets/sums/tasks"

func sumRowWith(i int, field string, value any) object {
	row := sumRow(i)
	row[field] = value
	return row
}

func TestRowsAreAddedOnceAndAllOrNone(t *testing.T) {
	f := start(t, options{limits: Limits{Added: 3 * leastAddedRow}})
	labelled := sumRowWith(8, "metadata", object{"family": "add", "depth": 2, "expected_output": "9", "Answer": "9"})
	labelled["difficulty"] = "hard"
	rows := []object{sumRowWith(7, "id", "seven"), labelled, labelled, sumRowWith(1, "task_id", "1")}
	ids := call[Added](f, addSums, object{"tasks": rows}).TaskIDs
	if len(ids) != 4 || ids[0] != "seven" || ids[1] != ids[2] || ids[3] != "1" {
		t.Fatalf("the ids are %q", ids)
	}
	const question = `{"tasks": [{"question": "1?", "answer": "1"}]}`
	first := call[Added](f, addSums, []byte(question)).TaskIDs
	again := call[Added](f, addSums, []byte(`{"tasks": [{"answer":"\u0031",  "id": null, "question":"1?"}]}`)).TaskIDs
	if !slices.Equal(first, again) || !slices.Equal(ids, call[Added](f, addSums, object{"tasks": rows}).TaskIDs) {
		t.Errorf("the same row was %q and then %q", first, again)
	}
	for _, c := range []struct {
		status int
		phrase string
		rows   []object
	}{
		{409, `tasks[1]: sums has a task \"seven\"`, []object{sumRow(9), sumRowWith(6, "id", "seven")}},
		{409, `tasks[0]: sums has a task \"0\"`, []object{sumRowWith(6, "id", 0)}},
		{409, "tasks[1]: tasks[0] has the same id", []object{sumRowWith(5, "id", "x"), sumRowWith(6, "id", "x")}},
		{422, "tasks[1]: ", []object{sumRow(9), {"size": 3}}},
		{422, "no tests and no answer", []object{{"prompt": "Hello"}}},
		{422, "tasks[0]", []object{nil}},
		{422, "--max-added", []object{sumRow(9)}},
	} {
		f.expect(c.status, c.phrase, addSums, object{"tasks": c.rows})
	}
	f.expect(422, "are folders", "POST /v1/datasets/shell/tasks", []byte(question))
	f.expect(404, "no dataset", "POST /v1/datasets/other/tasks", []byte(question))
	f.expect(404, "no dataset", "POST /v1/score", object{"dataset": "other", "samples": []object{{"task": sumRow(1), "completion": ""}}})

	tasks := call[TaskList](f, "GET /v1/datasets/sums/tasks", nil).Tasks
	if len(tasks) != 6 || tasks[4].TaskID != ids[1] || fmt.Sprint(tasks[4].Metadata) != "map[depth:2 difficulty:hard family:add]" {
		t.Errorf("the tasks are %+v", tasks)
	}
	f.expect(200, `"metadata":{},"episodes":0,"errors":0,"pass_rate":null,"mean_reward":null`, "GET /v1/datasets/sums/tasks?limit=1", nil)
}

func TestAddedRowsGiveWayToAnEditedFile(t *testing.T) {
	t.Parallel()
	dir, log := t.TempDir(), &strings.Builder{}
	row := func(id, answer string) string {
		return fmt.Sprintf(`{"id":%q,"question":"?","answer":%q}`+"\n", id, answer)
	}
	write(t, dir+"/out/tasks/quiz/000000001.jsonl", row("merged", "1")+row("taken", "2")+row("kept", "3")+`{"id":"bare","prompt":"?"}`+"\n")
	source := write(t, dir+"/quiz.jsonl", row("merged", "1")+row("taken", "5"))
	catalog, _, err := LoadCatalog(t.Context(), []string{source}, plan.Request{}, testenv.Cache(t))
	must(t, err)
	s := &Service{Config: Config{Catalog: catalog, Log: slog.New(slog.NewTextHandler(log, nil))}}
	s.Store, err = store.Open(t.Context(), dir+"/out")
	must(t, err)
	s.blobs, err = blob.Open(t.Context(), dir+"/out")
	must(t, err)
	must(t, s.restoreAdded(t.Context()))
	var got []string
	for _, task := range catalog.sets["quiz"].all() {
		got = append(got, task.ID+"="+task.Answer.Value)
	}
	if fmt.Sprint(got) != "[merged=1 taken=5 kept=3]" || !strings.Contains(log.String(), "2 of the tasks") || !strings.Contains(log.String(), "000000001.jsonl:2") {
		t.Errorf("serving %q, with the log %s", got, log)
	}
}

func TestNoBudgetOfARolloutExceedsTheServicesOwn(t *testing.T) {
	t.Parallel()
	own := plan.Values{"max_total_tokens": []byte("100"), "max_model_time": []byte(`"1m"`), "max_sandbox_time": []byte(`"30s"`)}
	catalog, _, err := LoadCatalog(t.Context(), nil, plan.Request{Settings: own}, testenv.Cache(t))
	must(t, err)
	s := &Service{Config: Config{Catalog: catalog}}
	settle := func(fields string) (plan.Settings, error) {
		request := RolloutRequest{Policy: "nop"}
		if err := json.Unmarshal([]byte("{"+fields+"}"), &request); err != nil {
			return plan.Settings{}, err
		}
		values, err := s.rolloutSettings(&request, catalog.shared)
		if err != nil {
			return plan.Settings{}, err
		}
		return values.Settings()
	}
	settings, err := settle(`"max_total_tokens": 100, "max_model_time": "45s", "timeout": 1.5`)
	if got := settings.Episode; err != nil || got.MaxTokens != 100 || got.MaxModelTime != 45*time.Second ||
		got.MaxSandboxTime != 30*time.Second || got.Timeout != 1500*time.Millisecond {
		t.Errorf("got %+v, %v", got, err)
	}
	for fields, phrase := range map[string]string{
		`"max_total_tokens": 101`: "--max-total-tokens", `"max_model_time": 61`: "--max-model-time", `"max_sandbox_time": "1m"`: "--max-sandbox-time",
		`"timeout": "2h"`: "--timeout", `"timeout": 0`: "above zero", `"timeout": "-1s"`: "above zero", `"timeout": "soon"`: "above zero", `"timeout": 1e30`: "above zero",
	} {
		if _, err := settle(fields); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("%s: %v", fields, err)
		}
	}
}
