package plan

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/agents"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/internal/blob"
)

const (
	agentKey = "agent"
	// NoAgent is the value of the agent setting that stands for Reprise's own loop.
	NoAgent = "none"
)

// PinnedAgent is one of a run's agents.
type PinnedAgent struct {
	Definition agents.Definition `json:"definition"`
	// Archive identifies its installed files. It is zero until InstallAgents, and the run's store has
	// a copy only once the run has been launched on a fleet.
	Archive Input `json:"archive,omitzero"`
}

// PinAgent returns an agent that is pinned to the archive of its installation.
func PinAgent(d agents.Definition, installed agents.Installation) PinnedAgent {
	return PinnedAgent{Definition: d, Archive: Input{Digest: installed.Digest, Size: installed.Size, File: "agent.tar"}}
}

// agent returns the value of the agent setting, or "" if it is unset or NoAgent.
func (v Values) agent() (ref string) {
	_ = json.Unmarshal(v[agentKey], &ref) // It may be unset.
	if ref == NoAgent {
		return ""
	}
	return ref
}

// takesAgent reports whether the agent setting applies to the policy.
func (p Policy) takesAgent() bool {
	return p.MountsAgent || !policy.Scripted(p.Spec) && !strings.HasPrefix(p.Spec, "exec:")
}

// pinAgents reads the definition of each agent that the settings name, and puts its ID in the name's place.
// So a run is resumed only with the same definition, and needs no file to be read again.
func (s *Spec) pinAgents(cache string) error {
	s.Policies, s.Variants = slices.Clone(s.Policies), slices.Clone(s.Variants)
	known := s.Agents
	s.Agents = map[string]PinnedAgent{}
	for _, values := range s.layers() {
		ref := values.agent()
		if ref == "" {
			continue
		}
		pinned, ok := known[ref]
		if !ok {
			definition, err := agents.Cache(cache).Resolve(ref)
			if err != nil {
				return err
			}
			pinned = PinnedAgent{Definition: definition, Archive: known[definition.ID()].Archive}
		}
		id := pinned.Definition.ID()
		s.Agents[id], *values = pinned, maps.Clone(*values)
		(*values)[agentKey], _ = json.Marshal(id)
	}
	return nil
}

// chooseAgent gives a combination the agent that its values name. Where none applies, it takes the setting out of them.
func (p *Plan) chooseAgent(c *Combination, values Values) (err error) {
	id := values.agent()
	if id == "" || !c.Policy.takesAgent() {
		delete(values, agentKey)
		c.Settings.Agent = ""
		return nil
	}
	pinned, ok := p.Spec.Agents[id]
	if !ok {
		return fmt.Errorf("the run has no definition of its agent %s: %w", id, ErrCorrupt)
	}
	if p.agents[id] == nil {
		if p.agents == nil {
			p.agents = map[string]*agents.Agent{}
		}
		if p.agents[id], err = agents.New(pinned.Definition, ""); err != nil {
			return err
		}
	}
	c.Settings.Episode.Agent = p.agents[id]
	return nil
}

// checkAgents refuses an agent that no policy could use, and settings that an agent would ignore.
func (p *Plan) checkAgents() error {
	for _, entry := range p.Spec.Policies {
		if entry.Settings.agent() != "" && !entry.takesAgent() && p.Spec.Origin == nil {
			return fmt.Errorf("the policy %s cannot have an agent, which needs a model: openai:MODEL or anthropic:MODEL", entry.Name)
		}
	}
	if len(p.Spec.Agents) > 0 && !slices.ContainsFunc(p.Spec.Policies, Policy.takesAgent) {
		return errors.New("--agent needs a model to ask, and no policy is one; add --policy openai:MODEL or anthropic:MODEL")
	}
	for _, c := range p.Combinations {
		if agent := c.Settings.Episode.Agent; agent != nil {
			if err := c.Settings.CheckAgent(agent.Label()); err != nil {
				return err
			}
		}
	}
	return nil
}

// CheckAgent refuses the settings that only Reprise's own loop can honour. label names the agent.
func (s *Settings) CheckAgent(label string) error {
	switch {
	case s.Model.Tools == "fenced":
		return fmt.Errorf("--tools fenced cannot apply to the agent %s, which has its own tools", label)
	case s.Model.SystemPrompt != "":
		return fmt.Errorf("--system-prompt cannot apply to the agent %s, which has its own; --prompt-template can add to the task", label)
	}
	return nil
}

