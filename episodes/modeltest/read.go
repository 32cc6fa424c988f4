package modeltest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
)

var name = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`)

// check applies the rules that every API has for a conversation, and counts its turns.
func (r *Request) check() error {
	if len(r.Messages) == 0 || r.Messages[len(r.Messages)-1].Role == "assistant" {
		return errors.New("the conversation must end with a message from the user or a tool")
	}
	seen, waiting := map[string]bool{}, map[string]bool{}
	for i, m := range r.Messages {
		if m.Role == "tool" && waiting[m.CallID] {
			delete(waiting, m.CallID)
			continue
		}
		if m.Role == "tool" || len(waiting) > 0 {
			return fmt.Errorf("message %d: calls and results do not pair up", i)
		}
		if m.Role == "assistant" {
			r.Turn++
		}
		for _, call := range m.Calls {
			var arguments map[string]any
			if json.Unmarshal([]byte(call.Arguments), &arguments) != nil || arguments == nil {
				return fmt.Errorf("message %d: a call's arguments are not a JSON object", i)
			}
			if call.ID == "" || seen[call.ID] || !name.MatchString(call.Name) {
				return fmt.Errorf("message %d: a call needs a valid name and an id of its own", i)
			}
			seen[call.ID], waiting[call.ID] = true, true
		}
	}
	if len(waiting) > 0 {
		return errors.New("a call has no result")
	}
	return nil
}

// optional decodes a field if the request has it.
func (r *Request) optional(field string, into any) error {
	if r.Fields[field] == nil {
		return nil
	}
	return json.Unmarshal(r.Fields[field], into)
}

func (r *Request) addSystem(text string) {
	if r.System != "" {
		r.System += "\n\n"
	}
	r.System += text
}

func readChat(r *Request, _ http.Header) error {
	r.API = "openai"
	var tools []struct{ Function struct{ Name string } }
	var messages []struct {
		Role             string
		Content          content
		Reasoning        string
		ReasoningContent string `json:"reasoning_content"`
		CallID           string `json:"tool_call_id"`
		Calls            []struct {
			ID       string
			Function struct{ Name, Arguments string }
		} `json:"tool_calls"`
	}
	if err := errors.Join(r.optional("tools", &tools), r.optional("messages", &messages)); err != nil {
		return err
	}
	for _, tool := range tools {
		r.Tools = append(r.Tools, tool.Function.Name)
	}
	for _, m := range messages {
		if m.Role == "system" || m.Role == "developer" {
			r.addSystem(m.Content.text)
			continue
		}
		message := Message{Role: m.Role, Content: m.Content.text, Reasoning: cmp.Or(m.Reasoning, m.ReasoningContent), Images: m.Content.images, CallID: m.CallID}
		if m.Role != "user" && message.Images != nil {
			return errors.New("only a user's message may have parts that are not text")
		}
		for _, call := range m.Calls {
			message.Calls = append(message.Calls, Call{call.ID, call.Function.Name, call.Function.Arguments})
		}
		r.Messages = append(r.Messages, message)
	}
	return nil
}

type contentBlock struct {
	Type, Text, ID, Name string
	Content              content
	ImageURL             imageURL `json:"image_url"`
	Source               struct {
		Data      string
		MediaType string `json:"media_type"`
	}
	Thinking, Signature string
	Input               json.RawMessage
	CallID              string `json:"tool_use_id"`
}

// imageURL is a string in the Responses API, and an object in chat completions.
type imageURL struct{ URL string }

func (u *imageURL) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &u.URL)
	}
	return json.Unmarshal(data, (*struct{ URL string })(u))
}

// image returns the data URL of an image in any API's form, or "".
func (b *contentBlock) image() string {
	if b.Type == "image" {
		return "data:" + b.Source.MediaType + ";base64," + b.Source.Data
	}
	return b.ImageURL.URL
}

// content is a string, or a list of texts and images.
type content struct {
	text   string
	images []string
}

func (c *content) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, &c.text)
	}
	var parts []contentBlock
	err := json.Unmarshal(data, &parts)
	for _, part := range parts {
		if c.text += part.Text; part.image() != "" {
			c.images = append(c.images, part.image())
		}
	}
	return err
}

// blocks is the content of an Anthropic message, in which a string stands for one block of text.
type blocks []contentBlock

func (b *blocks) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		return json.Unmarshal(data, (*[]contentBlock)(b))
	}
	*b = blocks{{Type: "text"}}
	return json.Unmarshal(data, &(*b)[0].Text)
}

func readMessages(r *Request, header http.Header) error {
	r.API = "anthropic"
	if header.Get("Anthropic-Version") == "" || r.Fields["max_tokens"] == nil || r.Fields["seed"] != nil {
		return errors.New("anthropic-version and max_tokens are required, and there is no seed")
	}
	var tools []struct{ Name string }
	var messages []struct {
		Role    string
		Content blocks
	}
	var system content
	if err := errors.Join(r.optional("tools", &tools), r.optional("messages", &messages), r.optional("system", &system)); err != nil {
		return err
	}
	r.System = system.text
	for _, tool := range tools {
		r.Tools = append(r.Tools, tool.Name)
	}
	for i, m := range messages {
		if len(m.Content) == 0 || i > 0 && messages[i-1].Role == m.Role {
			return fmt.Errorf("message %d is empty or out of turn", i)
		}
		if err := r.addBlocks(m.Role, m.Content); err != nil {
			return fmt.Errorf("message %d: %w", i, err)
		}
	}
	return nil
}

func (r *Request) addBlocks(role string, list blocks) error {
	message := Message{Role: role}
	for _, b := range list {
		switch {
		case b.Type == "text" && strings.TrimSpace(b.Text) != "":
			message.Content += b.Text
		case b.Type == "image":
			message.Images = append(message.Images, b.image())
		case b.Type == "thinking" && b.Signature == sign(r.Model, b.Thinking):
			message.Reasoning += b.Thinking
		case b.Type == "tool_use" && name.MatchString(b.ID):
			message.Calls = append(message.Calls, Call{b.ID, b.Name, string(b.Input)})
		case b.Type == "tool_result":
			r.Messages = append(r.Messages, Message{Role: "tool", Content: b.Content.text, Images: b.Content.images, CallID: b.CallID})
		default:
			return fmt.Errorf("invalid block of type %q", b.Type)
		}
	}
	if role == "assistant" || message.Content != "" || message.Images != nil {
		r.Messages = append(r.Messages, message)
	}
	return nil
}
