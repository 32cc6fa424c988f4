package episodes_test

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/episodes/policy"
)

//go:embed testdata/mcp_server.py
var mcpServer string

func TestMCP(t *testing.T) {
	t.Parallel()
	engine := newEngine(t)
	for _, transport := range []string{datasets.MCPStdio, datasets.MCPSSE, datasets.MCPStreamableHTTP} {
		t.Run(transport, func(t *testing.T) {
			l := lab{t, engine}
			task := l.serverTask(transport)
			l.serverResults(task, transport)
			l.serverStateGoesOn(task, transport)
		})
	}
	t.Run("Dialects", func(t *testing.T) { lab{t, engine}.serverDialects() })
	t.Run("Limits", func(t *testing.T) { lab{t, engine}.serverLimits() })
	t.Run("NeverUp", func(t *testing.T) { lab{t, engine}.serverNeverUp() })
	t.Run("Remote", func(t *testing.T) { lab{t, engine}.remoteServer() })
}

const serverTable = "[[environment.mcp_servers]]\nname = 'kit'\n"

func (l lab) serverTask(transport string) *datasets.Task {
	config := serverTable + "transport = '" + transport + "'\n"
	if transport == datasets.MCPStdio {
		config += "command = 'python3'\nargs = ['-c', '''" + mcpServer + "''']\n"
	} else {
		config += "url = 'http://localhost:8123/mcp'\nheaders = {X-Task = 'yes'}\n" +
			"[metadata.reprise]\nstart = ['''python3 - 8123 >/dev/null 2>&1 <<'EOF' &\n" + mcpServer + "EOF\n''']\n"
	}
	return l.task(taskFiles{"task.toml": config})
}

func adding(n int) policy.Turn { return calling("add", fmt.Sprintf(`{"n": %d}`, n)) }

const writeDone = `{"path": "/workspace/done"}`

func (l lab) serverResults(task *datasets.Task, transport string) {
	record := l.ends("pass done", l.job(task, turns{
		calling("add", `{"n": 9007199254740993, "also": [1, 1]}`), calling("add", `{}`), calling("add", `[]`),
		calling("fail", ""), calling("look", "{}"), calling("say", `{"size": 100000}`), calling("write_file", `{}`), calling("kit__write_file", writeDone),
		running(`kill -9 $(cat /tmp/server.pid) 2>/dev/null || kill -9 -1`)[0], adding(1),
	}))
	afterKill := `error: the MCP server "kit" gave no answer`
	if transport == datasets.MCPStdio {
		afterKill = `{"sum": 1}`
	}
	steps := record.Steps
	l.outputs(record, `{"sum": 9007199254740995}`, "error: bad request: 'n'")
	l.contains(steps[2].Output, "not a JSON object")
	l.outputs(episodes.Record{Steps: steps[3:]}, "it failed", "a dot\n[image/png, 1x1]")
	l.outputs(episodes.Record{Steps: steps[9:]}, afterKill)
	if *steps[0].ExitCode != 0 || *steps[1].ExitCode != 1 || steps[2].ExitCode != nil || *steps[3].ExitCode != 1 {
		l.Errorf("the exit codes are wrong: %+v", steps[:4])
	}
	if images := steps[4].Images; len(images) != 1 || !strings.HasPrefix(images[0], "data:image/png;base64,iVBOR") {
		l.Errorf("the images are %q", images)
	}
	if long := steps[5]; !long.Truncated || long.OutputBytes != 100000 || len(long.Output) > 40000 {
		l.Errorf("truncated %v, %d bytes of %d", long.Truncated, len(long.Output), long.OutputBytes)
	}
}

