package policy

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/reprise/reprise/episodes/internal/models"
	"github.com/reprise/reprise/internal/redact"
	"github.com/reprise/reprise/internal/secret"
)

// Options are the settings of a model policy. Of the others only exec uses one, RequestTimeout. A
// zero value means the default. They never hold a key, so they are safe to store.
type Options struct {
	// BaseURL is the server's address, such as http://localhost:8000/v1.
	BaseURL string `json:"base_url,omitempty"`
	// KeyEnv names the environment variable that holds the key. Without it the provider's own server
	// gets OPENAI_API_KEY or ANTHROPIC_API_KEY, and any other server gets no key.
	KeyEnv string `json:"key_env,omitempty"`
	// NoKey sends no key, whatever the environment holds.
	NoKey bool `json:"no_key,omitempty"`

	// API is "chat" or "responses", for an openai: policy. The default is responses for OpenAI's own server.
	API string `json:"api,omitempty"`
	// Stream is "always" or "never". The default is to stream from the providers' own servers.
	Stream string `json:"stream,omitempty"`

	Temperature *float64 `json:"temperature,omitempty"`
	TopP        *float64 `json:"top_p,omitempty"`
	// MaxTokens limits one reply.
	MaxTokens int      `json:"max_tokens,omitempty"`
	Stop      []string `json:"stop,omitempty"`
	// Extra holds more fields for each request. They replace ours, and a nil value removes one.
	Extra map[string]any `json:"extra,omitempty"`

	// SystemPrompt replaces the task's own system message, or the default for its kind.
	SystemPrompt string `json:"system_prompt,omitempty"`
	// PromptTemplate makes the user message that asks the task. {{prompt}} stands for the task's prompt, and any
	// other {{name}} for that field of the dataset's row.
	PromptTemplate string `json:"prompt_template,omitempty"`
	// Tools is "native" (the default) for tool calls, or "fenced" for commands in fenced blocks.
	Tools string `json:"tools,omitempty"`

	// MaxRequests caps the requests in flight, 512 by default.
	MaxRequests int `json:"max_requests,omitempty"`
	// RetryTime is how long a failing request is retried: two minutes by default, never if negative.
	RetryTime time.Duration `json:"retry_time,omitempty"`
	// RequestTimeout limits one request, ten minutes by default.
	RequestTimeout time.Duration `json:"request_timeout,omitempty"`
}

// KeyVariable returns the name of the variable whose value the policy sends as its key, or "" if
// it sends none.
func (o Options) KeyVariable(spec string) string {
	if !IsModel(spec) || o.NoKey {
		return ""
	}
	api, _, _ := strings.Cut(spec, ":")
	if o.KeyEnv != "" || !providers[api].runs(o.baseURL(api)) {
		return o.KeyEnv
	}
	return providers[api].keyVariable
}

func (o Options) baseURL(api string) string {
	return cmp.Or(o.BaseURL, os.Getenv(providers[api].urlVariable), "https://"+providers[api].host)
}

// clientConfig returns all of a model's configuration but its key.
func (o Options) clientConfig(spec string) (models.Config, error) {
	api, name, _ := strings.Cut(spec, ":")
	config := models.Config{
		API: api, Model: name, BaseURL: o.baseURL(api), FirstParty: providers[api].runs(o.baseURL(api)),
		Temperature: o.Temperature, TopP: o.TopP, MaxTokens: o.MaxTokens, Stop: o.Stop, Extra: o.Extra,
		MaxRequests: o.MaxRequests, RetryTime: o.RetryTime, RequestTimeout: o.RequestTimeout,
	}
	if o.Stream != "" {
		config.Stream = new(o.Stream == "always")
	}
	if stream, set := o.Extra["stream"]; set && config.Stream != nil && *config.Stream != (stream == true) {
		return config, fmt.Errorf("stream is %s, and the extra fields say otherwise: remove one", o.Stream)
	}
	if api != models.OpenAI {
		return config, nil
	}
	// OpenAI's newer models refuse tools on chat completions, but only that API has stop sequences.
	path := strings.TrimRight(config.BaseURL, "/")
	suits := config.FirstParty && len(o.Stop) == 0 && !strings.HasSuffix(path, "/chat/completions") || strings.HasSuffix(path, "/responses")
	if o.API == "responses" || o.API == "" && suits {
		config.API = models.Responses
	}
	return config, nil
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func (o Options) check() error {
	unset := os.Getenv(o.KeyEnv) == "" && secret.FileOf(o.KeyEnv) == nil
	switch {
	case o.KeyEnv != "" && !variableName.MatchString(o.KeyEnv), unset && redact.WithoutGenerated(o.KeyEnv) != o.KeyEnv:
		// It is not quoted, since it may be the key itself.
		return errors.New("key_env must be the name of a variable, not the key")
	case o.KeyEnv != "" && o.NoKey:
		return errors.New("key_env and no_key cannot both be set")
	case o.Tools != "" && o.Tools != "native" && o.Tools != "fenced":
		return fmt.Errorf("tools is %q: use native or fenced", o.Tools)
	case o.API != "" && o.API != "chat" && o.API != "responses":
		return fmt.Errorf("api is %q: use chat or responses", o.API)
	case o.Stream != "" && o.Stream != "always" && o.Stream != "never":
		return fmt.Errorf("stream is %q: use always or never", o.Stream)
	case o.Temperature != nil && !(*o.Temperature >= 0 && *o.Temperature <= 100):
		return fmt.Errorf("temperature is %v: use a number from 0 to 100", *o.Temperature)
	case o.TopP != nil && !(*o.TopP >= 0 && *o.TopP <= 1):
		return fmt.Errorf("top_p is %v: use a number from 0 to 1", *o.TopP)
	case o.MaxTokens < 0, o.MaxRequests < 0, o.RequestTimeout < 0:
		return errors.New("max_tokens, max_requests and request_timeout cannot be negative")
	case o.PromptTemplate != "" && !placeholder.MatchString(o.PromptTemplate):
		return errors.New("prompt_template is the same for every task: put {{prompt}} in it")
	}
	return nil
}
