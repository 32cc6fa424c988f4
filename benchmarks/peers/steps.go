package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/benchmarks/internal/bench"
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

const taskID = "ten-steps"

// writeTask makes the Harbor task that script solves, and returns its folder.
func (b *peers) writeTask() string {
	dir := filepath.Join(b.dir, taskID)
	bench.WriteFile(dir, "instruction.md", "Follow the script.\n")
	bench.WriteFile(dir, "task.toml", "[environment]\nmemory_mb = 256\nstorage_mb = 64\n")
	bench.WriteFile(dir, "tests/test.sh", "#!/bin/bash\nif "+check+"; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n")
	return dir
}

// samplesPolicy returns a policy that has so many attempts at the task, each of which runs the commands.
func (b *peers) samplesPolicy(commands []string, attempts int) string {
	row := bench.Must(json.Marshal(map[string]any{"task_id": taskID, "actions": commands}))
	return "samples:" + bench.WriteFile(b.dir, "actions.jsonl", strings.Repeat(string(row)+"\n", attempts))
}

// steps runs scripted ten-step episodes.
func (b *peers) steps(ctx context.Context) {
	const work, episodes = "ten scripted steps", 300
	task, policy := b.writeTask(), b.samplesPolicy(script, episodes)
	var inspect measurement
	if exec.CommandContext(ctx, b.python, "-c", "import inspect_ai").Run() != nil {
		b.row(work, "Inspect AI, local", "not run: inspect_ai is not installed", "")
	} else {
		args := append([]string{"-c", inspectSource, fmt.Sprint(episodes), filepath.Join(b.dir, "inspect"), check}, script...)
		peer := exec.CommandContext(ctx, b.python, args...)
		peer.Env = append(os.Environ(), "HOME="+b.dir) // It starts a login shell for each command, which a long profile would slow.
		inspect = timed(peer, episodes)
		b.row(work, "Inspect AI, local", inspect.String(), "")
	}
	harbor := b.harbor(ctx, work, task, episodes)
	floor := b.bareShells(ctx, episodes)
	b.row(work, "floor: bare shells", floor.String(), floor.against(inspect, "Inspect"))
	for _, backend := range b.backends {
		b.ours(ctx, backend, task, "--policy", policy, "--attempts", "1") // This builds the snapshot.
		m := b.ours(ctx, backend, task, "--policy", policy, "--attempts", fmt.Sprint(episodes))
		b.row(work, "reprise "+backend, m.String(), ratios(m.against(inspect, "Inspect"), m.against(harbor, "Harbor")))
	}
}

// bareShells times only the episodes' own programs: for each, one bash that follows the script and one that checks it.
func (b *peers) bareShells(ctx context.Context, episodes int) measurement {
	var folders []string
	for range episodes {
		folders = append(folders, b.folder())
	}
	episode := "cd \"$0\" || exit\n" + strings.Join(script, "\n") + "\nbash -c '" + check + "; exit'"
	cmd := exec.CommandContext(ctx, "xargs", "-0", "-n1", fmt.Sprint("-P", 2*runtime.NumCPU()), "bash", "-c", episode)
	cmd.Env, cmd.Stdin = []string{"PATH=/usr/bin:/bin", "LANG=C.UTF-8"}, strings.NewReader(strings.Join(folders, "\x00"))
	return timed(cmd, episodes)
}

// model runs many episodes at once against a slow model, and measures the cost of a step.
func (b *peers) model(ctx context.Context) {
	const episodes, delay, extra = 500, 2 * time.Second, 5000
	task := b.writeTask()
	// The limit on steps ends an episode, so that it asks for one reply a step.
	run := func(delay time.Duration, attempts int) measurement {
		server := modeltest.New(func(request modeltest.Request) modeltest.Reply {
			reply := modeltest.Bash(script[request.Turn])
			reply.Delay = delay
			return reply
		})
		defer server.Close()
		return b.ours(ctx, "container", task, "--policy", "openai:scripted", "--base-url", server.URL, "--no-key",
			"--max-steps", fmt.Sprint(len(script)), "--attempts", fmt.Sprint(attempts), "--concurrency", fmt.Sprint(attempts))
	}
	one, all := run(0, 1), run(delay, episodes)
	ideal := time.Duration(len(script))*delay + one.wall
	b.row("ten steps, 2 s a reply, all at once", "reprise container", all.String(),
		fmt.Sprintf("%.2f × the model's time and start-up (%.1f s)", all.wall.Seconds()/ideal.Seconds(), ideal.Seconds()))

	// A step costs what each of some empty ones adds to a scripted episode.
	scripted := func(commands []string) time.Duration {
		return b.ours(ctx, "container", task, "--policy", b.samplesPolicy(commands, 1), "--max-steps", fmt.Sprint(len(commands))).wall
	}
	short, long := scripted(script), scripted(append(slices.Repeat([]string{":"}, extra), script...))
	b.row("a step that does nothing", "reprise container", fmt.Sprintf("%.2f ms of our own", (long-short).Seconds()*1000/extra), "")
}
