package episodes_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/agents"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/results/export"
)

// agent is testdata/agent.py, or a script in its place.
func (l lab) agent(script string) *agents.Agent {
	l.Helper()
	dir := l.TempDir()
	program, err := filepath.Abs("testdata/agent.py")
	must(l, err)
	if script == "" {
		script = "exec python3 {{files}}/agent.py"
	}
	must(l, os.WriteFile(filepath.Join(dir, "small.yaml"), []byte("name: small\nversion: '1'\nfiles: "+program+"\nstdin: '{{prompt}}'\nvolatile: ['^\\[\\w+\\]']\ncommand: |\n  "+script+"\n"), 0o644))
	definition, err := agents.Load(filepath.Join(dir, "small.yaml"))
	must(l, err)
	cache := agents.Cache(testenv.Cache(l))
	installed, err := cache.Install(l.Context(), definition, slog.New(slog.DiscardHandler))
	must(l, err)
	archive, _ := cache.Archive(installed.Digest)
	agent, err := agents.New(definition, archive)
	must(l, err)
	return agent
}

func (l lab) agentJob(files taskFiles, script func(modeltest.Request) modeltest.Reply) (episodes.Job, *modeltest.Server) {
	model, server := l.model(script)
	j := l.job(l.task(files), model)
	j.Settings.Agent = l.agent("")
	return j, server
}

// then is a script that runs a command, and after that gives a reply.
func then(command string, reply modeltest.Reply) func(modeltest.Request) modeltest.Reply {
	return func(r modeltest.Request) modeltest.Reply {
		if r.Turn == 0 {
			return modeltest.Bash(command)
		}
		return reply
	}
}

// delegating has the main thread hand a command to a sub-agent, between two of its own.
func delegating(r modeltest.Request) modeltest.Reply {
	switch {
	case len(r.Tools) == 0:
		return modeltest.Reply{Text: "A title"}
	case len(r.Tools) == 1:
		return modeltest.Commands("echo helped >>log; cat log")(r)
	case r.Turn == 1:
		return modeltest.Reply{Reasoning: "Someone else can.", Calls: []modeltest.Call{{Name: "delegate", Arguments: `{"command":  "help"}`}}}
	}
	return modeltest.Commands("echo began >log", "", "test $(wc -l <log) = 2 && touch done")(r)
}

func threadsOf(steps []episodes.Step) (threads []string) {
	for _, step := range steps {
		threads = append(threads, step.Thread)
	}
	return threads
}

func TestAnAgentsTurnsAreStepsWhoseTokensJoin(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	j, _ := l.agentJob(taskFiles{"instruction.md": "Needs a title."}, delegating)
	record := l.ends("pass done", j)
	if got := threadsOf(record.Steps); !slices.Equal(got, []string{"side-1", "", "", "sub-agent-1", "sub-agent-1", "", ""}) || record.Episode.Agent != "small@1" {
		t.Fatalf("%s has the threads %q", record.Episode.Agent, got)
	}
	l.contains(record.Steps[3].Output, "began\nhelped")
	l.contains(record.Steps[2].Output, "] done")
	l.tokensAddUp(record, 7)

	sequences := export.Sequences(record.Steps)
	if len(sequences) != 3 || !slices.Equal(sequences[1].Turns, []int{1, 2, 5, 6}) || !slices.Equal(sequences[2].Turns, []int{3, 4}) {
		t.Fatalf("got the sequences %+v", sequences)
	}
	var written, masked []int32
	for _, turn := range sequences[1].Turns {
		written = append(written, record.Steps[turn].CompletionTokenIDs...)
	}
	for i, id := range sequences[1].TokenIDs {
		if sequences[1].LossMask[i] == 1 {
			masked = append(masked, id)
		}
	}
	if !slices.Equal(masked, written) {
		t.Errorf("the mask covers %v, and the model wrote %v", masked, written)
	}
	if parts := record.Conversations(); len(parts) != 3 || parts[0].AgentTools() != nil || !strings.Contains(string(parts[1].AgentTools()), "delegate") {
		t.Errorf("got the conversations %+v", parts)
	}
}

