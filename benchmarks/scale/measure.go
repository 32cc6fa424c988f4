package main

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/reprise/reprise/benchmarks/internal/bench"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
)

// tasks is the size of the dataset. Larger runs make more attempts at each.
const tasks = 500

// rowFormats make a task of a number, for each kind of episode.
var rowFormats = map[string]string{
	"answer": `{"question": "What is %[1]d + 0?", "answer": "%[1]d"}`,
	"function": `{"task_id": "%[1]d", "prompt": "def add(x):\n", "entry_point": "add", "canonical_solution": "    return x + %[1]d\n", ` +
		`"test": "def check(f):\n    assert f(0) == %[1]d\n"}`,
}

//go:embed query.py
var query string

type result struct {
	episodes, batches, files int
	wall, query              time.Duration
	// flush is the CPU time that moves one episode from the journal into the tables.
	flush                   time.Duration
	server, worker, command usage
}

// measure times one run of so many episodes. It makes dir, and removes it again.
func measure(ctx context.Context, dir string, size int) result {
	defer func() { _ = os.RemoveAll(dir) }()
	var rows strings.Builder
	for i := range tasks {
		fmt.Fprintf(&rows, rowFormats[*kind]+"\n", i)
	}
	dataset, out := bench.WriteFile(dir, "tasks.jsonl", rows.String()), filepath.Join(dir, "run")
	port, metrics := freePort(), "127.0.0.1:"+freePort()
	server := start(ctx, dir, ":"+port, "temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port,
		"--db-filename", filepath.Join(dir, "temporal.db"))
	defer server.stop()
	fleet := []string{"--temporal", "127.0.0.1:" + port, "--backend", *backend}
	worker := start(ctx, dir, "waiting for work", *bench.Reprise, append([]string{"worker", "--metrics-listen", metrics}, fleet...)...)
	defer worker.stop()

	serverBefore, workerBefore, began := server.usage(), worker.usage(), time.Now()
	command := exec.CommandContext(ctx, *bench.Reprise,
		append([]string{"run", dataset, "--policy", "oracle", "--attempts", fmt.Sprint(size / tasks), "--out", out}, fleet...)...)
	command.Stderr = os.Stderr
	bench.Check(command.Run())
	r := result{episodes: size, wall: time.Since(began), server: server.usage(), worker: worker.usage(), command: ended(command.ProcessState)}
	r.server.cpu -= serverBefore.cpu
	r.worker.cpu -= workerBefore.cpu
	r.batches = countBatches(metrics)
	r.files, r.query = timeQuery(ctx, out, size)
	r.flush = timeFlush(ctx, out, filepath.Join(dir, "again"))
	return r
}

func countBatches(address string) (batches int) {
	response := bench.Must(http.Get("http://" + address + "/metrics"))
	defer func() { _ = response.Body.Close() }()
	_, rest, _ := strings.Cut(string(bench.Must(io.ReadAll(response.Body))), "\nreprise_queue_wait_seconds_count ")
	bench.Must(fmt.Sscan(rest, &batches))
	return batches
}

// timeQuery also checks that the run holds every episode once, and that all have passed.
func timeQuery(ctx context.Context, run string, size int) (files int, took time.Duration) {
	pattern := filepath.Join(run, "episodes", "*.parquet")
	python := exec.CommandContext(ctx, "python3", "-c", query, pattern)
	python.Stderr = os.Stderr
	out, err := python.Output()
	if err != nil {
		bench.Failf("DuckDB: %w", err)
	}
	var passed, rows, distinct int
	if _, err := fmt.Sscan(string(out), &took, &passed, &rows, &distinct); err != nil || passed != tasks || rows != size || distinct != size {
		bench.Failf("DuckDB finds %d tasks passed, %d rows and %d ids: %v", passed, rows, distinct, err)
	}
	return len(bench.Must(filepath.Glob(pattern))), took
}

// timeFlush commits up to 10,000 of a run's episodes to another store, and flushes them in this process.
func timeFlush(ctx context.Context, run, scratch string) time.Duration {
	from, to := bench.Must(store.Open(ctx, run)), bench.Must(store.Open(ctx, scratch))
	var records []episodes.Record
	for item, err := range from.Records(ctx, store.Cursor{}) {
		bench.Check(err)
		records = append(records, item.Record)
		if len(records) == 10_000 {
			break
		}
	}
	for batch := range slices.Chunk(records, tasks) {
		bench.Check(to.Commit(ctx, batch[0].Episode.EpisodeID, batch))
	}
	var before, after syscall.Rusage
	bench.Check(syscall.Getrusage(syscall.RUSAGE_SELF, &before))
	bench.Must(to.Flush(ctx))
	bench.Check(syscall.Getrusage(syscall.RUSAGE_SELF, &after))
	return (cpuTime(&after) - cpuTime(&before)) / time.Duration(len(records))
}
