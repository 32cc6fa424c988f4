package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/reprise/reprise/benchmarks/internal/bench"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/snapshots"
)

// writers are the ways in which a step writes 1 MiB that cannot be compressed.
var writers = []struct {
	name string
	// command is formatted with the step's number.
	command string
}{
	{"a new file", "head -c 1M /dev/urandom >file%d"},
	{"appended", "head -c 1M /dev/urandom >>file # %d"},
	{"rewritten", "dd if=/dev/urandom of=file bs=1M count=1 iflag=fullblock conv=notrunc seek=$((%d %% 8))"},
}

// checkpoints measures how the space of an episode's checkpoints grows with its steps, and what a fork from the last costs.
func (b *peers) checkpoints(ctx context.Context) {
	const few, many = 10, 40
	task := filepath.Join(b.folder(), taskID)
	bench.WriteFile(task, "instruction.md", "Write.\n")
	bench.WriteFile(task, "task.toml", "[environment]\nmemory_mb = 256\nstorage_mb = 128\n")
	bench.WriteFile(task, "tests/test.sh", "#!/bin/bash\nif test -s file -o -s file0; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n")
	for _, backend := range b.backends {
		for i, writer := range writers {
			run := func(steps int, flags ...string) measurement {
				commands := make([]string, steps)
				for step := range commands {
					commands[step] = fmt.Sprintf(writer.command, step)
				}
				return b.ours(ctx, backend, append([]string{task, "--policy", b.samplesPolicy(commands, 1), "--max-steps", "100"}, flags...)...)
			}
			short, long := run(few, "--checkpoints", "steps"), run(many, "--checkpoints", "steps")
			if i == 0 {
				b.forks(ctx, backend, long.out, run(many, "--checkpoints", "final").out, task, many-1)
			}
			less, more := removeCheckpoints(ctx, short.out), removeCheckpoints(ctx, long.out)
			b.row("checkpoints, 1 MiB a step, "+writer.name, "reprise "+backend,
				fmt.Sprintf("%d steps take %.1f MiB, and %d take %.1f", few, less, many, more), fmt.Sprintf("%.2f × the space", more/less))
		}
	}
}

// forks compares a restore from the end of a chain with that of the same files in one checkpoint, and of the task's start.
func (b *peers) forks(ctx context.Context, backend, chain, single, task string, step int) {
	const attempts = 9
	oneByOne := []string{"--policy", b.samplesPolicy([]string{"echo >>file"}, attempts), "--concurrency", "1"}
	branch := func(parent string) float64 {
		out, args := filepath.Join(b.folder(), "run"), []string{"branch", parent}
		for row := range bench.Rows(ctx, parent) {
			args = append(args, row.EpisodeID, "--step", fmt.Sprint(step), "--out", out)
		}
		timed(exec.CommandContext(ctx, *bench.Reprise, append(args, oneByOne...)...), attempts)
		var restores []float64
		for row := range bench.Rows(ctx, out) {
			if row.Verdict != episodes.Pass {
				bench.Failf("a branch of %s: %s (%s)", parent, row.Verdict, row.StopReason)
			}
			restores = append(restores, row.RestoreMS)
		}
		removeCheckpoints(ctx, out)
		return bench.Median(restores)
	}
	merged, whole := branch(chain), branch(single)
	removeCheckpoints(ctx, single)
	start := b.ours(ctx, backend, append([]string{task}, oneByOne...)...).restoreMS
	b.row(fmt.Sprintf("a fork after %d steps", step+1), "reprise "+backend, fmt.Sprintf("restored in %.1f ms", merged),
		fmt.Sprintf("%.2f × the same state in one checkpoint (%.1f ms), %.2f × the task's start (%.1f ms)", merged/whole, whole, merged/start, start))
}

// removeCheckpoints returns the MiB that a run's checkpoints took.
func removeCheckpoints(ctx context.Context, run string) (mib float64) {
	var runID string
	for row := range bench.Rows(ctx, run) {
		runID = row.RunID
	}
	var removed struct{ Entries []snapshots.Entry }
	bench.Check(json.Unmarshal(bench.Must(exec.CommandContext(ctx, *bench.Reprise, "snapshot", "rm", "--json", runID).Output()), &removed))
	for _, entry := range removed.Entries {
		mib += float64(entry.Size) / (1 << 20)
	}
	return mib
}
