package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/reprise/reprise/benchmarks/internal/bench"
	"github.com/reprise/reprise/episodes/modeltest"
)

// echoTools has a tool that takes no time of its own, and echoGrader passes an episode in which it has answered every call.
const (
	echoTools  = "def echo(text: str) -> str:\n    return text\n"
	echoGrader = "def grade(task, completion, messages):\n    return all(m['content'] == 'hello' for m in messages if m['role'] == 'tool')\n"
	echoCall   = `{"text": "hello"}`
)

// tools measures what a call of a --toolset file's function adds to an episode, and the rate of the SQL example.
func (b *peers) tools(ctx context.Context) {
	const scriptedCalls, modelCalls, modelEpisodes = 5000, 20, 50
	environment := []string{
		bench.WriteFile(b.dir, "rows.jsonl", `{"task_id": "echo", "prompt": "Echo."}`+"\n"),
		"--toolset", bench.WriteFile(b.dir, "tools.py", echoTools), "--grader", bench.WriteFile(b.dir, "grade.py", echoGrader),
		"--max-steps", strconv.Itoa(scriptedCalls + 2), "--concurrency", "1",
	}
	scripted := func(backend string, calls int) float64 {
		call := json.RawMessage(`{"tool": "echo", "arguments": ` + echoCall + `}`)
		row := bench.Must(json.Marshal(map[string]any{"task_id": "echo", "actions": slices.Repeat([]json.RawMessage{call}, calls)}))
		policy := "samples:" + bench.WriteFile(b.dir, "calls.jsonl", string(row)+"\n")
		return b.ours(ctx, backend, append(environment, "--policy", policy)...).wall.Seconds()
	}
	asked := func(calls int) float64 {
		server := modeltest.New(func(request modeltest.Request) modeltest.Reply {
			if request.Turn == calls {
				return modeltest.Reply{Text: "done"}
			}
			return modeltest.Reply{Calls: []modeltest.Call{{Name: "echo", Arguments: echoCall}}}
		})
		defer server.Close()
		policy := []string{"--policy", "openai:scripted", "--base-url", server.URL, "--attempts", strconv.Itoa(modelEpisodes)}
		return b.ours(ctx, "container", append(environment, policy...)...).wall.Seconds()
	}
	for _, backend := range b.backends {
		scripted(backend, 1) // This builds the snapshot.
		added := scripted(backend, 1+scriptedCalls) - scripted(backend, 1)
		b.row("a tool call that does nothing", "reprise "+backend, fmt.Sprintf("%.2f ms of our own", added*1000/scriptedCalls), "")
	}
	added := asked(1+modelCalls) - asked(1)
	b.row("the same, with a model's turn and its log", "reprise container", fmt.Sprintf("%.2f ms", added*1000/(modelCalls*modelEpisodes)), "")
	const example = "examples/environments/sql/environment.yaml"
	b.ours(ctx, "container", example, "--policy", "oracle", "--limit", "1")
	b.row("the SQL example's references", "reprise container", b.ours(ctx, "container", example, "--policy", "oracle").String(), "")
}
