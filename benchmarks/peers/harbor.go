package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/reprise/reprise/benchmarks/internal/bench"
)

//go:embed harbor_steps.py
var harborSource string

// harbor has Harbor's own runner follow the script in so many trials of a task. The measurement is
// zero if it cannot run here.
func (b *peers) harbor(ctx context.Context, work, task string, trials int) measurement {
	for _, program := range []string{"harbor", "bwrap"} {
		if _, err := exec.LookPath(program); err != nil {
			b.row(work, "Harbor", "not run: "+program+" is not on PATH", "")
			return measurement{}
		}
	}
	dir := b.folder()
	own := filepath.Join(dir, taskID)
	bench.Check(os.CopyFS(own, os.DirFS(task)))
	bench.Check(os.Mkdir(filepath.Join(own, "environment"), 0o755)) // Harbor knows a task by it.
	bench.WriteFile(dir, "steps.py", harborSource)
	cmd := exec.CommandContext(ctx, "harbor", "run", "--path", own, "--env", "steps:Folder", "--agent", "steps:Script",
		"--n-attempts", fmt.Sprint(trials), "--jobs-dir", dir, "--job-name", "job", "--quiet", "--yes")
	cmd.Env = append(os.Environ(), "HARBOR_TELEMETRY=0", "HOME="+dir, "PYTHONPATH="+dir, "SCRIPT="+string(bench.Must(json.Marshal(script))))
	m := timed(cmd, trials)

	var result struct {
		Stats struct {
			Evals map[string]struct {
				Trials map[string]map[string][]string `json:"reward_stats"`
			}
		}
	}
	bench.Check(json.Unmarshal(bench.Must(os.ReadFile(filepath.Join(dir, "job", "result.json"))), &result))
	if passed := len(result.Stats.Evals["script__adhoc"].Trials["reward"]["1.0"]); passed != trials {
		bench.Failf("Harbor passed %d of %d trials", passed, trials)
	}
	b.row(work, "Harbor, in a folder", m.String(), "")
	return m
}
