package policy

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"sync/atomic"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/redact"
)

const protocolVersion = 1

// program is the policy of a user's own agent: one process an episode, spoken to in JSON Lines.
type program struct {
	command string
	timeout time.Duration
	// works is set once the command has written a line in any episode.
	works atomic.Bool
}

func newProgram(command string, opts Options) (Policy, error) {
	if out, err := exec.Command(shell, "-n", "-c", "--", command).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("policy exec:%s: %w: %s", command, err, bytes.TrimSpace(out))
	}
	return &program{command: command, timeout: cmp.Or(opts.RequestTimeout, 10*time.Minute)}, nil
}

func (p *program) Start(_ context.Context, brief Brief) (Actor, error) {
	return &programActor{program: p, brief: brief}, nil
}

type startMessage struct {
	Type        string             `json:"type"`
	Version     int                `json:"version"`
	EpisodeID   string             `json:"episode_id"`
	TaskID      string             `json:"task_id"`
	Attempt     int                `json:"attempt"`
	Seed        int64              `json:"seed"`
	Instruction string             `json:"instruction"`
	Messages    []datasets.Message `json:"messages"`
	Metadata    map[string]string  `json:"metadata"`
	HasUser     bool               `json:"user,omitempty"`
	Tools       []string           `json:"tools"`
	Definitions []Definition       `json:"tool_definitions,omitempty"`
	Stage       string             `json:"stage,omitempty"`
	Past        []pastTurn         `json:"past"`
}

type pastTurn struct {
	Message string     `json:"message"`
	Calls   []pastCall `json:"calls"`
	User    string     `json:"user,omitempty"`
}

// userMessage is what a simulated user says to an answer.
type userMessage struct {
	Type    string `json:"type"`
	Message string `json:"message"`
}

type pastCall struct {
	Tool      string `json:"tool"`
	Arguments any    `json:"arguments"`
	observed
}

type observed struct {
	Type     string   `json:"type,omitempty"`
	Output   string   `json:"output"`
	ExitCode *int     `json:"exit_code"`
	TimedOut bool     `json:"timed_out"`
	Images   []string `json:"images,omitempty"`
}

func observe(result *Result) observed {
	result = cmp.Or(result, &Result{})
	return observed{Output: result.Output, ExitCode: result.ExitCode, TimedOut: result.TimedOut, Images: result.Images}
}

// programReply is an action or an answer.
type programReply struct {
	Type         string          `json:"type"`
	Tool         string          `json:"tool"`
	Arguments    json.RawMessage `json:"arguments"`
	Message      string          `json:"message"`
	Reasoning    string          `json:"reasoning"`
	Model        string          `json:"model"`
	InputTokens  uint32          `json:"input_tokens"`
	OutputTokens uint32          `json:"output_tokens"`
	// CachedTokens are among InputTokens, and ReasoningTokens among OutputTokens.
	CachedTokens    uint32 `json:"cached_tokens"`
	ReasoningTokens uint32 `json:"reasoning_tokens"`

	PromptTokenIDs     []int32   `json:"prompt_token_ids"`
	CompletionTokenIDs []int32   `json:"completion_token_ids"`
	Logprobs           []float64 `json:"logprobs"`
}

func (r *programReply) check() error {
	isNegative := func(id int32) bool { return id < 0 }
	switch {
	case r.Type != "action" && r.Type != "answer":
		return errors.New(`its type is neither "action" nor "answer"`)
	case len(r.Logprobs) > 0 && len(r.Logprobs) != len(r.CompletionTokenIDs):
		return fmt.Errorf("it has %d logprobs for %d completion_token_ids", len(r.Logprobs), len(r.CompletionTokenIDs))
	case (len(r.PromptTokenIDs) > 0) != (r.CompletionTokenIDs != nil) && len(r.PromptTokenIDs)+len(r.CompletionTokenIDs) > 0:
		return errors.New("it has only one of prompt_token_ids and completion_token_ids")
	case slices.ContainsFunc(r.PromptTokenIDs, isNegative) || slices.ContainsFunc(r.CompletionTokenIDs, isNegative):
		return errors.New("a token id is negative")
	}
	return nil
}

type programActor struct {
	program *program
	brief   Brief
	// process is nil until the first turn.
	process *process
	acted   bool
}

