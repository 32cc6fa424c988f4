package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/reprise/reprise/episodes/internal/models"
	"github.com/reprise/reprise/internal/secret"
)

// provider is the company behind an API, and the environment variables that its own clients read.
type provider struct{ host, urlVariable, keyVariable string }

var providers = map[string]provider{
	models.OpenAI:    {"api.openai.com", "OPENAI_BASE_URL", "OPENAI_API_KEY"},
	models.Anthropic: {"api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"},
}

// runs reports whether a base URL is the provider's own server, or a regional one, over TLS.
func (p provider) runs(baseURL string) bool {
	u, err := url.Parse(baseURL)
	return err == nil && u.Scheme == "https" && strings.HasSuffix("."+strings.ToLower(u.Hostname()), "."+p.host)
}

// ProviderVariables returns the names of the providers' own environment variables for keys and base URLs.
func ProviderVariables() (keys, urls []string) {
	for _, p := range providers {
		keys, urls = append(keys, p.keyVariable), append(urls, p.urlVariable)
	}
	return keys, urls
}

// IsModel reports whether spec names a model, as openai:MODEL does.
func IsModel(spec string) bool {
	api, name, _ := strings.Cut(spec, ":")
	_, known := providers[api]
	return known && name != ""
}

// model is the policy of a model behind a server.
type model struct {
	client *models.Client
	opts   Options
	// keyless is the error of every request, if a key is needed and is not there.
	keyless error
	// advice says what to do about a request that the server refuses, and settingAdvice about a setting.
	advice, settingAdvice string
}

// role is what a model is used for.
type role struct {
	// keyFlag is the flag that sets its Options.KeyEnv.
	keyFlag string
	// oneOff says that no prompt of its starts with an earlier one, so that caching would only cost.
	oneOff bool
}

var (
	asPolicy = role{keyFlag: "--key-env"}
	asJudge  = role{keyFlag: "--judge-key-env", oneOff: true}
)

func newModel(spec string, opts Options, use role) (*model, error) {
	api, _, _ := strings.Cut(spec, ":")
	variable := opts.KeyVariable(spec)
	config, err := opts.clientConfig(spec)
	if err != nil {
		return nil, err
	}
	key, unreadable := secret.Lookup(variable)
	config.Key, config.KeyFile, config.NoCache = key, secret.FileOf(variable), use.oneOff
	client, err := models.New(config)
	if err != nil {
		return nil, err
	}
	m := &model{client: client, opts: opts, advice: "check the key, the model's name and the base URL"}
	m.settingAdvice = "change or remove the setting that it names; for a model without tool calls, pass --tools fenced"
	if api == models.OpenAI {
		m.settingAdvice += "; --api chooses between chat and responses, which take different fields"
	}
	if variable == "" && !opts.NoKey {
		m.advice = fmt.Sprintf("check the model's name and the base URL. No key was sent, since %s goes only to %s: "+
			"if this server needs one, name its variable with %s", providers[api].keyVariable, providers[api].host, use.keyFlag)
	}
	if unreadable != nil {
		m.keyless = fmt.Errorf("%w: %s needs a key: %w", ErrFatal, spec, unreadable)
	} else if config.Key == "" && variable != "" {
		m.keyless = fmt.Errorf("%w: %s needs a key, and the variable %s is not set", ErrFatal, spec, variable)
	}
	return m, nil
}

func (m *model) complete(ctx context.Context, req models.Request) (models.Reply, error) {
	if m.keyless != nil {
		return models.Reply{}, m.keyless
	}
	reply, err := m.client.Complete(ctx, req)
	switch {
	case errors.Is(err, models.ErrRefused):
		err = fmt.Errorf("%w: %w; %s", ErrFatal, err, m.advice)
	case errors.Is(err, models.ErrSetting):
		err = fmt.Errorf("%w: %w; %s", ErrFatal, err, m.settingAdvice)
	case errors.Is(err, models.ErrNoCredit):
		err = fmt.Errorf("%w: %w; add credit, and repeat the command with the same --out to go on", ErrFatal, err)
	case errors.Is(err, models.ErrMaxTokens):
		err = fmt.Errorf("%w: %w", ErrFatal, err)
	case errors.Is(err, models.ErrContextLimit):
		err = fmt.Errorf("%w: %s", ErrContextLimit, strings.TrimPrefix(err.Error(), models.ErrContextLimit.Error()+": "))
	}
	return reply, err
}

func (m *model) Start(_ context.Context, brief Brief) (Actor, error) {
	if m.keyless != nil {
		return nil, m.keyless
	}
	prompt := cmp.Or(brief.Prompt, brief.Task.Prompt)
	if template := m.opts.PromptTemplate; template != "" {
		var err error
		if prompt, err = userPrompt(brief.Task, template); err != nil {
			return nil, err
		}
	}
	a := &modelActor{model: m, brief: brief}
	if a.fenced = m.opts.Tools == "fenced" && len(brief.Tools) > 0; a.fenced {
		a.blocks = newBlockReader(brief.Tools)
	} else {
		for _, tool := range Definitions(brief.Tools) {
			a.tools = append(a.tools, models.Tool{Name: tool.Name, Description: tool.Description, Parameters: tool.Parameters})
		}
	}
	a.opening = opening(systemPrompt(&brief, m.opts.SystemPrompt, a.fenced), brief.Task.Messages, prompt)
	return a, nil
}

