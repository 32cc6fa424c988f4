// Command peers measures Reprise beside other harnesses and beside the floor, and prints one table.
// Every ratio is between measurements of this one run. See docs/benchmarks.md.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
)

// bench holds the flags, and the table so far.
type bench struct {
	reprise, humanEval, evaluator, python string
	attempts                              int
	long                                  bool

	dir      string
	backends []string
	rows     []string
}

func main() {
	b := &bench{}
	flag.StringVar(&b.reprise, "reprise", "bin/reprise", "the binary to measure")
	flag.StringVar(&b.humanEval, "humaneval", "humaneval", "HumanEval.jsonl.gz, or its name for a download")
	flag.StringVar(&b.evaluator, "evaluator", "", "a clone of github.com/openai/human-eval")
	flag.StringVar(&b.python, "python", "python3", "the sandboxes' Python, with the peers' packages")
	flag.IntVar(&b.attempts, "attempts", 20, "attempts at each HumanEval task")
	flag.BoolVar(&b.long, "long", false, "also run ten times the episodes, to compare memory")
	only := flag.String("only", "humaneval,steps,model", "the parts to run")
	backends := flag.String("backends", "", "the backends to measure (default: all that work)")
	flag.Parse()
	if err := b.run(context.Background(), strings.Split(*only, ","), *backends); err != nil {
		fmt.Fprintln(os.Stderr, "peers:", err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context, only []string, backends string) (err error) {
	if b.dir, err = os.MkdirTemp("", "reprise-bench"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.dir), b.print()) }()
	if b.backends = strings.Split(backends, ","); backends == "" {
		if err := b.findBackends(); err != nil {
			return err
		}
	}
	for _, part := range []struct {
		name string
		run  func(context.Context) error
	}{{"humaneval", b.references}, {"steps", b.steps}, {"model", b.model}} {
		if slices.Contains(only, part.name) {
			if err := part.run(ctx); err != nil {
				return fmt.Errorf("%s: %w", part.name, err)
			}
		}
	}
	return nil
}

func (b *bench) findBackends() error {
	out, _ := exec.Command(b.reprise, "doctor", "--json").Output() // Its JSON says what failed.
	var doctor struct {
		Backends []struct {
			Backend string
			Works   bool
		}
	}
	if err := json.Unmarshal(out, &doctor); err != nil {
		return fmt.Errorf("%s doctor: %w", b.reprise, err)
	}
	b.backends = nil
	for _, finding := range slices.Backward(doctor.Backends) {
		if finding.Works {
			b.backends = append(b.backends, finding.Backend)
		} else {
			b.row("backend", finding.Backend, "not run: it does not work on this host", "")
		}
	}
	return nil
}

func (b *bench) row(work, who, measured, ratio string) {
	b.rows = append(b.rows, strings.Join([]string{work, who, measured, ratio}, "\t"))
	fmt.Fprintln(os.Stderr, work+":", who+":", measured)
}

func (b *bench) print() error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, err := fmt.Fprintf(table, "\n%d cores\nWORK\tWHO\tMEASURED\tRATIO\n%s\n", runtime.NumCPU(), strings.Join(b.rows, "\n"))
	return errors.Join(err, table.Flush())
}
