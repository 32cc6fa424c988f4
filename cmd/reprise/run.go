package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/reprise/reprise/episodes/capacity"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/launch"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/results/report"
)

type runFlags struct {
	request      plan.Request
	options      launch.Options
	k            []int
	concurrency  int
	metrics      string
	dryRun, json bool
}

func runCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "run DATASET|sweep.yaml",
		Short: "Run a policy on a dataset, or a sweep, and print the scores",
		Long: `Run every attempt at every task in its own sandbox, record the episodes, and print the scores.

DATASET is a file of rows, a folder or a pattern of such files, a folder of Harbor tasks, or one of the
names humaneval, mbpp and gsm8k.
Repeating the command with the same --out resumes the run, and retries episodes that ended in error.`,
		Example: `  reprise run humaneval --policy samples:samples.jsonl --out runs/first
  reprise run tasks/ --policy openai:qwen3 --base-url http://localhost:8000/v1 --attempts 4
  reprise run sweep.yaml --dry-run`,
	}
	var f runFlags
	command.Args = oneDataset(&f.request.Source)
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&f.request.Policies, "policy", nil,
		"`policy`: oracle, nop, samples:FILE, openai:MODEL, anthropic:MODEL or exec:COMMAND (repeatable)")
	flags.StringVar(&f.options.Out, "out", "", "`folder` or s3://bucket/prefix for the run (default runs/NAME-TIME)")
	flags.Var(count{&f.request.Attempts, plan.MaxEpisodes}, "attempts", "`number` of attempts at each task (default 1, or all of its samples)")
	datasetFlags(flags, &f.request)
	flags.StringSliceVar(&f.request.Tasks, "tasks", nil, "run only tasks whose id matches a `glob` (repeatable)")
	omissionFlags(flags, &f.request)
	flags.Var(count{&f.request.Limit, plan.MaxEpisodes}, "limit", "run only this `number` of tasks, from the start of each dataset")
	flags.BoolVar(&f.request.Partial, "partial", false, "score only the tasks that a samples file answers, if it leaves some out")
	seed := flags.Int64("seed", 0, "`number` from which the episodes' seeds are derived (default: new for each run)")
	concurrencyFlag(flags, &f.concurrency)
	flags.BoolVar(&f.dryRun, "dry-run", false, "check the input, print the plan, and run nothing")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	kFlag(flags, &f.k)
	a.launchFlags(command, &f.options, &f.request)
	temporalFlags(flags, &f.options.Temporal, "`host:port` of a Temporal server whose workers run the episodes (default: all in this process)")
	flags.BoolVar(&f.options.Detach, "detach", false, "with --temporal, return once the run has started")
	metricsFlag(flags, &f.metrics)

	command.RunE = func(command *cobra.Command, _ []string) error {
		if flags.Changed("seed") {
			f.request.Seed = seed
		}
		p, err := a.plan(command.Context(), &f)
		if err != nil {
			return err
		}
		return a.execute(command.Context(), &f, p)
	}
	return command
}

// plan checks all input, and returns the plan that it makes. Unless ctx has ended, an error is BadInput.
func (a *app) plan(ctx context.Context, f *runFlags) (*plan.Plan, error) {
	outside := f.options.Temporal.Address != ""
	if f.options.Detach && !outside {
		return nil, launch.Refuse(errors.New("--detach needs --temporal: without it the run lives in this process"))
	}
	if outside && f.concurrency > 0 {
		a.log.Warn("with --temporal, each worker's own --concurrency counts, and this one does not")
	}
	if err := checkK(f.k); err != nil {
		return nil, launch.Refuse(err)
	}
	f.request.Resumes = launch.Stored(ctx, f.options.Out)
	p, warnings, err := f.request.Plan(ctx, a.cache, outside || f.dryRun)
	a.warn(warnings)
	return p, cmp.Or(context.Cause(ctx), launch.Refuse(err))
}

// execute runs a plan, and prints its scores.
func (a *app) execute(ctx context.Context, f *runFlags, p *plan.Plan) error {
	ctx = blob.WaitOutOutages(ctx, a.log)
	summary := p.Summary()
	if f.dryRun && f.json {
		return printJSON(summary)
	} else if f.dryRun {
		return summary.WriteText(os.Stdout)
	}
	again := "repeat the command"
	if f.options.Out == "" {
		name := p.Spec.Datasets[0].Name
		if source := f.request.Source; plan.IsSweep(source) {
			name = strings.TrimSuffix(filepath.Base(source), filepath.Ext(source))
		}
		f.options.Out = launch.NewFolder(name)
		again += " with --out " + f.options.Out
	}
	observers, err := launch.Observe(ctx, f.metrics, a.log, func(context.Context) error { return nil })
	if err != nil {
		return err
	}
	defer observers.Close()
	f.options.Metrics, f.options.Tracer = observers.Metrics, observers.Tracer
	dir, err := a.launchRun(ctx, f, p)
	switch _, stopped := errors.AsType[launch.Stopped](err); {
	case errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("the disk is full: %w\nWhat was recorded is safe. To resume, free some space and %s", err, again)
	case stopped && !errors.Is(err, store.ErrCorrupt): // That error says how to repair the run.
		return fmt.Errorf("%w\nWhat was recorded is safe. To resume, %s; another policy or dataset needs a new --out", err, again)
	case err != nil:
		return err
	case f.options.Detach:
		return a.printStatus(ctx, dir, f.options.Temporal, f.json)
	}
	return printScores(ctx, dir, f, summary.Notes(), again)
}

// launchRun runs a plan under a progress bar.
func (a *app) launchRun(ctx context.Context, f *runFlags, p *plan.Plan) (*launch.RunDir, error) {
	bar := startProgress(a.console, p.Episodes)
	defer bar.stop()
	f.options.OnProgress, f.options.Capacity = bar.update, capacity.New(capacity.Config{Episodes: f.concurrency})
	return launch.Run(ctx, p, f.options)
}

func printScores(ctx context.Context, dir *launch.RunDir, f *runFlags, notes []string, again string) error {
	scores, err := report.Build(ctx, dir.Store, report.Options{K: f.k})
	if err != nil {
		return err
	}
	untried, err := report.Untried(ctx, dir.Store)
	if err != nil {
		return err
	}
	scores.Warnings = slices.Concat(scores.Warnings, notes, untried)
	if err := scores.Write(os.Stdout, formatName(f.json, "text")); err != nil {
		return err
	}
	errored := 0
	for _, group := range scores.Groups {
		errored += group.Errors
	}
	if errored > 0 {
		return fmt.Errorf("%d of %d episodes ended in error; see the error column of %s/episodes/errors.parquet\nTo retry them, %s",
			errored, dir.Manifest.Episodes, strings.TrimRight(f.options.Out, "/"), again)
	}
	return nil
}
