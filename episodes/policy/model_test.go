package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/internal/fence"
)

// replying returns options for a server that gives the replies in order, and the requests that it gets.
func replying(t *testing.T, replies ...modeltest.Reply) (Options, chan modeltest.Request) {
	requests := make(chan modeltest.Request, 100)
	server := modeltest.New(func(r modeltest.Request) modeltest.Reply {
		requests <- r
		return replies[min(r.Number, len(replies)-1)]
	})
	t.Cleanup(server.Close)
	return Options{BaseURL: server.URL, NoKey: true, RetryTime: -1}, requests
}

func forBothAPIs(t *testing.T, test func(t *testing.T, spec string)) {
	for _, spec := range []string{"openai:m:7b", "anthropic:m:7b"} {
		t.Run(spec, func(t *testing.T) { test(t, spec) })
	}
}

func TestModelActsWithTools(t *testing.T) {
	forBothAPIs(t, func(t *testing.T, spec string) {
		first := modeltest.Bash("ls")
		first.Reasoning = "let me look"
		first.Calls = append(first.Calls, modeltest.Call{Name: ReadFile, Arguments: `{"path":"a"}`})
		opts, requests := replying(t, first, modeltest.Reply{Text: "done"})
		turns := play(t, start(t, spec, opts, Brief{Task: agentTask, Tools: ShellTools}), nil)
		if got := story(turns); got != `bash {"command":"ls"}; read_file {"path":"a"}; say done` {
			t.Fatal(got)
		}
		if turn := turns[0]; turn.Reasoning != "let me look" || turn.Version != "m:7b" || turn.InputTokens != 10 || turn.OutputTokens != 5 {
			t.Errorf("got %+v", turn)
		}
		if r := <-requests; fmt.Sprint(r.Tools) != "[bash read_file write_file]" || r.Last() != agentTask.Prompt || r.System == "" {
			t.Errorf("got %+v", r)
		}
		if r := <-requests; r.Last() != "ran {\"path\":\"a\"}\n[exit code 3]" || !strings.Contains(string(r.Fields["messages"]), "let me look") {
			t.Errorf("got %s", r.Fields["messages"])
		}
		for i, want := range []string{"[{system} {user}]", "[{tool} {tool}]"} {
			var prompt []struct{ Role string }
			if err := json.Unmarshal(turns[i].Prompt, &prompt); err != nil || fmt.Sprint(prompt) != want {
				t.Errorf("turn %d has the prompt %s", i, turns[i].Prompt)
			}
		}
	})
}

func TestModelIsSentARowsMessages(t *testing.T) {
	task, err := datasets.Parse([]byte(`{"messages":[{"role":"system","content":"Be brief."},{"role":"system","content":"Count."},
		{"role":"user","content":"1+1?"},{"role":"assistant","content":"2"},{"role":"user","content":"2+2?"},{"role":"assistant","content":"four"}]}`))
	if err != nil {
		t.Fatal(err)
	}
	forBothAPIs(t, func(t *testing.T, spec string) {
		for system, want := range map[string]string{"": "{system Be brief.} {system Count.}", "Mine.": "{system Mine.}"} {
			opts, requests := replying(t, modeltest.Reply{Text: "4"})
			opts.SystemPrompt, opts.PromptTemplate = system, "Q: {{prompt}}"
			var logged []datasets.Message
			_ = json.Unmarshal(play(t, start(t, spec, opts, Brief{Task: &task}), nil)[0].Prompt, &logged)
			if got := fmt.Sprint(logged); got != "["+want+" {user 1+1?} {assistant 2} {user Q: 2+2?}]" {
				t.Errorf("logged %s", got)
			}
			sent, _ := json.Marshal((<-requests).Fields)
			for _, m := range logged {
				if !strings.Contains(string(sent), m.Content) || strings.Contains(string(sent), "four") {
					t.Errorf("sent %s", sent)
				}
			}
		}
	})
}

func TestMalformedCallsArePassedOnAndTheConversationStaysValid(t *testing.T) {
	forBothAPIs(t, func(t *testing.T, spec string) {
		bad := modeltest.Reply{Calls: []modeltest.Call{
			{ID: "same", Name: Bash, Arguments: `{"command": "ls`}, {ID: "same", Name: "run it!", Arguments: "[]"}, {Arguments: "null"}, {Name: Solve, Arguments: "{}"},
		}}
		opts, _ := replying(t, bad, bad, modeltest.Reply{Text: "sorry"})
		turns := play(t, start(t, spec, opts, Brief{Task: agentTask, Tools: ShellTools}), nil)
		if calls := turns[1].Calls; len(turns) != 3 || len(calls) != 4 || calls[1].Tool != "run it!" || calls[3].Tool == Solve {
			t.Fatal(story(turns))
		}
	})
}

