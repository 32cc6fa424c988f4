package main

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"runtime"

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
func (b *bench) references(ctx context.Context) error {
	const work = "HumanEval references"
	path, err := datasets.Resolve(ctx, b.humanEval, snapshots.DefaultDir())
	if err != nil {
		return err
	}
	set, err := datasets.Load(ctx, path)
	if err != nil {
		return err
	}
	peer := func(source string) (measurement, error) {
		cmd := exec.CommandContext(ctx, b.python, "-c", source, path, fmt.Sprint(b.attempts), fmt.Sprint(runtime.NumCPU()), b.dir)
		cmd.Env = append(os.Environ(), "PYTHONPATH="+b.evaluator)
		return timed(cmd, len(set.Tasks)*b.attempts)
	}
	var official measurement
	if b.evaluator == "" {
		b.row(work, "official evaluator", "not run: no clone of it was named", "")
	} else if official, err = peer(officialSource); err != nil {
		return err
	} else {
		b.row(work, "official evaluator", official.String(), "")
	}
	floor, err := peer(floorSource)
	if err != nil {
		return err
	}
	b.row(work, "floor: a bare fork", floor.String(), floor.against(official, "official"))
	for _, backend := range b.backends {
		attempts := b.attempts
		if backend == "gvisor" { // Its restores would make this part last an hour.
			attempts = 1
		}
		run := func(more ...string) (measurement, error) {
			return b.ours(ctx, backend, append([]string{path, "--policy", "oracle"}, more...)...)
		}
		if _, err := run("--limit", "1"); err != nil { // The snapshot is built once for a host.
			return err
		}
		m, err := run("--attempts", fmt.Sprint(attempts))
		if err != nil {
			return err
		}
		b.row(work, "reprise "+backend, m.String(), m.against(official, "official")+", "+m.against(floor, "floor"))
		b.row("  sandbox ready, harness", "reprise "+backend, fmt.Sprintf("%.1f ms at the median, %.0f MB at most", m.restoreMS, m.peakMB), "")
		if b.long && attempts > 1 {
			long, err := run("--attempts", fmt.Sprint(10*attempts))
			if err != nil {
				return err
			}
			b.row("  ten times the episodes", "reprise "+backend, fmt.Sprintf("%s, %.0f MB", long, long.peakMB), fmt.Sprintf("%.2f × the memory", long.peakMB/m.peakMB))
		}
	}
	return nil
}
