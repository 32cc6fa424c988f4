// Command builds runs tasks that each have a Dockerfile of their own, twice, from an empty cache. It shows when
// the first episode began, when the last image was built, and what the second run built. See docs/benchmarks.md.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/reprise/reprise/benchmarks/internal/bench"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/snapshots"
)

var (
	backend = flag.String("backend", "container", "its backend")
	base    = flag.String("image", "host", "the image that the Dockerfiles start from")
	tasks   = flag.Int("tasks", 100, "the number of tasks")
)

// Each image holds the time at which its last step ran, which the task's solution prints.
const (
	dockerfile = "FROM base\nWORKDIR /app\nCOPY number .\nRUN cp number expected && date +%s%N >built\n"
	solution   = "cp number answer; cat built"
	verifier   = "#!/bin/bash\nif cmp -s answer expected; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n"
)

// result is one run. Its times count from the start of the command.
type result struct {
	firstStep, firstVerdict, lastBuild, wall time.Duration
	// built counts the images whose last step ran during the run, and added the new entries of the cache.
	built, added int
}

func main() { bench.Main("builds", compare) }

func compare(ctx context.Context, dir string) {
	if *tasks < 2 {
		bench.Failf("-tasks must be 2 or more")
	}
	for i := range *tasks {
		for name, text := range map[string]string{
			"task.toml": "", "instruction.md": "Copy number to answer.", "solution/solve.sh": solution, "tests/test.sh": verifier,
			"environment/Dockerfile": dockerfile, "environment/number": strconv.Itoa(i),
		} {
			bench.WriteFile(dir, fmt.Sprintf("tasks/%04d/%s", i, name), text)
		}
	}
	first, second := measure(ctx, dir, "first"), measure(ctx, dir, "second")
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(table, "%d tasks on %s\tfirst step, s\tfirst verdict, s\tlast image built, s\twhole run, s\timages built\tnew cache entries\n", *tasks, *backend)
	_, _ = fmt.Fprintf(table, "empty cache\t%s\nsecond run\t%s\n", first, second)
	bench.Check(table.Flush())
	switch {
	case first.built != *tasks || first.firstStep >= first.lastBuild:
		bench.Failf("the first run did not begin its episodes while it was building")
	case second.built+second.added > 0:
		bench.Failf("the second run built something")
	}
}

func (r result) String() string {
	lastBuild := "none"
	if r.built > 0 {
		lastBuild = fmt.Sprintf("%.2f", r.lastBuild.Seconds())
	}
	return fmt.Sprintf("%.2f\t%.2f\t%s\t%.2f\t%d\t%d", r.firstStep.Seconds(), r.firstVerdict.Seconds(), lastBuild, r.wall.Seconds(), r.built, r.added)
}

func measure(ctx context.Context, dir, name string) result {
	run, before := filepath.Join(dir, name), entries(ctx, dir)
	began := time.Now()
	reprise(ctx, dir, "run", filepath.Join(dir, "tasks"), "--policy", "oracle", "--image", *base, "--backend", *backend, "--out", run)
	wall := time.Since(began)
	r, passed := result{firstStep: wall, firstVerdict: wall, wall: wall}, 0
	for record, err := range bench.Must(store.Open(ctx, run)).All(ctx) {
		if row := bench.Must(record, err).Episode; row.Verdict != episodes.Pass {
			bench.Failf("task %s: %s (%s)", row.TaskID, row.Verdict, row.StopReason)
		}
		passed++
		step, end := record.Steps[0], record.Events[len(record.Events)-1]
		r.firstStep, r.firstVerdict = min(r.firstStep, step.StartedAt.Sub(began)), min(r.firstVerdict, end.Time.Sub(began))
		if built := time.Unix(0, bench.Must(strconv.ParseInt(strings.TrimSpace(step.Output), 10, 64))).Sub(began); built > 0 {
			r.built, r.lastBuild = r.built+1, max(r.lastBuild, built)
		}
	}
	if passed != *tasks {
		bench.Failf("the run has %d episodes", passed)
	}
	for entry := range entries(ctx, dir) {
		if !before[entry] {
			r.added++
		}
	}
	return r
}

// entries returns the kind and the id of all that the cache holds.
func entries(ctx context.Context, dir string) map[[2]string]bool {
	var listed struct{ Entries []snapshots.Entry }
	bench.Check(json.Unmarshal(reprise(ctx, dir, "snapshot", "ls", "--json"), &listed))
	found := map[[2]string]bool{}
	for _, entry := range listed.Entries {
		found[[2]string{entry.Kind, entry.ID}] = true
	}
	return found
}

// reprise runs a command with the benchmark's own cache, and returns its standard output.
func reprise(ctx context.Context, dir string, args ...string) []byte {
	var said strings.Builder
	command := exec.CommandContext(ctx, *bench.Reprise, append(args, "--cache", filepath.Join(dir, "cache"))...)
	command.Stderr = &said
	output, err := command.Output()
	if err != nil {
		bench.Failf("reprise %s: %w\n%s", args[0], err, &said)
	}
	return output
}
