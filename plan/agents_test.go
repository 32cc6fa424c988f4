package plan

import (
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes/agents"
	"github.com/reprise/reprise/internal/blob"
)

// agentSweep moves the test into a folder with a task, the agent mine.yaml, and a sweep that ends with some lines.
func agentSweep(t *testing.T, lines string) Request {
	workspace(t, map[string]string{
		"tasks/a/task.toml": "", "tasks/a/instruction.md": "Do it.", "tasks/a/tests/test.sh": "true", "tasks/a/solution/solve.sh": "true",
		"mine.yaml": "version: 1\ncommand: run", "sweep.yaml": "datasets: [tasks]\n" + lines,
	})
	return Request{Source: "sweep.yaml", Settings: Values{"base_url": []byte(`"http://localhost:1"`)}}
}

func TestAVariedAgentAppliesOnlyToModels(t *testing.T) {
	p := build(t, agentSweep(t, "policies: [oracle, 'exec:true', 'openai:m']\nsettings: {agent: [none, mine.yaml]}"))
	var got []string
	for i, row := range rows(t, p) {
		if c := p.Combinations[i]; c.Settings.Episode.Agent != nil || strings.Contains(row.Settings, `"agent"`) {
			got = append(got, row.Policy+" "+row.Variant+" "+row.Agent)
		}
	}
	if want := []string{"openai:m agent=mine.yaml mine@1"}; p.Episodes != 6 || !slices.Equal(got, want) {
		t.Errorf("of %d episodes, these have an agent: %q", p.Episodes, got)
	}
}

func TestAnAgentThatCouldNotApplyIsRefused(t *testing.T) {
	for lines, want := range map[string]string{
		"agent: mine.yaml\npolicies: [oracle]":                                 "no policy is one",
		"policies: ['openai:m', {policy: oracle, agent: mine.yaml}]":           "oracle cannot have an agent",
		"agent: mine.yaml\npolicies: [{policy: 'openai:m', tools: fenced}]":    "--tools fenced cannot apply",
		"agent: mine.yaml\npolicies: [{policy: 'openai:m', system_prompt: a}]": "--system-prompt cannot apply",
		"agent: mine.yaml\nsettings: {agent: codex}":                           "sweep.yaml:3: agent is given both",
		"agent: kodex\npolicies: ['openai:m']":                                 `unknown agent "kodex"`,
	} {
		if _, _, err := agentSweep(t, lines).Plan(t.Context(), "cache", false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", lines, err, want)
		}
	}
}

func TestAResumedRunGetsTheArchiveThatItBeganWithOrNone(t *testing.T) {
	request, log := agentSweep(t, "agent: mine.yaml\npolicies: ['openai:m']"), slog.New(slog.DiscardHandler)
	store, err := blob.Open(t.Context(), "run")
	must(t, err)
	first := build(t, request)
	must(t, first.InstallAgents(t.Context(), store, "cache", log))
	resume := func(cache string) (*agents.Agent, error) {
		p := build(t, request)
		must(t, p.Resume(&Manifest{Spec: first.Spec}))
		return p.Combinations[0].Settings.Episode.Agent, p.InstallAgents(t.Context(), store, cache, log)
	}
	if agent, err := resume("reinstalled"); err != nil || !strings.HasPrefix(agent.Archive, "reinstalled/agents/") {
		t.Errorf("after the cache was lost: %+v, %v", agent, err)
	}

	// This stands for an install from before a dependency had a new release.
	must(t, os.WriteFile("older.tar", []byte("older"), 0o600))
	for id, pinned := range first.Spec.Agents {
		pinned.Archive, err = fileInput(t.Context(), "older.tar")
		must(t, err)
		first.Spec.Agents[id], first.agents[id].Archive = pinned, "older.tar"
	}
	if _, err := resume("cache"); err == nil || !strings.Contains(err.Error(), "began with other files") {
		t.Errorf("with another install: %v", err)
	}
	must(t, first.UploadAgents(t.Context(), store, map[Input]bool{}))
	agent, err := resume("cache")
	must(t, err)
	if data, _ := os.ReadFile(agent.Archive); string(data) != "older" {
		t.Errorf("with a copy in the run, the archive holds %.20q", data)
	}
}
