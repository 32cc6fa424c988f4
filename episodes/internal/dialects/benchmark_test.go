package dialects

import (
	"fmt"
	"net/http"
	"path"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes/internal/models"
)

// BenchmarkReadAndAnswer times a streamed request of about 100 KB, with 20 tools and 40 turns.
func BenchmarkReadAndAnswer(b *testing.B) {
	output := string(marshal(strings.Repeat("\tif err := run(\"a step\"); err != nil { return err }\n", 28)))
	about := `"name": "tool%d", "description": "` + strings.Repeat("What the tool is for. ", 50) + `"`
	schema := `{"type": "object", "properties": {"command": {"type": "string", "description": "` + strings.Repeat("What to run. ", 25) + `"}}}`
	repeat := func(count int, format string) string {
		parts := make([]string, count)
		for i := range parts {
			parts[i] = strings.ReplaceAll(format, "%d", fmt.Sprint(i))
		}
		return "[" + strings.Join(parts, ",") + "]"
	}
	for _, api := range []struct{ path, field, tool, turn string }{
		{chatPath, "messages", `{"type": "function", "function": {` + about + `, "parameters": ` + schema + `}}`,
			`{"role": "assistant", "content": "Next.", "tool_calls": [{"id": "c%d", "function": {"name": "tool1", "arguments": "{\"command\":\"ls\"}"}}]},
			{"role": "tool", "tool_call_id": "c%d", "content": ` + output + `}`},
		{responsesPath, "input", `{"type": "function", ` + about + `, "parameters": ` + schema + `}`,
			`{"role": "assistant", "content": [{"type": "output_text", "text": "Next."}]},
			{"type": "function_call", "call_id": "c%d", "name": "tool1", "arguments": "{\"command\":\"ls\"}"},
			{"type": "function_call_output", "call_id": "c%d", "output": ` + output + `}`},
		{messagesPath, "messages", `{` + about + `, "input_schema": ` + schema + `}`,
			`{"role": "assistant", "content": [{"type": "text", "text": "Next."}, {"type": "tool_use", "id": "c%d", "name": "tool1", "input": {"command": "ls"}}]},
			{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c%d", "content": ` + output + `}]}`},
	} {
		body := fmt.Appendf(nil, `{"stream": true, "tools": %s, %q: %s}`, repeat(20, api.tool), api.field, repeat(40, api.turn))
		reply := &models.Reply{Message: models.Message{Content: "Next.", Calls: []models.Call{{ID: "c", Name: "tool1", Arguments: `{"command":"ls"}`}}}}
		b.Run(path.Base(api.path), func(b *testing.B) {
			b.SetBytes(int64(len(body)))
			b.ReportAllocs()
			for b.Loop() {
				q, _, err := Read(http.MethodPost, api.path, body)
				if err != nil {
					b.Fatal(err)
				}
				q.Answer(reply)
			}
		})
	}
}
