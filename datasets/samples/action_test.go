package samples

import (
	"encoding/json"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/internal/textfile"
)

func TestActionsAreCommandsOrCalls(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		command, n := rapid.String().Draw(t, "command"), rapid.Int64().Draw(t, "n")
		arguments, _ := json.Marshal(map[string]int64{"n": n})
		list, _ := json.Marshal([]any{command, map[string]any{"tool": "add", "arguments": json.RawMessage(arguments)}})
		got, err := actionList(textfile.Fields{"actions": list}, "actions")
		if err != nil || got[0].Command != command || got[0].Tool != "" || got[1].Tool != "add" || string(got[1].Arguments) != string(arguments) {
			t.Fatalf("got %+v, %v", got, err)
		}
	})
	for _, list := range []string{`"ls"`, `[null]`, `[1]`, `[{}]`, `[{"tool":"a","args":{}}]`, `[{"tool":"a","arguments":"x"}]`} {
		if got, err := actionList(textfile.Fields{"actions": []byte(list)}, "actions"); err == nil {
			t.Errorf("%s gave %+v", list, got)
		}
	}
}
