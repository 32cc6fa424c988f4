package policy

import (
	"cmp"
	"context"

	"github.com/reprise/reprise/episodes/internal/models"
)

// Model is a Policy that is a model behind a server, and so can answer the requests of an installed agent.
type Model interface {
	Policy
	// Introduce returns the name by which the agent is to know the model, and the task as the agent is to be given it.
	Introduce(brief Brief) (name, prompt string, err error)
	// Answer returns the model's turn, of whose request the messages from unseen on are new to it. Its calls
	// are the turn's only once Adopt has given them their ids. Errors are as for Actor.Next.
	Answer(ctx context.Context, request models.Request, unseen int) (Turn, []models.Call, error)
}

func (m *model) Introduce(brief Brief) (name, prompt string, err error) {
	if prompt = cmp.Or(brief.Prompt, brief.Task.Prompt); m.opts.PromptTemplate != "" {
		prompt, err = userPrompt(brief.Task, m.opts.PromptTemplate)
	}
	return m.client.Model(), prompt, cmp.Or(m.keyless, err)
}

func (m *model) Answer(ctx context.Context, request models.Request, unseen int) (Turn, []models.Call, error) {
	request.Tokens = true
	reply, err := m.complete(ctx, request)
	if err != nil {
		return Turn{Lost: reply.Lost}, nil, err
	}
	return newTurn(&reply, request.Messages[unseen:]), reply.Calls, nil
}

// Adopt gives the turn the model's calls, each with an id that none in the past has.
func (t *Turn) Adopt(calls []models.Call, past []Turn) { addCalls(t, calls, past) }

// Reply returns the turn as an agent is given it.
func (t *Turn) Reply() *models.Reply {
	reply := &models.Reply{
		Message: assistant(t), FinishReason: t.FinishReason, Ending: models.Ending(t.Ending()), Model: t.Model,
		InputTokens: t.InputTokens, CachedTokens: t.CachedTokens, CacheWriteTokens: t.CacheWriteTokens,
		OutputTokens: t.OutputTokens, ReasoningTokens: t.ReasoningTokens,
	}
	for _, call := range t.Calls {
		if call.Tool == UnknownSolve { // An agent may have a tool of that name.
			call.Tool = Solve
		}
		reply.Calls = append(reply.Calls, models.Call{ID: call.ID, Name: call.Tool, Arguments: call.Arguments})
	}
	return reply
}
