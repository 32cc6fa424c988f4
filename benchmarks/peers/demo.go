package main

import (
	"context"
	"fmt"
	"os/exec"
	"slices"

	"github.com/reprise/reprise/benchmarks/internal/bench"
)

// demo times the README's first command, once it has built the program and its snapshot.
func (b *peers) demo(ctx context.Context) {
	const rounds = 5
	run := func() float64 { return timed(exec.CommandContext(ctx, "make", "demo"), 0).wall.Seconds() }
	run()
	var seconds []float64
	for range rounds {
		seconds = append(seconds, run())
	}
	b.row("make demo", "reprise", fmt.Sprintf("%.2f s at the median of %d, %.2f s at most", bench.Median(seconds), rounds, slices.Max(seconds)), "")
}
