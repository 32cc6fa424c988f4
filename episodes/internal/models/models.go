// Package models is a client of OpenAI's chat completions and Responses APIs, and of Anthropic's messages API.
package models

import (
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/reprise/reprise/internal/secret"
)

// The APIs that a Client speaks.
const (
	// OpenAI is chat completions.
	OpenAI    = "openai"
	Responses = "responses"
	Anthropic = "anthropic"
)

var (
	// ErrRefused says that the key, the model's name or the address is wrong.
	ErrRefused = errors.New("the model's server refused the request")
	// ErrNoCredit says that the account cannot pay for any request.
	ErrNoCredit = errors.New("the account has no credit or quota left")
	// ErrSetting says that the server refuses one of the Config's values, or tools as such.
	ErrSetting = errors.New("the model's server refused a setting")
	// ErrContextLimit says that the conversation does not fit the model.
	ErrContextLimit = errors.New("the model's context is full")
	// ErrMaxTokens says that the server has no room for a reply of the length that the run asks for. The
	// setting is at fault and not the model, so it is never ErrContextLimit.
	ErrMaxTokens = errors.New("the model cannot give a reply that long; lower --max-tokens")
)

// Config says which model to ask, and how. A zero value means the default.
type Config struct {
	API, Model, BaseURL, Key string
	// KeyFile, if set, is where Key came from. Each request has the key that is there at the time.
	KeyFile *secret.File
	// FirstParty says that the server is that of the API's maker. It is sent no field that only other servers
	// know, and its replies are streamed by default.
	FirstParty bool
	// Stream says whether to ask for streams. A "stream" in Extra replaces it.
	Stream *bool
	// NoCache does not ask Anthropic to cache prompts, which costs more for a prompt that is sent only once.
	NoCache bool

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

// Request is a conversation to continue. Its messages may be in any order: the Client makes them valid for the server.
type Request struct {
	Messages []Message
	Tools    []Tool
	Seed     *int64
	// Tokens asks for token ids and log-probabilities, where the server has them.
	Tokens bool
	// Preferences are an installed agent's. The Config's own values replace them.
	Preferences Preferences
	// Opening says that the policy wrote no part of the request, so that it cannot be to blame for a fault.
	Opening bool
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

	// Ending says what FinishReason means, whatever the API. Unless it is Finished the reply has no Calls, since
	// they may not be what the model meant.
	Ending Ending

	// InputTokens includes CachedTokens and CacheWriteTokens, and OutputTokens includes ReasoningTokens.
	InputTokens, CachedTokens, CacheWriteTokens int64
	OutputTokens, ReasoningTokens               int64
	PromptTokenIDs, CompletionTokenIDs          []int32
	Logprobs                                    []float64
	// Lost is what the requests that gave no usable reply were charged. It is not part of the counts above.
	Lost Usage

	// fingerprint is the server's system_fingerprint.
	fingerprint string
}

// Usage counts tokens. Input includes Cached and CacheWrite, and Output includes Reasoning.
type Usage struct {
	Input      int64 `json:"input,omitempty"`
	Cached     int64 `json:"cached,omitempty"`
	CacheWrite int64 `json:"cache_write,omitempty"`
	Output     int64 `json:"output,omitempty"`
	Reasoning  int64 `json:"reasoning,omitempty"`
}

// Plus returns the sum of two counts.
func (u Usage) Plus(v Usage) Usage {
	return Usage{u.Input + v.Input, u.Cached + v.Cached, u.CacheWrite + v.CacheWrite, u.Output + v.Output, u.Reasoning + v.Reasoning}
}

func (r *Reply) usage() Usage {
	return Usage{r.InputTokens, r.CachedTokens, r.CacheWriteTokens, r.OutputTokens, r.ReasoningTokens}
}

// setUsage keeps the parts within their totals, which some servers report without them.
func (r *Reply) setUsage(u Usage) {
	r.CachedTokens, r.CacheWriteTokens, r.ReasoningTokens = max(0, u.Cached), max(0, u.CacheWrite), max(0, u.Reasoning)
	r.InputTokens, r.OutputTokens = max(0, u.Input), max(0, u.Output)
	if parts := r.CachedTokens + r.CacheWriteTokens; parts > r.InputTokens {
		r.InputTokens += parts
	}
	if r.ReasoningTokens > r.OutputTokens {
		r.OutputTokens += r.ReasoningTokens
	}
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

// EndingOf returns what any API's finish reason means.
func EndingOf(finishReason string) Ending {
	switch strings.ToLower(finishReason) {
	case "length", "max_tokens", "max_output_tokens", "max_messages", "model_length", "model_context_window_exceeded":
		return Length
	case "refusal", "content_filter", "safety", "recitation", "prohibited_content", "sensitive":
		return Refusal
	}
	return Finished
}
