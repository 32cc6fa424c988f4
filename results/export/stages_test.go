package export

import (
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes"
)

func TestEachStageIsAConversationOfItsOwn(t *testing.T) {
	record := &episodes.Record{Steps: []episodes.Step{
		{Stage: "a", Message: "did a"},
		{Stage: "b", Step: 1, Turn: 1, Message: "did b"},
	}}
	var out string
	x := &exporter{
		taskPrompt: func(_ *episodes.Row, stage string) ([]episodes.ChatMessage, error) {
			return []episodes.ChatMessage{{Role: "user", Content: "do " + stage}}, nil
		},
		sink: func(_ string, lines []byte) error { out = string(lines); return nil },
	}
	const line = `{"messages":[{"role":"user","content":"do X"},{"role":"assistant","content":"did X"}]}` + "\n"
	if err := x.chat(record); err != nil || x.Written != 1 || out != strings.ReplaceAll(line, "X", "a")+strings.ReplaceAll(line, "X", "b") {
		t.Errorf("chat gives %s, %v", out, err)
	}
	if err := x.atif(record); err != nil || !strings.Contains(out, `{"step_id":3,"source":"user","message":"do b"}`) {
		t.Errorf("ATIF gives %s, %v", out, err)
	}
}
