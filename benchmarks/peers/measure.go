package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
)

// measurement is one command's, from its start to its exit.
type measurement struct {
	episodes int
	wall     time.Duration
	// peakMB is the largest resident size of any one of its processes.
	peakMB float64
	// restoreMS is the median of the episodes' restore_ms.
	restoreMS float64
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

func timed(cmd *exec.Cmd, count int) (measurement, error) {
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	began := time.Now()
	if err := cmd.Run(); err != nil {
		return measurement{}, fmt.Errorf("%.200s: %w\n%s", cmd, err, output.Bytes()[max(0, output.Len()-2000):])
	}
	peak := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss
	return measurement{episodes: count, wall: time.Since(began), peakMB: float64(peak) * 1024 / 1e6}, nil
}

// ours times `reprise run`, and checks in the tables that every episode ran in a sandbox and passed.
func (b *bench) ours(ctx context.Context, backend string, args ...string) (measurement, error) {
	parent, err := os.MkdirTemp(b.dir, "")
	if err != nil {
		return measurement{}, err
	}
	out := filepath.Join(parent, "run")
	m, err := timed(exec.CommandContext(ctx, b.reprise, append([]string{"run", "--backend", backend, "--out", out}, args...)...), 0)
	if err != nil {
		return m, err
	}
	tables, err := store.Open(ctx, out)
	if err != nil {
		return m, err
	}
	var restores []float64
	for row, err := range tables.Episodes(ctx) {
		if err != nil {
			return m, err
		}
		if row.Verdict != episodes.Pass || row.RestoreMS == 0 {
			return m, fmt.Errorf("task %s: %s (%s) %s", row.TaskID, row.Verdict, row.StopReason, row.GraderOutput)
		}
		restores = append(restores, row.RestoreMS)
	}
	slices.Sort(restores)
	m.episodes, m.restoreMS = len(restores), restores[len(restores)/2]
	return m, nil
}

// hasModule reports whether the peers' Python can import a module.
func (b *bench) hasModule(name string) bool {
	return exec.Command(b.python, "-c", "import "+name).Run() == nil
}
