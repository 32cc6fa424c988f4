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

type bench struct{ reprise, backend, kind string }

type result struct {
	episodes, batches, files int
	wall, query              time.Duration
	// flush is the CPU time that moves one episode from the journal into the tables.
	flush                   time.Duration
	server, worker, command usage
}

func (b bench) measure(ctx context.Context, size int) (r result, err error) {
	dir, err := os.MkdirTemp("", "reprise-scale-")
	if err != nil {
		return r, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	var rows strings.Builder
	for i := range tasks {
		fmt.Fprintf(&rows, rowFormats[b.kind]+"\n", i)
	}
	dataset, out := filepath.Join(dir, "tasks.jsonl"), filepath.Join(dir, "run")
	if err := os.WriteFile(dataset, []byte(rows.String()), 0o600); err != nil {
		return r, err
	}
	port, metrics := freePort(), "127.0.0.1:"+freePort()
	server, err := start(ctx, dir, ":"+port, "temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port,
		"--db-filename", filepath.Join(dir, "temporal.db"))
	if err != nil {
		return r, err
	}
	defer server.stop()
	fleet := []string{"--temporal", "127.0.0.1:" + port, "--backend", b.backend}
	worker, err := start(ctx, dir, "waiting for work", b.reprise, append([]string{"worker", "--metrics-listen", metrics}, fleet...)...)
	if err != nil {
		return r, err
	}
	defer worker.stop()

	serverBefore, workerBefore, began := server.usage(), worker.usage(), time.Now()
	command := exec.CommandContext(ctx, b.reprise,
		append([]string{"run", dataset, "--policy", "oracle", "--attempts", fmt.Sprint(size / tasks), "--out", out}, fleet...)...)
	command.Stderr = os.Stderr
	if err := command.Run(); err != nil {
		return r, err
	}
	r = result{episodes: size, wall: time.Since(began), server: server.usage(), worker: worker.usage(), command: ended(command.ProcessState)}
	r.server.cpu -= serverBefore.cpu
	r.worker.cpu -= workerBefore.cpu
	if r.batches, err = countBatches(metrics); err != nil {
		return r, err
	}
	if r.files, r.query, err = timeQuery(ctx, out, size); err != nil {
		return r, err
	}
	r.flush, err = timeFlush(ctx, out, filepath.Join(dir, "again"))
	return r, err
}

func countBatches(address string) (batches int, err error) {
	response, err := http.Get("http://" + address + "/metrics")
	if err != nil {
		return 0, err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err == nil {
		_, rest, _ := strings.Cut(string(text), "\nreprise_queue_wait_seconds_count ")
		_, err = fmt.Sscan(rest, &batches)
	}
	return batches, err
}

// timeQuery also checks that the run holds every episode once, and that all have passed.
func timeQuery(ctx context.Context, run string, size int) (files int, took time.Duration, err error) {
	pattern := filepath.Join(run, "episodes", "*.parquet")
	python := exec.CommandContext(ctx, "python3", "-c", query, pattern)
	python.Stderr = os.Stderr
	out, err := python.Output()
	if err != nil {
		return 0, 0, fmt.Errorf("DuckDB: %w", err)
	}
	var passed, rows, distinct int
	if _, err := fmt.Sscan(string(out), &took, &passed, &rows, &distinct); err != nil || passed != tasks || rows != size || distinct != size {
		return 0, 0, fmt.Errorf("DuckDB finds %d tasks passed, %d rows and %d ids: %v", passed, rows, distinct, err)
	}
	names, err := filepath.Glob(pattern)
	return len(names), took, err
}

// timeFlush commits up to 10,000 of a run's episodes to another store, and flushes them in this process.
func timeFlush(ctx context.Context, run, scratch string) (time.Duration, error) {
	from, err := store.Open(ctx, run)
	if err != nil {
		return 0, err
	}
	var records []episodes.Record
	for item, err := range from.Records(ctx, store.Cursor{}) {
		if err != nil {
			return 0, err
		}
		if records = append(records, item.Record); len(records) == 10_000 {
			break
		}
	}
	to, err := store.Open(ctx, scratch)
	if err != nil {
		return 0, err
	}
	for batch := range slices.Chunk(records, tasks) {
		if err := to.Commit(ctx, batch[0].Episode.EpisodeID, batch); err != nil {
			return 0, err
		}
	}
	var before, after syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &before)
	_, err = to.Flush(ctx)
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &after)
	return (cpuTime(&after) - cpuTime(&before)) / time.Duration(len(records)), err
}
