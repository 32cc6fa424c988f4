package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/reprise/reprise/benchmarks/internal/bench"
	"github.com/reprise/reprise/episodes"
)

// measurement is one command's, from its start to its exit.
type measurement struct {
	episodes int
	wall     time.Duration
	// peakMB is the largest resident size of any one of its processes.
	peakMB float64
	// restoreMS is the median of the episodes' restore_ms.
	restoreMS float64
	// lastLine is that of its output.
	lastLine string
	// out is the folder of a run of ours.
	out string
}

func (m measurement) rate() float64 { return float64(m.episodes) / m.wall.Seconds() }

func (m measurement) String() string {
	return fmt.Sprintf("%d episodes in %.1f s: %.1f a second", m.episodes, m.wall.Seconds(), m.rate())
}

// against says how many times the peer's rate this is; nothing if the peer was not run.
func (m measurement) against(peer measurement, name string) string {
	if peer.episodes == 0 {
		return ""
	}
	return fmt.Sprintf("%.2f × %s", m.rate()/peer.rate(), name)
}

// ratios lists the results of against, but for the peers that were not run.
func ratios(each ...string) string {
	return strings.Join(slices.DeleteFunc(each, func(ratio string) bool { return ratio == "" }), ", ")
}

func timed(cmd *exec.Cmd, count int) measurement {
	began := time.Now()
	output, err := cmd.CombinedOutput()
	if err != nil {
		bench.Failf("%.200s: %w\n%s", cmd, err, output[max(0, len(output)-2000):])
	}
	peak := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	return measurement{episodes: count, wall: time.Since(began), peakMB: float64(peak) * 1024 / 1e6, lastLine: lines[len(lines)-1]}
}

// ours times `reprise run`, and checks in the tables that every episode ran in a sandbox and passed.
func (b *peers) ours(ctx context.Context, backend string, args ...string) measurement {
	out := filepath.Join(b.folder(), "run")
	m := timed(exec.CommandContext(ctx, *bench.Reprise, append([]string{"run", "--backend", backend, "--out", out}, args...)...), 0)
	var restores []float64
	for row := range bench.Rows(ctx, out) {
		if row.Verdict != episodes.Pass || row.RestoreMS == 0 {
			bench.Failf("task %s: %s (%s) %s", row.TaskID, row.Verdict, row.StopReason, row.GraderOutput)
		}
		restores = append(restores, row.RestoreMS)
	}
	m.episodes, m.restoreMS, m.out = len(restores), bench.Median(restores), out
	return m
}

// folder returns a new one, which goes with the scratch folder.
func (b *peers) folder() string { return bench.Must(os.MkdirTemp(b.dir, "")) }