// serverStateGoesOn checks the sum that the server keeps for a session, wherever an episode goes on from another.
func (l lab) serverStateGoesOn(task *datasets.Task, transport string) {
	script := turns{adding(1), adding(2), calling("kit__write_file", writeDone)}
	original := l.open(l.job(task, nil))
	must(l, original.Take(l.Context(), adding(1)))
	want := `{"sum": 3}`
	if transport == datasets.MCPSSE && original.KeepsMemory() { // The checkpoint has ended the session.
		want = `{"sum": 2}`
	}
	forks, err := original.Fork(l.Context(), episodes.Fork{ID: "a"}, episodes.Fork{ID: "b"})
	must(l, err)
	for _, ep := range append(forks, original) {
		must(l, ep.Take(l.Context(), adding(2)))
		record, err := ep.Finish(l.Context(), "done")
		must(l, err)
		l.outputs(record, `{"sum": 1}`, want)
		if tools, _ := record.Tools(); len(tools) != len(policy.ShellTools)+7 {
			l.Errorf("episode %s lists the tools %v", record.Episode.EpisodeID, tools)
		}
	}

	ctx, stop := context.WithCancel(l.Context())
	defer stop()
	j := l.job(task, interrupted{script, 1, stop})
	j.Log, j.Settings.Checkpoints, j.Row.RunID = l.log(), "steps", "mcp"
	if _, err := l.engine.Run(ctx, j); err == nil {
		l.Fatal("the episode was not interrupted")
	}
	j.Policy = script
	parent := l.ends("pass done", j)
	if l.outputs(parent, `{"sum": 1}`, want); !parent.Episode.Resumed || parent.Episode.Retries != 0 {
		l.Errorf("resumed %v with %d retries", parent.Episode.Resumed, parent.Episode.Retries)
	}

	branch := l.job(task, script)
	parent.Steps = parent.Steps[:1]
	branch.Parent = &episodes.Parent{Replay: true, Load: func() (episodes.Record, error) { return parent, nil }}
	l.outputs(l.ends("pass done", branch), `{"sum": 1}`, want)
}

func (l lab) serverDialects() {
	task := l.serverTask(datasets.MCPStdio)
	const schema = `{"type":"object","properties":{"n":{"type":"integer"},"also":{"type":"array"}},"required":["n"]}`
	for _, test := range []struct {
		spec, tools string
		blind       bool
	}{{"openai:m", "", false}, {"anthropic:m", "", false}, {"openai:m", "fenced", false}, {"anthropic:m", "fenced", false}, {"openai:m", "", true}} {
		server := modeltest.New(func(r modeltest.Request) modeltest.Reply {
			sees := slices.ContainsFunc(r.Messages, func(m modeltest.Message) bool { return len(m.Images) == 1 })
			if sees && test.blind {
				return modeltest.Reply{Status: http.StatusBadRequest, Text: "m is not a multimodal model"}
			}
			if !strings.Contains(r.System+string(r.Fields["tools"]), schema) || r.Turn > 0 && sees == test.blind {
				l.Errorf("%+v, turn %d: sees an image %v, and is told\n%s%s", test, r.Turn, sees, r.System, r.Fields["tools"])
			}
			if want := "bash read_file write_file add look fail hang say kit__bash kit__write_file"; test.tools == "" && strings.Join(r.Tools, " ") != want {
				l.Errorf("the tools are %v", r.Tools)
			}
			if r.Turn == 2 {
				return modeltest.Reply{Text: "done"}
			}
			call := []modeltest.Call{{Name: "look", Arguments: "{}"}, {Name: "kit__write_file", Arguments: writeDone}}[r.Turn]
			if test.tools == "fenced" {
				return modeltest.Reply{Text: "So:\n```tool\n" + call.Name + " " + call.Arguments + "\n```"}
			}
			return modeltest.Reply{Calls: []modeltest.Call{call, {Name: "fail", Arguments: "{}"}}}
		})
		l.Cleanup(server.Close)
		l.ends("pass done", l.job(task, l.policy(test.spec, policy.Options{BaseURL: server.URL, NoKey: true, RetryTime: -1, Tools: test.tools})))
	}
	program := `read -r start; case $start in *'"name":"add","description":"Adds.","parameters":{"type"'*) ;; *) exit 1;; esac
echo '{"type":"action","tool":"look"}'; read -r seen; case $seen in *'"images":["data:image/png'*) ;; *) exit 1;; esac
echo '{"type":"action","tool":"kit__write_file","arguments":` + writeDone + `}'; read -r seen`
	l.ends("pass done", l.job(task, l.policy("exec:"+program, policy.Options{})))
}

