package export

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/testenv"
)

const firstPrompt = `[{"role":"system","content":"s"},{"role":"user","content":"u"}]`

// samples has the shapes of episode that a plain run does not make.
var samples = []episodes.Record{
	{Steps: []episodes.Step{ // Two calls in a turn, one of them malformed.
		{Prompt: firstPrompt, Reasoning: "hm", Tool: "bash", ToolCallID: "a", Arguments: "{\n\"command\": \"ls\"}", Output: "x", InputTokens: 3},
		{Step: 1, Tool: "bash", ToolCallID: "b", Arguments: `["ls"`},
		{Step: 2, Turn: 1, Message: "done", Prompt: `[{"role":"tool","tool_call_id":"a","content":"as sent"},{"role":"tool","tool_call_id":"b","content":"no"}]`},
	}},
	{Episode: episodes.Row{Settings: `{"tools":"fenced"}`}, Steps: []episodes.Step{
		{Prompt: firstPrompt, Message: "ls", Tool: "bash", Arguments: `{"command":"ls"}`},
		{Step: 1, Turn: 1, Message: "done", Prompt: `[{"role":"user","content":"x"}]`},
	}},
	{Episode: episodes.Row{ParentStep: new(0)}, Steps: []episodes.Step{{Step: 1, Turn: 1, Message: "done", Prompt: `[{"role":"user","content":"u"},
		{"role":"assistant","tool_calls":[{"id":"a","type":"function","function":{"name":"bash","arguments":"{}"}}]},{"role":"tool","tool_call_id":"a","content":"x"}]`}}},
}

func exported(t *testing.T, format string) *bytes.Buffer {
	var out bytes.Buffer
	x := &exporter{Options: Options{Format: format}, sink: Lines(&out)}
	for i := range samples {
		if err := x.one(t.Context(), &samples[i]); err != nil {
			t.Fatal(err)
		}
	}
	return &out
}

func TestTheATIFPackageAcceptsEveryShape(t *testing.T) {
	cmd := exec.Command(testenv.Python(t, "atif"), "testdata/validate.py")
	cmd.Stdin = exported(t, "atif")
	got, err := cmd.CombinedOutput()
	if want := "ATIF-v1.8 system user agent++ agent\nATIF-v1.8 system user agent+ agent\nATIF-v1.8 user* agent+* agent\n"; string(got) != want {
		t.Errorf("%v:\n%s", err, got)
	}
}

func TestChatIsWhatTheModelWasSent(t *testing.T) {
	var got []string
	for line := range bytes.Lines(exported(t, "chat").Bytes()) {
		var e example
		if err := json.Unmarshal(line, &e); err != nil {
			t.Fatal(err)
		}
		text := fmt.Sprint(e.Tools != nil)
		for _, m := range e.Messages {
			text += fmt.Sprintf(" %s:%s%s", m.Role, m.Reasoning, m.Content)
			for _, call := range m.Calls {
				text += strings.Join(strings.Fields(call.Function.Arguments), "")
			}
			if m.Weight != nil {
				text += fmt.Sprint("×", *m.Weight)
			}
		}
		got = append(got, text)
	}
	want := []string{
		`true system:s user:u assistant:{"command":"ls"}{"malformed_arguments":"[\"ls\""} tool:as sent tool:no assistant:done`,
		`false system:s user:u assistant:ls user:x assistant:done`,
		`true user:u assistant:{}×0 tool:x assistant:done`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s", strings.Join(got, "\n"))
	}
}

func TestToolsAndResultsReadAsAModelPolicySendsThem(t *testing.T) {
	requests := make(chan modeltest.Request, 1)
	server := modeltest.New(func(r modeltest.Request) modeltest.Reply { requests <- r; return modeltest.Reply{Text: "done"} })
	defer server.Close()
	model, err := policy.New("openai:m", policy.Options{BaseURL: server.URL, NoKey: true})
	if err != nil {
		t.Fatal(err)
	}
	actor, err := model.Start(t.Context(), policy.Brief{Task: &datasets.Task{Prompt: "p"}, Tools: policy.ShellTools})
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []episodes.Step{{}, {Output: "a\n", ExitCode: new(0)}, {Output: "a\n", ExitCode: new(3)}, {TimedOut: true}} {
		step.Tool = policy.Bash
		call := policy.Call{Tool: policy.Bash, Arguments: "{}", Result: &policy.Result{Output: step.Output, ExitCode: step.ExitCode, TimedOut: step.TimedOut}}
		if _, err := actor.Next(t.Context(), []policy.Turn{{Calls: []policy.Call{call}}}); err != nil {
			t.Fatal(err)
		}
		request := <-requests
		var sent, ours any
		err := errors.Join(json.Unmarshal(request.Fields["tools"], &sent), json.Unmarshal(tools, &ours))
		if err != nil || !reflect.DeepEqual(sent, ours) || request.Last() != step.Content() {
			t.Errorf("the model got %q and %s; the export has %q (%v)", request.Last(), request.Fields["tools"], step.Content(), err)
		}
	}
}

