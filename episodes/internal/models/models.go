// Package models is a client of the OpenAI chat completions API and the Anthropic messages API.
package models

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"time"
)

// The APIs that a Client speaks.
const (
	OpenAI    = "openai"
	Anthropic = "anthropic"
)

var (
	// ErrRefused says that the key, the model's name or the address is wrong.
	ErrRefused = errors.New("the model's server refused the request")
	// ErrContextLimit says that the conversation does not fit the model.
	ErrContextLimit = errors.New("the model's context is full")
	// ErrMaxTokens says that the server has no room for a reply of the length that the run asks for. The
	// setting is at fault and not the model, so it is never ErrContextLimit.
	ErrMaxTokens = errors.New("the model cannot give a reply that long; lower --max-tokens")
)

// Config says which model to ask, and how. A zero value means the default.
type Config struct {
	API, Model, BaseURL, Key string

	Temperature, TopP *float64
	MaxTokens         int
	Stop              []string
	// Extra fields replace the request's own; a nil value removes one.
	Extra map[string]any

	MaxRequests int
	// RetryTime counts from a request's first failure. If it is negative nothing is retried.
	RetryTime      time.Duration
	RequestTimeout time.Duration
}

// Request is a conversation to continue.
type Request struct {
	Messages []Message
	Tools    []Tool
	Seed     *int64
	// Tokens asks for token ids and log-probabilities, where the server has them.
	Tokens bool
	// Preferences are an installed agent's. The Config's own values replace them.
	Preferences Preferences
}

// Preferences are what an agent asks for beside its conversation. Each is sent where the server's API has a
// field for it, and is left out if the server refuses it. A zero value asks for nothing.
type Preferences struct {
	MaxTokens         int
	Temperature, TopP *float64
	Stop              []string
	// ToolChoice is "none" or "required". With "required", ToolName may name the tool.
	ToolChoice, ToolName string
	// SerialCalls asks for at most one call in a reply.
	SerialCalls bool
	// Schema is the JSON Schema that the reply's text is to follow.
	Schema json.RawMessage
	// Effort is how hard to reason, such as "high", and Verbosity how much to write.
	Effort, Verbosity string
	// Thinking is the field of that name in Anthropic's API, and goes to no other.
	Thinking json.RawMessage
}

// Message is one message of a conversation. Its Role is system, user, assistant or tool.
type Message struct {
	Role, Content string

	// Reasoning, Calls and Native are those of an assistant's Reply. Native is ignored unless the
	// same model made it.
	Reasoning string
	Calls     []Call
	Native    json.RawMessage

	// CallID names the call that a tool's message answers.
	CallID string
	// Images are data URLs, which follow the Content of a user's or a tool's message.
	Images []string
}

// Call is a model's use of a tool, as the model wrote it: any part may be malformed.
type Call struct {
	ID, Name, Arguments string
}

// Tool describes a tool to the model. Parameters is a JSON Schema.
type Tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters"`
	// Format is set for a custom tool of the Responses API, which takes free text. It is that API's field. The
	// tool's Parameters and every Call of it still have the form {"input": TEXT}, which other APIs are sent.
	Format json.RawMessage `json:"-"`
}

// Reply is a model's answer.
type Reply struct {
	Message
	FinishReason string
	// Model is the name that the server gave.
	Model   string
	Retries int
	// Waited is the time that went on those, and on waiting for a slot.
	Waited time.Duration

	// Ending says what FinishReason means, whatever the API.
	Ending Ending

	// InputTokens includes CachedTokens and CacheWriteTokens, and OutputTokens includes ReasoningTokens.
	InputTokens, CachedTokens, CacheWriteTokens int64
	OutputTokens, ReasoningTokens               int64
	PromptTokenIDs, CompletionTokenIDs          []int32
	Logprobs                                    []float64
}

// Ending is why a reply ended.
type Ending string

// The values of Ending. Those that are not empty are also stop reasons of an episode.
const (
	Finished Ending = ""
	// Length is for a reply that was cut at the token limit.
	Length Ending = "length"
	// Refusal is for one that the model or the provider's filter declined to give.
	Refusal Ending = "refusal"
)

// native is what a server wants back with the message that it came with.
type native struct {
	API   string `json:"api"`
	Model string `json:"model"`
	// Blocks is the whole content of an Anthropic message that has signed reasoning. Calls counts the
	// tool calls in it.
	Blocks []json.RawMessage `json:"blocks,omitempty"`
	Calls  int               `json:"calls,omitempty"`
	// ReasoningField is the field in which an OpenAI-style server put the reasoning.
	ReasoningField string `json:"reasoning_field,omitempty"`
	// Details and CallExtras are its reasoning_details, and the extra_content of each call.
	Details    json.RawMessage   `json:"details,omitempty"`
	CallExtras []json.RawMessage `json:"call_extras,omitempty"`
}

func (c *Config) ownNative(m *Message) native {
	var n native
	if m.Native == nil || json.Unmarshal(m.Native, &n) != nil || n.API != c.API || n.Model != c.Model {
		return native{}
	}
	return n
}

func (c *Config) wrapNative(n native) json.RawMessage {
	n.API, n.Model = c.API, c.Model
	data, _ := json.Marshal(n) // Its raw parts have just been parsed.
	return data
}

// sharedFields returns the fields that both APIs have. They differ in the name of the stop sequences,
// and in how a tool is described.
func (c *Config) sharedFields(req *Request, stopField string, describe func(Tool) map[string]any) map[string]any {
	fields := map[string]any{"model": c.Model}
	if c.Temperature != nil {
		fields["temperature"] = *c.Temperature
	}
	if c.TopP != nil {
		fields["top_p"] = *c.TopP
	}
	if len(c.Stop) > 0 {
		fields[stopField] = c.Stop
	}
	if len(req.Tools) > 0 {
		tools := make([]map[string]any, len(req.Tools))
		for i, tool := range req.Tools {
			tools[i] = describe(tool)
		}
		fields["tools"] = tools
	}
	return fields
}

var notInName = regexp.MustCompile(`[^a-zA-Z0-9_-]`)

// validName makes a tool's name or a call's id one that servers take back.
func validName(name string) string {
	if name == "" {
		return "unnamed"
	}
	name = notInName.ReplaceAllLiteralString(name, "_")
	return name[:min(len(name), 64)]
}

// validArguments returns a JSON object, since servers parse the arguments of past calls and refuse
// the whole request for one that is not. The model still sees what it wrote.
func validArguments(arguments string) json.RawMessage {
	text := bytes.TrimSpace([]byte(arguments))
	if bytes.HasPrefix(text, []byte("{")) && json.Valid(text) {
		return text
	}
	wrapped, _ := json.Marshal(map[string]string{"malformed_arguments": arguments})
	return wrapped
}