func TestModelGoesOnFromAnothersTurns(t *testing.T) {
	forBothAPIs(t, func(t *testing.T, spec string) {
		for _, tools := range []string{"native", "fenced"} {
			opts, requests := replying(t, modeltest.Reply{Text: "done"})
			opts.Tools = tools
			play(t, start(t, spec, opts, Brief{Task: agentTask, Tools: ShellTools, Inherited: 2}), foreign)
			if r := <-requests; r.Turn != 2 || r.Last() != "b" || !strings.Contains(fmt.Sprint(r.Messages[1]), "pwd") {
				t.Errorf("%s: got %+v", tools, r.Messages)
			}
		}
	})
}

func TestSignedReasoningSurvivesAChangeOfToolMode(t *testing.T) {
	withTool := modeltest.Bash("ls")
	withTool.Reasoning = "hm"
	done := modeltest.Reply{Text: "done"}
	opts, _ := replying(t, withTool, done, modeltest.Reply{Reasoning: "hm", Text: "```sh\npwd\n```"}, done)
	var past []Turn
	for _, opts.Tools = range []string{"native", "fenced", "native"} {
		past = append(past, play(t, start(t, "anthropic:m", opts, Brief{Task: agentTask, Tools: ShellTools, Inherited: len(past)}), past)[0])
	}
	if got := story(past); got != `bash {"command":"ls"}; bash {"command":"pwd"}; say done` {
		t.Fatal(got)
	}
}

func TestFencedCommands(t *testing.T) {
	opts, requests := replying(t,
		modeltest.Reply{Text: "First:\n```bash\nls\n```\nthen\n```bash\nrm a\n```"},
		modeltest.Reply{Text: "<think>\n```sh\nrm a\n```\nNo.\n</think>\n```python\nx = 1\n```\n```sh\npwd\n```"},
		modeltest.Reply{Text: "```sh\nrm -r /workspace", FinishReason: "length"})
	opts.Tools = "fenced"
	turns := play(t, start(t, "openai:m", opts, Brief{Task: agentTask, Tools: ShellTools}), nil)
	if got := story(turns[:2]); got != `bash {"command":"ls"}; bash {"command":"pwd"}` || len(turns) != 3 || turns[2].Ending() != "length" {
		t.Fatal(story(turns))
	}
	for _, want := range []string{"Mend it.", "Only the first block", "pwd"} {
		if r := <-requests; !strings.Contains(r.Last(), want) || r.Tools != nil {
			t.Errorf("got %+v, want %q", r.Messages, want)
		}
	}
}

func TestCommandBlocks(t *testing.T) {
	for message, want := range map[string]string{
		"```Bash\r\nls\r\n```\r\n":                      "ls",
		"1. Run\n   ```sh\n   a\n     b\n   ```":        "a\n  b",
		"```text\nno\n```\n```bash\nyes":                "yes",
		"```bash\ncat <<E\n```go\nx\n```\nE\n```\nmore": "cat <<E\n```go\nx\n```\nE",
	} {
		if got := (blockReader{}).blocks(message); len(got) != 1 || got[0] != bashCall("", want) {
			t.Errorf("%q: got %+v", message, got)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		command := rapid.StringOf(rapid.RuneFrom([]rune("`` \nbash"))).Draw(t, "command")
		if got := (blockReader{}).blocks(fence.Wrap("bash", command)); len(got) != 1 || got[0] != bashCall("", command) {
			t.Fatalf("got %+v", got)
		}
	})
}

func TestSingleTurnTaskAndSettings(t *testing.T) {
	opts, requests := replying(t, modeltest.Reply{Text: "code", Calls: modeltest.Bash("unasked").Calls})
	opts.Temperature, opts.MaxTokens, opts.Stop, opts.Extra = new(0.0), 64, []string{"END"}, map[string]any{"top_k": 5, "top_logprobs": nil}
	turns := play(t, start(t, "openai:m", opts, Brief{Task: functionTask, Prompt: "Complete it.", Seed: 42}), nil)
	if turn := turns[0]; story(turns) != "say code" || len(turn.PromptTokenIDs) != 10 || len(turn.CompletionTokenIDs) != 5 || len(turn.Logprobs) != 5 {
		t.Errorf("got %+v", turns)
	}
	r := <-requests
	if r.Last() != "Complete it." {
		t.Errorf("the prompt is %q", r.Last())
	}
	for field, want := range map[string]string{"temperature": "0", "max_tokens": "64", "stop": `["END"]`, "seed": "42", "top_k": "5", "top_logprobs": "", "top_p": "", "tools": ""} {
		if got := string(r.Fields[field]); got != want {
			t.Errorf("%s is %q, want %q", field, got, want)
		}
	}
}

