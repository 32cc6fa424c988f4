package main

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"runtime"

	"github.com/reprise/reprise/benchmarks/internal/bench"
	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/snapshots"
)

var (
	//go:embed official.py
	officialSource string
	//go:embed floor.py
	floorSource string
)

// references runs HumanEval's reference solutions.
func (b *peers) references(ctx context.Context) {
	const work = "HumanEval references"
	path := bench.Must(datasets.Resolve(ctx, b.humanEval, snapshots.DefaultDir()))
	set := bench.Must(datasets.Load(ctx, path))
	peer := func(source string) measurement {
		cmd := exec.CommandContext(ctx, b.python, "-c", source, path, fmt.Sprint(b.attempts), fmt.Sprint(runtime.NumCPU()), b.dir)
		cmd.Env = append(os.Environ(), "PYTHONPATH="+b.evaluator)
		return timed(cmd, len(set.Tasks)*b.attempts)
	}
	var official measurement
	if b.evaluator == "" {
		b.row(work, "official evaluator", "not run: no clone of it was named", "")
	} else {
		official = peer(officialSource)
		b.row(work, "official evaluator", official.String(), "")
	}
	floor := peer(floorSource)
	b.row(work, "floor: a bare fork", floor.String(), floor.against(official, "official"))
	for _, backend := range b.backends {
		run := func(more ...string) measurement {
			return b.ours(ctx, backend, append([]string{path, "--policy", "oracle"}, more...)...)
		}
		run("--limit", "1") // The snapshot is built once for a host.
		m := run("--attempts", fmt.Sprint(b.attempts))
		b.row(work, "reprise "+backend, m.String(), ratios(m.against(official, "official"), m.against(floor, "floor")))
		b.row("  sandbox ready, harness", "reprise "+backend, fmt.Sprintf("%.1f ms at the median, %.0f MB at most", m.restoreMS, m.peakMB), "")
		if b.long {
			long := run("--attempts", fmt.Sprint(10*b.attempts))
			b.row("  ten times the episodes", "reprise "+backend, fmt.Sprintf("%s, %.0f MB", long, long.peakMB), fmt.Sprintf("%.2f × the memory", long.peakMB/m.peakMB))
		}
	}
}
