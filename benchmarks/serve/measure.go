package main

import (
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
)

const (
	clients   = 256
	batchSize = 64
	// extraForks is how many forks are timed beyond the first.
	extraForks = 8
)

// rate returns the calls of do a second, with so many at once, after one that is not timed.
func rate(count, atOnce int, do func(i int) error) (float64, error) {
	if err := do(0); err != nil {
		return 0, err
	}
	var group errgroup.Group
	group.SetLimit(atOnce)
	began := time.Now()
	for i := range count {
		group.Go(func() error { return do(i) })
	}
	err := group.Wait()
	return float64(count) / time.Since(began).Seconds(), err
}

func (b *bench) runCode(ctx context.Context) error {
	check := func(i int, output string, err error) error {
		if err == nil && output != strconv.Itoa(i)+"\n" {
			return fmt.Errorf("program %d printed %q", i, output)
		}
		return err
	}
	ours, err := rate(b.requests, clients, func(i int) error {
		var answer struct {
			Result struct{ Stdout string } `json:"run_result"`
		}
		err := b.post(ctx, "/run_code", object{"language": "python", "code": fmt.Sprintf("print(%d)", i)}, &answer)
		return check(i, answer.Result.Stdout, err)
	})
	if err != nil {
		return err
	}
	bare, err := rate(b.requests, 4*runtime.GOMAXPROCS(0), func(i int) error {
		output, err := exec.CommandContext(ctx, b.python, "-c", fmt.Sprintf("print(%d)", i)).Output()
		return check(i, string(output), err)
	})
	if err == nil {
		fmt.Printf("/run_code  %d clients, none of %d lost: %.0f/s; python3 -c: %.0f/s; ratio %.2f (goal: 1 or more)\n", clients, b.requests, ours, bare, ours/bare)
	}
	return err
}

func (b *bench) score(ctx context.Context) error {
	var samples []object
	for i := range batchSize {
		samples = append(samples, object{"task_id": i, "completion": solution(i)})
	}
	batches, err := rate(b.batches, 1, func(int) error {
		var answer struct{ Results []struct{ Verdict string } }
		err := b.post(ctx, "/v1/score", object{"dataset": "sums", "samples": samples}, &answer)
		if err == nil && slices.ContainsFunc(answer.Results, func(r struct{ Verdict string }) bool { return r.Verdict != episodes.Pass }) {
			return fmt.Errorf("not all passed: %v", answer)
		}
		return err
	})
	if err == nil {
		err = b.command(ctx, "run", "run", b.path("sums.jsonl"), "--policy", "oracle", "--attempts", strconv.Itoa(b.batches)).Run()
	}
	if err != nil {
		return err
	}
	// The run's rate is from its first episode's start to its last's, which leaves out its start-up.
	rows, err := b.rows(ctx, "run", func(*episodes.Row) bool { return true })
	if err != nil {
		return err
	}
	slices.SortFunc(rows, func(x, y episodes.Row) int { return x.StartedAt.Compare(y.StartedAt) })
	ours, run := batches*batchSize, float64(len(rows)-1)/rows[len(rows)-1].StartedAt.Sub(rows[0].StartedAt).Seconds()
	fmt.Printf("/v1/score  batches of %d: %.0f/s; run: %.0f/s; ratio %.2f (goal: 0.8 or more)\n", batchSize, ours, run, ours/run)
	return nil
}

func (b *bench) rows(ctx context.Context, run string, keep func(*episodes.Row) bool) (rows []episodes.Row, err error) {
	records, err := store.Open(ctx, b.path(run))
	if err == nil {
		_, err = records.Flush(ctx)
	}
	if err != nil {
		return nil, err
	}
	for row, err := range records.Episodes(ctx) {
		if err != nil {
			return nil, err
		} else if keep(&row) {
			rows = append(rows, row)
		}
	}
	return rows, nil
}

func (b *bench) fork(ctx context.Context) error {
	var extra, restores []float64
	for range b.rounds {
		one, err := b.timeFork(ctx, 1)
		if err != nil {
			return err
		}
		many, err := b.timeFork(ctx, 1+extraForks)
		if err != nil {
			return err
		}
		extra = append(extra, (many-one)/extraForks)
	}
	for len(restores) < b.rounds {
		time.Sleep(time.Second) // The service commits in the background.
		parents, err := b.rows(ctx, "served", func(e *episodes.Row) bool { return e.Dataset == "shell" && e.ParentEpisodeID == "" })
		if restores = nil; err != nil {
			return err
		}
		for _, row := range parents {
			restores = append(restores, row.RestoreMS)
		}
	}
	slices.Sort(extra)
	slices.Sort(restores)
	fork, restore := extra[len(extra)/2], restores[len(restores)/2]
	fmt.Printf("fork       each after the first: %.1f ms; a restore: %.1f ms; ratio %.2f (goal: 2 or less)\n", fork, restore, fork/restore)
	return nil
}

// timeFork returns the milliseconds that n forks of a new episode take, after a step that writes a megabyte.
func (b *bench) timeFork(ctx context.Context, n int) (float64, error) {
	var answer struct {
		Parent string   `json:"episode_id"`
		Forks  []string `json:"episode_ids"`
	}
	err := b.post(ctx, "/v1/episodes", object{"dataset": "shell", "task_id": "idle"}, &answer)
	if err == nil {
		err = b.post(ctx, "/v1/episodes/"+answer.Parent+"/steps", object{"step": 0, "command": "head -c 1M /dev/urandom > data"}, &answer)
	}
	began := time.Now()
	if err == nil {
		err = b.post(ctx, "/v1/episodes/"+answer.Parent+"/fork", object{"n": n}, &answer)
	}
	took := time.Since(began)
	for _, id := range append(answer.Forks, answer.Parent) {
		if err == nil {
			err = b.post(ctx, "/v1/episodes/"+id+"/grade", object{"final": true}, &struct{}{})
		}
	}
	return took.Seconds() * 1000, err
}
