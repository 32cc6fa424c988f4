// Command scale measures how a run's cost grows with its size. For each size it starts a Temporal
// development server and one worker, as processes of their own, and times a whole "reprise run".
// It needs temporal on PATH, and a python3 that has duckdb.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/reprise/reprise/benchmarks/internal/bench"
)

var (
	backend = flag.String("backend", "container", "its backend")
	kind    = flag.String("kind", "function", "the episodes: function (one sandbox each) or answer (none, so the orchestration is all there is)")
	sizes   = flag.String("episodes", "10000,100000", "the sizes of the runs, in multiples of 500")
)

func main() { bench.Main("scale", compare) }

func compare(ctx context.Context, dir string) {
	if rowFormats[*kind] == "" {
		bench.Failf("-kind is function or answer")
	}
	var results []result
	for size := range strings.SplitSeq(*sizes, ",") {
		episodes, err := strconv.Atoi(size)
		if err != nil || episodes < tasks || episodes%tasks != 0 {
			bench.Failf("-episodes: %q is not a multiple of %d", size, tasks)
		}
		bench.Part(size+" episodes", func() { results = append(results, measure(ctx, filepath.Join(dir, size), episodes)) })
	}
	write(results)
}

func write(results []result) {
	ms := func(d time.Duration, per int) float64 { return d.Seconds() * 1000 / float64(per) }
	rate := func(r result) float64 { return float64(r.episodes) / r.wall.Seconds() }
	total := func(r result) time.Duration { return r.server.cpu + r.worker.cpu + r.command.cpu }
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, line := range []struct {
		name, format string
		value        func(result) float64
	}{
		{"episodes", "%.0f", func(r result) float64 { return float64(r.episodes) }},
		{"episodes a second", "%.0f", rate},
		{"  against the first run", "%.2f", func(r result) float64 { return rate(r) / rate(results[0]) }},
		{"CPU an episode, ms", "%.3f", func(r result) float64 { return ms(total(r), r.episodes) }},
		{"peak memory of the worker, MiB", "%.0f", func(r result) float64 { return r.worker.peakMiB }},
		{"  of the run command", "%.0f", func(r result) float64 { return r.command.peakMiB }},
		{"  of Temporal", "%.0f", func(r result) float64 { return r.server.peakMiB }},
		{"files of the episodes table", "%.0f", func(r result) float64 { return float64(r.files) }},
		{"pass@1 by task in DuckDB, ms", "%.0f", func(r result) float64 { return ms(r.query, 1) }},
		{"Temporal's share of CPU, %", "%.1f", func(r result) float64 { return 100 * r.server.cpu.Seconds() / total(r).Seconds() }},
		{"batches", "%.0f", func(r result) float64 { return float64(r.batches) }},
		{"Temporal's CPU a batch, ms", "%.1f", func(r result) float64 { return ms(r.server.cpu, r.batches) }},
		{"CPU to flush an episode, ms", "%.3f", func(r result) float64 { return ms(r.flush, 1) }},
	} {
		cells := []string{line.name}
		for _, r := range results {
			cells = append(cells, fmt.Sprintf(line.format, line.value(r)))
		}
		_, _ = fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	bench.Check(table.Flush())
}