// modelActor keeps nothing between turns: each request is made from the past that it is given.
type modelActor struct {
	model   *model
	brief   Brief
	opening []models.Message
	tools   []models.Tool
	fenced  bool
	blocks  blockReader
}

func (a *modelActor) Close() error { return nil }

func (a *modelActor) Next(ctx context.Context, past []Turn) (Turn, error) {
	messages, unseen := a.conversation(past)
	reply, err := a.model.complete(ctx, models.Request{Messages: messages, Tools: a.tools, Seed: &a.brief.Seed, Tokens: true, Opening: len(past) == 0})
	if err != nil {
		return Turn{Lost: reply.Lost}, err
	}
	turn := newTurn(&reply, messages[unseen:])
	if a.fenced {
		turn.Calls = a.blocks.calls(&turn, len(past))
	} else if a.tools != nil {
		addCalls(&turn, reply.Calls, past)
	}
	return turn, nil
}

// newTurn returns a reply as a turn that has no calls yet. unseen are the messages that were new to the model.
func newTurn(reply *models.Reply, unseen []models.Message) Turn {
	return Turn{
		Prompt: models.Transcript(unseen), Message: reply.Content, Reasoning: reply.Reasoning,
		FinishReason: reply.FinishReason, Model: reply.Model, Version: reply.Model, Retries: reply.Retries, Waited: reply.Waited,
		InputTokens: reply.InputTokens, CachedTokens: reply.CachedTokens, CacheWriteTokens: reply.CacheWriteTokens,
		OutputTokens: reply.OutputTokens, ReasoningTokens: reply.ReasoningTokens,
		PromptTokenIDs: reply.PromptTokenIDs, CompletionTokenIDs: reply.CompletionTokenIDs, Logprobs: reply.Logprobs,
		Native: reply.Native, Lost: reply.Lost,
	}
}

// conversation returns the messages so far, and the index of the first that is new to the model.
func (a *modelActor) conversation(past []Turn) (messages []models.Message, unseen int) {
	messages = append(make([]models.Message, 0, len(a.opening)+2*len(past)), a.opening...)
	for i := range past {
		if i >= a.brief.Inherited {
			unseen = len(messages) + 1
		}
		switch turn := &past[i]; {
		case len(turn.Calls) == 0:
			messages = append(messages, assistant(turn), models.Message{Role: "user", Content: cmp.Or(turn.User, "Go on.")})
		case a.tools == nil:
			messages = append(messages, a.blocks.messages(turn)...)
		default:
			messages = append(messages, toolMessages(turn, i)...)
		}
	}
	return messages, unseen
}

func assistant(turn *Turn) models.Message {
	return models.Message{Role: "assistant", Content: turn.Message, Reasoning: turn.Reasoning, Native: turn.Native}
}

func toolMessages(turn *Turn, number int) []models.Message {
	messages := []models.Message{assistant(turn)}
	for i, call := range turn.Calls {
		id := cmp.Or(call.ID, callID(number, i))
		messages[0].Calls = append(messages[0].Calls, models.Call{ID: id, Name: call.Tool, Arguments: call.Arguments})
		messages = append(messages, models.Message{Role: "tool", CallID: id, Content: call.Result.Text(), Images: images(call.Result)})
	}
	return messages
}

// addCalls gives the turn the model's calls, each with an id that is unique in the episode.
func addCalls(turn *Turn, calls []models.Call, past []Turn) {
	taken := map[string]bool{"": true}
	for i := range past {
		for _, call := range past[i].Calls {
			taken[call.ID] = true
		}
	}
	for i, call := range calls {
		if taken[call.ID] {
			call.ID = callID(len(past), i)
			turn.Native = nil // It may name the call by its old id.
		}
		taken[call.ID] = true
		turn.Calls = append(turn.Calls, Call{ID: call.ID, Tool: withoutSolve(call.Name), Arguments: call.Arguments})
	}
}

// withoutSolve turns a try at the oracle's tool into a call of a tool that does not exist.
func withoutSolve(tool string) string {
	if tool == Solve {
		return UnknownSolve
	}
	return tool
}

func images(result *Result) []string { return cmp.Or(result, &Result{}).Images }

// Text is the result as a model reads it. A nil one is that of a call which was never carried out.
func (result *Result) Text() string {
	if result == nil {
		return "[not run]"
	}
	var note string
	switch {
	case result.TimedOut:
		note = "[timed out]"
	case result.ExitCode != nil && *result.ExitCode != 0:
		note = fmt.Sprintf("[exit code %d]", *result.ExitCode)
	case strings.TrimSpace(result.Output) == "":
		return "[no output]"
	default:
		return result.Output
	}
	if result.Output == "" {
		return note
	}
	return strings.TrimSuffix(result.Output, "\n") + "\n" + note
}
