// Command answers times the whole of `reprise run` on recorded answers to MATH, beside the math-verify
// package on the same cores, and prints both rates. See docs/benchmarks.md.
package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"time"

	"github.com/reprise/reprise/benchmarks/internal/bench"
	"github.com/reprise/reprise/episodes"
)

//go:embed peer.py
var peer string

func main() {
	python := flag.String("python", "python3", "a Python that has math-verify")
	problems := flag.String("problems", "../shared/data/math/math100.jsonl", `JSON Lines with an "answer"`)
	samples := flag.String("samples", "../shared/data/math/math100.qwen.samples.jsonl", `JSON Lines with a "completion", and a position as "task_id"`)
	rounds := flag.Int("rounds", 3, "how often to run each, by turns; the median counts")
	bench.Main("answers", func(ctx context.Context, dir string) {
		script, cores := bench.WriteFile(dir, "peer.py", peer), strconv.Itoa(runtime.NumCPU())
		var ours, theirs []float64
		var run string
		var verdicts []bool
		for round := range max(*rounds, 1) {
			run = filepath.Join(dir, "run"+strconv.Itoa(round))
			_, seconds := timed(exec.CommandContext(ctx, *bench.Reprise, "run", *problems, "--policy", "samples:"+*samples, "--out", run))
			ours = append(ours, seconds)
			output, seconds := timed(exec.CommandContext(ctx, *python, script, *problems, *samples, cores))
			theirs = append(theirs, seconds)
			bench.Check(json.Unmarshal(output, &verdicts))
		}
		var ourVerdicts []bool
		for row := range bench.Rows(ctx, run) {
			if row.Verdict != episodes.Pass && row.Verdict != episodes.Fail {
				bench.Failf("task %s: %s (%s)", row.TaskID, row.Verdict, row.StopReason)
			}
			ourVerdicts = append(ourVerdicts, row.Verdict == episodes.Pass)
		}
		if len(ourVerdicts) != len(verdicts) {
			bench.Failf("reprise graded %d samples, and math-verify %d", len(ourVerdicts), len(verdicts))
		}
		fmt.Println(cores, "cores")
		report("math-verify", verdicts, bench.Median(theirs))
		report("reprise", ourVerdicts, bench.Median(ours))
		fmt.Printf("%.2f × math-verify\n", bench.Median(theirs)/bench.Median(ours))
	})
}

// timed runs a command from its start to its exit, and returns its standard output.
func timed(cmd *exec.Cmd) (output []byte, seconds float64) {
	began := time.Now()
	output, err := cmd.Output()
	if exit, ok := err.(*exec.ExitError); ok {
		bench.Must(os.Stderr.Write(exit.Stderr))
	}
	bench.Check(err)
	return output, time.Since(began).Seconds()
}

func report(who string, verdicts []bool, seconds float64) {
	passes := 0
	for _, passed := range verdicts {
		if passed {
			passes++
		}
	}
	fmt.Printf("%-12s %d samples in %.2f s: %.0f a second, %d pass\n", who, len(verdicts), seconds, float64(len(verdicts))/seconds, passes)
}
