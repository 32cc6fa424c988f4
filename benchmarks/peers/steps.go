package main

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/reprise/reprise/episodes/modeltest"
)

//go:embed inspect_steps.py
var inspectSource string

// script is a ten-step episode, and check is what its verifier runs.
var script = []string{
	"mkdir -p work", "echo alpha >work/a.txt", "echo beta >work/b.txt", "cat work/a.txt work/b.txt >work/c.txt", "ls work",
	"grep -c a work/c.txt", "sed -i s/beta/gamma/ work/c.txt", "wc -l work/c.txt", "sort -r work/c.txt >work/d.txt", "cat work/d.txt",
}

const check = "grep -q gamma work/d.txt"

// writeTask makes the Harbor task that script solves, and returns its folder.
func (b *bench) writeTask() (string, error) {
	dir := filepath.Join(b.dir, "ten-steps")
	err := os.MkdirAll(filepath.Join(dir, "tests"), 0o755)
	for name, text := range map[string]string{
		"instruction.md": "Follow the script.\n",
		"task.toml":      "[environment]\nmemory_mb = 256\nstorage_mb = 64\n",
		"tests/test.sh":  "#!/bin/bash\nif " + check + "; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n",
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	return dir, err
}

// steps runs scripted ten-step episodes.
func (b *bench) steps(ctx context.Context) error {
	const work, episodes = "ten scripted steps", 300
	task, err := b.writeTask()
	if err != nil {
		return err
	}
	row, err := json.Marshal(map[string]any{"task_id": filepath.Base(task), "actions": script})
	if err != nil {
		return err
	}
	samples := filepath.Join(b.dir, "actions.jsonl")
	if err := os.WriteFile(samples, bytes.Repeat(append(row, '\n'), episodes), 0o644); err != nil {
		return err
	}
	var inspect measurement
	args := append([]string{"-c", inspectSource, fmt.Sprint(episodes), filepath.Join(b.dir, "inspect"), check}, script...)
	peer := exec.CommandContext(ctx, b.python, args...)
	peer.Env = append(os.Environ(), "HOME="+b.dir) // It starts a login shell for each command, which a long profile would slow.
	if !b.hasModule("inspect_ai") {
		b.row(work, "Inspect AI, local", "not run: inspect_ai is not installed", "")
	} else if inspect, err = timed(peer, episodes); err != nil {
		return err
	} else {
		b.row(work, "Inspect AI, local", inspect.String(), "")
	}
	for _, backend := range b.backends {
		attempts := episodes
		if backend == "gvisor" {
			attempts /= 10
		}
		var m measurement
		for _, attempts := range []int{1, attempts} { // The first builds the snapshot.
			if m, err = b.ours(ctx, backend, task, "--policy", "samples:"+samples, "--attempts", fmt.Sprint(attempts)); err != nil {
				return err
			}
		}
		b.row(work, "reprise "+backend, m.String(), m.against(inspect, "Inspect"))
	}
	return nil
}

// model runs many episodes at once against a slow model, and measures the cost of a step.
func (b *bench) model(ctx context.Context) error {
	const episodes, delay, extra = 500, 2 * time.Second, 5000
	task, err := b.writeTask()
	if err != nil {
		return err
	}
	// The limit on steps ends an episode, so that it asks for one reply a step.
	run := func(commands []string, delay time.Duration, attempts int) (measurement, error) {
		server := modeltest.New(func(request modeltest.Request) modeltest.Reply {
			reply := modeltest.Bash(commands[request.Turn])
			reply.Delay = delay
			return reply
		})
		defer server.Close()
		return b.ours(ctx, "container", task, "--policy", "openai:scripted", "--base-url", server.URL, "--no-key",
			"--max-steps", fmt.Sprint(len(commands)), "--attempts", fmt.Sprint(attempts), "--concurrency", fmt.Sprint(min(attempts, episodes)))
	}
	one, err := run(script, 0, 1)
	if err != nil {
		return err
	}
	all, err := run(script, delay, episodes)
	if err != nil {
		return err
	}
	ideal := time.Duration(len(script))*delay + one.wall
	b.row("ten steps, 2 s a reply, all at once", "reprise container", all.String(),
		fmt.Sprintf("%.2f × the model's time and start-up (%.1f s)", all.wall.Seconds()/ideal.Seconds(), ideal.Seconds()))

	perStep, err := b.stepCost(ctx, task, extra)
	b.row("a step that does nothing", "reprise container", fmt.Sprintf("%.2f ms of our own", perStep), "")
	return err
}

// stepCost returns the milliseconds that each of some empty steps adds to a scripted episode.
func (b *bench) stepCost(ctx context.Context, task string, extra int) (float64, error) {
	var walls []time.Duration
	for _, commands := range [][]string{script, append(slices.Repeat([]string{":"}, extra), script...)} {
		samples := filepath.Join(b.dir, "empty.jsonl")
		row, _ := json.Marshal(map[string]any{"task_id": filepath.Base(task), "actions": commands}) // Strings always marshal.
		if err := os.WriteFile(samples, row, 0o644); err != nil {
			return 0, err
		}
		m, err := b.ours(ctx, "container", task, "--policy", "samples:"+samples, "--max-steps", fmt.Sprint(len(commands)))
		if err != nil {
			return 0, err
		}
		walls = append(walls, m.wall)
	}
	return (walls[1] - walls[0]).Seconds() * 1000 / float64(extra), nil
}
