package policy

import "time"

// Options are the settings of a model policy; other policies ignore them. A zero value means the
// default. They never hold a key, so they are safe to store.
type Options struct {
	// BaseURL is the server's address, such as http://localhost:8000/v1.
	BaseURL string `json:"base_url,omitempty" yaml:"base_url,omitempty"`
	// KeyEnv names the variable that holds the key: OPENAI_API_KEY or ANTHROPIC_API_KEY by default.
	KeyEnv string `json:"key_env,omitempty" yaml:"key_env,omitempty"`
	// NoKey sends no key, whatever the environment holds.
	NoKey bool `json:"no_key,omitempty" yaml:"no_key,omitempty"`

	Temperature *float64 `json:"temperature,omitempty" yaml:"temperature,omitempty"`
	TopP        *float64 `json:"top_p,omitempty" yaml:"top_p,omitempty"`
	// MaxTokens limits one reply.
	MaxTokens int      `json:"max_tokens,omitempty" yaml:"max_tokens,omitempty"`
	Stop      []string `json:"stop,omitempty" yaml:"stop,omitempty"`
	// Extra holds more fields for each request. They replace ours, and a nil value removes one.
	Extra map[string]any `json:"extra,omitempty" yaml:"extra,omitempty"`

	// SystemPrompt replaces the default for the kind of task.
	SystemPrompt string `json:"system_prompt,omitempty" yaml:"system_prompt,omitempty"`
	// PromptTemplate makes the first user message. {{prompt}} stands for the task's prompt, and any
	// other {{name}} for that field of the dataset's row.
	PromptTemplate string `json:"prompt_template,omitempty" yaml:"prompt_template,omitempty"`
	// Tools is "native" (the default) for tool calls, or "fenced" for commands in fenced blocks.
	Tools string `json:"tools,omitempty" yaml:"tools,omitempty"`

	// MaxRequests caps the requests in flight, 512 by default.
	MaxRequests int `json:"max_requests,omitempty" yaml:"max_requests,omitempty"`
	// RetryTime is how long a failing request is retried: two minutes by default, never if negative.
	RetryTime time.Duration `json:"retry_time,omitempty" yaml:"retry_time,omitempty"`
	// RequestTimeout limits one request, ten minutes by default.
	RequestTimeout time.Duration `json:"request_timeout,omitempty" yaml:"request_timeout,omitempty"`
}
