// Package policy holds the things that act in an episode: references, samples, models and programs.
package policy

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes/internal/models"
)

// The tools that an episode carries out. Their arguments are JSON objects.
const (
	// Bash takes {"command"}.
	Bash = "bash"
	// ReadFile takes {"path"}.
	ReadFile = "read_file"
	// WriteFile takes {"path", "content"}.
	WriteFile = "write_file"
	// Solve takes {}, and runs the task's reference solution. Only the oracle may call it.
	Solve = "solve"
	// UnknownSolve is what another policy's call of Solve becomes. No tool has that name.
	UnknownSolve = "unknown_solve"
)

var (
	// ErrFatal marks a fault that no other episode can get past either, such as a wrong key.
	ErrFatal = errors.New("the run cannot go on")
	// ErrContextLimit says that the conversation no longer fits the model.
	ErrContextLimit = errors.New("the conversation is longer than the model's context")
	// ErrGaveUp marks a failure that is the policy's own, such as an agent program that crashed.
	ErrGaveUp = errors.New("the policy failed")
	// ErrNoMoreTurns says that the policy has nothing to add to its last reply, which a user has answered.
	ErrNoMoreTurns = errors.New("the policy has no more turns")
)

// Policy makes an Actor for each episode. It is safe for concurrent use.
type Policy interface {
	Start(ctx context.Context, brief Brief) (Actor, error)
}

// Brief tells a policy which episode it is in.
type Brief struct {
	EpisodeID string
	Task      *datasets.Task
	// Prompt is the task's prompt, with what its graders ask of the form of the answer.
	Prompt string
	// Tools are those that the policy may call.
	Tools []Tool
	// HasUser says that a simulated user may answer a reply. Otherwise the first reply ends the episode.
	HasUser bool
	Attempt int
	Seed    int64
	// Inherited is how many turns a branched episode takes over from its parent. They come first in
	// the past. Turns that the episode made itself before it was resumed do not count.
	Inherited int
}

// Tool is a tool as a policy is told of it.
type Tool struct {
	Name, Description string
	// Parameters are all required strings. An MCP server's tool has its Schema in their place.
	Parameters []string
	Schema     json.RawMessage
}

// Definition is a Tool as the providers' APIs describe a function.
type Definition struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters"`
}

// Definitions gives each tool with the JSON Schema of its arguments.
func Definitions(tools []Tool) []Definition {
	definitions := make([]Definition, len(tools))
	for i, tool := range tools {
		definitions[i] = Definition{tool.Name, tool.Description, tool.Schema}
		if tool.Schema == nil {
			definitions[i].Parameters = textParameters(tool.Parameters)
		}
	}
	return definitions
}

// ShellTools are the tools of a task that gives its policy a sandbox to work in.
var ShellTools = []Tool{
	{Name: Bash, Description: "Run a command in the shell, and get its output.", Parameters: []string{"command"}},
	{Name: ReadFile, Description: "Get the text of a file. A relative path ignores any cd in the shell.", Parameters: []string{"path"}},
	{Name: WriteFile, Description: "Create a file, or replace all that it holds. A relative path ignores any cd in the shell.", Parameters: []string{"path", "content"}},
}

// Actor chooses the turns of one episode.
type Actor interface {
	// Next returns the turn that follows past, in which every call has its Result. In a resumed or
	// branched episode, past begins with turns that this Actor did not make. Errors other than ErrContextLimit,
	// ErrGaveUp and ErrNoMoreTurns are the harness's. Beside an error, the Turn has only Lost.
	Next(ctx context.Context, past []Turn) (Turn, error)
	Close() error
}

// Turn is one reply of a policy. A turn without calls ends the episode, unless a user answers it, and
// its Message is the answer. Turns are stored in the journal as JSON.
type Turn struct {
	// Prompt is a JSON array of the chat messages that the policy had not been sent before.
	Prompt       json.RawMessage `json:"prompt,omitempty"`
	Message      string          `json:"message,omitempty"`
	Reasoning    string          `json:"reasoning,omitempty"`
	FinishReason string          `json:"finish_reason,omitempty"`
	Calls        []Call          `json:"calls,omitempty"`
	// Last ends the episode after this turn: no reply follows its Calls, and none the user's answer.
	Last bool `json:"last,omitempty"`
	// User is what the user said to a turn without calls. The episode then goes on.
	User string `json:"user,omitempty"`
	// Model is the model's name as its server gave it. Version is the same, unless a trainer has labelled the turn.
	Model   string `json:"model,omitempty"`
	Version string `json:"version,omitempty"`
	// Retries counts the requests that failed before this reply.
	Retries int `json:"retries,omitempty"`
	// Waited is the time that went on those, and in our own queue. No budget counts it.
	Waited time.Duration `json:"waited,omitempty"`

	// Thread names the conversation of an installed agent's that the turn is in. It is empty for the main one.
	Thread string `json:"thread,omitempty"`

	// InputTokens includes CachedTokens and CacheWriteTokens, and OutputTokens includes ReasoningTokens.
	InputTokens        int64     `json:"input_tokens,omitempty"`
	CachedTokens       int64     `json:"cached_tokens,omitempty"`
	CacheWriteTokens   int64     `json:"cache_write_tokens,omitempty"`
	OutputTokens       int64     `json:"output_tokens,omitempty"`
	ReasoningTokens    int64     `json:"reasoning_tokens,omitempty"`
	PromptTokenIDs     []int32   `json:"prompt_token_ids,omitempty"`
	CompletionTokenIDs []int32   `json:"completion_token_ids,omitempty"`
	Logprobs           []float64 `json:"logprobs,omitempty"`
	// Lost is what the requests that gave no usable reply were charged. The row counts it, and no budget does.
	Lost Usage `json:"lost,omitzero"`

	// Native is whatever the policy must send back to its server unchanged, such as signed reasoning.
	Native json.RawMessage `json:"native,omitempty"`
}

// Usage counts tokens. Input includes Cached and CacheWrite, and Output includes Reasoning.
type Usage = models.Usage

// Paid returns all that the turn was charged for.
func (t *Turn) Paid() Usage {
	return t.Lost.Plus(Usage{Input: t.InputTokens, Cached: t.CachedTokens, CacheWrite: t.CacheWriteTokens, Output: t.OutputTokens, Reasoning: t.ReasoningTokens})
}

// CutOff reports whether a token limit or a filter ended the turn.
func (t *Turn) CutOff() bool { return t.Ending() != "" }

// Ending returns "length" for a turn that the token limit ended, "refusal" for one that the model or its
// provider declined to give, and otherwise "".
func (t *Turn) Ending() string { return string(models.EndingOf(t.FinishReason)) }

// Call is one use of a tool. The episode checks Tool and Arguments, and answers a malformed call
// with a Result that says what is wrong.
type Call struct {
	ID        string  `json:"id,omitempty"`
	Tool      string  `json:"tool"`
	Arguments string  `json:"arguments"`
	Result    *Result `json:"result,omitempty"`
}

// Result is what a policy observes of a call.
type Result struct {
	Output string `json:"output"`
	// ExitCode is nil if nothing ran to its end.
	ExitCode *int `json:"exit_code,omitempty"`
	TimedOut bool `json:"timed_out,omitempty"`
	// Images are data URLs. Output has a line in place of each.
	Images []string `json:"images,omitempty"`
}
