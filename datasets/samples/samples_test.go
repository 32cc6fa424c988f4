package samples

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/testenv"
)

// readText reads rows from samples.jsonl in the working directory.
func readText(rows ...string) (*File, error) {
	if err := os.WriteFile("samples.jsonl", []byte(strings.Join(rows, "\n")), 0o600); err != nil {
		return nil, err
	}
	return Read(context.Background(), "samples.jsonl", "")
}

func attempts(t *testing.T, f *File, id string) int {
	t.Helper()
	count, err := f.Attempts(id)
	if err != nil {
		t.Fatal(err)
	}
	return count
}

func get(t *testing.T, f *File, task *datasets.Task, attempt int) Sample {
	t.Helper()
	sample, err := f.Get(task, attempt)
	if err != nil {
		t.Fatal(err)
	}
	return sample
}

func TestRowsAreAttemptsInFileOrder(t *testing.T) {
	t.Chdir(t.TempDir())
	f, err := readText(
		`{"task_id": 11, "completion": "  a\r\n", "extra": NaN}`,
		`{"task_id": "other", "actions": ["ls", "pwd"], "completion": null}`, "",
		`{"task_id": "11", "solution": "b"}`,
		`{"task_id": 11.0, "response": ""}`,
		`{"task_id": "other", "actions": []}`)
	if err != nil {
		t.Fatal(err)
	}
	for id, want := range map[string][]Sample{
		"11":     {{Completion: "  a\r\n", Line: 1}, {Completion: "b", Line: 4}, {Line: 5}, {}},
		"other":  {{Actions: []Action{{Command: "ls"}, {Command: "pwd"}}, Line: 2}, {Actions: []Action{}, Line: 6}, {}},
		"absent": {{}},
	} {
		var got []Sample
		for attempt := range attempts(t, f, id) + 1 {
			got = append(got, get(t, f, &datasets.Task{ID: id}, attempt))
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %#v", id, got)
		}
	}
}

func TestBadRowsAreRefusedByLine(t *testing.T) {
	t.Chdir(t.TempDir())
	code := &datasets.Dataset{Path: "data/code.jsonl.gz", Tasks: []datasets.Task{{ID: "f"}}, Skipped: []datasets.Skipped{{ID: "skipped"}}}
	agents := &datasets.Dataset{Name: "agents", Tasks: []datasets.Task{
		{ID: "shell", Interactive: &datasets.Interactive{}}, {ID: "essay", Interactive: &datasets.Interactive{Rubric: "Is it clear?"}},
	}}
	const good = `{"task_id":"f","completion":""} {"task_id":"essay","completion":""} {"task_id":"shell","actions":[]} {"task_id":"skipped","completion":""}`
	for row, want := range map[string]string{
		`{"completion":"x"}`:                             `the row has no "task_id"`,
		`{"task_id":[1],"completion":"x"}`:               `"task_id" must be text or a number`,
		`{"task_id":"f"}`:                                `the row needs a "completion"`,
		`{"task_id":"f","completion":["x"]}`:             `"completion" must be text`,
		`{"task_id":"f","actions":"ls"}`:                 `"actions" must be a JSON list of strings`,
		`{"task_id":"f","actions":[null]}`:               `"actions" must be a JSON list of strings`,
		`{"task_id":"f","actions":[],"response":"x"}`:    `task "f" is answered with a "completion"`,
		`{"task_id":"f","actions":["ls"]}`:               `task "f" is answered with a "completion"`,
		`{"task_id":"shell","completion":"x"}`:           `task "shell" is an agent task`,
		`{"task_id":"HumanEval/999","completion":"foo"}`: `task "HumanEval/999" is not in code.jsonl.gz or agents`,
	} {
		f, err := readText(good, row, `{"task_id":"later","completion":""}`)
		if err == nil {
			err = f.Check(t.Context(), code.Index(), agents.Index())
		}
		if err == nil || !strings.HasPrefix(err.Error(), "samples.jsonl:2: "+want) {
			t.Errorf("%s: got %v, want %s", row, err, want)
		}
	}
}

func TestExampleAndPublicSamplesFitTheirDatasets(t *testing.T) {
	fits := func(t *testing.T, dataset, samples string, rows int) {
		set, err := datasets.Load(t.Context(), dataset)
		if err != nil {
			t.Fatal(err)
		}
		f, err := Read(t.Context(), samples, "")
		if err != nil {
			t.Fatal(err)
		}
		for _, task := range set.Tasks {
			rows -= attempts(t, f, task.ID)
		}
		if err := f.Check(t.Context(), set.Index()); err != nil || rows != 0 {
			t.Errorf("%d rows are missing: %v", rows, err)
		}
	}
	demo := filepath.Join(testenv.Root(), "examples", "demo")
	fits(t, filepath.Join(demo, "tasks.jsonl"), filepath.Join(demo, "samples.jsonl"), 40)
	for pair, rows := range map[[2]string]int{
		{"humaneval/HumanEval.jsonl.gz", "humaneval/codegen16b"}:     3280,
		{"humaneval/HumanEval.jsonl.gz", "humaneval/gpt4turbo-chat"}: 164,
		{"apps/apps.jsonl", "apps/passing"}:                          127,
		{"gsm8k/test.jsonl", "gsm8k/175b-verification"}:              1319,
	} {
		t.Run(pair[1], func(t *testing.T) {
			fits(t, testenv.Shared(t, "data/"+pair[0]), testenv.Shared(t, "data/"+pair[1]+".samples.jsonl"), rows)
		})
	}
}

func TestSamplesTakeAFewBytesOfMemoryEachAndOutlastTheirFile(t *testing.T) {
	t.Chdir(t.TempDir())
	const rows, tasks = 40_000, 10_000
	completion := func(i int) string { return strings.Repeat(fmt.Sprintf("total += values[%d];", i), 20) }
	var text strings.Builder
	for i := range rows {
		fmt.Fprintf(&text, `{"task_id": %d, "completion": %q}`+"\n", i%tasks, completion(i))
	}
	if err := os.WriteFile("samples.jsonl", []byte(text.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	text.Reset()
	before := testenv.LiveHeap()
	f, err := Read(t.Context(), "samples.jsonl", "spool")
	if err = errors.Join(err, os.WriteFile("samples.jsonl", nil, 0o600), os.Remove("spool")); err != nil {
		t.Fatal(err)
	}
	if kept := testenv.LiveHeap() - before; kept > 40*rows {
		t.Errorf("%d rows take %d bytes", rows, kept)
	}
	for i := 0; i < rows; i += 7 {
		if got := get(t, f, &datasets.Task{ID: fmt.Sprint(i % tasks)}, i/tasks); got.Completion != completion(i) || got.Line != i+1 {
			t.Fatalf("row %d is %+v", i, got)
		}
	}
}
