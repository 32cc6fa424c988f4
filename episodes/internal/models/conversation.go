package models

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
)

// What stands in for a message that servers require and a conversation lacks.
const (
	missingPrompt = "Go on."
	missingResult = "[no result]"
)

// validConversation returns messages in the order that every server and chat template takes: a system message, and
// then the user and the assistant in turns, starting and ending with the user, with each call followed by its result.
// With keepSystem, system messages stay as and where they are. It returns a valid conversation unchanged.
func validConversation(messages []Message, keepSystem bool) []Message {
	b := conversationBuilder{messages: make([]Message, 0, len(messages)+1), keepSystem: keepSystem, ids: map[string]bool{}}
	for len(messages) > 0 {
		if messages[0].Role != "assistant" {
			b.add(messages[0])
			messages = messages[1:]
			continue
		}
		said := messages[0]
		messages = messages[1:]
		for len(messages) > 0 && messages[0].Role == "assistant" && said.Native == nil && messages[0].Native == nil {
			said.Content, said.Calls = joinText(said.Content, messages[0].Content), slices.Concat(said.Calls, messages[0].Calls)
			messages = messages[1:]
		}
		end := slices.IndexFunc(messages, func(m Message) bool { return m.Role == "assistant" })
		if end < 0 {
			end = len(messages)
		}
		b.addTurn(said, messages[:end])
		messages = messages[end:]
	}
	b.prompt()
	return b.messages
}

type conversationBuilder struct {
	messages   []Message
	keepSystem bool
	// started is set after the first message that is not the system's, and prompted while the assistant may speak next.
	started, prompted bool
	// ids holds the calls' ids so far, in the form of validName.
	ids map[string]bool
}

// add appends a message that is neither the assistant's nor a result in its place.
func (b *conversationBuilder) add(m Message) {
	if m.Role == "tool" {
		m.Content = "The result of an earlier tool call:\n" + m.Content
	}
	if m.Role != "system" || len(m.Images) > 0 || b.started && !b.keepSystem {
		m.Role, m.CallID, b.started, b.prompted = "user", "", true, true
	}
	last := len(b.messages) - 1
	if last < 0 || b.messages[last].Role != m.Role || m.Role == "system" && b.keepSystem {
		b.messages = append(b.messages, m)
		return
	}
	previous := &b.messages[last]
	previous.Content, previous.Images = joinText(previous.Content, m.Content), slices.Concat(previous.Images, m.Images)
}

func (b *conversationBuilder) prompt() {
	if !b.prompted {
		b.add(Message{Role: "user", Content: missingPrompt})
	}
}

// addTurn appends an assistant's message, then a result for each of its calls, and then the rest of what follows it.
func (b *conversationBuilder) addTurn(said Message, following []Message) {
	b.prompt()
	said.Calls, said.Images, following = slices.Clone(said.Calls), nil, slices.Clone(following)
	at := len(b.messages)
	b.messages = append(b.messages, said)
	for i, call := range said.Calls {
		result := Message{Role: "tool", Content: missingResult}
		if found := slices.IndexFunc(following, func(m Message) bool { return m.Role == "tool" && m.CallID == call.ID }); found >= 0 {
			result = following[found]
			following = slices.Delete(following, found, found+1)
		}
		for n := 0; call.ID == "" || b.ids[validName(call.ID)]; n++ {
			call.ID = fmt.Sprintf("call_%d_%d", len(b.messages), n)
			b.messages[at].Native = nil // It may name the call by its old id.
		}
		b.ids[validName(call.ID)], said.Calls[i].ID, result.CallID = true, call.ID, call.ID
		b.messages = append(b.messages, result)
	}
	b.prompted = len(said.Calls) > 0
	for _, m := range following {
		b.add(m)
	}
}

func joinText(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return a + "\n\n" + b
}

// validTools returns tools with distinct names that servers take, and a map from each such name to the tool's own.
func validTools(tools []Tool) (valid []Tool, names map[string]string) {
	names = make(map[string]string, len(tools))
	for _, tool := range tools {
		name := validName(tool.Name)
		if _, taken := names[name]; taken {
			continue
		}
		names[name], tool.Name = tool.Name, name
		if !present(tool.Parameters) {
			tool.Parameters = json.RawMessage(`{"type":"object","properties":{}}`)
		}
		valid = append(valid, tool)
	}
	return valid, names
}

// validName makes a tool's name or a call's id one that servers take back.
func validName(name string) string {
	const longest = 64
	if name == "" {
		return "unnamed"
	}
	valid := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '-' {
			return r
		}
		return '_'
	}, name)
	if len(valid) > longest { // Long names often differ only at their ends.
		return fmt.Sprintf("%s%08x", valid[:longest-8], crc32.ChecksumIEEE([]byte(name)))
	}
	return valid
}

func isObject(text string) bool {
	return strings.HasPrefix(strings.TrimSpace(text), "{") && json.Valid([]byte(text))
}

// validArguments returns a JSON object, since servers parse the arguments of past calls and refuse
// the whole request for one that is not. The model still sees what it wrote.
func validArguments(arguments string) string {
	if isObject(arguments) {
		return arguments
	}
	wrapped, _ := marshal(map[string]string{"malformed_arguments": arguments})
	return string(wrapped)
}
