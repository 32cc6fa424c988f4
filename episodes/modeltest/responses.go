package modeltest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// inputItem is an item of a Responses request, of any type.
type inputItem struct {
	Type, Role, Name, Arguments, Input string
	Content, Output, Summary           content
	CallID                             string `json:"call_id"`
	Encrypted                          string `json:"encrypted_content"`
}

func readResponses(r *Request, _ http.Header) error {
	r.API, r.custom = "responses", map[string]bool{}
	for _, field := range []string{"messages", "max_tokens", "seed", "stop"} {
		if r.Fields[field] != nil {
			return fmt.Errorf("Unknown parameter: '%s'.", field)
		}
	}
	var tools []struct{ Type, Name string }
	var items []inputItem
	if err := errors.Join(r.optional("tools", &tools), r.optional("input", &items), r.optional("instructions", &r.System)); err != nil {
		return err
	}
	for _, tool := range tools {
		r.Tools, r.custom[tool.Name] = append(r.Tools, tool.Name), tool.Type == "custom"
	}
	for i := range items {
		if err := r.addItem(&items[i]); err != nil {
			return fmt.Errorf("item %d: %w", i, err)
		}
	}
	return nil
}

func (r *Request) addItem(item *inputItem) error {
	switch kind := cmp.Or(item.Type, "message"); {
	case kind == "message" && (item.Role == "system" || item.Role == "developer"):
		r.addSystem(item.Content.text)
	case kind == "message" && item.Role == "user":
		r.Messages = append(r.Messages, Message{Role: "user", Content: item.Content.text, Images: item.Content.images})
	case kind == "message" && item.Role == "assistant":
		r.assistant().Content += item.Content.text
	case kind == "reasoning" && item.Encrypted == sign(r.Model, item.Summary.text):
		r.assistant().Reasoning += item.Summary.text
	case kind == "function_call", kind == "custom_tool_call":
		if kind == "custom_tool_call" {
			arguments, _ := json.Marshal(object{"input": item.Input})
			item.Arguments = string(arguments)
		}
		m := r.assistant()
		m.Calls = append(m.Calls, Call{item.CallID, item.Name, item.Arguments})
	case kind == "function_call_output", kind == "custom_tool_call_output":
		r.Messages = append(r.Messages, Message{Role: "tool", Content: item.Output.text, Images: item.Output.images, CallID: item.CallID})
	default:
		return fmt.Errorf("invalid item of type %q", kind)
	}
	return nil
}

// assistant returns the message that an assistant's item belongs to, since one reply is several items.
func (r *Request) assistant() *Message {
	if len(r.Messages) == 0 || r.Messages[len(r.Messages)-1].Role != "assistant" {
		r.Messages = append(r.Messages, Message{Role: "assistant"})
	}
	return &r.Messages[len(r.Messages)-1]
}

// writeResponses gives any FinishReason as the reason of an incomplete response, "length" as "max_output_tokens".
func writeResponses(req *Request, reply *Reply) object {
	items := []object{}
	add := func(prefix string, item object) {
		item["id"] = fmt.Sprintf("%s_%d_%d", prefix, req.Number, len(items))
		items = append(items, item)
	}
	if reply.Reasoning != "" {
		item := object{"type": "reasoning", "summary": []object{{"type": "summary_text", "text": reply.Reasoning}}}
		if strings.Contains(string(req.Fields["include"]), "reasoning.encrypted_content") {
			item["encrypted_content"] = sign(req.Model, reply.Reasoning)
		}
		add("rs", item)
	}
	if reply.Text != "" {
		text := object{"type": "output_text", "text": reply.Text, "annotations": []object{}}
		add("msg", object{"type": "message", "role": "assistant", "status": "completed", "content": []object{text}})
	}
	for i, call := range reply.Calls {
		var custom struct{ Input string }
		if req.custom[call.Name] && json.Unmarshal([]byte(call.Arguments), &custom) == nil {
			add("ctc", object{"type": "custom_tool_call", "call_id": req.callID(call, i), "name": call.Name, "input": custom.Input})
		} else {
			add("fc", object{"type": "function_call", "call_id": req.callID(call, i), "name": call.Name, "arguments": call.Arguments, "status": "completed"})
		}
	}
	input, output := reply.usage()
	body := object{
		"id": fmt.Sprint("resp_", req.Number), "object": "response", "created_at": 0, "model": req.Model, "status": "completed", "output": items,
		"usage": object{
			"input_tokens": input, "output_tokens": output, "total_tokens": input + output,
			"input_tokens_details": object{"cached_tokens": reply.CachedTokens}, "output_tokens_details": object{"reasoning_tokens": reply.ReasoningTokens},
		},
	}
	if reason := reply.FinishReason; reason != "" {
		if reason == "length" {
			reason = "max_output_tokens"
		}
		body["status"], body["incomplete_details"] = "incomplete", object{"reason": reason}
	}
	return body
}
