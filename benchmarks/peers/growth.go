package main

import (
	"bufio"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/reprise/reprise/benchmarks/internal/bench"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
)

// growth measures how what a run writes grows with its steps, and its memory with its inputs.
func (b *peers) growth(ctx context.Context) {
	short, long := b.conversation(ctx, 50), b.conversation(ctx, 100)
	for i, what := range []string{"its log", "its steps in Parquet", "peak memory"} {
		b.row("400 more prompt tokens a turn, 50 steps then 100", "reprise container",
			fmt.Sprintf("%s: %.2f MB, then %.2f", what, short[i], long[i]), fmt.Sprintf("%.2f ×", long[i]/short[i]))
	}
	const longRows = "1,000 rows of 20 kB, then 10,000; --limit 500"
	hasArrow := exec.CommandContext(ctx, b.python, "-c", "import pyarrow").Run() == nil
	for _, c := range []struct {
		work string
		questions
		// moreAttempts says that those grow, and not the tasks.
		moreAttempts bool
	}{
		{work: longRows, questions: questions{tasks: 1000, attempts: 1, size: 20_000, limit: 500}},
		{work: longRows + "; Parquet, one row group", questions: questions{tasks: 1000, attempts: 1, size: 20_000, limit: 500, format: "parquet"}},
		{work: longRows + "; Arrow, one record batch", questions: questions{tasks: 1000, attempts: 1, size: 20_000, limit: 500, format: "arrow"}},
		{work: "20,000 samples of 1 kB, then 200,000; --limit 10", questions: questions{tasks: 1000, attempts: 20, size: 1000, limit: 10}, moreAttempts: true},
		{work: "20,000 rows of 250 bytes, then 200,000", questions: questions{tasks: 20_000, attempts: 1, size: 250}},
	} {
		if c.format != "" && !hasArrow {
			b.row(c.work, "reprise", "not run: the Python has no pyarrow", "")
			continue
		}
		more := c.questions
		if c.moreAttempts {
			more.attempts *= 10
		} else {
			more.tasks *= 10
		}
		small, smallResumed := b.answer(ctx, c.questions)
		large, largeResumed := b.answer(ctx, more)
		b.memoryRow(c.work, small, large)
		if c.limit == 0 {
			b.memoryRow(c.work+"; resumed once finished", smallResumed, largeResumed)
		}
	}
	b.memoryRow("1,000 task folders with 3 kB of instructions, then 10,000; --limit 10", b.folders(ctx, 1000), b.folders(ctx, 10_000))
}

func (b *peers) memoryRow(work string, small, large float64) {
	b.row(work, "reprise", fmt.Sprintf("peak memory: %.0f MB, then %.0f", small, large), fmt.Sprintf("%.2f ×", large/small))
}

//go:embed columns.py
var columnsSource string

// questions describes a dataset and its samples. Each row of either has about size bytes.
type questions struct {
	tasks, attempts, size, limit int
	// format, if set, is the dataset's in place of JSON Lines. Only the tasks within the limit then have samples.
	format string
}

// answer runs right samples on questions, and returns the peak memory in MB. If there is no limit, it
// also returns that of the same command on the finished run.
func (b *peers) answer(ctx context.Context, q questions) (peak, resumed float64) {
	dir, filler := b.folder(), strings.Repeat("Think it over. ", (q.size-50)/15)
	defer func() { bench.Check(os.RemoveAll(dir)) }()
	dataset := writeLines(dir, "sums.jsonl", q.tasks, func(i int) string {
		return fmt.Sprintf(`{"id": %d, "question": "%sWhat is %[1]d + 1?", "answer": "%[3]d"}`, i, filler, i+1)
	})
	if q.format != "" {
		converted := filepath.Join(dir, "sums."+q.format)
		timed(exec.CommandContext(ctx, b.python, "-c", columnsSource, dataset, converted), 0)
		dataset, q.tasks = converted, q.limit
	}
	samples := writeLines(dir, "samples.jsonl", q.tasks*q.attempts, func(i int) string {
		return fmt.Sprintf(`{"task_id": %d, "completion": "<think>%s</think>#### %d"}`, i%q.tasks, filler, i%q.tasks+1)
	})
	args := []string{dataset, "--policy", "samples:" + samples}
	if q.limit > 0 {
		args = append(args, "--limit", fmt.Sprint(q.limit))
	}
	peak = peakOfRun(ctx, dir, args...)
	if q.limit == 0 {
		resumed = peakOfRun(ctx, dir, args...)
	}
	checkPasses(ctx, dir)
	return peak, resumed
}

