package models

import (
	"cmp"
	"encoding/json"
)

// chatAPI is OpenAI's chat completions API, with the fields that vLLM, SGLang, llama.cpp and the gateways add to it.
type chatAPI struct {
	*Config
	// strict is set for OpenAI's and Azure's service, which refuse fields that they do not know.
	strict bool
}

type chatMessage struct {
	Role             string          `json:"role"`
	Content          string          `json:"content"`
	ToolCalls        []chatCall      `json:"tool_calls,omitempty"`
	ToolCallID       string          `json:"tool_call_id,omitempty"`
	Reasoning        string          `json:"reasoning,omitempty"`
	ReasoningContent *string         `json:"reasoning_content,omitempty"`
	ReasoningDetails json.RawMessage `json:"reasoning_details,omitempty"`
}

type chatCall struct {
	// Index says which call a piece of a stream belongs to.
	Index    *int   `json:"index,omitempty"`
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string       `json:"name"`
		Arguments chatArgument `json:"arguments"`
	} `json:"function"`
	Extra json.RawMessage `json:"extra_content,omitempty"`
}

// chatArgument is JSON inside a string. Some servers send it without the string.
type chatArgument string

func (a *chatArgument) UnmarshalJSON(data []byte) error {
	if data[0] == '"' || !present(data) {
		return json.Unmarshal(data, (*string)(a))
	}
	*a = chatArgument(data)
	return nil
}

// Transcript returns messages as a JSON array in the chat completions format.
func Transcript(messages []Message) json.RawMessage {
	list := make([]chatMessage, len(messages))
	for i := range messages {
		list[i] = toChat(&messages[i], native{})
	}
	data, _ := json.Marshal(list) // It holds only strings.
	return data
}

func toChat(m *Message, n native) chatMessage {
	out := chatMessage{Role: m.Role, Content: m.Content, ToolCallID: m.CallID, ReasoningDetails: n.Details}
	switch n.ReasoningField {
	case "reasoning":
		out.Reasoning = m.Reasoning
	case "reasoning_content":
		out.ReasoningContent = &m.Reasoning
	}
	for i, call := range m.Calls {
		c := chatCall{ID: call.ID, Type: "function"}
		c.Function.Name, c.Function.Arguments = validName(call.Name), chatArgument(validArguments(call.Arguments))
		if i < len(n.CallExtras) && present(n.CallExtras[i]) {
			c.Extra = n.CallExtras[i]
		}
		out.ToolCalls = append(out.ToolCalls, c)
	}
	return out
}

func (a chatAPI) fields(d *draft) map[string]any {
	fields := d.sharedFields("stop")
	fields["messages"] = chatMessages(d)
	if len(d.Tools) > 0 {
		tools := make([]any, len(d.Tools))
		for i, tool := range d.Tools {
			tools[i] = map[string]any{"type": "function", "function": tool}
		}
		fields["tools"] = tools
	}
	if limit := cmp.Or(a.MaxTokens, d.Preferences.MaxTokens); limit > 0 && (a.strict || d.conceded["max_tokens_name"]) {
		fields["max_completion_tokens"] = limit
	} else if limit > 0 {
		fields["max_tokens"] = limit
	}
	if d.Seed != nil && !d.conceded["seed"] {
		fields["seed"] = *d.Seed
	}
	if d.streams() && !d.conceded["stream_options"] {
		fields["stream_options"] = map[string]any{"include_usage": true}
	}
	if d.Tokens && !a.strict {
		if !d.conceded["return_token_ids"] {
			fields["return_token_ids"] = true
		}
		if value, set := a.Extra["logprobs"]; !set && !d.conceded["logprobs"] || value == true {
			// llama.cpp lists 20 alternatives a token unless told otherwise, and nothing at all for 0.
			fields["logprobs"], fields["top_logprobs"] = true, 1
		}
	}
	addChatPreferences(fields, &d.Preferences)
	return fields
}

func addChatPreferences(fields map[string]any, p *Preferences) {
	if p.ToolChoice == "required" && p.ToolName != "" {
		fields["tool_choice"] = map[string]any{"type": "function", "function": map[string]string{"name": validName(p.ToolName)}}
	} else if p.ToolChoice != "" {
		fields["tool_choice"] = p.ToolChoice
	}
	if p.SerialCalls {
		fields["parallel_tool_calls"] = false
	}
	if present(p.Schema) {
		fields["response_format"] = map[string]any{"type": "json_schema", "json_schema": map[string]any{"name": "reply", "schema": p.Schema}}
	}
	if p.Effort != "" {
		fields["reasoning_effort"] = p.Effort
	}
	if p.Verbosity != "" {
		fields["verbosity"] = p.Verbosity
	}
}

// chatMessages puts the images of a turn's results in a user's message after them, as a tool's cannot have any.
func chatMessages(d *draft) (messages []any) {
	var images []any
	for i := range d.Messages {
		m, text := &d.Messages[i], "The images from the results above:"
		images = append(images, chatImages(m.Images)...)
		if m.Role == "user" && images != nil {
			text = m.Content
		} else {
			n := d.ownNative(m)
			if m.Role == "assistant" && d.conceded["reasoning_content"] {
				n.ReasoningField = "reasoning_content"
			}
			messages = append(messages, toChat(m, n))
		}
		if images != nil && (i+1 == len(d.Messages) || d.Messages[i+1].Role != "tool") {
			parts := append([]any{map[string]string{"type": "text", "text": text}}, images...)
			messages, images = append(messages, map[string]any{"role": "user", "content": parts}), nil
		}
	}
	return messages
}
