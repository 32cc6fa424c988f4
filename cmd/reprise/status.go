package main

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/reprise/reprise/internal/temporal"
	"github.com/reprise/reprise/launch"
)

func statusCommand(a *app) *cobra.Command {
	return a.withStatus(nil, &cobra.Command{
		Use:     "status RUN",
		Short:   "Say whether a run is going, and how far it has come",
		Example: "  reprise status runs/first\n  reprise status s3://evals/nightly --json",
	})
}

func cancelCommand(a *app) *cobra.Command {
	return a.withStatus((*launch.RunDir).Cancel, &cobra.Command{
		Use:     "cancel RUN",
		Short:   "Stop a run, keeping what it has finished",
		Long:    "Stop a run, wait until it has stopped, and print its status. Repeating its run command resumes it.",
		Example: "  reprise cancel runs/first",
	})
}

// withStatus completes a command that acts on a run, if act is set, and then prints its status.
func (a *app) withStatus(act func(*launch.RunDir, context.Context, temporal.Server, *slog.Logger) error, command *cobra.Command) *cobra.Command {
	var server temporal.Server
	temporalFlags(command.Flags(), &server, serverUsage)
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.Args = arguments(1, 1)
	return a.onRun(command, func(ctx context.Context, dir *launch.RunDir, _ []string) error {
		if act != nil {
			if err := act(dir, ctx, server, a.log); err != nil {
				return err
			}
		}
		return a.printStatus(ctx, dir, server, *asJSON)
	})
}

func (a *app) printStatus(ctx context.Context, dir *launch.RunDir, server temporal.Server, asJSON bool) error {
	s, err := dir.Status(ctx, server, a.log)
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(s)
	}
	text := fmt.Sprintf("%s: %d of %d episodes (%s) on %s\n", s.State, s.Done, s.Episodes, describeCounts(s.Counts), s.Backend)
	if s.Episodes == 0 { // A service has no plan, and nothing to resume.
		return printf("%s: %d episodes served (%s) on %s\n", s.State, s.Done, describeCounts(s.Counts), s.Backend)
	}
	if s.Workers != nil {
		text += fmt.Sprintf("workers: %d, through Temporal at %s\n", *s.Workers, s.Temporal)
	}
	if s.Note != "" {
		text += s.Note + "\n"
	}
	if s.State == launch.StateStopped {
		text += "To resume, repeat its run command.\n"
	}
	return printf("%s", text)
}
