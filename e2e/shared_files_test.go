package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reprise/reprise/results/export"
)

// toldAgent answers with the task's label, after one action, and gives the tokens of both turns.
const toldAgent = `read -r start
echo '{"type":"action","tool":"bash","arguments":{"command":"ls"},"prompt_token_ids":[1,2],"completion_token_ids":[3],"logprobs":[-0.5]}'
read -r seen
word=$(echo "$start" | sed 's/.*"metadata":{"word":"\([a-z]*\)"}.*/\1/')
echo '{"type":"answer","message":"'$word'","prompt_token_ids":[1,2,3,4],"completion_token_ids":[5,6],"logprobs":[-1,-2]}'
`

func TestAFamilyOfTasksSharesItsFiles(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	link := func(name, target string) {
		u.must(os.MkdirAll(filepath.Dir(u.path(name)), 0o755))
		u.must(os.Symlink(target, u.path(name)))
	}
	const size = 2 << 20
	u.write("tasks/shared/data/db", strings.Repeat("x", size))
	u.write("tasks/shared/environment/Dockerfile", "FROM host\nCOPY . /app/\n")
	u.write("tasks/shared/test.sh", `if cmp /app/data/db /tests/db && test -L /app/shell -a ! -L /app/data && cmp /logs/agent/reply.txt /tests/word; `+
		"then echo 1; else echo 0; fi >/logs/verifier/reward.txt")
	link("tasks/shared/environment/data", "../data")
	link("tasks/shared/environment/shell", "/bin/sh")
	for _, word := range []string{"one", "two", "three"} {
		dir := "tasks/" + word + "/"
		u.write(dir+"task.toml", "[metadata]\nword = '"+word+"'\nanswer = 'hidden'")
		u.write(dir+"tests/word", word)
		link(dir+"environment", "../shared/environment")
		link(dir+"tests/test.sh", "../../shared/test.sh")
		link(dir+"tests/db", u.path("tasks/shared/data/db"))
	}
	u.write("tasks/one/instruction.md", "Say the word.")
	link("tasks/two/instruction.md", "../one/instruction.md")
	link("tasks/three/instruction.md", "../two/instruction.md")
	u.write("agent.sh", toldAgent)

	u.run(0, "run tasks --exclude one --out run --policy", "exec:sh agent.sh")
	snapshots := map[string]bool{}
	for _, row := range u.allPass("run", 2) {
		snapshots[row.Snapshot+row.Environment] = true
		if steps := u.steps("run", row); len(steps[1].CompletionTokenIDs) != 2 || row.InputTokens != 6 || row.OutputTokens != 3 {
			t.Errorf("got the row %+v and the steps %+v", row, steps)
		}
	}
	inputs, _ := filepath.Glob(u.path("run/inputs/*"))
	info, err := os.Stat(inputs[0])
	if u.must(err); len(snapshots) != 1 || len(inputs) != 1 || info.Size() < size || info.Size() > size+size/8 {
		t.Errorf("got %d snapshots, and %d inputs of which one has %d bytes", len(snapshots), len(inputs), info.Size())
	}

	var line struct{ Sequences []export.Sequence }
	u.must(json.NewDecoder(strings.NewReader(u.run(0, "export run --format tokens").stdout.String())).Decode(&line))
	want := `[{"token_ids":[1,2,3,4,5,6],"loss_mask":[0,0,1,0,1,1],"logprobs":[0,0,-0.5,0,-1,-2],"turns":[0,1],"policy_versions":["",""]}]`
	if got := strings.TrimSpace(u.encode(line.Sequences)); got != want {
		t.Errorf("got the sequences %s", got)
	}

	u.must(os.RemoveAll(u.path("tasks")))
	u.run(0, "regrade run --replay --out again")
	u.allPass("again", 2)
}
