package dialects

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strings"

	"github.com/reprise/reprise/episodes/internal/models"
)

// agentCall is a model's call, addressed to a tool of the agent's.
type agentCall struct {
	agentTool
	id, arguments string
}

// agentCalls returns a reply's calls. One of an unknown tool is passed on as a function's, for the agent to refuse.
func (q *Question) agentCalls(reply *models.Reply) []agentCall {
	calls := make([]agentCall, len(reply.Calls))
	for i, call := range reply.Calls {
		tool, known := q.tools.toAgent[call.Name]
		if !known {
			tool.name = cmp.Or(call.Name, "unnamed")
		}
		calls[i] = agentCall{agentTool: tool, id: call.ID, arguments: call.Arguments}
		if call.ID == "" {
			calls[i].id = newID("call_")
		}
		if strings.TrimSpace(call.Arguments) == "" { // Some servers write a call without arguments so.
			calls[i].arguments = "{}"
		}
	}
	return calls
}

// argumentsObject returns the arguments for an API in which they must be an object. Any others are
// wrapped in one that fits no tool's schema.
func (c *agentCall) argumentsObject() json.RawMessage {
	text := bytes.TrimSpace([]byte(strings.ToValidUTF8(c.arguments, "\uFFFD")))
	if bytes.HasPrefix(text, []byte("{")) && !isTooDeep(text) && json.Valid(text) {
		return text
	}
	return marshal(object{"malformed_arguments": c.arguments})
}

// customInput returns the text for a custom tool. Arguments of the wrong form are the text, for the tool to judge.
func (c *agentCall) customInput() string {
	var arguments struct {
		Input *string `json:"input"`
	}
	if json.Unmarshal([]byte(c.arguments), &arguments) != nil || arguments.Input == nil {
		return c.arguments
	}
	return *arguments.Input
}

// customArguments returns the Arguments of a past call of a custom tool.
func customArguments(input string) string { return string(marshal(object{"input": input})) }

// pastArguments returns the Arguments of a past call from a field that has JSON, inside a string or not.
func pastArguments(field textOr[json.RawMessage]) string {
	if isSet(field.value) {
		return string(field.value)
	}
	return field.text
}
