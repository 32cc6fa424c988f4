package samples

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/reprise/reprise/datasets"
)

// answers returns the completions that samples give each of a dataset's tasks, or else the error.
func answers(t *testing.T, set *datasets.Dataset, f *File, err error) string {
	if err == nil {
		err = f.Check(t.Context(), set.Index())
	}
	if err != nil {
		return err.Error()
	}
	f, _ = f.For(t.Context(), set.Index())
	var all []string
	for _, task := range set.Tasks {
		for attempt := range attempts(t, f, task.ID) {
			all = append(all, task.ID+"="+get(t, f, &task, attempt).Completion)
		}
	}
	return strings.Join(all, " ")
}

func TestSamplesOfOtherHarnessesFindTheirTasks(t *testing.T) {
	t.Chdir(t.TempDir())
	const first, second = "def first(a, b):  # Add them.", "def second(a, b):  # Divide."
	set := &datasets.Dataset{
		Name: "set", Tasks: []datasets.Task{{ID: "a", Prompt: first, Format: "evalplus"}, {ID: "7", Prompt: second}},
		Positions: []datasets.Identity{
			{ID: "a", Aliases: []string{"x/1", "7"}, Keys: map[string]string{"question_id": "7"}},
			{ID: "skipped", Aliases: []string{"x/2", "both"}},
			{ID: "7", Aliases: []string{"x/3", "both"}, Keys: map[string]string{"question_id": "9"}},
		},
	}
	for text, want := range map[string]string{
		`[["1","2"],["s"],["3"]]`:                    "a=1 a=2 7=3",
		`[["1"],[],[null]]`:                          "samples.jsonl:1: item 1 of list 3 must be text",
		`[["1"],{"task_id":"a"}]`:                    "samples.jsonl:1: lists of completions",
		fmt.Sprintf(`[[%q],[],[%q]]`, second, first): `samples.jsonl:1: task "a" gets, by position, completions that start with the prompt of "7"`,

		`[{"question_id":7,"output_list":["1","2"],"code_list":["",""]},{"question_id":"9","code_list":["3"]}]`: "a=1 a=2 7=3",
		`{"name":"a","completions":["1",{"text":"2"}]}`:                                                         "a=1 a=2",
		`{"task_id":"a","completion":"body","solution":"whole","raw_solution":"chat","_identifier":"a (1)"}`:    "a=whole",

		`{"id":"x/1","completion":"1"} {"id":"a","completion":"2"} {"id":"x/1","completion":"3"} {"id":"x/2","completion":""}`: "a=1 a=2 a=3",
		`{"id":7,"completion":"1"}`:                               "7=1",
		`{"id":7,"completion":"1"} {"id":"x/3","completion":"2"}`: `samples.jsonl:1: task "7" may be "7" or "a" of set`,
		`{"id":"both","completion":"1"}`:                          `samples.jsonl:1: task "both" may be "skipped" or "7"`,
	} {
		f, err := readText(text)
		if got := answers(t, set, f, err); got != want && (!strings.HasPrefix(want, "samples") || !strings.HasPrefix(got, want)) {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestIdsThatFitAFieldAsWellAsPositionsAreRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	set := &datasets.Dataset{Name: "set", Tasks: []datasets.Task{{ID: "0"}, {ID: "1"}}, Positions: []datasets.Identity{
		{ID: "0", Keys: map[string]string{"problem_idx": "1"}}, {ID: "1", Keys: map[string]string{"problem_idx": "2"}},
	}}
	for name, want := range map[string]string{`"id":1`: `or its "problem_idx"`, `"id":0`: "0=x", `"problem_idx":1`: "0=x"} {
		f, err := readText(`{"completion":"x",` + name + "}")
		if got := answers(t, set, f, err); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestAFolderOfSamplesNamesTheFileAtFault(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{"a.json": "\n\n" + `{"name":"a","completions":["1"]}`, "a.results.json": "{}", "b.json": "\n" + `{"name":"b","completions":["2"]}`} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	f, err := Read(t.Context(), ".", "")
	for want, tasks := range map[string][]datasets.Task{"a=1 b=2": {{ID: "a"}, {ID: "b"}}, `b.json:2: task "b" is not in set`: {{ID: "a"}}} {
		if got := answers(t, &datasets.Dataset{Name: "set", Tasks: tasks}, f, err); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
