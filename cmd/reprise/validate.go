package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/reprise/reprise/launch"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/results/validate"
)

func validateCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "validate DATASET|sweep.yaml",
		Short: "Find the tasks that are broken, flaky or open to cheats",
		Long: `Run the policies oracle and nop several times on each task, as "reprise run" would with the same flags,
and play once each built-in cheat that applies to it.

A task is sound if the oracle always passes, nop always fails and earns less than half as much, repeats get
the same reward, and no cheat earns more than nop. Each other task is named with the reason, and the exit
status is then 1. Of a sweep, it checks the datasets, under their own settings and the shared ones.`,
		Example: `  reprise validate tasks/
  reprise validate tasks/ --allow-verifier files.example.com --out runs/check
  reprise validate tasks/ --downloads downloads/ --allow-build '*' --allow '*' --allow-verifier '*'`,
	}
	f := runFlags{request: plan.Request{Policies: validate.Policies(), Attempts: validate.Attempts}}
	command.Args = oneDataset(&f.request.Source)
	flags := command.Flags()
	flags.SortFlags = false
	flags.Var(count{&f.request.Attempts, plan.MaxEpisodes}, "attempts", "`number` of attempts by the oracle, and by nop")
	datasetFlags(flags, &f.request)
	flags.StringSliceVar(&f.request.Tasks, "tasks", nil, "check only tasks whose id matches a `glob` (repeatable)")
	omissionFlags(flags, &f.request)
	flags.Var(count{&f.request.Limit, plan.MaxEpisodes}, "limit", "check only this `number` of tasks, from the start")
	flags.StringVar(&f.options.Out, "out", "", "`folder` or s3://bucket/prefix in which to keep the run (default: it is not kept)")
	seed := flags.Int64("seed", 0, "`number` that fixes the episodes' seeds")
	noCheats := flags.Bool("no-cheats", false, "play no cheats, as when the aim is only to fill --downloads")
	flags.BoolVar(&f.dryRun, "dry-run", false, "check the input, print the plan, and run nothing")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	concurrencyFlag(flags, &f.concurrency)
	temporalFlags(flags, &f.options.Temporal, "`host:port` of a Temporal server whose workers run the episodes; needs --out")
	a.launchFlags(command, &f.options, &f.request)
	metricsFlag(flags, &f.metrics)

	command.RunE = func(command *cobra.Command, _ []string) error {
		if flags.Changed("seed") {
			f.request.Seed = seed
		}
		if *noCheats {
			f.request.Policies = f.request.Policies[:2]
		}
		if plan.IsSweep(f.request.Source) {
			request, err := f.request.WithDatasets(f.request.Source)
			if err != nil {
				return launch.Refuse(err)
			}
			f.request = request.WithoutSweptAgents() // The oracle and nop have none.
		}
		if f.options.Temporal.Address != "" && f.options.Out == "" {
			return launch.Refuse(errors.New("--temporal needs an --out that its workers can reach"))
		}
		return a.validate(command.Context(), &f)
	}
	return command
}

func (a *app) validate(ctx context.Context, f *runFlags) error {
	// A resumed run keeps its policies, and one from an earlier release may have none but the oracle and nop.
	if stored := launch.Stored(ctx, f.options.Out); stored != nil && len(f.request.Policies) > 2 && len(stored.Policies) == 2 && stored.Policies[1].Spec == "nop" {
		f.request.Policies = f.request.Policies[:2]
		a.log.Warn(f.options.Out + " holds a run without cheats, so none are played; a new --out plays them")
	}
	p, err := a.plan(ctx, f)
	if err != nil {
		return err
	}
	if f.dryRun {
		return a.execute(ctx, f, p)
	}
	p.PastBrokenTasks = true
	observers, err := launch.Observe(ctx, f.metrics, a.log, func(context.Context) error { return nil })
	if err != nil {
		return err
	}
	defer observers.Close()
	f.options.Metrics, f.options.Tracer = observers.Metrics, observers.Tracer
	if f.options.Out == "" {
		if f.options.Out, err = os.MkdirTemp("", "reprise-validate-"); err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(f.options.Out) }()
	}
	dir, err := a.launchRun(ctx, f, p)
	if err != nil {
		return err
	}
	found, err := validate.Read(ctx, dir.Store)
	if err == nil && f.json {
		err = printJSON(found)
	} else if err == nil {
		err = found.WriteText(os.Stdout)
	}
	if err == nil && len(found.Findings) > 0 {
		return fmt.Errorf("%d of %d tasks are broken or flaky", len(found.Findings), found.Tasks)
	}
	return err
}
