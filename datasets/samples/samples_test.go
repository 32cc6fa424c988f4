package samples

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/testenv"
)

// readText reads rows from samples.jsonl in the working directory.
func readText(rows ...string) (*File, error) {
	if err := os.WriteFile("samples.jsonl", []byte(strings.Join(rows, "\n")), 0o600); err != nil {
		return nil, err
	}
	return Read(context.Background(), "samples.jsonl")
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
		for attempt := range f.Attempts(id) + 1 {
			got = append(got, f.Get(&datasets.Task{ID: id}, attempt))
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
			err = f.Check(t.Context(), code, agents)
		}
		if err == nil || !strings.HasPrefix(err.Error(), "samples.jsonl:2: "+want) {
			t.Errorf("%s: got %v, want %s", row, err, want)
		}
	}
}

func TestTextsComeBackAcrossBlocks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var a arena
		texts := map[span]string{}
		for _, piece := range rapid.SliceOfN(rapid.String(), 1, 20).Draw(t, "pieces") {
			text := strings.Repeat(piece, rapid.IntRange(0, 5000).Draw(t, "times"))
			texts[a.add(text)] = text
		}
		a.seal()
		for at, want := range texts {
			if string(a.get(at)) != want {
				t.Fatalf("the text at %v changed", at)
			}
		}
	})
}

func TestExampleAndPublicSamplesFitTheirDatasets(t *testing.T) {
	fits := func(t *testing.T, dataset, samples string, rows int) {
		set, err := datasets.Load(t.Context(), dataset)
		if err != nil {
			t.Fatal(err)
		}
		f, err := Read(t.Context(), samples)
		if err != nil {
			t.Fatal(err)
		}
		for _, task := range set.Tasks {
			rows -= f.Attempts(task.ID)
		}
		if err := f.Check(t.Context(), set); err != nil || rows != 0 {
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

func TestTextsAreKeptCompressed(t *testing.T) {
	t.Chdir(t.TempDir())
	var rows []string
	size := 0
	for i := range 10_000 {
		text := strings.Repeat(fmt.Sprintf("    total += values[%d]\n", i), 10)
		row, _ := json.Marshal(map[string]any{"task_id": i / 20, "completion": text})
		rows, size = append(rows, string(row)), size+len(text)
	}
	f, err := readText(rows...)
	if err != nil {
		t.Fatal(err)
	}
	kept := cap(f.texts.open)
	for _, block := range f.texts.blocks {
		kept += cap(block)
	}
	if kept > size/4 || !strings.Contains(f.Get(&datasets.Task{ID: "499"}, 19).Completion, "[9999]") {
		t.Errorf("%d bytes are kept of %d", kept, size)
	}
}
