package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/internal/testenv"
)

// roles returns the roles in the one line of a chat export, and its messages' texts.
func (p *process) roles() (roles string, texts []string) {
	var line struct {
		Messages []struct{ Role, Content string }
	}
	p.decode(&line)
	for _, m := range line.Messages {
		roles, texts = roles+m.Role[:1], append(texts, m.Content)
	}
	return roles, texts
}

func TestAgentEpisodesExportAsChatAndATIF(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	python := testenv.Python(t, "atif")
	u.write("tasks/touch/task.toml", "")
	u.write("tasks/touch/instruction.md", "Make the file a.")
	u.write("tasks/touch/solution/solve.sh", "touch a")
	u.write("tasks/touch/tests/test.sh", "test -e /workspace/a && r=1; echo ${r:-0} >/logs/verifier/reward.txt")
	u.write("samples.jsonl", `{"task_id": "touch", "actions": ["echo no; false", "true"]}`)
	server := u.model(modeltest.Commands("touch a; echo made"))
	u.run(0, "run tasks --policy openai:m --policy oracle --policy samples:samples.jsonl --out run --base-url", server.URL)
	u.must(os.RemoveAll(u.path("tasks")))

	roles, texts := u.run(0, "export run --format chat --verdict pass").says("exported 1 of 3", "left out 1", `"tool_calls"`).roles()
	if roles != "suata" || texts[3] != "made\n" {
		t.Errorf("the model's chat is %s %q", roles, texts)
	}
	roles, texts = u.run(0, "export run --format chat --verdict fail --metadata").says(`"reward":0`).roles()
	if roles != "uata" || texts[0] != "Make the file a." || texts[2] != "no\n[exit code 1]" {
		t.Errorf("the sample's chat is %s %q", roles, texts)
	}

	u.run(0, "export run --format atif --out all.jsonl")
	u.run(0, "export run --format atif --out each/")
	if files, _ := filepath.Glob(u.path("each/*.json")); len(files) != 3 {
		t.Errorf("the folder holds %v", files)
	}
	validator := filepath.Join(testenv.Root(), "results", "export", "testdata", "validate.py")
	u.spawn("sh", "-c", `"$0" "$1" <all.jsonl`, python, validator).exits(0).says("system user agent+ agent\n", "user agent+\n", "user agent+ agent+\n")

	u.run(0, "export run --format tokens").says("exported 1 of 3", `"turns":[0,1]`)
	u.run(2, "export run --format tokens --policy oracle").says("no token ids")
	u.run(2, "export run --format chat --policy other").says("match none of the 3")
	u.run(2, "export run --format xml").says("atif, chat, tokens or predictions")
}

func TestTokensExportAsTheServerGaveThem(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(1, 0)
	server := u.model(func(r modeltest.Request) modeltest.Reply {
		content, _ := json.Marshal(solve(r).Text)
		return modeltest.Reply{Body: `{"model": "v7", "prompt_token_ids": [5, 6], "choices": [{"token_ids": [7], "finish_reason": "stop",
			"logprobs": {"content": [{"logprob": -0.5}]}, "message": {"role": "assistant", "content": ` + string(content) + `}}]}`}
	})
	u.run(0, "run tasks.jsonl --policy openai:m --out run --base-url", server.URL)
	const want = `"sequences":[{"token_ids":[5,6,7],"loss_mask":[0,0,1],"logprobs":[0,0,-0.5],"turns":[0],"policy_versions":["v7"]}]}` + "\n"
	if got := u.run(0, "export run --format tokens").says(`"reward":1`).stdout.String(); !strings.HasSuffix(got, want) {
		t.Errorf("got %s", got)
	}
}
