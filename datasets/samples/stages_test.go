package samples

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/reprise/reprise/datasets"
)

func writeRow(t *testing.T, row string) string {
	name := filepath.Join(t.TempDir(), "samples.jsonl")
	if err := os.WriteFile(name, []byte(row), 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}

func TestActionsGoByStage(t *testing.T) {
	for _, c := range []struct{ dataset, row, want string }{
		{"stages", `"ledger", "actions": {"refunds": ["a", "b"], "other": null}`, ""},
		{"stages", `"ledger", "actions": ["a"]`, "must be an object with a list for each: total, refunds"},
		{"stages", `"ledger", "actions": {"totl": []}`, `has no stage "totl"`},
		{"stages", `"ledger", "actions": {"total": [1]}`, `:1: "actions": "total" must be a JSON list`},
		{"tasks/word-count", `"word-count", "actions": {}`, "has no stages"},
	} {
		set, err := datasets.Load(t.Context(), "../../examples/"+c.dataset)
		if err != nil {
			t.Fatal(err)
		}
		f, err := Read(t.Context(), writeRow(t, `{"task_id": `+c.row+"}"), "")
		if err == nil {
			err = f.Check(t.Context(), set.Index())
		}
		if c.want != "" || err != nil {
			if err == nil || c.want == "" || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s gives %v, want %q", c.row, err, c.want)
			}
			continue
		}
		stages := set.Tasks[0].Stages()
		if first, second := get(t, f, stages[0].Task, 0), get(t, f, stages[1].Task, 0); len(first.Actions) > 0 || !reflect.DeepEqual(second.Actions, []Action{{Command: "a"}, {Command: "b"}}) {
			t.Errorf("got %+v and %+v", first, second)
		}
	}
}
