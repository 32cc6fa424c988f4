package dialects

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/episodes/internal/models"
)

const codexTools = `{
	"tools": [{"type": "tool_search", "execution": "client", "parameters": {"type": "object"}}],
	"input": [
		{"type": "additional_tools", "role": "developer", "tools": [
			{"type": "namespace", "name": "functions", "tools": [
				{"type": "custom", "name": "exec", "format": {"type": "grammar", "syntax": "lark", "definition": "start: ANY"}}]},
			{"type": "namespace", "name": "team", "description": "Agents.", "tools": [{"type": "function", "name": "spawn", "description": "Start one.",
				"parameters": {"properties": {"encrypted": {"type": "string", "encrypted": true, "$ref": "#/a"}}}}]}]},
		{"type": "custom_tool_call", "call_id": "1", "namespace": "functions", "name": "exec", "input": "a < b"},
		{"type": "tool_search_call", "call_id": "2", "execution": "client", "arguments": {"query":"x"}},
		{"type": "custom_tool_call_output", "call_id": "1", "output": "ok"},
		{"type": "tool_search_output", "call_id": "2", "execution": "client", "tools": [
			{"type": "namespace", "name": "mcp__db", "tools": [{"type": "function", "name": "get.row", "defer_loading": true}]}]}]}`

func namesOf(q *Question) (names []string) {
	for _, tool := range q.Request.Tools {
		names = append(names, tool.Name)
	}
	return names
}

func TestCodexToolsBecomeFunctions(t *testing.T) {
	q := mustRead(t, responsesPath, codexTools)
	equal(t, namesOf(q), []string{"tool_search", "exec", "team__spawn", "mcp__db__get_row"})
	exec, spawn := q.Request.Tools[1], q.Request.Tools[2]
	equal(t, string(exec.Format), `{"definition":"start: ANY","syntax":"lark","type":"grammar"}`)
	if !strings.Contains(string(exec.Parameters), "start: ANY") {
		t.Errorf("a model without custom tools is not told the grammar: %s", exec.Parameters)
	}
	equal(t, spawn.Description, "Agents.\n\nStart one.")
	equal(t, string(spawn.Parameters), `{"properties":{"encrypted":{"$ref":"#/a","type":"string"}}}`)
	equal(t, q.Request.Messages, []models.Message{
		{Role: "assistant", Calls: []models.Call{
			{ID: "1", Name: "exec", Arguments: `{"input":"a < b"}`}, {ID: "2", Name: "tool_search", Arguments: `{"query":"x"}`},
		}},
		{Role: "tool", CallID: "1", Content: "ok"},
		{Role: "tool", CallID: "2", Content: "Tools found: mcp__db__get_row"},
	})
}

func TestCallsGoBackInTheFormOfTheirTool(t *testing.T) {
	q := mustRead(t, responsesPath, codexTools)
	for _, test := range []struct{ name, arguments, want string }{
		{"exec", `{"input": "f()"}`, `{"input":"f()","name":"exec","namespace":"functions","type":"custom_tool_call"}`},
		{"exec", `f(`, `{"input":"f(","name":"exec","namespace":"functions","type":"custom_tool_call"}`},
		{"mcp__db__get_row", ``, `{"arguments":"{}","name":"get.row","namespace":"mcp__db","type":"function_call"}`},
		{"tool_search", `{"query": "y"}`, `{"arguments":{"query":"y"},"execution":"client","type":"tool_search_call"}`},
		{"tool_search", `{"q`, `{"arguments":{"malformed_arguments":"{\"q"},"execution":"client","type":"tool_search_call"}`},
		{"", `{}`, `{"arguments":"{}","name":"unnamed","type":"function_call"}`},
	} {
		var response struct{ Output []object }
		body := q.Answer(&models.Reply{Message: models.Message{Calls: []models.Call{{ID: "c", Name: test.name, Arguments: test.arguments}}}}).Body
		if err := json.Unmarshal(body, &response); err != nil || len(response.Output) != 1 || response.Output[0]["call_id"] != "c" {
			t.Fatalf("got %s, %v", body, err)
		}
		item := response.Output[0]
		for _, key := range []string{"id", "call_id", "status"} {
			delete(item, key)
		}
		equal(t, string(marshal(item)), test.want)
	}
}

func TestChatHasCustomAndAllowedTools(t *testing.T) {
	q := mustRead(t, chatPath, `{"stop": "END",
		"tools": [{"type": "custom", "custom": {"name": "patch"}}, {"type": "function", "function": {"name": "f"}}],
		"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [{"type": "custom", "custom": {"name": "patch"}}]}},
		"messages": [{"role": "assistant", "tool_calls": [{"id": "1", "type": "custom", "custom": {"name": "patch", "input": "x"}}]}]}`)
	equal(t, namesOf(q), []string{"patch"})
	equal(t, q.Request.Preferences, models.Preferences{ToolChoice: "required", Stop: []string{"END"}})
	equal(t, q.Request.Messages[0].Calls, []models.Call{{ID: "1", Name: "patch", Arguments: `{"input":"x"}`}})
	if body := string(q.Answer(&models.Reply{Message: q.Request.Messages[0]}).Body); !strings.Contains(body, `"custom":{"input":"x","name":"patch"}`) {
		t.Errorf("the answer is %s", body)
	}
}

func TestNamesAreValidUniqueAndLasting(t *testing.T) {
	valid := regexp.MustCompile(`^[\w-]{1,64}$`)
	part := rapid.StringMatching(`(x{62})?[a_.é]{1,3}`)
	rapid.Check(t, func(t *rapid.T) {
		var names toolNames
		given := map[agentTool]string{}
		for range 30 {
			tool := agentTool{rapid.OneOf(rapid.Just(""), part).Draw(t, "namespace"), part.Draw(t, "name"), toolKind(rapid.IntRange(0, 1).Draw(t, "kind"))}
			name := names.assign(tool)
			if earlier, seen := given[tool]; !valid.MatchString(name) || seen && earlier != name {
				t.Fatalf("%+v is named %q, and was %q", tool, name, earlier)
			}
			given[tool] = name
		}
		for tool, name := range given {
			if names.toAgent[name] != tool {
				t.Fatalf("%q leads to %+v, not %+v", name, names.toAgent[name], tool)
			}
		}
	})
}
