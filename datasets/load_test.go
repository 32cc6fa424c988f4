package datasets

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/internal/testenv"
)

// write makes the files in a new folder, which it returns.
func write(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func writeFile(t *testing.T, name, content string) string {
	return filepath.Join(write(t, map[string]string{name: content}), name)
}

func load(t *testing.T, path string) *Dataset {
	t.Helper()
	set, err := Load(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
}

func same(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		g, _ := json.Marshal(got)
		w, _ := json.Marshal(want)
		t.Errorf("got  %.1500s\nwant %.1500s", g, w)
	}
}

func TestPublicDatasetsAreRecognised(t *testing.T) {
	type summary struct {
		Name, FirstID                    string
		Functions, Stdin, Calls, Answers int
	}
	for file, want := range map[string]summary{
		"humaneval/HumanEval.jsonl.gz": {"HumanEval", "HumanEval/0", 164, 0, 0, 0},
		"mbpp/mbpp.jsonl":              {"mbpp", "1", 974, 0, 0, 0},
		"mbpp/sanitized-mbpp.json":     {"sanitized-mbpp", "2", 427, 0, 0, 0},
		"apps/apps.jsonl":              {"apps", "2361", 0, 138, 12, 0},
		"gsm8k/test.jsonl":             {"test", "0", 0, 0, 0, 1319},
	} {
		set := load(t, testenv.Shared(t, "data/"+file))
		got := summary{Name: set.Name, FirstID: set.Tasks[0].ID}
		for _, task := range set.Tasks {
			switch {
			case task.Function != nil:
				got.Functions++
			case task.Answer != nil && strings.Trim(task.Answer.Value, "-0123456789,") == "":
				got.Answers++
			case task.Cases != nil && task.Cases.EntryPoint == "":
				got.Stdin++
			case task.Cases != nil:
				got.Calls++
			}
		}
		same(t, got, want)
	}
}

// runReferences runs each reference with its tests, and checks that the tests call the entry point.
const runReferences = `
import json, sys
for task in json.load(sys.stdin):
    f, scope, calls = task["Function"], {}, []
    exec(f["Prefix"] + task["Reference"], scope)
    entry = scope[f["EntryPoint"]]
    def first_call(*args, **named):
        calls.append(1)
        scope[f["EntryPoint"]] = entry
        return entry(*args, **named)
    scope[f["EntryPoint"]] = first_call
    exec(f["Tests"], scope)
    assert calls, task["ID"]
`

func TestReferencesPassTheirTests(t *testing.T) {
	for _, file := range []string{"humaneval/HumanEval.jsonl.gz", "mbpp/mbpp.jsonl", "mbpp/sanitized-mbpp.json"} {
		tasks, _ := json.Marshal(load(t, testenv.Shared(t, "data/"+file)).Tasks)
		python := exec.CommandContext(t.Context(), testenv.Python(t), "-c", runReferences)
		python.Stdin = bytes.NewReader(tasks)
		if output, err := python.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", file, err, output)
		}
	}
}

func TestRowsBecomeTasks(t *testing.T) {
	for row, want := range map[string]Task{
		`{"task_id":"a","prompt":"def f():\n","entry_point":"f","test":"def check(c): pass","canonical_solution":" pass"}`: {
			ID: "a", Prompt: "def f():\n", Reference: " pass", Timeout: humanEvalTimeout,
			Function: &Function{Prefix: "def f():\n", EntryPoint: "f", Tests: "def check(c): pass\ncheck(f)"},
		},
		`{"task_id":7,"text":"Add.","code":"def g():0\ndef f(x):0","test_imports":["import math"],"test_setup_code":"x=1","test_list":["assert math.g('g(', f(x))"]}`: {
			ID: "7", Prompt: "Add.\nYour code should pass these tests:\n\nassert math.g('g(', f(x))\n", Reference: "def g():0\ndef f(x):0", Timeout: mbppTimeout,
			Function: &Function{EntryPoint: "f", Tests: "import math\nx=1\nassert math.g('g(', f(x))\n"},
		},
		`{"question":"Sum?","answer":"1+1\n#### 1,002 "}`: {ID: "0", Prompt: "Sum?", Reference: "1+1\n#### 1,002 ", Answer: &Answer{Value: "1,002"}},
		`{"id":12345678901234567890,"problem":"Sum?","answer":12345678901234567891,"level":5}`: {
			ID: "12345678901234567890", Prompt: "Sum?", Reference: "#### 12345678901234567891",
			Metadata: map[string]string{"level": "5"}, Answer: &Answer{Value: "12345678901234567891", Boxed: true},
		},
		`{"prompt":"Name a prime.","answer":[2,3]}`: {ID: "0", Prompt: "Name a prime."},
		`{"prompt":[{"role":"system","content":"Be brief."},{"role":"user","content":"Hi"}],"metadata":{"tone":"dry","tags":[]}}`: {
			ID: "0", Prompt: "Hi", Messages: []Message{{"system", "Be brief."}}, Metadata: map[string]string{"tone": "dry"},
		},
	} {
		got, err := Parse([]byte(row))
		if err != nil {
			t.Fatal(err)
		}
		want.Row, want.Digest, want.Format = []byte(row), got.Digest, got.Format
		same(t, got, want)
	}
}

