package policy

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reprise/reprise/datasets"
)

var (
	agentTask    = &datasets.Task{ID: "t", Prompt: "Mend it.", Interactive: &datasets.Interactive{}}
	functionTask = &datasets.Task{
		ID: "f", Prompt: "def f():\n", Reference: "    return 'the reference'\n", Row: []byte(`{"topic":"{{prompt}}","level":3}`),
		Function: &datasets.Function{Prefix: "def f():\n", EntryPoint: "f", Tests: "assert 'the tests'"},
	}
	// foreign is a past that no policy under test made.
	foreign = []Turn{
		{Calls: []Call{{Tool: Bash, Arguments: `{"command":"pwd"}`, Result: &Result{Output: "/w\n", ExitCode: new(0)}}}},
		{
			Message: " ", Native: []byte(`{"api":"anthropic","model":"other","blocks":[{"type":"thinking","signature":"x"}]}`),
			Calls: []Call{{ID: "functions.bash:1", Tool: ReadFile, Arguments: `{"path":"a"}`, Result: &Result{Output: "b"}}},
		},
	}
)

func start(t *testing.T, spec string, opts Options, brief Brief) Actor {
	t.Helper()
	p, err := New(spec, opts)
	if err != nil {
		t.Fatal(err)
	}
	actor, err := p.Start(t.Context(), brief)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = actor.Close() })
	return actor
}

// play runs an episode in which each call fails with "ran" and its arguments, and returns the new turns.
func play(t *testing.T, actor Actor, past []Turn) []Turn {
	t.Helper()
	all := slices.Clone(past)
	for range 10 {
		turn, err := actor.Next(t.Context(), all)
		if err != nil {
			t.Fatal(err)
		}
		for i, call := range turn.Calls {
			turn.Calls[i].Result = &Result{Output: "ran " + call.Arguments, ExitCode: new(3)}
		}
		if all = append(all, turn); turn.Last || len(turn.Calls) == 0 {
			return all[len(past):]
		}
	}
	t.Fatal("the episode did not end")
	return nil
}

// story tells turns in one line.
func story(turns []Turn) string {
	var parts []string
	for _, turn := range turns {
		for _, call := range turn.Calls {
			parts = append(parts, call.Tool+" "+call.Arguments)
		}
		if len(turn.Calls) == 0 {
			parts = append(parts, "say "+turn.Message)
		}
	}
	return strings.Join(parts, "; ")
}

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestScriptedPolicies(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "solution", "solve.sh"), "true")
	samples := "samples:" + writeFile(t, filepath.Join(dir, "s.jsonl"),
		`{"task_id":"f","completion":"one"}`+"\n"+`{"task_id":"t","actions":["a > b","c"]}`+"\n"+`{"task_id":"f","completion":"two"}`)
	const both = `bash {"command":"a > b"}; bash {"command":"c"}`
	for _, c := range []struct {
		spec  string
		brief Brief
		past  []Turn
		want  string
	}{
		{"nop", Brief{Task: agentTask, Tools: ShellTools}, nil, "say "},
		{"oracle", Brief{Task: functionTask}, nil, "say " + functionTask.Reference},
		{"oracle", Brief{Task: &datasets.Task{Interactive: &datasets.Interactive{Dir: dir}}}, nil, "solve {}"},
		{samples, Brief{Task: functionTask, Attempt: 1}, nil, "say two"},
		{samples, Brief{Task: agentTask, Tools: ShellTools}, nil, both},
		{samples, Brief{Task: agentTask, Tools: ShellTools, Inherited: 2}, foreign, both},
		{samples, Brief{Task: agentTask, Tools: ShellTools, Inherited: 1}, foreign, `bash {"command":"c"}`},
	} {
		if got := story(play(t, start(t, c.spec, Options{}, c.brief), c.past)); got != c.want || !Scripted(c.spec) {
			t.Errorf("%s: got %q, want %q", c.spec, got, c.want)
		}
	}
	for _, spec := range []string{"oracle", samples} {
		_, err := start(t, spec, Options{}, Brief{Task: agentTask, Tools: ShellTools, Attempt: 1}).Next(t.Context(), nil)
		if err == nil || errors.Is(err, ErrGaveUp) || errors.Is(err, ErrFatal) {
			t.Errorf("%s with nothing to replay: got %v", spec, err)
		}
	}
}

func TestBadSpecsAndOptionsAreRefused(t *testing.T) {
	for _, c := range []struct {
		spec string
		opts Options
		want string
	}{
		{"gpt", Options{}, "unknown policy"},
		{"openai:", Options{}, "unknown policy"},
		{"samples:absent.jsonl", Options{}, "absent.jsonl"},
		{"exec:echo 'open", Options{}, "exec:echo"},
		{"openai:m", Options{Tools: "xml"}, "native or fenced"},
		{"openai:m", Options{TopP: new(2.0)}, "top_p"},
		{"openai:m", Options{PromptTemplate: "{prompt}"}, "{{prompt}}"},
		{"openai:m", Options{Stream: "never", Extra: map[string]any{"stream": true}}, "remove one"},
		{"openai:m", Options{BaseURL: "localhost:8000"}, "base URL"},
		{"openai:m", Options{BaseURL: "http://me:sk-secret@localhost"}, "password"},
		{"openai:m", Options{KeyEnv: "sk-secret"}, "name of a variable"},
	} {
		if _, err := New(c.spec, c.opts); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "sk-secret") {
			t.Errorf("%s %+v: got %v", c.spec, c.opts, err)
		}
	}
}
