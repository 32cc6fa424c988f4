package models

import (
	"encoding/json"
	"slices"
	"strings"
)

// messagesAPI is Anthropic's messages API.
type messagesAPI struct{ *Config }

// block is a piece of a message's content, of any of the types that we write but images.
type block struct {
	Type      string          `json:"type"`
	Text      string          `json:"text,omitempty"`
	ID        string          `json:"id,omitempty"`
	Name      string          `json:"name,omitempty"`
	Input     json.RawMessage `json:"input,omitempty"`
	ToolUseID string          `json:"tool_use_id,omitempty"`
	Content   any             `json:"content,omitempty"`
	Cache     json.RawMessage `json:"cache_control,omitempty"`
}

type blockMessage struct {
	Role    string `json:"role"`
	Content []any  `json:"content"`
}

func (a messagesAPI) fields(d *draft) map[string]any {
	settled := *d
	settled.Preferences = a.compatiblePreferences(d)
	fields := settled.sharedFields("stop_sequences")
	fields["max_tokens"] = settled.limit()
	if len(d.Tools) > 0 {
		tools := make([]any, len(d.Tools))
		for i, tool := range d.Tools {
			tools[i] = map[string]any{"name": tool.Name, "description": tool.Description, "input_schema": tool.Parameters}
		}
		fields["tools"] = tools
	}
	system, messages := blockMessages(d)
	if d.caches() {
		// The system prompt and the tools are shared by episodes. The last prompt is marked again, since the
		// server looks only 20 blocks back for it.
		markForCache(system)
		for i := len(messages) - 1; i >= max(0, len(messages)-3); i -= 2 {
			markForCache(messages[i].Content)
		}
	}
	if system != nil {
		fields["system"] = system
	}
	fields["messages"] = messages
	addMessagesPreferences(fields, &settled.Preferences)
	return fields
}

// caches reports whether we mark what to cache. A cache_control among the extra fields takes that over.
func (d *draft) caches() bool {
	_, theirs := d.config.Extra["cache_control"]
	return d.config.API == Anthropic && !d.config.NoCache && !theirs && !d.conceded["cache_control"]
}

// markForCache asks the server to cache the prompt up to the last of these blocks that is not an image.
func markForCache(blocks []any) {
	for i := range slices.Backward(blocks) {
		if b, ok := blocks[i].(block); ok {
			b.Cache = json.RawMessage(`{"type":"ephemeral"}`)
			blocks[i] = b
			return
		}
	}
}

func addMessagesPreferences(fields map[string]any, p *Preferences) {
	choice := map[string]any{"type": "auto"}
	switch {
	case p.ToolChoice == "required" && p.ToolName != "":
		choice["type"], choice["name"] = "tool", validName(p.ToolName)
	case p.ToolChoice == "required":
		choice["type"] = "any"
	case p.ToolChoice == "none":
		choice["type"] = "none"
	}
	if p.SerialCalls && p.ToolChoice != "none" {
		choice["disable_parallel_tool_use"] = true
	}
	if p.SerialCalls || p.ToolChoice != "" {
		fields["tool_choice"] = choice
	}
	if present(p.Thinking) {
		fields["thinking"] = p.Thinking
	}
	output := map[string]any{}
	if p.Effort != "" {
		output["effort"] = p.Effort
	}
	if present(p.Schema) {
		output["format"] = map[string]any{"type": "json_schema", "schema": p.Schema}
	}
	if len(output) > 0 {
		fields["output_config"] = output
	}
}

func blockMessages(d *draft) (system []any, messages []blockMessage) {
	for i := range d.Messages {
		m := &d.Messages[i]
		if m.Role == "system" {
			system = append(system, textBlocks(m.Content)...)
			continue
		}
		role := "user"
		if m.Role == "assistant" {
			role = m.Role
		}
		// The results of one turn's calls must come in a single message.
		if last := len(messages) - 1; last >= 0 && messages[last].Role == role {
			messages[last].Content = append(messages[last].Content, contentBlocks(m, native{})...)
		} else {
			messages = append(messages, blockMessage{role, contentBlocks(m, d.ownNative(m))})
		}
	}
	return system, messages
}

// textBlocks returns no block for a blank text, which the API refuses.
func textBlocks(text string) []any {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	return []any{block{Type: "text", Text: text}}
}

// contentBlocks never returns an empty list, which the API refuses.
func contentBlocks(m *Message, n native) (blocks []any) {
	if m.Role == "tool" {
		result := block{Type: "tool_result", ToolUseID: validName(m.CallID), Content: m.Content}
		if len(m.Images) > 0 {
			result.Content = append(textBlocks(m.Content), imageBlocks(m.Images)...)
		}
		return []any{result}
	}
	// The calls differ if the turn was made with tools and is told without them, or the other way.
	if n.Blocks != nil && n.Calls == len(m.Calls) {
		for _, raw := range n.Blocks {
			blocks = append(blocks, raw)
		}
		return blocks
	}
	blocks = append(textBlocks(m.Content), imageBlocks(m.Images)...)
	for _, call := range m.Calls {
		blocks = append(blocks, block{Type: "tool_use", ID: validName(call.ID), Name: validName(call.Name), Input: json.RawMessage(validArguments(call.Arguments))})
	}
	if blocks == nil {
		return textBlocks("(empty)")
	}
	return blocks
}