func TestEntryPointWithoutAReferenceSkipsWrappers(t *testing.T) {
	same(t, entryPoint("", []string{"assert (set(sorted(common([1], [2]))) == set())"}), "common")
}

func TestAPPSTestsAreNormalised(t *testing.T) {
	for _, c := range []struct {
		starter, tests string
		want           Cases
	}{
		{"", `{"inputs":["1\n",["2",[3,"4"]]],"outputs":["a",[5,"b"]]}`, Cases{EntryPoint: "", Tests: []Case{{"1\n", "a"}, {"2\n3 4\n", "5\nb\n"}}}},
		{"def f(x):", `{"fn_name":"f","inputs":[[100000000000000000000001, "a b"]],"outputs":[[[1.0]]]}`, Cases{EntryPoint: "f", Tests: []Case{{`[100000000000000000000001,"a b"]`, "[1.0]"}}}},
		{"class Solution:", `{"fn_name":"f","inputs":[[]],"outputs":[[1]]}`, Cases{EntryPoint: "f", Tests: []Case{{"[]", "[1]"}}}},
		{"", `{"fn_name":"f","inputs":[[-Infinity],[1]],"outputs":[[1],[1,2]]}`, Cases{EntryPoint: "f", Tests: []Case{{"[-1e999]", "[1]"}, {"[1]", "[1,2]"}}}},
	} {
		row, _ := json.Marshal(map[string]string{"question": "q", "starter_code": c.starter, "input_output": c.tests, "solutions": ""})
		task, err := Parse(row)
		if err != nil {
			t.Fatal(err)
		}
		same(t, *task.Cases, c.want)
	}
}

func TestProblemsWithoutTestsAreSkippedAndKeepTheirPosition(t *testing.T) {
	set := load(t, writeFile(t, "apps-v1.2.JSONL", `{"question":"q","input_output":""}
		{"question":"q","input_output":{"inputs":["1"],"outputs":["1"]}}`))
	same(t, []any{set.Name, len(set.Tasks), set.Tasks[0].ID}, []any{"apps-v1.2", 1, "1"})
	same(t, set.Skipped, []Skipped{{ID: "0", Reason: `task "0": cannot be graded: it has no tests`}})
}

func TestTablesAreRead(t *testing.T) {
	task := load(t, writeFile(t, "qa.csv", "ID;Question;Answer;Level\r\nq1;\"Two\r\nlines\";007; easy\r\n")).Tasks[0]
	same(t, []string{task.ID, task.Prompt, task.Answer.Value, task.Metadata["level"]}, []string{"q1", "Two\nlines", "007", "easy"})
}

func TestBadDatasetsNameTheLineAndCause(t *testing.T) {
	const good = `{"task_id":11,"question":"q","answer":"1"}` + "\n"
	for text, want := range map[string]string{
		"": "d: the file is empty",
		good + `{"task_id":"11","question":"q","answer":"1"}`:            `d:2: task "11" is repeated: it is also at line 1`,
		good + `{"task_id":"a","completion":"x"}`:                        `d:2: the row is of no known format`,
		good + `{"prompt":"p"}`:                                          `d:2: task "1" has no tests or answer`,
		good + `{"question":"q","answer":"#### "}`:                       `d:2: task "1": "answer" is empty`,
		good + `{"question":"q","answer":["a"]}`:                         `d:2: task "1" has no tests or answer`,
		`{"prompt":"p","test":"t","entry_point":"f); evil("}`:            `d:1: task "0": "entry_point" must be the name`,
		`{"prompt":"p","entry_point":"f","test":" "}`:                    `d:1: task "0": "test" is missing`,
		`{"text":"p","test_list":[]}`:                                    `d:1: task "0": "test_list" is empty`,
		`{"question":"q","input_output":"{"}`:                            `d:1: task "0": "input_output" must be`,
		`{"question":"q","input_output":{"inputs":["1"],"outputs":[]}}`:  `d: no task can be graded`,
		`{"id":"a\nb","prompt":"p"}`:                                     `d:1: a task's id must be one line`,
		`{"prompt":[{"role":"assistant","content":"The answer is 4."}]}`: `none is the user's`,
	} {
		_, err := Load(t.Context(), writeFile(t, "d", text))
		wantError(t, err, want)
	}
}

func TestAnyRowGivesATaskOrAnError(t *testing.T) {
	names := rapid.SampledFrom(strings.Fields("id prompt question answer text code test entry_point test_list input_output solutions metadata"))
	values := rapid.SampledFrom(strings.Fields(`null 1 "f" "" [] ["f()"] [null] {} "[" true {"inputs":[null,[[1]]],"outputs":[{},null]} {"fn_name":"f","inputs":[[]],"outputs":[null]}`))
	rapid.Check(t, func(t *rapid.T) {
		row, _ := json.Marshal(rapid.MapOf(names, rapid.Map(values, func(v string) json.RawMessage { return []byte(v) })).Draw(t, "row"))
		if task, err := Parse(row); err == nil && (task.ID == "" || task.Prompt == "") {
			t.Fatalf("%s gives %+v", row, task)
		}
	})
}
