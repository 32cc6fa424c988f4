package service

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

func TestClientsCallAServersTools(t *testing.T) {
	server, err := os.ReadFile(testenv.Root() + "/episodes/testdata/mcp_server.py")
	must(t, err)
	dir := t.TempDir() + "/kit"
	write(t, dir+"/sum/task.toml", fmt.Sprintf("[[environment.mcp_servers]]\nname = 'kit'\ntransport = 'stdio'\ncommand = 'python3'\nargs = ['-c', '''%s''']\n", server))
	write(t, dir+"/sum/instruction.md", "Make a file named done.")
	write(t, dir+"/sum/tests/test.sh", "test -e done\necho $((1 - $?)) > /logs/verifier/reward.txt\n")
	f := start(t, options{datasets: []string{dir}})

	opened := call[Opened](f, "POST /v1/episodes", object{"dataset": "kit", "task_id": "sum"})
	if len(opened.Tools) != 10 || opened.Tools[3].Name != "add" || !strings.Contains(string(opened.Tools[3].Parameters), "integer") {
		t.Fatalf("the tools are %s", opened.Tools)
	}
	steps := post(opened.EpisodeID, "steps")
	for range 2 { // A step that is sent again runs once.
		if seen := call[Observation](f, steps, object{"step": 0, "tool": "add", "arguments": object{"n": 2}}); seen.Output != `{"sum": 2}` {
			t.Errorf("got %+v", seen)
		}
	}
	f.expect(409, "another action", steps, object{"step": 0, "tool": "add", "arguments": object{"n": 3}})
	f.expect(422, "either", steps, object{"step": 1, "tool": "add", "command": "ls"})
	if seen := call[Observation](f, steps, object{"step": 1, "tool": "solve"}); !strings.Contains(seen.Output, "there is no tool") {
		t.Errorf("a client called the oracle's tool: %+v", seen)
	}
	seen := call[Observation](f, steps, object{"step": 2, "tool": "look"})
	f.graded(opened.EpisodeID, object{"final": true}, "fail done")
	if stored := f.recorded(opened.EpisodeID).Steps[2].Images; len(seen.Images) != 1 || len(stored) != 1 || stored[0] != seen.Images[0] {
		t.Errorf("the client got the images %q, and the table has %q", seen.Images, stored)
	}

	actions := []any{"true", object{"tool": "kit__write_file", "arguments": object{"path": "done"}}}
	scored := call[ScoreResults](f, "POST /v1/score", object{"dataset": "kit", "samples": []object{{"task_id": "sum", "actions": actions}}})
	if scored.Results[0].Verdict != "pass" {
		t.Errorf("got %+v", scored)
	}
}
