package datasets

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

// spooled reads a dataset as if it were too large for memory.
func spooled(t *testing.T, options Options, path string) (*Index, error) {
	t.Helper()
	source, err := Find(path, "")
	if err != nil {
		t.Fatal(err)
	}
	options.SpoolDir = t.TempDir()
	_, index, err := options.read(t.Context(), source, 0)
	return index, err
}

func TestASpooledDatasetHasTheTasksOfOneInMemory(t *testing.T) {
	dir := write(t, map[string]string{
		"decimals.csv": "Question;Answer;level\na;0,125;1\nb;1.234,5;2\nc;7;\n",
		"keys.json":    `[{"question": "a", "answer": 1, "question_id": 7}, {"problem": "b", "answer": "2", "name": "n"}]`,
		"skips/test-0.jsonl": `{"question": "a", "input_output": ""}` + "\n" +
			`{"question": "b", "input_output": {"inputs": ["1"], "outputs": ["2"]}}`,
		"skips/test-1.jsonl": `{"question": "c", "input_output": {"inputs": ["3"], "outputs": ["4"]}}`,
	})
	for _, name := range []string{"decimals.csv", "keys.json", "skips", "mbpp/mbpp.jsonl", "humaneval/HumanEval.jsonl.gz"} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(dir, name)
			if strings.Contains(name, "/") {
				path = testenv.Shared(t, "data/"+name)
			}
			sameWhenSpooled(t, Options{}, path)
		})
	}
}

func TestSpooledTaskFoldersAreThoseInMemory(t *testing.T) {
	files := map[string]string{
		"compose/environment/docker-compose.yaml": "services:\n  main:\n    image: debian:12\n    depends_on: [db]\n  db:\n    image: postgres\n    environment: {A: b}\n",
		"ignoring/.gitignore":                     "secret\n", "ignoring/tests/secret": "",
		"stages/steps/one/instruction.md": "One.", "stages/steps/two/instruction.md": "Two.", "stages/.gitignore": "secret\n", "stages/tests/secret": "",
	}
	for name, toml := range map[string]string{
		"compose": "", "ignoring": "", "linked": "", "gpu": "[environment]\ngpus = 1",
		"labelled":  "[metadata]\ndifficulty = '<hard>'\n[verifier]\ntimeout_sec = 1.5\nenv = {A = 'b'}",
		"excluding": "artifacts = [{source = '/out', exclude = ['*.o']}]\n[verifier]\nenvironment_mode = 'separate'",
		"stages":    "[[steps]]\nname = 'one'\nmin_reward = 0.1\n[[steps]]\nname = 'two'",
	} {
		files[name+"/task.toml"], files[name+"/instruction.md"], files[name+"/tests/test.sh"] = toml, "Do "+name, ""
	}
	dir := write(t, files)
	testenv.Must(t, os.Symlink("../../labelled/tests/test.sh", filepath.Join(dir, "linked/tests/shared")))
	got := sameWhenSpooled(t, Options{Tolerate: func(id string, _ error) bool { return id == "gpu" }}, dir)
	if kept := got.spooled.unpackable; len(kept) != 1 || kept[1] == nil || !got.IsSkipped(2) || len(got.Places) != 7 {
		t.Errorf("these are in memory: %v; the places are %q", kept, got.Places)
	}
}

func sameWhenSpooled(t *testing.T, options Options, path string) *Index {
	set, err := options.Load(t.Context(), path)
	testenv.Must(t, err)
	want := set.Index()
	got, err := spooled(t, options, path)
	if err != nil || got.spooled == nil || got.Len() != want.Len() {
		t.Fatalf("got %+v, %v", got, err)
	}
	describe := func(x *Index, position int) []any {
		identity, err := x.Identity(position)
		all := []any{x.Name, x.Skipped, x.Formats, x.Checks, x.Special, x.Places, identity, err}
		if x.IsSkipped(position) {
			return all
		}
		task, err := x.Task(position)
		return append(all, task, err)
	}
	for position := want.Len() - 1; position >= 0; position-- {
		if a, b := describe(got, position), describe(want, position); !reflect.DeepEqual(a, b) {
			t.Fatalf("at %d got %+v, want %+v", position, a, b)
		}
	}
	return got
}

func TestASpooledDatasetIsCheckedToItsEnd(t *testing.T) {
	const a, b = `{"id": "a", "question": "1?", "answer": 1}` + "\n", `{"id": "b", "question": "2?", "answer": 2}` + "\n"
	dir := write(t, map[string]string{
		"twice/test-0.jsonl": "\n" + a, "twice/test-1.jsonl": b + a, "broken.jsonl": a + b + `{"question": "3?", "answer": ""}`,
		"same/all.jsonl": a + b, "same/easy.jsonl": strings.Replace(b, `"b"`, `"c"`, 1),
	})
	for name, want := range map[string]string{
		"twice":        `test-1.jsonl:2: task "a" is repeated: it is also at line 2 of ` + filepath.Join(dir, "twice/test-0.jsonl"),
		"broken.jsonl": `broken.jsonl:3: task "2": "answer" is empty`,
		"same":         "hold the same tasks",
	} {
		_, err := spooled(t, Options{}, filepath.Join(dir, name))
		wantError(t, err, want)
	}
}

func TestALargeDatasetTakesNoMemoryAndOutlastsItsFile(t *testing.T) {
	const rows = 10_000
	filler := strings.Repeat("Think. ", 150)
	path := writeFile(t, "large", strings.Repeat(`{"question": "`+filler+`?", "answer": 1}`+"\n", rows))
	before := testenv.LiveHeap()
	index, err := Options{SpoolDir: t.TempDir()}.Read(t.Context(), Source{Path: path, Files: []string{path}})
	if err != nil {
		t.Fatal(err)
	}
	if kept := testenv.LiveHeap() - before; kept > 1<<20 {
		t.Errorf("it takes %d bytes", kept)
	}
	if err := os.WriteFile(path, []byte(`{"question": "Another?", "answer": 2}`), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, position := range []int{rows - 1, 0} {
		if task, err := index.Task(position); err != nil || task.ID != fmt.Sprint(position) || task.Prompt != filler+"?" || task.Answer.Value != "1" {
			t.Errorf("got %+v, %v", task, err)
		}
	}
}