func TestTurnsJoinOnlyWhereThePromptGoesOn(t *testing.T) {
	got := Sequences([]episodes.Step{
		{PromptTokenIDs: []int32{1}, CompletionTokenIDs: []int32{2}, Logprobs: []float64{-1}},
		{},
		{Turn: 1, PromptTokenIDs: []int32{1, 2, 3}, CompletionTokenIDs: []int32{4}, Logprobs: []float64{-2}, PolicyVersion: "v2"},
		{Turn: 2, PromptTokenIDs: []int32{1, 2, 3, 9, 5}, CompletionTokenIDs: []int32{6}},
	})
	want := []Sequence{
		{[]int32{1, 2, 3, 4}, []int8{0, 1, 0, 1}, []float64{0, -1, 0, -2}, []int{0, 1}, []string{"", "v2"}},
		{[]int32{1, 2, 3, 9, 5, 6}, []int8{0, 0, 0, 0, 0, 1}, nil, []int{2}, []string{""}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestEveryWrittenTokenIsTrainedOnceInItsOwnContext(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		some := rapid.SliceOfN(rapid.Int32Range(0, 2), 1, 4)
		var steps []episodes.Step
		var context []int32
		var want, got []string
		for range rapid.IntRange(0, 6).Draw(t, "turns") {
			kept := len(context) - rapid.IntRange(0, min(len(context), 2)).Draw(t, "rewritten")
			step := episodes.Step{PromptTokenIDs: slices.Concat(context[:kept], some.Draw(t, "given")), CompletionTokenIDs: some.Draw(t, "written")}
			context = slices.Concat(step.PromptTokenIDs, step.CompletionTokenIDs)
			for i := len(step.PromptTokenIDs); i < len(context); i++ {
				step.Logprobs = append(step.Logprobs, -float64(len(want)+1))
				want = append(want, fmt.Sprint(context[:i+1], -len(want)-1))
			}
			steps = append(steps, step)
		}
		for _, s := range Sequences(steps) {
			for i, mask := range s.LossMask {
				if mask == 1 {
					got = append(got, fmt.Sprint(s.TokenIDs[:i+1], s.Logprobs[i]))
				}
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestAnEpisodeWhoseTaskIsNotKeptIsLeftOutAndCounted(t *testing.T) {
	dir := t.TempDir()
	s, err := store.Open(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	row := episodes.Row{EpisodeID: "e", TaskID: "inline", Verdict: episodes.Pass, Reward: new(1.0)}
	committed := s.Commit(t.Context(), "key", []episodes.Record{{Episode: row, Steps: []episodes.Step{{Message: "42"}}}})
	_, flushed := s.Flush(t.Context())
	run, err := NewRun(t.Context(), s, t.TempDir())
	if err := errors.Join(committed, flushed, err, run.blobs.Put(t.Context(), "run.json", []byte(`{"format_version": 1}`))); err != nil {
		t.Fatal(err)
	}
	if _, err := run.Export(t.Context(), Options{Format: "chat"}, Lines(io.Discard)); !errors.Is(err, ErrEmpty) || !strings.Contains(err.Error(), "left out 1") {
		t.Errorf("got %v", err)
	}
}

func TestAFailedExportLeavesTheOldFile(t *testing.T) {
	name := filepath.Join(t.TempDir(), "out")
	for _, fault := range []error{nil, ErrEmpty} {
		err := ToFile(name, func(w io.Writer) error { _, _ = fmt.Fprint(w, fault); return fault })
		content, _ := os.ReadFile(name)
		files, _ := filepath.Glob(name + "*")
		if !errors.Is(err, fault) || string(content) != "<nil>" || len(files) != 1 {
			t.Errorf("got %v, %q and %v", err, content, files)
		}
	}
}
