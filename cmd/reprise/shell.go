package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/reprise/reprise/launch"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/runner"
)

// maxScript is the size of the longest script that shell takes on standard input.
const maxScript = 1 << 20

func shellCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "shell {DATASET [TASK] | RUN EPISODE}",
		Short: "Open a terminal at a task's start, or after one of an episode's steps",
		Long: `Open a terminal in a new sandbox, as the policy would have it.

With a task's folder, or a dataset or a sweep and a task's id, it is the task's start under the same flags
as run's. The id may be left out if all tasks start alike. A task that has no tools is given a shell.

With a run, it is the state after one of an episode's steps. The run must have been made on this host
with --checkpoints, unless --replay is given.

Nothing that is done there is kept or recorded. If standard input is not a terminal, it is run as one
step, and the exit status is 1 if that fails.`,
		Example: `  reprise shell tasks/word-count
  reprise shell rows.jsonl --image env/
  reprise shell runs/agents 7c1f0b52d9e84a3660aa-0 --step 4
  echo 'git diff' | reprise shell runs/agents 7c1f0b52d9e84a3660aa-0`,
		Args: arguments(1, 2),
	}
	var f derivedFlags
	f.request.Policies = []string{"nop"}
	flags := command.Flags()
	dataset := flags.String("dataset", "", "`name` of the task's dataset, if a sweep has several")
	datasetFlags(flags, &f.request)
	flags.IntVar(&f.step, "step", -1, "`number` of the episode's step, from 0; -1 is the last")
	open := func(ctx context.Context, p *plan.Plan) error {
		return launch.Enter(ctx, p, f.options.Backend, func(cell *runner.Cell, env []string) error {
			if term.IsTerminal(int(os.Stdin.Fd())) {
				return interact(ctx, cell, env)
			}
			return runInput(ctx, cell, env)
		})
	}
	a.derive(command, &f, f.atStep, open)
	inRun := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx, isRun := command.Context(), launch.IsRun(args[0])
		if err := checkShellUsage(flags, args, isRun); err != nil {
			return launch.Refuse(err)
		}
		if isRun {
			return inRun(command, args)
		}
		request, err := f.request.WithDatasets(args[0])
		if err != nil {
			return launch.Refuse(err)
		}
		p, warnings, err := request.Start(ctx, a.cache, *dataset, strings.Join(args[1:], ""))
		if a.warn(warnings); err != nil {
			return cmp.Or(context.Cause(ctx), launch.Refuse(err))
		}
		return open(ctx, p)
	}
	return command
}

// checkShellUsage refuses the arguments and flags that belong to the command's other form.
func checkShellUsage(flags *pflag.FlagSet, args []string, isRun bool) error {
	if isRun && len(args) == 1 {
		return fmt.Errorf("%s is a run, so add one of its episodes; the ids are in its episode_id column, and in `reprise view`", args[0])
	}
	for _, name := range []string{"dataset", "split", "dataset-format"} {
		if isRun && flags.Changed(name) {
			return fmt.Errorf("--%s is for a dataset, and %s is a run", name, args[0])
		}
	}
	for _, name := range []string{"step", "replay"} {
		if !isRun && flags.Changed(name) {
			return fmt.Errorf("--%s is for an episode, and %s is not a run: there is no %s", name, args[0], filepath.Join(args[0], "run.json"))
		}
	}
	return nil
}

// interact joins this process's terminal to a shell in the cell, until that exits.
func interact(ctx context.Context, cell *runner.Cell, env []string) error {
	keyboard := int(os.Stdin.Fd())
	before, err := term.MakeRaw(keyboard)
	if err != nil {
		return err
	}
	defer func() { _ = term.Restore(keyboard, before) }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	shell, err := cell.StartTerminal(ctx, env, cmp.Or(os.Getenv("TERM"), "xterm"))
	if err != nil {
		return err
	}
	resized := make(chan os.Signal, 1)
	resized <- syscall.SIGWINCH
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	// A failure to type or to resize shows on the side that reads.
	go func() { _, _ = io.Copy(shell.Stdin, os.Stdin) }()
	go func() {
		for {
			select {
			case <-resized:
				columns, rows, _ := term.GetSize(keyboard)
				_ = shell.Resize(rows, columns)
			case <-ctx.Done():
				return
			}
		}
	}()
	go func() {
		_, _ = shell.Wait()
		_ = shell.Signal(syscall.SIGKILL) // A job that went on printing would keep the terminal open.
	}()
	_, err = io.Copy(os.Stdout, shell.Stdout)
	return cmp.Or(ctx.Err(), err)
}

// runInput runs standard input as one step.
func runInput(ctx context.Context, cell *runner.Cell, env []string) error {
	script, err := io.ReadAll(io.LimitReader(os.Stdin, maxScript+1))
	if err != nil {
		return err
	}
	if len(script) > maxScript {
		return launch.Refuse(fmt.Errorf("standard input is longer than the limit of %d bytes", maxScript))
	}
	result, err := cell.Shell(ctx, string(script), env, 24*time.Hour)
	if err = cmp.Or(printf("%s", result.Stdout.Text()), err); err == nil && result.ExitCode != 0 {
		return fmt.Errorf("the script ended with exit code %d", result.ExitCode)
	}
	return err
}
