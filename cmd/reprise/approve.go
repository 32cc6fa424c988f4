package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/internal/temporal"
	"github.com/reprise/reprise/launch"
)

// maxReason bounds what a decision adds to Temporal's history.
const maxReason = 1000

const serverUsage = "`host:port` of the run's Temporal server, if it needs credentials or has moved"

func approvalsCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:     "approvals RUN",
		Short:   "List the actions that wait for approval",
		Example: "  reprise approvals runs/first",
		Args:    arguments(1, 1),
	}
	var server temporal.Server
	temporalFlags(command.Flags(), &server, serverUsage)
	asJSON := command.Flags().Bool("json", false, "print JSON")
	return a.onRun(command, func(ctx context.Context, dir *launch.RunDir, _ []string) error {
		requests, err := dir.Approvals(ctx, server, a.log)
		if err != nil {
			return err
		}
		if len(requests) == 0 && !*asJSON {
			a.log.Info("no action waits for approval")
		}
		var text string
		for _, request := range requests {
			text += request.Describe() + "\n"
		}
		return printResult(*asJSON, requests, text)
	})
}

func approveCommand(a *app) *cobra.Command {
	return a.deciding(true, "approved", &cobra.Command{
		Use:     "approve RUN ID",
		Short:   "Let one waiting action run",
		Example: "  reprise approve runs/first mfrggzdfmztwq2lknnwg23tpob",
	})
}

func denyCommand(a *app) *cobra.Command {
	return a.deciding(false, "denied", &cobra.Command{
		Use:     "deny RUN ID",
		Short:   "Refuse one waiting action",
		Example: "  reprise deny runs/first mfrggzdfmztwq2lknnwg23tpob --reason 'use the staging database'",
	})
}

func (a *app) deciding(allowed bool, done string, command *cobra.Command) *cobra.Command {
	command.Long = command.Short + `. 'reprise approvals RUN' lists the ids.

Only the first decision counts. The exit status is 1 if this one is not the first, or comes too late.`
	command.Args = arguments(2, 2)
	var server temporal.Server
	decision := episodes.Decision{Allowed: allowed}
	command.Flags().StringVar(&decision.Reason, "reason", "", "`text` for the record; after a denial the policy reads it too")
	temporalFlags(command.Flags(), &server, serverUsage)
	return a.onRun(command, func(ctx context.Context, dir *launch.RunDir, args []string) error {
		if len(decision.Reason) > maxReason {
			return launch.Refuse(fmt.Errorf("--reason is longer than %d bytes", maxReason))
		}
		redactor, err := dir.Manifest.Redactor()
		if err != nil {
			return err
		}
		decision.By, decision.Reason = audit.User(), redactor.String(decision.Reason)
		if err := dir.Decide(ctx, server, a.log, args[1], decision); err != nil {
			return err
		}
		return printf("%s %s\n", done, args[1])
	})
}
