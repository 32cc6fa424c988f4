package service

import (
	"crypto/sha256"
	"encoding/json"

	"github.com/danielgtaylor/huma/v2"

	"github.com/reprise/reprise/datasets/samples"
	"github.com/reprise/reprise/episodes/policy"
)

// Action is a command, a call of a tool, or a completion, with what the client's model said and sampled for it.
type Action struct {
	Command    *string         `json:"command,omitempty" doc:"A script for the episode's shell, in an interactive task."`
	Tool       string          `json:"tool,omitempty" doc:"The name of one of the episode's tools."`
	Arguments  json.RawMessage `json:"arguments,omitempty" doc:"The tool's arguments: an object, or the model's own text as a string."`
	Completion *string         `json:"completion,omitempty" doc:"A reply. It ends the episode, unless a user answers it."`
	User       string          `json:"user,omitempty" doc:"The user's answer to the completion, from a client that plays the user itself."`

	Message  string `json:"message,omitempty" doc:"What the model said beside a command or a call."`
	SameTurn bool   `json:"same_turn,omitempty" doc:"Whether the call belongs to the turn of the step before, and so has no message or tokens of its own."`

	FinishReason       string        `json:"finish_reason,omitempty" maxLength:"200" doc:"As the model's server gave it. A completion with length ends the episode."`
	PromptTokenIDs     list[int32]   `json:"prompt_token_ids,omitempty" doc:"All that the model was given for this turn."`
	CompletionTokenIDs list[int32]   `json:"completion_token_ids,omitempty" doc:"What it sampled."`
	Logprobs           list[float64] `json:"logprobs,omitempty" doc:"One for each of the completion's tokens."`
}

// list is one of numbers that only the decoder checks. The validator would make an error of each wrong item.
type list[T any] []T

// Schema gives the items' type as an extension, which the OpenAPI document shows and the validator does not see.
func (list[T]) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{Type: huma.TypeArray, Nullable: true, Items: &huma.Schema{Extensions: map[string]any{"type": huma.TypeNumber}}}
}

// actionDigest tells a step that is sent again from another with its number.
type actionDigest [sha256.Size]byte

func (a *Action) digest() actionDigest {
	text, _ := json.Marshal(a) // It has been decoded from JSON.
	return sha256.Sum256(text)
}

// check refuses fields that do not go together.
func (a *Action) check() error {
	isCall, sampled := a.Tool != "", len(a.CompletionTokenIDs)
	switch {
	case isCall && (a.Command != nil || a.Completion != nil), !isCall && ((a.Command == nil) == (a.Completion == nil) || a.Arguments != nil):
		return invalid("give either command or completion, or else tool and its arguments")
	case a.Completion == nil && a.User != "":
		return invalid("user is an answer to a completion")
	case a.Completion != nil && (a.Message != "" || a.SameTurn):
		return invalid("message and same_turn are for a command or a call, not for a completion")
	case a.SameTurn && (a.Message != "" || sampled+len(a.PromptTokenIDs) > 0):
		return invalid("a turn's message and tokens go with its first call, not with same_turn")
	case a.Completion == nil && (&policy.Turn{FinishReason: a.FinishReason}).CutOff():
		return invalid("the calls of a turn that ended with %q are not run: send its text as a completion", a.FinishReason)
	case (sampled == 0) != (len(a.PromptTokenIDs) == 0):
		return invalid("give both prompt_token_ids and completion_token_ids, or neither")
	case len(a.Logprobs) > 0 && len(a.Logprobs) != sampled:
		return invalid("there are %d logprobs for %d completion_token_ids", len(a.Logprobs), sampled)
	}
	return nil
}

// turn returns the action as the turn of the step with the given number.
func (a *Action) turn(number int) (turn policy.Turn) {
	switch {
	case a.Completion != nil:
		turn.Message = *a.Completion
	case a.Command != nil:
		turn = actionTurn(number, samples.Action{Command: *a.Command})
	default:
		turn = actionTurn(number, samples.Action{Tool: a.Tool, Arguments: a.Arguments})
		_ = json.Unmarshal(a.Arguments, &turn.Calls[0].Arguments) // Any value but a string stays as it is.
	}
	turn.Message += a.Message
	turn.FinishReason, turn.PromptTokenIDs, turn.CompletionTokenIDs, turn.Logprobs = a.FinishReason, a.PromptTokenIDs, a.CompletionTokenIDs, a.Logprobs
	turn.InputTokens, turn.OutputTokens = int64(len(a.PromptTokenIDs)), int64(len(a.CompletionTokenIDs))
	if !turn.CutOff() {
		turn.User = a.User
	}
	return turn
}