func (l lab) serverLimits() {
	j := l.job(l.serverTask(datasets.MCPStdio), turns{
		adding(1), calling("hang", "{}"), adding(1), calling("kit__write_file", `{"path": "x\ngit \u0070ush"}`), calling("kit__write_file", writeDone),
	})
	j.Settings.Timeout, j.Settings.Approve = stretched(time.Second), []string{`\bgit push\b`}
	j.Settings.VerifierTimeout = time.Minute
	steps := l.ends("pass done", j).Steps
	if !steps[1].TimedOut || steps[2].Output != `{"sum": 2}` || !strings.Contains(steps[3].Output, "approval") {
		l.Errorf("got %+v", steps)
	}
	j = l.job(j.Task, turns{calling("say", `{"size": 20000000}`), adding(1), calling("say", `{"size": 2000000000}`)})
	l.outputs(l.ends("fail out_of_memory", j), `error: the MCP server "kit": it sent more than the limit of 16 MiB`, `{"sum": 1}`)
}

func (l lab) serverNeverUp() {
	for config, want := range map[string]string{
		"transport = 'stdio'\ncommand = 'sh'\nargs = ['-c', 'echo no module >&2']": "no module",
		"transport = 'stdio'\ncommand = 'no-such-program'":                         "no-such-program",
		"transport = 'stdio'\ncommand = 'sleep'\nargs = ['600']":                   "did not answer in time",
		"url = 'http://localhost:8123/sse'":                                        "cannot be reached",
	} {
		model, server := l.model(modeltest.Commands("touch done"))
		j := l.job(l.task(taskFiles{"task.toml": serverTable + config}), model)
		if !strings.HasPrefix(want, "no") {
			j.Settings.TimeoutMultiplier = 0.005
		}
		if l.contains(l.ends("error error", j).Episode.Error, `the MCP server "kit" did not come up`, want); server.Counts().Requests > 0 {
			l.Error("a reply was bought")
		}
	}
}

func (l lab) remoteServer() {
	server := mcp.NewServer(&mcp.Implementation{Name: "remote"}, nil)
	server.AddTool(&mcp.Tool{Name: "echo", InputSchema: json.RawMessage(`{"type":"object"}`)}, func(_ context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: string(r.Params.Arguments)}}}, nil
	})
	var requests atomic.Int64
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		handler.ServeHTTP(w, r)
	}))
	defer site.Close()
	script := append(running("touch done"), calling("echo", `{"a":1}`))
	j := l.job(l.task(taskFiles{"task.toml": serverTable + "transport = 'http'\nurl = '" + site.URL + "'"}), script)
	j.Settings.TimeoutMultiplier = 0.005
	if l.ends("error error", j); requests.Load() > 0 {
		l.Error("the host's loopback was reached without a grant")
	}

	j.Settings.TimeoutMultiplier, j.Settings.Allow = 0, []string{site.Listener.Addr().String()}
	parent := l.ends("pass done", j)
	l.outputs(parent, "", `{"a":1}`)
	regrade := j
	regrade.Parent = &episodes.Parent{Regrade: true, Replay: true, Load: func() (episodes.Record, error) { return parent, nil }}
	if episodes.CheckRegrade(&parent, &regrade) == nil {
		l.Error("a call that left the sandbox may be replayed")
	}

	j.Policy = interrupted{script, 1, site.Close}
	l.contains(l.ends("error error", j).Episode.Error, "is away")
}
