package models

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
)

type anthropic struct{ *Config }

func newAnthropic(config *Config, base *url.URL, header http.Header) (dialect, *url.URL) {
	header.Set("Anthropic-Version", "2023-06-01")
	if config.Key != "" {
		header.Set("X-Api-Key", config.Key)
	}
	base.Path = strings.TrimSuffix(strings.TrimSuffix(base.Path, "/messages"), "/v1") + "/v1/messages"
	return anthropic{config}, base
}

// block is a piece of a message's content, of any of the types that we read or write.
type block struct {
	Type      string          `json:"type"`
	Text      string          `json:"text,omitempty"`
	Thinking  string          `json:"thinking,omitempty"`
	ID        string          `json:"id,omitempty"`
	Name      string          `json:"name,omitempty"`
	Input     json.RawMessage `json:"input,omitempty"`
	ToolUseID string          `json:"tool_use_id,omitempty"`
	Content   any             `json:"content,omitempty"`
}

type blockMessage struct {
	Role    string `json:"role"`
	Content []any  `json:"content"`
}

func (a anthropic) fields(req *Request) map[string]any {
	fields := a.sharedFields(req, "stop_sequences", func(tool Tool) map[string]any {
		return map[string]any{"name": tool.Name, "description": tool.Description, "input_schema": tool.Parameters}
	})
	fields["max_tokens"] = cmp.Or(a.MaxTokens, 8192)
	var messages []blockMessage
	var system []string
	for i := range req.Messages {
		m := &req.Messages[i]
		if m.Role == "system" {
			system = append(system, m.Content)
			fields["system"] = strings.Join(system, "\n\n")
			continue
		}
		role := "user"
		if m.Role == "assistant" {
			role = m.Role
		}
		// The results of one turn's calls must come in a single message.
		if last := len(messages) - 1; last >= 0 && messages[last].Role == role {
			messages[last].Content = append(messages[last].Content, a.blocks(m)...)
		} else {
			messages = append(messages, blockMessage{role, a.blocks(m)})
		}
	}
	fields["messages"] = messages
	return fields
}

// blocks never returns an empty list or a blank text, which the API refuses.
func (a anthropic) blocks(m *Message) []any {
	if m.Role == "tool" {
		result := block{Type: "tool_result", ToolUseID: validName(m.CallID), Content: m.Content}
		if len(m.Images) > 0 {
			result.Content = append([]any{block{Type: "text", Text: m.Content}}, imageBlocks(m.Images)...)
		}
		return []any{result}
	}
	var blocks []any
	// The calls differ if the turn was made with tools and is told without them, or the other way.
	if n := a.ownNative(m); n.Blocks != nil && n.Calls == len(m.Calls) {
		for _, raw := range n.Blocks {
			blocks = append(blocks, raw)
		}
		return blocks
	}
	if strings.TrimSpace(m.Content) != "" {
		blocks = append(blocks, block{Type: "text", Text: m.Content})
	}
	blocks = append(blocks, imageBlocks(m.Images)...)
	for _, call := range m.Calls {
		blocks = append(blocks, block{Type: "tool_use", ID: validName(call.ID), Name: validName(call.Name), Input: validArguments(call.Arguments)})
	}
	if blocks == nil {
		blocks = append(blocks, block{Type: "text", Text: "(empty)"})
	}
	return blocks
}

type blockReply struct {
	Model      string            `json:"model"`
	Content    []json.RawMessage `json:"content"`
	StopReason string            `json:"stop_reason"`
	Usage      struct {
		Input        int64 `json:"input_tokens"`
		CacheRead    int64 `json:"cache_read_input_tokens"`
		CacheWritten int64 `json:"cache_creation_input_tokens"`
		Output       int64 `json:"output_tokens"`
	} `json:"usage"`
}

func (a anthropic) parse(body []byte) (Reply, error) {
	var in blockReply
	if err := json.Unmarshal(body, &in); err != nil {
		return Reply{}, err
	}
	if in.Content == nil {
		return Reply{}, errNoMessage
	}
	if in.StopReason == "model_context_window_exceeded" {
		return Reply{}, ErrContextLimit
	}
	reply := Reply{
		FinishReason: in.StopReason, Model: in.Model,
		InputTokens: in.Usage.Input + in.Usage.CacheRead + in.Usage.CacheWritten, OutputTokens: in.Usage.Output,
	}
	var kept []json.RawMessage
	var signed bool
	for _, raw := range in.Content {
		var b block
		if err := json.Unmarshal(raw, &b); err != nil {
			return Reply{}, err
		}
		switch b.Type {
		case "text":
			reply.Content += b.Text
		case "thinking", "redacted_thinking":
			reply.Reasoning += b.Thinking
			signed = true
		case "tool_use":
			reply.Calls = append(reply.Calls, Call{b.ID, b.Name, string(b.Input)})
		}
		if b.Type != "text" || strings.TrimSpace(b.Text) != "" {
			kept = append(kept, raw)
		}
	}
	if signed {
		reply.Native = a.wrapNative(native{Blocks: kept, Calls: len(reply.Calls)})
	}
	return reply, nil
}
