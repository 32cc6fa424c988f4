package main

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"github.com/reprise/reprise/benchmarks/internal/bench"
	"github.com/reprise/reprise/episodes"
)

//go:embed plus.py
var plusSource string

// plus grades a model's samples on HumanEval+. Both programs keep the reference's results, so each runs
// twice: with an empty cache, and then with what it kept.
func (b *peers) plus(ctx context.Context) {
	if b.plusProblems == "" || b.plusSamples == "" {
		b.row("HumanEval+", "both", "not run: its problems and samples were not named", "")
		return
	}
	text := bench.Must(os.ReadFile(b.plusSamples))
	samples, count := bench.WriteFile(b.dir, "plus.jsonl", string(text)), len(bytes.Split(bytes.TrimSpace(text), []byte("\n")))
	env := append(os.Environ(), "XDG_CACHE_HOME="+filepath.Join(b.dir, "cache"), "HUMANEVAL_OVERRIDE_PATH="+b.plusProblems)
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, name, args...)
		cmd.Env = env
		return cmd
	}
	ours := func(backend string, more ...string) (m measurement, passed int) {
		out := filepath.Join(bench.Must(os.MkdirTemp(b.dir, "")), "run")
		args := append([]string{"run", b.plusProblems, "--policy", "samples:" + samples, "--backend", backend, "--out", out}, more...)
		m = timed(command(*bench.Reprise, args...), count)
		for row := range bench.Rows(ctx, out) {
			if row.Verdict == episodes.Pass {
				passed++
			}
		}
		return m, passed
	}
	for _, backend := range b.backends {
		ours(backend, "--limit", "1") // The snapshot is built once for a host.
	}
	for _, work := range []string{"HumanEval+, first run", "HumanEval+, second run"} {
		peer := timed(command(b.python, "-c", plusSource, samples, fmt.Sprint(runtime.NumCPU())), count)
		b.row(work, "evalplus", fmt.Sprintf("%s; %s pass", peer, peer.lastLine), "")
		for _, backend := range b.backends {
			m, passed := ours(backend)
			b.row(work, "reprise "+backend, fmt.Sprintf("%s; %d pass", m, passed), m.against(peer, "evalplus"))
		}
	}
}
