// Command peers measures Reprise beside other harnesses and beside the floor, and prints one table.
// Every ratio is between measurements of this one run. See docs/benchmarks.md.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/reprise/reprise/benchmarks/internal/bench"
	"github.com/reprise/reprise/episodes/agents"
)

// peers holds the flags, and the table so far.
type peers struct {
	humanEval, evaluator, python string
	plusProblems, plusSamples    string
	agents                       string
	attempts                     int
	long                         bool

	dir      string
	backends []string
	rows     []string
}

func main() {
	if len(os.Args) == 4 && os.Args[1] == timerRole {
		timeAgent(os.Args[2], os.Args[3])
	}
	b := &peers{}
	flag.StringVar(&b.humanEval, "humaneval", "humaneval", "HumanEval.jsonl.gz, or its name for a download")
	flag.StringVar(&b.evaluator, "evaluator", "", "a clone of github.com/openai/human-eval")
	flag.StringVar(&b.plusProblems, "plus", "", "HumanEvalPlus.jsonl.gz, as EvalPlus releases it")
	flag.StringVar(&b.plusSamples, "plus-samples", "", "a model's samples for all of its tasks")
	flag.StringVar(&b.python, "python", "python3", "the sandboxes' Python, with the peers' packages")
	flag.IntVar(&b.attempts, "attempts", 20, "attempts at each HumanEval task")
	flag.BoolVar(&b.long, "long", false, "also run ten times the episodes, to compare memory")
	flag.StringVar(&b.agents, "agents", strings.Join(agents.BuiltIn(), ","), "the agents whose start is measured, which are installed if need be")
	parts := []struct {
		name    string
		measure func(context.Context)
	}{
		{"demo", b.demo},
		{"humaneval", b.references},
		{"plus", b.plus},
		{"steps", b.steps},
		{"model", b.model},
		{"checkpoints", b.checkpoints},
		{"tools", b.tools},
		{"proxy", b.proxy},
		{"agents", b.agentStarts},
		{"growth", b.growth},
	}
	var names []string
	for _, part := range parts {
		names = append(names, part.name)
	}
	only := flag.String("only", strings.Join(names, ","), "the parts to run")
	backends := flag.String("backends", "", "the backends to measure (default: all that work)")
	bench.Main("peers", func(ctx context.Context, dir string) {
		chosen := strings.Split(*only, ",")
		for _, name := range chosen {
			if !slices.Contains(names, name) {
				bench.Failf("-only: %q is not one of %s", name, strings.Join(names, ", "))
			}
		}
		defer b.print()
		b.dir, b.backends = dir, strings.Split(*backends, ",")
		if *backends == "" {
			b.findBackends()
		}
		for _, part := range parts {
			if slices.Contains(chosen, part.name) {
				bench.Part(part.name, func() { part.measure(ctx) })
			}
		}
	})
}

func (b *peers) findBackends() {
	out, _ := exec.Command(*bench.Reprise, "doctor", "--json").Output() // Its JSON says what failed.
	var doctor struct {
		Backends []struct {
			Backend string
			Works   bool
		}
	}
	if err := json.Unmarshal(out, &doctor); err != nil {
		bench.Failf("%s doctor: %w", *bench.Reprise, err)
	}
	b.backends = nil
	for _, finding := range slices.Backward(doctor.Backends) {
		if finding.Works {
			b.backends = append(b.backends, finding.Backend)
		} else {
			b.row("backend", finding.Backend, "not run: it does not work on this host", "")
		}
	}
}

func (b *peers) row(work, who, measured, ratio string) {
	b.rows = append(b.rows, strings.Join([]string{work, who, measured, ratio}, "\t"))
	fmt.Fprintln(os.Stderr, work+":", who+":", measured)
}

func (b *peers) print() {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	bench.Must(fmt.Fprintf(table, "\n%d cores\nWORK\tWHO\tMEASURED\tRATIO\n%s\n", runtime.NumCPU(), strings.Join(b.rows, "\n")))
	bench.Check(table.Flush())
}