func TestBlameGoesByWhatTheProxySaw(t *testing.T) {
	t.Parallel()
	const callModel = `python3 -c 'import os, urllib.request as r; r.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", b"""%s""")'; `
	down, done := modeltest.Reply{Status: http.StatusInternalServerError}, modeltest.Reply{Text: "done"}
	l := newLab(t)
	for name, test := range map[string]struct {
		want, agent string
		script      func(modeltest.Request) modeltest.Reply
		settings    func(*episodes.Settings)
	}{
		"the provider fails":           {want: "error error", script: then("touch done", down)},
		"the agent crashes when done":  {want: "pass agent_failed", script: then("touch done; kill -9 $PPID", done)},
		"the agent crashes before":     {want: "fail agent_failed", script: then("kill -9 $PPID", done)},
		"the context fills":            {want: "pass context_limit", script: then("touch done", modeltest.Reply{Status: 400, Text: "context_length_exceeded"})},
		"the last reply is cut":        {want: "pass length", script: then("touch done", modeltest.Reply{Text: "I ha", FinishReason: "length"})},
		"the agent takes all memory":   {want: "fail out_of_memory", script: then("touch done; python3 -c 'b\"x\" * 2**30'", done)},
		"the agent is missing":         {want: "error error", agent: "exec no-such-program"},
		"the agent never asks":         {want: "error error", agent: "echo no key >/tmp/log"},
		"the agent works by itself":    {want: "pass agent_failed", agent: "touch done; exit 3"},
		"the agent's call is not read": {want: "error error", agent: "touch done; " + strings.Replace(callModel, "%s", "{", 1)},
		"a command's call is not read": {want: "fail agent_failed", script: then(strings.Replace(callModel, "%s", "{", 1)+"kill -9 $PPID", done)},
		"a command's call fails": {want: "fail done", script: func(r modeltest.Request) modeltest.Reply {
			if r.Last() == "poison" {
				return down
			}
			return then(strings.Replace(callModel, "%s", `{"messages": [{"role": "user", "content": "poison"}]}`, 1), done)(r)
		}},
		"the provider fails a worker of the agent's": {
			want: "error error", script: func(r modeltest.Request) modeltest.Reply { return []modeltest.Reply{done, down}[min(r.Number, 1)] },
			agent: strings.Replace(callModel, "%s", `{"messages": [{"role": "user", "content": "plan"}]}`, 1) + "python3 {{files}}/agent.py",
		},
		"a command outlasts the time": {
			want: "fail max_sandbox_time", script: then("while :; do touch late; sleep .1; done", done), settings: func(s *episodes.Settings) { s.MaxSandboxTime = time.Second },
		},
		"the steps run out": {
			want: "pass max_steps", script: modeltest.Commands("true", "touch done", "rm done"), settings: func(s *episodes.Settings) { s.MaxSteps = 2 },
		},
		"the time runs out": {
			want: "pass max_sandbox_time", script: then("touch done; sleep 600", done), settings: func(s *episodes.Settings) { s.MaxSandboxTime = stretched(time.Second) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := lab{t, l.engine}
			j, _ := l.agentJob(taskFiles{"tests/test.sh": rewardIf("test -e done || { rm late && sleep .5 && test -e late; }")}, test.script)
			if j.Settings.Agent = l.agent(test.agent); test.settings != nil {
				test.settings(&j.Settings)
			}
			l.ends(test.want, j)
		})
	}
}

func TestAnAgentThatGivesUpOnAStalledProviderIsAnError(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	j, _ := l.agentJob(nil, then("true", modeltest.Reply{Stall: true}))
	j.Settings.Agent = l.agent(`exec python3 -c 'import runpy, socket, sys; socket.setdefaulttimeout(12); runpy.run_path(sys.argv[1])' {{files}}/agent.py`)
	l.contains(l.ends("error error", j).Episode.Error, "gave up on a reply")
}

func TestAnAgentsServersOutliveIt(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	j, _ := l.agentJob(taskFiles{"tests/test.sh": rewardIf("kill -0 $(cat pid)")}, modeltest.Commands("sleep 600 >/dev/null 2>&1 & echo $! >pid", "true"))
	l.ends("pass done", j)
	j.Settings.MaxSteps = 1
	l.ends("pass max_steps", j)
}

func TestAnAgentHasWhatTheStartUpFilesExportButKeepsItsModel(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	files := taskFiles{"task.toml": setup(`echo 'export NAME=done OPENAI_BASE_URL=http://127.0.0.1:9' >>~/.bashrc`)}
	j, _ := l.agentJob(files, modeltest.Commands("touch $NAME"))
	l.ends("pass done", j)
}

func TestAnMCPServerThatCannotStartIsNotTheAgentsFault(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	j, server := l.agentJob(taskFiles{"task.toml": "[[environment.mcp_servers]]\nname = 'dead'\ntransport = 'stdio'\ncommand = 'false'"}, delegating)
	if l.contains(l.ends("error error", j).Episode.Error, `"dead" did not come up`); server.Requests() > 0 {
		t.Errorf("%d replies were bought", server.Requests())
	}
}

