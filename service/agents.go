package service

import (
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/reprise/reprise/episodes/agents"
	"github.com/reprise/reprise/plan"
)

// takeAgent installs the operator's agent, if the settings name one, and returns it and the other settings.
// Only rollouts use an agent: on every other route the client brings the turns.
func takeAgent(ctx context.Context, settings plan.Values, folder string) (plan.Values, *plan.PinnedAgent, error) {
	chosen, err := settings.Settings()
	if err != nil || chosen.Agent == "" || chosen.Agent == plan.NoAgent {
		return withoutAgent(settings), nil, err
	}
	cache := agents.Cache(folder)
	definition, err := cache.Resolve(chosen.Agent)
	if err != nil {
		return nil, nil, err
	}
	if err := chosen.CheckAgent(definition.Label()); err != nil {
		return nil, nil, err
	}
	installed, err := cache.Install(ctx, definition, slog.Default())
	return withoutAgent(settings), new(plan.PinAgent(definition, installed)), err
}

func withoutAgent(settings plan.Values) plan.Values {
	settings = maps.Clone(settings)
	delete(settings, "agent")
	return settings
}

// findAgent returns the agent that a rollout asks for, or nil. own is the operator's. A request can name
// only what is installed, and no file.
func (c *Catalog) findAgent(request *RolloutRequest, own *plan.PinnedAgent) (*plan.PinnedAgent, error) {
	ref, isModel := request.Agent, strings.Contains(request.Policy, ":")
	switch {
	case ref == plan.NoAgent, ref == "" && !isModel:
		return nil, nil
	case !isModel:
		return nil, invalid("an agent needs a model to ask, and the policy %s is none", request.Policy)
	case ref == "", own != nil && (ref == own.Definition.Name || ref == own.Definition.Label()):
		return own, nil
	case agents.IsFile(ref):
		return nil, huma.NewError(http.StatusForbidden, "a request's agent must be the NAME[@VERSION] of an installed one, not a file")
	}
	cache := agents.Cache(c.cache)
	definition, err := cache.Resolve(ref)
	installed, ok := cache.Find(definition)
	if err == nil && ok {
		return new(plan.PinAgent(definition, installed)), nil
	}
	labels := []string{}
	for _, other := range cache.List() {
		labels = append(labels, other.Definition.Label())
	}
	return nil, invalid("agent %q is not one installed agent of the service's host, which has %q; its operator can run: reprise agent install NAME", ref, labels)
}

// chooseAgent gives a rollout's run its agent. The variant is named for it, so that the service's
// tables keep apart what several agents did with one model.
func (c *Catalog) chooseAgent(request *RolloutRequest, env *environment, run *plan.Request) error {
	agent, err := c.findAgent(request, env.agent)
	if agent == nil {
		return err
	}
	id := agent.Definition.ID()
	run.Agents, run.Variant = map[string]plan.PinnedAgent{id: *agent}, "agent="+agent.Definition.Label()
	run.Settings["agent"], err = json.Marshal(id)
	return err
}
