package dialects

import (
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/episodes/internal/models"
)

const (
	chatPath      = "/v1/chat/completions"
	responsesPath = "/v1/responses"
	messagesPath  = "/v1/messages"
	pixel         = "data:image/png;base64,AAAA"
)

func mustRead(t testing.TB, path, body string) *Question {
	t.Helper()
	q, response, err := Read(http.MethodPost, path, []byte(body))
	if q == nil {
		t.Fatalf("%s gave no question: %v, %s", path, err, response.Body)
	}
	return q
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

// sameRequest says one thing in each API.
var sameRequest = map[string]string{
	chatPath: `{"model": "m", "max_completion_tokens": 9, "temperature": 0, "reasoning_effort": "low", "parallel_tool_calls": false,
		"tool_choice": {"type": "function", "function": {"name": "f"}},
		"response_format": {"type": "json_schema", "json_schema": {"schema": {"type":"string"}}},
		"tools": [{"type": "function", "function": {"name": "f", "description": "d", "parameters": {"z":1,"a":2}}}],
		"messages": [
			{"role": "developer", "content": "rules"},
			{"role": "user", "content": [{"type": "text", "text": "task"}, {"type": "image_url", "image_url": {"url": "` + pixel + `"}}]},
			{"role": "assistant", "content": "so", "reasoning_content": "hm", "tool_calls": [
				{"id": "a.1", "type": "function", "function": {"name": "f", "arguments": "{\"x\":1}"}},
				{"id": "b", "type": "function", "function": {"name": "f", "arguments": {}}}]},
			{"role": "tool", "tool_call_id": "a.1", "content": "one"},
			{"role": "tool", "tool_call_id": "b", "content": null},
			{"role": "system", "content": "note"}]}`,
	responsesPath: `{"model": "m", "max_output_tokens": 9, "temperature": 0, "reasoning": {"effort": "high"}, "parallel_tool_calls": false,
		"tool_choice": {"type": "function", "name": "f"}, "text": {"format": {"type": "json_schema", "schema": {"type":"string"}}},
		"tools": [{"type": "function", "name": "f", "description": "d", "parameters": {"z":1,"a":2}}],
		"instructions": "rules", "previous_response_id": null, "input": [
			{"role": "user", "content": [{"type": "input_text", "text": "task"}, {"type": "input_image", "image_url": "` + pixel + `"}]},
			{"type": "reasoning", "content": [{"type": "reasoning_text", "text": "hm"}], "encrypted_content": "x"},
			{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "so"}]},
			{"type": "function_call", "call_id": "a.1", "name": "f", "arguments": "{\"x\":1}"},
			{"type": "reasoning", "content": null},
			{"type": "function_call", "call_id": "b", "name": "f", "arguments": "{}"},
			{"type": "function_call_output", "call_id": "a.1", "output": [{"type": "input_text", "text": "one"}]},
			{"type": "function_call_output", "call_id": "b", "output": ""},
			{"type": "configuration_update", "reasoning": {"effort": "low"}},
			{"role": "developer", "content": "note"}]}`,
	messagesPath: `{"model": "m", "max_tokens": 9, "temperature": 0,
		"tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": true},
		"output_config": {"effort": "low", "format": {"type": "json_schema", "schema": {"type":"string"}}},
		"tools": [{"name": "f", "description": "d", "input_schema": {"z":1,"a":2}}],
		"system": [{"type": "text", "text": "x-anthropic-billing-header: 7"}, {"type": "text", "text": "rules"}], "messages": [
			{"role": "user", "content": [{"type": "text", "text": "task"},
				{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}]},
			{"role": "assistant", "content": [{"type": "thinking", "thinking": "hm", "signature": "s"}, {"type": "text", "text": "so"},
				{"type": "tool_use", "id": "a.1", "name": "f", "input": {"x":1}}, {"type": "tool_use", "id": "b", "name": "f", "input": {}}]},
			{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a.1", "content": "one"}, {"type": "tool_result", "tool_use_id": "b"}]},
			{"role": "system", "content": "note"}]}`,
}

func TestEveryAPIGivesTheSameRequest(t *testing.T) {
	want := models.Request{
		Messages: []models.Message{
			{Role: "system", Content: "rules"},
			{Role: "user", Content: "task\n\n[image]", Images: []string{pixel}},
			{Role: "assistant", Content: "so", Calls: []models.Call{{ID: "a.1", Name: "f", Arguments: `{"x":1}`}, {ID: "b", Name: "f", Arguments: "{}"}}},
			{Role: "tool", CallID: "a.1", Content: "one"},
			{Role: "tool", CallID: "b"},
			{Role: "system", Content: "note"},
		},
		Tools: []models.Tool{{Name: "f", Description: "d", Parameters: json.RawMessage(`{"z":1,"a":2}`)}},
		Preferences: models.Preferences{
			MaxTokens: 9, Temperature: new(0.0), Effort: "low", SerialCalls: true, ToolChoice: "required", ToolName: "f",
			Schema: json.RawMessage(`{"type":"string"}`),
		},
	}
	for path, body := range sameRequest {
		for _, target := range []string{path, path + "?beta=true", strings.TrimPrefix(path, "/v1") + "/", "/v1" + path} {
			t.Run(target, func(t *testing.T) {
				q := mustRead(t, target, body)
				equal(t, q.Request, want)
				equal(t, q.Removed, nil)
			})
		}
	}
}

func TestCacheMarksAndListsOfOneBlockChangeNothing(t *testing.T) {
	request := `{"system": %[1]s, "messages": [{"role": "user", "content": %[1]s},
		{"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]},
		{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": %[1]s}]}, {"role": "system", "content": %[1]s}]}`
	marked := mustRead(t, messagesPath, fmt.Sprintf(request, `[{"type": "text", "text": "a\n", "cache_control": {"type": "ephemeral"}}]`))
	equal(t, marked.Request, mustRead(t, messagesPath, fmt.Sprintf(request, `"a\n"`)).Request)
}

func TestEachCallIsFollowedByOneResult(t *testing.T) {
	q := mustRead(t, responsesPath, `{"input": [
		{"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
		{"type": "function_call", "call_id": "2", "name": "f", "arguments": "{}"},
		{"type": "function_call_output", "call_id": "1", "output": "first"},
		{"type": "function_call_output", "call_id": "1", "output": "progress"},
		{"type": "agent_message", "content": [{"type": "input_text", "text": "from a child:"}, {"type": "encrypted_content", "encrypted_content": "done"}]},
		{"type": "function_call_output", "call_id": "2", "output": "second"}]}`)
	equal(t, q.Request.Messages[1:], []models.Message{
		{Role: "tool", CallID: "1", Content: "first"},
		{Role: "tool", CallID: "2", Content: "second"},
		{Role: "user", Content: "[tool output]\nprogress"},
		{Role: "user", Content: "from a child:\n\ndone"},
	})
}

func TestAnthropicBlocksThatHoldTextKeepIt(t *testing.T) {
	q := mustRead(t, messagesPath, `{"messages": [{"role": "user", "content": [
		{"type": "document", "title": "a", "source": {"type": "text", "data": "b"}},
		{"type": "search_result", "title": "c", "source": "somewhere", "content": [{"type": "text", "text": "d"}]},
		{"type": "tool_addition", "tool": {"type": "tool_definition", "definition": {"name": "late"}}},
		{"type": "tool_reference", "tool_name": "late"}, {"type": "tool_removal", "tool": {"name": "late"}}]}]}`)
	equal(t, q.Request.Messages[0].Content, "a\n\nb\n\nc\n\nd\n\nTool found: late\n\nTool no longer available: late")
	equal(t, namesOf(q), []string{"late"})
}

func TestNothingLeadsTheProviderToTheNetwork(t *testing.T) {
	const url = "https://outside.test/x"
	for path, test := range map[string]struct {
		body    string
		removed []string
	}{
		chatPath: {`{"model": "outside:online", "web_search_options": {}, "plugins": [{"id": "outside"}], "user": "outside",
			"tools": [{"type": "function", "function": {"name": "f", "parameters": {"anyOf": [{"\u0024r\u0065\u0066": "URL"}]}}}],
			"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "URL"}},
				{"type": "image_url", "image_url": "data:image/svg+xml;base64,outside"},
				{"type": "video_url", "video_url": {"url": "URL"}}, {"type": "file", "file": {"file_id": "outside"}}]}]}`,
			[]string{"file outside", "image data:image/svg+xml;base64", "image " + url, "schema " + url, "tool web_search", "video_url"}},
		responsesPath: {`{"tool_choice": {"type": "web_search"}, "text": {"format": {"type": "json_schema", "schema": {"$ref": "URL"}}},
			"tools": [{"type": "web_search"}, {"type": "tool_search"}, {"type": "shell", "environment": {"type": "container_auto"}},
				{"type": "custom", "name": "f", "format": {"type": "text", "url": "URL"}}],
			"input": [{"type": "additional_tools", "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "mcp", "server_url": "URL"}]}]},
				{"type": "web_search_call", "action": {"url": "URL"}},
				{"type": "function_call_output", "call_id": "1", "output": [{"type": "input_file", "file_url": "URL"}, {"type": "input_image", "file_id": "outside"}]}]}`,
			[]string{"image outside", "input_file " + url, "schema " + url, "tool mcp", "tool shell", "tool tool_search", "tool web_search", "web_search_call"}},
		messagesPath: {`{"mcp_servers": [{"name": "s", "url": "URL"}], "thinking": {"type": "adaptive", "url": "URL"}, "tool_choice": {"type": "any"},
			"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}, {"type": "code_execution_20250825", "name": "code_execution"}],
			"messages": [{"role": "user", "content": [{"type": "document", "source": {"type": "url", "url": "URL"}},
				{"type": "web_fetch_tool_result", "content": {"url": "URL"}},
				{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "image", "source": {"type": "file", "file_id": "outside"}}]}]}]}`,
			[]string{"MCP server s", "document " + url, "image outside", "tool code_execution", "tool web_fetch", "web_fetch_tool_result"}},
	} {
		t.Run(path, func(t *testing.T) {
			q := mustRead(t, path, strings.ReplaceAll(test.body, "URL", url))
			equal(t, q.Removed, test.removed)
			equal(t, q.Request.Preferences.ToolChoice, "")
			sent := string(marshal(q.Request))
			for _, tool := range q.Request.Tools {
				sent += string(tool.Format)
			}
			if strings.Contains(sent, "outside") || !strings.Contains(sent, "[image removed") {
				t.Errorf("the provider would get %s", sent)
			}
		})
	}
}

func TestRefusalNamesTheCause(t *testing.T) {
	const user = `"messages": [{"role": "user", "content": "hi"}]`
	for _, test := range []struct{ path, body, want string }{
		{chatPath, `{"n": 2, ` + user + `}`, "n=2"},
		{chatPath, `{"functions": [], ` + user + `}`, "functions"},
		{chatPath, `{"messages": [{"role": "robot"}]}`, "robot"},
		{chatPath, `{"tools": [{"type": "function"}], ` + user + `}`, "no name"},
		{chatPath, `{"messages": [{"role": "user", "content": 7}]}`, "not a valid request"},
		{chatPath, `{"messages": [`, "not a valid request"},
		{chatPath, `{` + user + `} {}`, "not a valid request"},
		{chatPath, ``, "not a valid request"},
		{chatPath, `null`, "no messages"},
		{chatPath, `{"x": ` + strings.Repeat("[", 1<<20), "nested"},
		{responsesPath, `{"previous_response_id": "r", "input": "hi"}`, "previous_response_id"},
		{responsesPath, `{"conversation": "c", "input": "hi"}`, "conversation"},
		{responsesPath, `{"prompt": {"id": "p"}}`, "prompt"},
		{responsesPath, `{"background": true, "input": "hi"}`, "background"},
		{responsesPath, `{"input": [{"type": "item_reference", "id": "i"}]}`, "item_reference"},
		{responsesPath, `{"input": [{"type": "compaction"}]}`, "compaction"},
		{responsesPath, `{"input": [{"type": "computer_call"}]}`, "computer_call"},
		{responsesPath, `{"tools": [{"type": "local_shell"}], "input": "hi"}`, "local_shell"},
		{responsesPath + "/compact", `{}`, "/responses/compact"},
		{messagesPath, `{"container": "c", ` + user + `}`, "container"},
		{messagesPath, `{"tools": [{"type": "bash_20250124", "name": "bash"}], ` + user + `}`, "bash_20250124"},
		{messagesPath, `{"messages": [{"role": "user", "content": [{"type": "tool_result", "content": 7}]}]}`, "not a valid request"},
	} {
		q, response, err := Read(http.MethodPost, test.path, []byte(test.body))
		if q != nil || err == nil || !strings.Contains(err.Error(), test.want) ||
			response.Status/100 != 4 || !strings.Contains(string(response.Body), test.want) {
			t.Errorf("%s %.80s gave %v and %d %s; want %q in both", test.path, test.body, err, response.Status, response.Body, test.want)
		}
	}
}

func TestProbesAreNoError(t *testing.T) {
	for request, want := range map[string]int{
		"HEAD /": 200, "HEAD /api/hello": 200, "GET /health": 200, "GET ": 200, "GET /v1/models?client_version=1": 200,
		"GET /v1/responses": 426, "POST /api/events": 404, "GET /favicon.ico": 404,
	} {
		method, target, _ := strings.Cut(request, " ")
		if q, response, err := Read(method, target, nil); q != nil || err != nil || response.Status != want {
			t.Errorf("%s gave %d, %v; want %d", request, response.Status, err, want)
		}
	}
}

// checkRead returns an error unless a body gives either a question that can be answered and logged, or an error for the agent.
func checkRead(path string, body []byte) error {
	q, response, err := Read(http.MethodPost, path, body)
	if q == nil {
		if err == nil || response.Status/100 != 4 || !json.Valid(response.Body) {
			return fmt.Errorf("got %v and %d %s", err, response.Status, response.Body)
		}
		return nil
	}
	if response = q.Answer(&models.Reply{}); response.Status != http.StatusOK || len(response.Body) == 0 {
		return fmt.Errorf("the answer is %d %s", response.Status, response.Body)
	}
	_, err = json.Marshal(q.Request)
	return err
}

func TestDamagedRequestNeverPanics(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"", "null", "{}", "[]", "[null]", `"`, `\`, `\u`, "7", "1e999", ",", "\xff", "\x00", "true"})
	for path, whole := range sameRequest {
		rapid.Check(t, func(t *rapid.T) {
			for range 30 {
				start := rapid.IntRange(0, len(whole)).Draw(t, "start")
				end := min(len(whole), start+rapid.IntRange(0, 12).Draw(t, "length"))
				if err := checkRead(path, []byte(whole[:start]+pieces.Draw(t, "piece")+whole[end:])); err != nil {
					t.Fatal(err)
				}
			}
		})
	}
}

func FuzzRead(f *testing.F) {
	for _, body := range sameRequest {
		f.Add([]byte(body))
	}
	f.Add([]byte(codexTools))
	f.Fuzz(func(t *testing.T, body []byte) {
		for path := range sameRequest {
			if err := checkRead(path, body); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	})
}
