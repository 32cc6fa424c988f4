package datasets

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise/reprise/internal/textfile"
)

// Message is a turn of a chat. Its Role is system, user or assistant.
type Message struct {
	Role    string `json:"role" enum:"system,user,assistant"`
	Content string `json:"content"`
}

// Conversation returns the task's Messages, and then its Prompt as the user's.
func (t *Task) Conversation() []Message {
	return append(slices.Clip(t.Messages), Message{"user", t.Prompt})
}

// Text returns the Conversation as one text, for whoever cannot take messages.
func (t *Task) Text() string {
	var parts []string
	for _, m := range t.Conversation() {
		parts = append(parts, m.Content)
	}
	return strings.Join(parts, "\n\n")
}

// prompt reads a field that is text or a list of chat messages. The last message that is not the
// assistant's becomes the task's Prompt, and those before it the Messages. What follows is kept from the policy.
func (f *Row) prompt(task *Task, name string) {
	if raw := f.Fields[name]; raw == nil || raw[0] != '[' {
		task.Prompt = f.required(name)
		return
	}
	messages, err := parseMessages(f.Fields[name])
	last := len(messages) - 1
	for ; last >= 0 && messages[last].Role == "assistant"; last-- {
		f.reply = messages[last].Content
	}
	if err == nil && last < 0 {
		err = errors.New("none is the user's")
	}
	if err != nil {
		f.fail(fmt.Errorf("the chat messages: %w", err))
		return
	}
	task.Prompt, task.Messages = messages[last].Content, nil
	if last > 0 {
		task.Messages = messages[:last]
	}
}

// parseMessages reads messages as OpenAI's API has them. It leaves out a blank one, unless it is the user's.
func parseMessages(list []byte) ([]Message, error) {
	var given []struct {
		Role    string
		Content json.RawMessage
		Calls   []json.RawMessage `json:"tool_calls"`
	}
	if json.Unmarshal(list, &given) != nil {
		return nil, errors.New(`each must be an object with a "role" and a "content"`)
	}
	var messages []Message
	for i, m := range given {
		role := strings.Replace(strings.ToLower(strings.TrimSpace(m.Role)), "developer", "system", 1)
		text, err := contentText(m.Content)
		switch blank := strings.TrimSpace(text) == ""; {
		case role != "system" && role != "user" && role != "assistant":
			return nil, fmt.Errorf("message %d has the role %.40q; a prompt may hold system, user and assistant messages", i+1, m.Role)
		case len(m.Calls) > 0:
			return nil, fmt.Errorf(`message %d has "tool_calls", which a prompt may not hold`, i+1)
		case err != nil:
			return nil, fmt.Errorf("message %d: %w", i+1, err)
		case blank && role == "user":
			return nil, fmt.Errorf("message %d has no content", i+1)
		case !blank:
			messages = append(messages, Message{role, text})
		}
	}
	return messages, nil
}

// contentText reads a message's content, which is text or a list of parts of text.
func contentText(content json.RawMessage) (text string, err error) {
	if content == nil || json.Unmarshal(content, &text) == nil {
		return text, nil
	}
	var parts []struct {
		Type string
		Text *string
	}
	if json.Unmarshal(content, &parts) != nil {
		return "", errors.New("its content must be text, or a list of parts of text")
	}
	var texts []string
	for _, part := range parts {
		if part.Text == nil || part.Type != "" && !strings.HasSuffix(part.Type, "text") {
			return "", fmt.Errorf("it has a part of type %.40q, and only text can be sent", part.Type)
		}
		texts = append(texts, *part.Text)
	}
	return strings.Join(texts, "\n"), nil
}

// promptFromMessages lets a row's "messages" stand for the prompt that it lacks, and reports whether they now do.
func (f *Row) promptFromMessages() bool {
	list := f.Unwrapped("messages")
	if f.has("prompt") || !json.Valid(list) || list[0] != '[' {
		return false
	}
	f.Fields["prompt"] = list
	return true
}

// systemColumn puts a row's own field for the system message before a conversation that has none.
func (f *Row) systemColumn(task *Task) {
	if slices.ContainsFunc(task.Messages, func(m Message) bool { return m.Role == "system" }) {
		return
	}
	var names []string
	for name := range f.Fields {
		if slices.Contains(systemNames, textfile.ColumnName(name, systemNames)) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	for _, name := range slices.Backward(names) { // "system_prompt" is surer than "system".
		// A value that is not text is some other thing of that name.
		if text, _ := contentText(f.Fields[name]); strings.TrimSpace(text) != "" {
			task.Messages = slices.Insert(task.Messages, 0, Message{"system", text})
			return
		}
	}
}

var systemNames = []string{"system_prompt", "system_message", "system"}
