package main

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/reprise/reprise/launch"
	"github.com/reprise/reprise/plan"
)

// derivedFlags are those of a command that starts from a recorded run.
type derivedFlags struct {
	runFlags
	replay bool
	step   int
}

// derive makes a command open the run that it names first, plan from it, and act on the plan.
func (a *app) derive(command *cobra.Command, f *derivedFlags,
	planFrom func(context.Context, *launch.RunDir, plan.Derivation, []string) (*plan.Plan, []string, error),
	act func(context.Context, *plan.Plan) error,
) {
	flags := command.Flags()
	flags.SortFlags = false
	flags.BoolVar(&f.replay, "replay", false, "where there is no checkpoint, run the recorded steps again to reach the state")
	a.launchFlags(command, &f.options, &f.request)
	flags.Lookup("backend").Usage = "`name` of the kind of sandbox; for a run, auto is its own"
	a.onRun(command, func(ctx context.Context, dir *launch.RunDir, args []string) error {
		if f.options.Backend.Name == "auto" {
			f.options.Backend.Name = dir.Manifest.Backend
		}
		scratch, err := os.MkdirTemp("", "reprise-origin-")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(scratch) }()
		f.request.Resumes = launch.Stored(ctx, f.options.Out)
		p, warnings, err := planFrom(ctx, dir, plan.Derivation{Request: f.request, Replay: f.replay, Scratch: scratch}, args)
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		a.warn(warnings)
		return act(ctx, p)
	})
}

// atStep plans from the episode that is the command's second argument, at the step of its flag.
func (f *derivedFlags) atStep(ctx context.Context, dir *launch.RunDir, d plan.Derivation, args []string) (*plan.Plan, []string, error) {
	return dir.Branch(ctx, d, args[1], f.step)
}

// outputFlags adds the flags of a command that makes a new run.
func (f *derivedFlags) outputFlags(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.options.Out, "out", "", "`folder` or s3://bucket/prefix for the new run (default runs/NAME-TIME)")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	concurrencyFlag(flags, &f.concurrency)
	kFlag(flags, &f.k)
}

func branchCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "branch RUN EPISODE --step K --policy P",
		Short: "Run new continuations of an episode from the state after one of its steps",
		Long: `Run new continuations of an episode from the state after one of its steps, into a new run.

Each takes over the steps up to K, numbers its own from there, and records its parent. The episode's
run must have been made on this host with --checkpoints steps, unless --replay is given. Settings are
the parent's, except those of its model when the policy is another; flags override them.`,
		Example: "  reprise branch runs/agents 7c1f0b52d9e84a3660aa-0 --step 4 --policy openai:qwen3 --attempts 8",
		Args:    arguments(2, 2),
	}
	var f derivedFlags
	flags := command.Flags()
	flags.IntVar(&f.step, "step", 0, "`number` of the last step to take over, from 0")
	flags.StringArrayVar(&f.request.Policies, "policy", nil, "`policy` that goes on, as for run (repeatable)")
	flags.Var(count{&f.request.Attempts, plan.MaxEpisodes}, "attempts", "`number` of continuations by each policy (default 1, or all of its samples)")
	_ = command.MarkFlagRequired("step") // It has just been defined.
	f.outputFlags(command)
	a.derive(command, &f, f.atStep, func(ctx context.Context, p *plan.Plan) error {
		job, _, err := p.Job("", 0)
		if err != nil {
			return err
		}
		if parent, err := job.Parent.Load(); err == nil && parent.IsOver() {
			return launch.Refuse(errors.New("that step is the episode's final reply, after which a policy has nothing to do; choose an earlier one"))
		} else if err == nil && parent.Broke() {
			return launch.Refuse(errors.New("that step broke the episode's sandbox, so there is no state after it; choose an earlier one"))
		}
		if err := launch.Enter(ctx, p, f.options.Backend, nil); err != nil {
			return err
		}
		return a.execute(ctx, &f.runFlags, p)
	})
	return command
}

func regradeCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "regrade RUN",
		Short: "Grade a run's episodes again with changed tests, into a new run, without the model",
		Long: `Grade a run's episodes again, into a new run. No policy is asked for anything.

The tests are those of the run's dataset as it is now, or of --dataset. Flags such as --grader, --rubric
and --timeout override the run's settings. Completions need nothing more. The episodes of agent tasks
need their final states, which a run keeps on its host with --checkpoints, or else --replay. If an episode's
state or text cannot be had as it was graded, the command refuses.`,
		Example: "  reprise regrade runs/first --dataset stricter.jsonl --out runs/first-stricter",
		Args:    arguments(1, 1),
	}
	var f derivedFlags
	command.Flags().StringVar(&f.request.Source, "dataset", "", "`file` or folder with the same tasks and other tests, or a sweep that lists such datasets with their graders")
	datasetFlags(command.Flags(), &f.request)
	command.Flags().BoolVar(&f.request.Partial, "partial", false, "grade the episodes that can be graded again, if some cannot")
	f.outputFlags(command)
	a.derive(command, &f, func(ctx context.Context, dir *launch.RunDir, d plan.Derivation, _ []string) (*plan.Plan, []string, error) {
		return dir.Regrade(ctx, d)
	}, func(ctx context.Context, p *plan.Plan) error { return a.execute(ctx, &f.runFlags, p) })
	return command
}