// interruptedAgent runs a job whose worker stops at the model's request with that number, and then runs it to its end.
func (l lab) interruptedAgent(files taskFiles, at int, script func(modeltest.Request) modeltest.Reply) (record episodes.Record, replies int) {
	ctx, cancel := context.WithCancel(l.Context())
	defer cancel()
	var given atomic.Int64
	j, _ := l.agentJob(files, func(r modeltest.Request) modeltest.Reply {
		if r.Number == at {
			cancel()
			return modeltest.Reply{Stall: true}
		}
		given.Add(1)
		return script(r)
	})
	j.Log = l.log()
	if _, err := l.engine.Run(ctx, j); !errors.Is(err, context.Canceled) {
		l.Fatalf("the first run ended with %v", err)
	}
	record = l.ends("pass done", j)
	if tokens := record.Episode.InputTokens; tokens != 10*given.Load() {
		l.Errorf("the row has %d input tokens, and %d replies were paid for", tokens, given.Load())
	}
	return record, int(given.Load())
}

func TestAnAgentIsResumedWithItsRecordedReplies(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	for _, at := range []int{1, 4, 6} {
		record, replies := l.interruptedAgent(taskFiles{"instruction.md": "Needs a title."}, at, delegating)
		if row := record.Episode; replies != 7 || !row.Resumed || row.Retries > 0 || len(export.Sequences(record.Steps)) != 3 {
			t.Errorf("stopped at %d: %d replies, %d sequences, %+v", at, replies, len(export.Sequences(record.Steps)), row)
		}
	}
}

func TestAResumedAgentAsksAgainFromWhereItSeesSomethingElse(t *testing.T) {
	t.Parallel()
	record, replies := newLab(t).interruptedAgent(nil, 3, func(r modeltest.Request) modeltest.Reply {
		if r.Turn == 2 {
			_, name, _ := strings.Cut(r.Last(), " ")
			return modeltest.Bash("mv " + strings.TrimSpace(name) + " done")
		}
		return modeltest.Commands("true", "mktemp")(r)
	})
	if replies != 5 || len(record.Steps) != 4 {
		t.Errorf("%d replies were bought for %d steps", replies, len(record.Steps))
	}
}

func TestAnAgentIsBranchedAndRegraded(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	j, server := l.agentJob(taskFiles{"instruction.md": "Needs a title."}, delegating)
	j.Row.RunID, j.Settings.Checkpoints = "agent-test", "steps"
	parent := l.ends("pass done", j)
	from := func(steps int, regrade bool) episodes.Job {
		child, taken := j, parent
		taken.Steps = parent.Steps[:steps]
		child.Row.EpisodeID, child.Settings.Checkpoints = "child", ""
		child.Parent = &episodes.Parent{Load: func() (episodes.Record, error) { return taken, nil }, Regrade: regrade}
		return child
	}
	for steps := 2; steps <= 5; steps++ {
		before := server.Requests()
		branch := l.ends("pass done", from(steps, false))
		if got := threadsOf(branch.Steps); !slices.Equal(got, threadsOf(parent.Steps)) || server.Requests()-before != 7-steps {
			t.Errorf("the branch from %d steps has the threads %q, after %d requests", steps, got, server.Requests()-before)
		}
	}
	before := server.Requests()
	l.ends("pass done", from(7, true))
	for i := range parent.Steps {
		parent.Steps[i].Snapshot = ""
	}
	replayed := from(7, true)
	replayed.Policy, replayed.Parent.Replay = nil, true
	if l.ends("pass done", replayed); server.Requests() != before {
		t.Errorf("regrading made %d requests", server.Requests()-before)
	}
	other := from(4, false)
	other.Settings.Agent = nil
	l.contains(l.ends("error error", other).Episode.Error, "taken by small@1")
}

func TestAnAgentIsStartedForEachStage(t *testing.T) {
	t.Parallel()
	record, replies := newLab(t).interruptedAgent(taskFiles{
		"task.toml": "[[steps]]\nname = 'one'\n[[steps]]\nname = 'two'\n", "instruction.md": absent, "tests/test.sh": absent, "solution/solve.sh": absent,
		"steps/one/instruction.md": "first", "steps/one/tests/test.sh": rewardIf("test -e first"),
		"steps/two/instruction.md": "second", "steps/two/tests/test.sh": rewardIf("test -e first -a -e second"),
	}, 3, func(r modeltest.Request) modeltest.Reply {
		return modeltest.Commands("touch " + r.Messages[0].Content)(r)
	})
	if replies != 4 || len(record.Steps) != 4 || record.Steps[2].Stage != "two" {
		t.Errorf("%d replies for the steps %+v", replies, record.Steps)
	}
}
