package main

import (
	"context"
	_ "embed"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/reprise/reprise/benchmarks/internal/bench"
	"github.com/reprise/reprise/episodes/agents"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/snapshots"
)

//go:embed caller.py
var callerSource string

// rounds is how often each side is measured, in turns.
const rounds = 5

// proxy measures what the model proxy adds to a call, as the caller sees it.
func (b *peers) proxy(ctx context.Context) {
	const calls = 60
	var median atomic.Value
	server := modeltest.New(func(request modeltest.Request) modeltest.Reply {
		var seconds float64
		if _, err := fmt.Sscanf(request.Last(), "median %g", &seconds); err == nil {
			median.Store(seconds * 1000)
		}
		return modeltest.Bash("true")
	})
	defer server.Close()
	task, caller := b.writeTask(), bench.WriteFile(b.dir, "caller.py", callerSource)
	for _, size := range []int{10_000, 100_000} {
		work := fmt.Sprintf("a model call of %d KB", size/1000)
		agent := bench.WriteFile(b.dir, "caller.yaml", fmt.Sprintf("name: caller\nfiles: caller.py\ncommand: python3 {{files}}/caller.py %d %d\n", calls, size))
		for _, backend := range b.backends {
			var direct, proxied []float64
			for range rounds {
				plain := exec.CommandContext(ctx, b.python, caller, fmt.Sprint(calls), fmt.Sprint(size))
				plain.Dir, plain.Env = b.folder(), []string{"OPENAI_BASE_URL=" + server.URL}
				timed(plain, 0)
				direct = append(direct, median.Load().(float64))
				b.ours(ctx, backend, task, "--agent", agent, "--policy", "openai:scripted", "--base-url", server.URL)
				proxied = append(proxied, median.Load().(float64))
			}
			without, with := bench.Median(direct), bench.Median(proxied)
			b.row(work, "reprise "+backend, fmt.Sprintf("%.2f ms, and %.2f ms with no proxy or sandbox", with, without), fmt.Sprintf("adds %.2f ms", with-without))
		}
	}
}

// agentStarts measures the time to each agent's first request: from the start of its episode's restore, and of its process outside.
func (b *peers) agentStarts(ctx context.Context) {
	var firstRequest atomic.Pointer[time.Time]
	script := modeltest.AgentCommands("mkdir work; echo gamma >work/d.txt")
	server := modeltest.New(func(request modeltest.Request) modeltest.Reply {
		firstRequest.CompareAndSwap(nil, new(time.Now()))
		return script(request)
	})
	defer server.Close()
	task, cache := b.writeTask(), agents.Cache(snapshots.DefaultDir())
	for _, name := range strings.Split(b.agents, ",") {
		definition := bench.Must(agents.Load(name))
		archive, _ := cache.Archive(bench.Must(cache.Install(ctx, definition, slog.Default())).Digest)
		outside := b.unsandboxed(ctx, bench.Must(agents.New(definition, archive)))
		inside := func(backend string) float64 {
			firstRequest.Store(nil)
			m := b.ours(ctx, backend, task, "--agent", name, "--memory", "2G", "--policy", "openai:scripted", "--base-url", server.URL)
			return firstRequest.Load().Sub(restoredAt(ctx, m.out)).Seconds() + m.restoreMS/1000
		}
		times := map[string][]float64{}
		for range rounds + 1 {
			times[""] = append(times[""], outside())
			for _, backend := range b.backends {
				times[backend] = append(times[backend], inside(backend))
			}
		}
		median := func(side string) float64 { return bench.Median(slices.Delete(times[side], 0, 1)) } // The first round fills the caches.
		work, without := definition.Label()+" starts", median("")
		b.row(work, "no sandbox", fmt.Sprintf("%.2f s", without), "")
		for _, backend := range b.backends {
			with := median(backend)
			b.row(work, "reprise "+backend, fmt.Sprintf("%.2f s", with), fmt.Sprintf("%.2f × no sandbox", with/without))
		}
		bench.Check(os.RemoveAll(filepath.Join(b.dir, unpackedDir)))
	}
}

// restoredAt returns when the sandbox of a run's one episode was ready.
func restoredAt(ctx context.Context, run string) time.Time {
	for record, err := range bench.Must(store.Open(ctx, run)).All(ctx) {
		for _, event := range bench.Must(record, err).Events {
			if event.Target == "restore" {
				return event.Time
			}
		}
	}
	bench.Failf("%s has no restore", run)
	return time.Time{}
}
