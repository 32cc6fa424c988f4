package export

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/testenv"
)

func TestEachOfAnAgentsThreadsIsAConversationOfItsOwn(t *testing.T) {
	const tools = `[{"type":"function","function":{"name":"Bash"}}]`
	record := &episodes.Record{
		Episode: episodes.Row{Agent: "coder@1.2"},
		Steps: []episodes.Step{
			{Thread: "side-1", Prompt: `[{"role":"user","content":"a title"}]`, Message: "Title"},
			{Step: 1, Turn: 1, Prompt: firstPrompt, Tool: "Bash", ToolCallID: "a", Arguments: "{}", Output: "x"},
			{Step: 2, Turn: 2, Thread: "sub-agent-1", Prompt: firstPrompt, Message: "helped"},
			{Step: 3, Turn: 3, Prompt: `[{"role":"tool","tool_call_id":"a","content":"x"},{"role":"user","content":"Sum up."}]`, Message: "summary"},
			{Step: 4, Turn: 4, Prompt: firstPrompt, Message: "done"},
		},
		Events: []episodes.Event{{Step: new(1), Kind: "lifecycle", Target: episodes.AgentTools, Detail: tools}},
	}
	var out string
	x := &exporter{
		sink: func(_ string, lines []byte) error { out = string(lines); return nil },
	}
	testenv.Must(t, x.chat(record))
	lines := strings.Split(strings.TrimSpace(out), "\n")
	for i, ending := range []string{`"Title"}]}`, `"summary"}],"tools":` + tools + "}", `"helped"}]}`, `"done"}]}`} {
		if len(lines) != 4 || !strings.HasSuffix(lines[i], ending) {
			t.Fatalf("line %d of the chat does not end in %s:\n%s", i, ending, out)
		}
	}
	testenv.Must(t, x.atif(record))
	validate := exec.Command(testenv.Python(t, "atif"), "testdata/validate.py")
	validate.Stdin = strings.NewReader(out)
	got, err := validate.CombinedOutput()
	if string(got) != "ATIF-v1.8 system user agent+ user agent system user agent\n" || strings.Count(out, `"name":"coder","version":"1.2"`) != 3 {
		t.Errorf("ATIF gives %s, %v:\n%s", got, err, out)
	}
}
