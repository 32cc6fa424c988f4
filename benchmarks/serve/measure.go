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

	"github.com/reprise/reprise/benchmarks/internal/bench"
	"github.com/reprise/reprise/episodes"
)

const (
	clients   = 256
	batchSize = 64
	// extraForks is how many forks are timed beyond the first.
	extraForks = 8
)

// rate returns the calls of do a second, with so many at once, after one that is not timed.
func rate(count, atOnce int, do func(i int) error) float64 {
	bench.Check(do(0))
	var group errgroup.Group
	group.SetLimit(atOnce)
	began := time.Now()
	for i := range count {
		group.Go(func() error { return do(i) })
	}
	bench.Check(group.Wait())
	return float64(count) / time.Since(began).Seconds()
}

func (s *service) runCode(ctx context.Context) {
	check := func(i int, output string, err error) error {
		if err == nil && output != strconv.Itoa(i)+"\n" {
			return fmt.Errorf("program %d printed %q", i, output)
		}
		return err
	}
	ours := rate(*requests, clients, func(i int) error {
		var answer struct {
			Result struct{ Stdout string } `json:"run_result"`
		}
		err := s.post("/run_code", object{"language": "python", "code": fmt.Sprintf("print(%d)", i)}, &answer)
		return check(i, answer.Result.Stdout, err)
	})
	bare := rate(*requests, 4*runtime.GOMAXPROCS(0), func(i int) error {
		output, err := exec.CommandContext(ctx, *python, "-c", fmt.Sprintf("print(%d)", i)).Output()
		return check(i, string(output), err)
	})
	fmt.Printf("/run_code  %d clients, none of %d lost: %.0f/s; python3 -c: %.0f/s; ratio %.2f (goal: 1 or more)\n", clients, *requests, ours, bare, ours/bare)
}

func (s *service) score(ctx context.Context) {
	var samples []object
	for i := range batchSize {
		samples = append(samples, object{"task_id": i, "completion": solution(i)})
	}
	ours := batchSize * rate(*batches, 1, func(int) error {
		var answer struct{ Results []struct{ Verdict string } }
		err := s.post("/v1/score", object{"dataset": "sums", "samples": samples}, &answer)
		if err == nil && slices.ContainsFunc(answer.Results, func(r struct{ Verdict string }) bool { return r.Verdict != episodes.Pass }) {
			return fmt.Errorf("not all passed: %v", answer)
		}
		return err
	})
	bench.Check(s.command(ctx, "run", "run", s.path("sums.jsonl"), "--policy", "oracle", "--attempts", strconv.Itoa(*batches)).Run())
	// The run's rate is from its first episode's start to its last's, which leaves out its start-up.
	rows := slices.SortedFunc(bench.Rows(ctx, s.path("run")), func(x, y episodes.Row) int { return x.StartedAt.Compare(y.StartedAt) })
	run := float64(len(rows)-1) / rows[len(rows)-1].StartedAt.Sub(rows[0].StartedAt).Seconds()
	fmt.Printf("/v1/score  batches of %d: %.0f/s; run: %.0f/s; ratio %.2f (goal: 0.8 or more)\n", batchSize, ours, run, ours/run)
}

func (s *service) fork(ctx context.Context) {
	var extra, restores []float64
	for range *rounds {
		one, many := s.timeFork(1), s.timeFork(1+extraForks)
		extra = append(extra, (many-one)/extraForks)
	}
	for len(restores) < *rounds {
		time.Sleep(time.Second) // The service commits in the background.
		restores = nil
		for row := range bench.Rows(ctx, s.path("served")) {
			if row.Dataset == "shell" && row.ParentEpisodeID == "" {
				restores = append(restores, row.RestoreMS)
			}
		}
	}
	fork, restore := bench.Median(extra), bench.Median(restores)
	fmt.Printf("fork       each after the first: %.1f ms; a restore: %.1f ms; ratio %.2f (goal: 2 or less)\n", fork, restore, fork/restore)
}

// timeFork returns the milliseconds that n forks of a new episode take, after a step that writes a megabyte.
func (s *service) timeFork(n int) float64 {
	var answer struct {
		Parent string   `json:"episode_id"`
		Forks  []string `json:"episode_ids"`
	}
	bench.Check(s.post("/v1/episodes", object{"dataset": "shell", "task_id": "idle"}, &answer))
	bench.Check(s.post("/v1/episodes/"+answer.Parent+"/steps", object{"step": 0, "command": "head -c 1M /dev/urandom > data"}, &answer))
	began := time.Now()
	bench.Check(s.post("/v1/episodes/"+answer.Parent+"/fork", object{"n": n}, &answer))
	took := time.Since(began)
	for _, id := range append(answer.Forks, answer.Parent) {
		bench.Check(s.post("/v1/episodes/"+id+"/grade", object{"final": true}, &struct{}{}))
	}
	return took.Seconds() * 1000
}