func TestPromptTemplate(t *testing.T) {
	if got, err := userPrompt(functionTask, "{{task_id}} {{ topic }} {{level}} {x} {{prompt}}"); err != nil || got != "f {{prompt}} 3 {x} def f():\n" {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := userPrompt(functionTask, "{{absent}} {{prompt}}"); err == nil || !strings.Contains(err.Error(), "{{absent}}") {
		t.Errorf("got %v", err)
	}
}

func TestWhichKeyIsSent(t *testing.T) {
	t.Setenv("OPENAI_API_KEY", "for-openai\n")
	t.Setenv("ANTHROPIC_API_KEY", "for-anthropic")
	t.Setenv("OTHER_KEY", "other")
	opts, requests := replying(t, modeltest.Reply{Text: "good"})
	for _, c := range []struct{ spec, variable, want string }{
		{"openai:m", "", ""}, {"anthropic:m", "", ""}, {"openai:m", "OPENAI_API_KEY", "for-openai"}, {"anthropic:m", "OTHER_KEY", "other"},
	} {
		opts.KeyEnv, opts.NoKey = c.variable, false
		judge, err := NewJudge(c.spec, opts)
		if err != nil {
			t.Fatal(err)
		}
		if verdict, err := judge(t.Context(), "well?"); err != nil || verdict != "good" {
			t.Fatalf("got %q, %v", verdict, err)
		}
		if r := <-requests; r.Key != c.want || r.Last() != "well?" {
			t.Errorf("%+v: sent the key %q", c, r.Key)
		}
	}
	opts.KeyEnv = "UNSET_KEY"
	p, err := New("openai:m", opts)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := p.Start(t.Context(), Brief{Task: agentTask, Tools: ShellTools}); !errors.Is(err, ErrFatal) || !strings.Contains(err.Error(), "UNSET_KEY") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyAProvidersOwnServerGetsItsKey(t *testing.T) {
	t.Setenv("OPENAI_BASE_URL", "")
	t.Setenv("ANTHROPIC_BASE_URL", "https://gateway.test")
	for _, c := range []struct{ spec, url, want string }{
		{"openai:m", "", "OPENAI_API_KEY"},
		{"openai:m", "https://EU.api.openai.com/v1", "OPENAI_API_KEY"},
		{"anthropic:m", "https://api.anthropic.com", "ANTHROPIC_API_KEY"},
		{"anthropic:m", "", ""},
		{"anthropic:m", "https://api.openai.com", ""},
		{"openai:m", "http://api.openai.com/v1", ""},
		{"openai:m", "https://api.openai.com.other.test/v1", ""},
		{"openai:m", "https://api.openai.com@other.test/v1", ""},
		{"openai:m", "https://other.test/api.openai.com", ""},
	} {
		if got := (Options{BaseURL: c.url}).KeyVariable(c.spec); got != c.want {
			t.Errorf("%s at %q gets the key in %q, want %q", c.spec, c.url, got, c.want)
		}
	}
}

func TestTheAPIAndStreamingFollowTheServer(t *testing.T) {
	t.Setenv("OPENAI_BASE_URL", "")
	for _, c := range []struct {
		opts Options
		want string
	}{
		{Options{}, "responses true"},
		{Options{API: "chat"}, "openai true"},
		{Options{Stop: []string{"END"}}, "openai true"},
		{Options{BaseURL: "https://api.openai.com/v1/chat/completions"}, "openai true"},
		{Options{BaseURL: "http://localhost:8000/v1"}, "openai false"},
		{Options{BaseURL: "http://localhost:8000/v1/responses"}, "responses false"},
	} {
		if config, err := c.opts.clientConfig("openai:m"); err != nil || fmt.Sprint(config.API, " ", config.FirstParty) != c.want {
			t.Errorf("%+v: got %+v, %v", c.opts, config, err)
		}
	}
	opts, requests := replying(t, modeltest.Reply{Text: "good"})
	opts.API, opts.Stream = "responses", "always"
	play(t, start(t, "openai:m", opts, Brief{Task: functionTask}), nil)
	if r := <-requests; r.API != "responses" || !r.Stream {
		t.Errorf("got %+v", r)
	}
	judge, err := NewJudge("anthropic:m", Options{BaseURL: opts.BaseURL})
	if err == nil {
		_, err = judge(t.Context(), "well?")
	}
	if err != nil || strings.Contains(string((<-requests).Fields["messages"]), "cache_control") {
		t.Errorf("the judge pays for caching, or failed: %v", err)
	}
}

func TestServerErrorsBecomeThePolicys(t *testing.T) {
	forBothAPIs(t, func(t *testing.T, spec string) {
		for status, text := range map[int]string{401: "who?", 402: "pay", 400: "prompt is too long", 500: "oops"} {
			opts, _ := replying(t, modeltest.Reply{Status: status, Text: text})
			_, err := start(t, spec, opts, Brief{Task: agentTask, Tools: ShellTools}).Next(t.Context(), nil)
			if err == nil || errors.Is(err, ErrFatal) != (status == 401 || status == 402) || errors.Is(err, ErrContextLimit) != (status == 400) || errors.Is(err, ErrGaveUp) {
				t.Errorf("%d: got %v", status, err)
			}
		}
	})
}
