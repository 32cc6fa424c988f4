package datasets_test

import (
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/testenv"
)

func TestProgramRows(t *testing.T) {
	for _, c := range []struct{ row, id, language, prompt string }{
		{`{"name": "HumanEval_1_f", "language": "go_test.go", "prompt": "func f() {\n", "tests": "t", "stop_tokens": ["\nfunc"]}`, "HumanEval_1_f", "go", "func f() {\n"},
		{`{"task_id": "a", "name": "b", "language": "rs", "prompt": "fn f() {", "tests": "}}", "test": "}}", "stop_tokens": "[\"}\"]"}`, "a", "rs", "fn f() {"},
		{`{"task_id": "Rust/1", "prompt": "/* Do. */\n", "declaration": "fn f() {", "test": "mod t {}"}`, "Rust/1", "rs", "/* Do. */\nfn f() {"},
	} {
		task, err := datasets.Parse([]byte(c.row))
		if err != nil || task.ID != c.id || task.Program.Language != c.language || task.Prompt != c.prompt || task.Timeout < time.Second {
			t.Errorf("%s is read as %+v, %v", c.row, task, err)
		}
	}
}

func TestHumanEvalXsPythonIsAFunction(t *testing.T) {
	const row = `{"task_id": "Python/1", "prompt": "def g(): pass\ndef f(x):\n", "declaration": "def g(): pass\ndef f(x):\n", "test": "def check(f): pass"`
	without, err := datasets.Parse([]byte(row + `}`))
	with, _ := datasets.Parse([]byte(row + `, "entry_point": "f"}`))
	if name, _ := without.FunctionName(); err != nil || name != "f" || with.Digest != without.Digest {
		t.Errorf("the rows are read as %+v and %+v, %v", without, with, err)
	}
}

func TestProgramRowsAreRefusedByName(t *testing.T) {
	for row, want := range map[string]string{
		`{"name": "a", "language": "swift", "prompt": "p", "tests": "t", "stop_tokens": []}`:                          `language "swift" cannot be graded`,
		`{"name": "a", "language": "js", "prompt": "p", "tests": "t", "stop_tokens": [""]}`:                           `"stop_tokens" has an empty text`,
		`{"name": "a", "language": "js", "prompt": "p", "tests": "t", "test": "u", "stop_tokens": []}`:                `"test" differs`,
		`{"task_id": "CPP/1", "prompt": "// Write f.", "declaration": "d", "test": "int main() {}"}`:                  "does not end inside a C++ function",
		`{"task_id": "CPP/1", "prompt": "int f() {", "declaration": "d", "test": "f();"}`:                             "the tests do not end as",
		`{"language": "js", "prompt": "p", "tests": "t", "stop_tokens": []}`:                                          `"name" is missing`,
		`{"task_id": "Kotlin/1", "prompt": "p", "declaration": "d", "test": "t"}`:                                     "must start with CPP/",
		`{"task_id": "Go/1", "prompt": "func f() {", "declaration": "d", "test": "assert.Nil(x)", "test_setup": "s"}`: "assert.Nil",
	} {
		if _, err := datasets.Parse([]byte(row)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", row, err, want)
		}
	}
}

func TestHumanEvalPackLoads(t *testing.T) {
	for name, language := range map[string]string{"cpp": "cpp", "go": "go", "java": "java", "js": "js", "rust": "rs"} {
		set, err := datasets.Load(t.Context(), testenv.Shared(t, "data/humanevalpack/humanevalpack_"+name+".jsonl.gz"))
		if err != nil || len(set.Tasks) != 164 || set.Tasks[163].Program.Language != language {
			t.Errorf("%s: %v", name, err)
		}
	}
}