// folders runs the first of some Harbor tasks, and returns the peak memory in MB.
func (b *peers) folders(ctx context.Context, count int) float64 {
	dir := b.folder()
	defer func() { bench.Check(os.RemoveAll(dir)) }()
	for i := range count {
		task := filepath.Join(dir, "tasks", fmt.Sprint(i))
		bench.WriteFile(task, "instruction.md", strings.Repeat("Think it over. ", 200))
		bench.WriteFile(task, "task.toml", "[environment]\nmemory_mb = 256\nstorage_mb = 64\n")
		bench.WriteFile(task, "tests/test.sh", "#!/bin/bash\necho 1 >/logs/verifier/reward.txt\n")
	}
	peak := peakOfRun(ctx, dir, filepath.Join(dir, "tasks"), "--policy", "nop", "--limit", "10")
	checkPasses(ctx, dir)
	return peak
}

// peakOfRun returns the peak memory in MB of a run whose output and cache are in dir.
func peakOfRun(ctx context.Context, dir string, args ...string) float64 {
	args = append([]string{"run", "--backend", "container", "--cache", filepath.Join(dir, "cache"), "--out", filepath.Join(dir, "run")}, args...)
	return timed(exec.CommandContext(ctx, *bench.Reprise, args...), 0).peakMB
}

func checkPasses(ctx context.Context, dir string) {
	for row := range bench.Rows(ctx, filepath.Join(dir, "run")) {
		if row.Verdict != episodes.Pass {
			bench.Failf("task %s: %s (%s) %s", row.TaskID, row.Verdict, row.StopReason, row.GraderOutput)
		}
	}
}

// writeLines writes a file without holding it in memory, since a child's peak memory starts at its parent's.
func writeLines(dir, name string, count int, line func(i int) string) string {
	file := bench.Must(os.Create(filepath.Join(dir, name)))
	w := bufio.NewWriter(file)
	for i := range count {
		bench.Must(fmt.Fprintln(w, line(i)))
	}
	bench.Check(w.Flush())
	bench.Check(file.Close())
	return file.Name()
}

// conversation runs one episode against a model whose prompts grow. It returns, in MB, the log as the last turn
// is asked for, the table of steps, and the peak memory.
func (b *peers) conversation(ctx context.Context, steps int) [3]float64 {
	const growth, vocabulary = 400, 150_000
	ids := make([]int, growth*steps)
	for i := range ids {
		ids[i] = rand.N(vocabulary)
	}
	out := filepath.Join(b.folder(), "run")
	var logged atomic.Int64
	server := modeltest.New(func(request modeltest.Request) modeltest.Reply {
		logged.Store(folderSize(filepath.Join(out, "logs")))
		call := map[string]any{"id": fmt.Sprint("call", request.Turn), "type": "function", "function": map[string]any{"name": "bash", "arguments": `{"command": ":"}`}}
		choice := map[string]any{"message": map[string]any{"role": "assistant", "tool_calls": []any{call}}, "finish_reason": "tool_calls", "token_ids": []int{1}}
		body, _ := json.Marshal(map[string]any{"choices": []any{choice}, "prompt_token_ids": ids[:growth*(request.Turn+1)]}) // It is plain data.
		return modeltest.Reply{Body: string(body)}
	})
	defer server.Close()
	m := timed(exec.CommandContext(ctx, *bench.Reprise, "run", b.writeTask(), "--backend", "container", "--out", out,
		"--policy", "openai:scripted", "--base-url", server.URL, "--no-key", "--max-steps", fmt.Sprint(steps)), 1)
	var exported struct {
		Sequences []struct{ Turns []int }
	}
	bench.Check(json.Unmarshal(bench.Must(exec.CommandContext(ctx, *bench.Reprise, "export", out, "--format", "tokens").Output()), &exported))
	if len(exported.Sequences) != steps { // No prompt has the completion before it, so each starts a sequence.
		bench.Failf("%d of %d turns have their token ids", len(exported.Sequences), steps)
	}
	return [3]float64{float64(logged.Load()) / 1e6, float64(folderSize(filepath.Join(out, "steps"))) / 1e6, m.peakMB}
}

// folderSize adds up the bytes of the files below a folder, which may be missing.
func folderSize(dir string) (size int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			size += info.Size()
		}
		return nil
	})
	return size
}