// InstallAgents gives each agent of the plan its archive, and installs those that this host lacks. It
// comes before the plan is shared. An agent that is pinned to an archive gets that one, from the cache
// or the store of the run that pinned it, if any; an install that gives other files is refused.
func (p *Plan) InstallAgents(ctx context.Context, store blob.Store, cache string, log *slog.Logger) error {
	for _, id := range slices.Sorted(maps.Keys(p.agents)) {
		pinned := p.Spec.Agents[id]
		if pinned.Archive.Digest != "" && p.findAgent(ctx, id, cmp.Or(p.parentStore, store), cache) == nil {
			continue
		}
		installed, err := agents.Cache(cache).Install(ctx, pinned.Definition, log)
		if err != nil {
			return err
		}
		if was := pinned.Archive.Digest; was != "" && was != installed.Digest {
			return fmt.Errorf("the run began with other files of the agent %s (%.12s, and now %.12s): its dependencies or this host's runtime differ. "+
				"Copy the folder \"agents\" from the cache where it began, or start a new run", pinned.Definition.Label(), was, installed.Digest)
		}
		p.Spec.Agents[id] = PinAgent(pinned.Definition, installed)
		path, _ := agents.Cache(cache).Archive(installed.Digest)
		p.setArchive(id, path)
	}
	return nil
}

// findAgent gives an agent the archive that it is pinned to: this host's, or else a copy of that in a store.
func (p *Plan) findAgent(ctx context.Context, id string, store blob.Store, cache string) (err error) {
	pinned := p.Spec.Agents[id]
	path, ok := agents.Cache(cache).Archive(pinned.Archive.Digest)
	if !ok && store == nil {
		return fmt.Errorf("the agent %s is not installed", pinned.Definition.Label())
	}
	if !ok {
		if path, err = p.fetch(ctx, store, pinned.Archive, cache); err != nil {
			return fmt.Errorf("the agent %s is not installed on this host, and its copy in the run cannot be had: %w", pinned.Definition.Label(), err)
		}
	}
	p.setArchive(id, path)
	return nil
}

func (p *Plan) setArchive(id, path string) {
	p.agents[id].Archive = path
	for _, c := range p.Combinations {
		c.last.Store(nil) // A recipe holds the path.
	}
}

// FindAgents gives each agent of a loaded plan its archive. It installs nothing.
func (p *Plan) FindAgents(ctx context.Context, store blob.Store, cache string) error {
	for id := range p.agents {
		if err := p.findAgent(ctx, id, store, cache); err != nil {
			return err
		}
	}
	return nil
}

// UploadAgents copies the agents' archives into a store, for workers elsewhere, unless they are there and sound.
// checked holds the Inputs that are known to be, and gains the plan's.
func (p *Plan) UploadAgents(ctx context.Context, store blob.Store, checked map[Input]bool) error {
	for id, agent := range p.agents {
		archive := p.Spec.Agents[id].Archive
		if checked[archive] {
			continue
		}
		if err := archive.upload(ctx, store, fileContent(agent.Archive)); err != nil {
			return fmt.Errorf("copying the agent %s into the run: %w", agent.Label(), err)
		}
		checked[archive] = true
	}
	return nil
}

// adoptAgent makes the agent of a rollout's episode known to a derivation from a service's run, as a
// variant. The service's run.json does not list it, and the rollout's own does.
func (d *Derivation) adoptAgent(ctx context.Context, row *episodes.Row) error {
	if row.Agent == "" || !d.From.IsService() || slices.ContainsFunc(d.From.Variants, func(v Variant) bool { return v.Name == row.Variant }) {
		return nil
	}
	var rollout Manifest
	if err := readVersioned(ctx, d.Store, RolloutPrefix+row.RunID+"/"+manifestKey, &rollout); err != nil {
		return fmt.Errorf("finding the agent of episode %s: %w", row.EpisodeID, err)
	}
	from := *d.From
	from.Variants = append(slices.Clone(from.Variants), Variant{Name: row.Variant, Settings: Values{agentKey: rollout.Settings[agentKey]}})
	from.Agents = rollout.Agents
	maps.Copy(from.Agents, d.From.Agents)
	d.From = &from
	return nil
}

// keepAgents refuses a flag that names another agent than the recorded episodes had, since their
// states hold that agent. It returns the flags without it.
func (d Derivation) keepAgents(inherited Values) (Values, error) {
	flags := maps.Clone(d.Settings)
	if flags[agentKey] == nil {
		return flags, nil
	}
	now := flags.agent()
	if now != "" {
		definition, err := agents.Cache(d.Cache).Resolve(now)
		if err != nil {
			return nil, err
		}
		now = definition.ID()
	}
	if was := inherited.agent(); was != now {
		return nil, fmt.Errorf("--agent was %s and is now %s; recorded episodes keep their agent, so leave it out", cmp.Or(was, NoAgent), cmp.Or(now, NoAgent))
	}
	delete(flags, agentKey)
	return flags, nil
}
