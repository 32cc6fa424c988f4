package models

import (
	"cmp"
	"encoding/json"
	"slices"
)

// responsesAPI is OpenAI's Responses API, used without state: the server stores nothing, and gets its
// encrypted reasoning back with each request.
type responsesAPI struct{ *Config }

// inputItem is an item of a request, of any of the types that we write.
type inputItem struct {
	Type      string  `json:"type"`
	Role      string  `json:"role,omitempty"`
	Phase     string  `json:"phase,omitempty"`
	Content   any     `json:"content,omitempty"`
	CallID    string  `json:"call_id,omitempty"`
	Name      string  `json:"name,omitempty"`
	Arguments string  `json:"arguments,omitempty"`
	Input     *string `json:"input,omitempty"`
	Output    any     `json:"output,omitempty"`
}

func (a responsesAPI) fields(d *draft) map[string]any {
	fields := d.sharedFields("")
	fields["store"] = false
	if !d.conceded["include"] {
		fields["include"] = []string{"reasoning.encrypted_content"}
	}
	if limit := cmp.Or(a.MaxTokens, d.Preferences.MaxTokens); limit > 0 {
		fields["max_output_tokens"] = limit
	}
	var tools []any
	custom := map[string]bool{}
	for _, tool := range d.Tools {
		if present(tool.Format) && !d.conceded["custom_tools"] {
			custom[tool.Name] = true
			tools = append(tools, map[string]any{"type": "custom", "name": tool.Name, "description": tool.Description, "format": tool.Format})
		} else { // Unless told otherwise the server makes the schema strict, and so every parameter required.
			tools = append(tools, map[string]any{"type": "function", "name": tool.Name, "description": tool.Description, "parameters": tool.Parameters, "strict": false})
		}
	}
	if tools != nil {
		fields["tools"] = tools
	}
	fields["input"] = inputItems(d, custom)
	addResponsesPreferences(fields, &d.Preferences, custom)
	return fields
}

func addResponsesPreferences(fields map[string]any, p *Preferences, custom map[string]bool) {
	switch name := validName(p.ToolName); {
	case p.ToolChoice == "required" && custom[name]:
		fields["tool_choice"] = map[string]string{"type": "custom", "name": name}
	case p.ToolChoice == "required" && p.ToolName != "":
		fields["tool_choice"] = map[string]string{"type": "function", "name": name}
	case p.ToolChoice != "":
		fields["tool_choice"] = p.ToolChoice
	}
	if p.SerialCalls {
		fields["parallel_tool_calls"] = false
	}
	if p.Effort != "" {
		fields["reasoning"] = map[string]string{"effort": p.Effort}
	}
	text := map[string]any{}
	if present(p.Schema) {
		text["format"] = map[string]any{"type": "json_schema", "name": "reply", "schema": p.Schema, "strict": false}
	}
	if p.Verbosity != "" {
		text["verbosity"] = p.Verbosity
	}
	if len(text) > 0 {
		fields["text"] = text
	}
}

// inputItems returns the conversation. custom holds the names of the tools that take free text.
func inputItems(d *draft, custom map[string]bool) (items []any) {
	callTypes := map[string]string{}
	for i := range d.Messages {
		switch m := &d.Messages[i]; m.Role {
		case "assistant":
			calls := make([]any, len(m.Calls))
			for j, call := range m.Calls {
				item := callItem(call, custom)
				calls[j], callTypes[call.ID] = item, item.Type
			}
			items = append(items, assistantItems(m, d.ownNative(m), calls)...)
		case "tool":
			items = append(items, inputItem{Type: callTypes[m.CallID] + "_output", CallID: validName(m.CallID), Output: inputContent(m)})
		default:
			items = append(items, inputItem{Type: "message", Role: m.Role, Content: inputContent(m)})
		}
	}
	return items
}

func callItem(call Call, custom map[string]bool) inputItem {
	item := inputItem{Type: "function_call", CallID: validName(call.ID), Name: validName(call.Name)}
	var free struct{ Input *string }
	if custom[item.Name] && json.Unmarshal([]byte(call.Arguments), &free) == nil && free.Input != nil {
		item.Type, item.Input = "custom_tool_call", free.Input
	} else {
		item.Arguments = validArguments(call.Arguments)
	}
	return item
}

// assistantItems returns a message's items in the order in which the server gave them, if it did.
func assistantItems(m *Message, n native, calls []any) (items []any) {
	if n.Items == nil || n.Calls != len(calls) {
		if m.Content == "" && len(calls) > 0 {
			return calls
		}
		return slices.Concat([]any{inputItem{Type: "message", Role: "assistant", Content: m.Content}}, calls)
	}
	for _, item := range n.Items {
		if item.Raw != nil {
			items = append(items, item.Raw)
		} else if len(calls) > 0 {
			items, calls = append(items, calls[0]), calls[1:]
		}
	}
	return append(items, calls...)
}

func inputContent(m *Message) any {
	if len(m.Images) == 0 {
		return m.Content
	}
	parts := []any{map[string]string{"type": "input_text", "text": m.Content}}
	for _, url := range m.Images {
		parts = append(parts, map[string]string{"type": "input_image", "image_url": url, "detail": "auto"})
	}
	return parts
}
