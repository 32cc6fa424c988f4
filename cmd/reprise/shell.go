package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/reprise/reprise/launch"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/runner"
)

// maxScript is the size of the longest script that shell takes on standard input.
const maxScript = 1 << 20

func shellCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "shell RUN EPISODE",
		Short: "Open a terminal in the state after one of an episode's steps",
		Long: `Open a terminal in a new sandbox, in the state after one of an episode's steps.

The run must have been made on this host with --checkpoints, unless --replay is given. Nothing that is
done there is kept or recorded. If standard input is not a terminal, it is run as one step.`,
		Example: "  reprise shell runs/agents 7c1f0b52d9e84a3660aa-0 --step 4\n  echo 'git diff' | reprise shell runs/agents 7c1f0b52d9e84a3660aa-0",
		Args:    arguments(2, 2),
	}
	f := derivedFlags{runFlags: runFlags{request: plan.Request{Policies: []string{"nop"}}}}
	command.Flags().IntVar(&f.step, "step", -1, "`number` of the step, from 0; -1 is the last")
	a.derive(command, &f, f.atStep, func(ctx context.Context, p *plan.Plan) error {
		return launch.Enter(ctx, p, f.options.Backend, func(cell *runner.Cell, env []string) error {
			if term.IsTerminal(int(os.Stdin.Fd())) {
				return interact(ctx, cell, env)
			}
			return runInput(ctx, cell, env)
		})
	})
	return command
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
