// Command scale measures how a run's cost grows with its size. For each size it starts a Temporal
// development server and one worker, as processes of their own, and times a whole "reprise run".
// It needs temporal on PATH, and a python3 that has duckdb.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"
)

func main() {
	var b bench
	flag.StringVar(&b.reprise, "reprise", "bin/reprise", "the program to measure")
	flag.StringVar(&b.backend, "backend", "container", "its backend")
	flag.StringVar(&b.kind, "kind", "function", "the episodes: function (one sandbox each) or answer (none, so the orchestration is all there is)")
	sizes := flag.String("episodes", "10000,100000", "the sizes of the runs, in multiples of 500")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := b.compare(ctx, strings.Split(*sizes, ","))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "scale:", err)
		os.Exit(1)
	}
}

func (b bench) compare(ctx context.Context, sizes []string) error {
	if rowFormats[b.kind] == "" {
		return errors.New("-kind is function or answer")
	}
	var results []result
	for _, size := range sizes {
		episodes, err := strconv.Atoi(size)
		if err != nil || episodes < tasks || episodes%tasks != 0 {
			return fmt.Errorf("-episodes: %q is not a multiple of %d", size, tasks)
		}
		r, err := b.measure(ctx, episodes)
		if err != nil {
			return fmt.Errorf("%d episodes: %w", episodes, err)
		}
		results = append(results, r)
	}
	return write(results)
}

func write(results []result) error {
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
	return table.Flush()
}