func (a *programActor) Next(ctx context.Context, past []Turn) (Turn, error) {
	var message any
	userSpoke := len(past) > 0 && past[len(past)-1].User != ""
	if a.process == nil {
		started, err := startProcess(a.program.command)
		if err != nil {
			return Turn{}, fmt.Errorf("exec:%s: %w", a.program.command, err)
		}
		a.process, message = started, a.start(past)
	} else if userSpoke {
		message = userMessage{"user", past[len(past)-1].User}
	} else {
		seen := observe(nil)
		if n := len(past); n > 0 && len(past[n-1].Calls) > 0 {
			seen = observe(past[n-1].Calls[0].Result)
		}
		seen.Type = "observation"
		message = seen
	}
	limited, cancel := context.WithTimeout(ctx, a.program.timeout)
	defer cancel()
	line, err := a.process.exchange(limited, encode(message))
	switch {
	case ctx.Err() != nil:
		return Turn{}, ctx.Err()
	case errors.Is(err, io.EOF):
		return a.ended(userSpoke)
	case err != nil && limited.Err() != nil:
		return Turn{}, a.fail(ErrGaveUp, fmt.Sprintf("wrote no line for %v (does it flush its output?)", a.program.timeout))
	case err != nil:
		return Turn{}, a.fail(ErrGaveUp, err.Error())
	}
	a.program.works.Store(true)
	return a.turn(line, len(past))
}

func (a *programActor) start(past []Turn) startMessage {
	message := startMessage{
		Type: "start", Version: protocolVersion, EpisodeID: a.brief.EpisodeID, TaskID: a.brief.Task.ID,
		Attempt: a.brief.Attempt, Seed: a.brief.Seed, Instruction: a.brief.Task.Text(), Messages: a.brief.Task.Conversation(),
		Metadata: a.brief.Task.PolicyMetadata(), HasUser: a.brief.HasUser,
		Tools: []string{}, Definitions: Definitions(a.brief.Tools), Stage: a.brief.Task.StageName(), Past: []pastTurn{},
	}
	for _, tool := range a.brief.Tools {
		message.Tools = append(message.Tools, tool.Name)
	}
	for i := range past {
		turn := pastTurn{Message: past[i].Message, Calls: []pastCall{}, User: past[i].User}
		for _, call := range past[i].Calls {
			var arguments any = call.Arguments
			if json.Valid([]byte(call.Arguments)) {
				arguments = json.RawMessage(call.Arguments)
			}
			turn.Calls = append(turn.Calls, pastCall{call.Tool, arguments, observe(call.Result)})
		}
		message.Past = append(message.Past, turn)
	}
	return message
}

func (a *programActor) turn(line []byte, number int) (Turn, error) {
	var reply programReply
	err := json.Unmarshal(line, &reply)
	if err == nil {
		err = reply.check()
	}
	if err != nil {
		return Turn{}, a.fail(ErrGaveUp, fmt.Sprintf("wrote the line %.200q: %v", redact.WithoutProviderKeys(string(line)), err))
	}
	reply.InputTokens = cmp.Or(reply.InputTokens, uint32(len(reply.PromptTokenIDs)))
	reply.OutputTokens = cmp.Or(reply.OutputTokens, uint32(len(reply.CompletionTokenIDs)))
	turn := Turn{
		PromptTokenIDs: reply.PromptTokenIDs, CompletionTokenIDs: reply.CompletionTokenIDs, Logprobs: reply.Logprobs,
		Message: reply.Message, Reasoning: reply.Reasoning, Model: reply.Model, Version: reply.Model,
		InputTokens: int64(reply.InputTokens), OutputTokens: int64(reply.OutputTokens),
		CachedTokens: int64(min(reply.CachedTokens, reply.InputTokens)), ReasoningTokens: int64(min(reply.ReasoningTokens, reply.OutputTokens)),
	}
	if reply.Type == "action" {
		a.acted = true
		turn.Calls = []Call{{ID: callID(number, 0), Tool: withoutSolve(reply.Tool), Arguments: string(reply.Arguments)}}
	}
	return turn, nil
}

// ended judges a program that closed its output. One that left cleanly stands by the answer that the
// user has spoken to, or else gives an empty one if it has acted.
func (a *programActor) ended(userSpoke bool) (Turn, error) {
	state := a.process.stop(exitGrace)
	switch code := state.ExitCode(); {
	case code == 0 && userSpoke:
		return Turn{}, ErrNoMoreTurns
	case code == 0 && a.acted:
		return Turn{Last: a.brief.HasUser}, nil
	case (code == 2 || code == 126 || code == 127) && !a.program.works.Load(): // Bad usage, or the shell could not run it.
		return Turn{}, a.fail(ErrFatal, "could not be started")
	}
	return Turn{}, a.fail(ErrGaveUp, fmt.Sprintf("ended without an answer (%v)", state))
}

func (a *programActor) fail(kind error, what string) error {
	a.process.stop(0)
	if tail := a.process.stderr.String(); tail != "" {
		what += "; its standard error ends with:\n" + tail
	}
	return fmt.Errorf("%w: exec:%s %s", kind, a.program.command, redact.WithoutProviderKeys(what))
}

func (a *programActor) Close() error {
	if a.process != nil {
		a.process.stop(exitGrace)
	}
	return nil
}
