package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/launch"
)

var headDigest = regexp.MustCompile(`^[0-9a-fA-F]{64}$`)

func auditCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:     "audit",
		Short:   "Check a run's audit trail",
		Example: "  reprise audit verify runs/first",
		Args:    cobra.NoArgs,
		RunE:    showHelp,
	}
	command.AddCommand(auditVerifyCommand(a))
	return command
}

func auditVerifyCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "verify RUN",
		Short: "Find audit records that were changed, removed, reordered or cut off",
		Long: `Check the hash chains of a run's audit logs. The exit status is 1 if any is broken.

The chains have no key, so whoever can write the run can rewrite them all. To rule that out, give
--head the digest that 'reprise run' printed.`,
		Example: "  reprise audit verify runs/first",
		Args:    arguments(1, 1),
	}
	heads := command.Flags().StringSlice("head", nil, "`digest` that the trail must hold (repeatable)")
	asJSON := command.Flags().Bool("json", false, "print JSON")
	return a.onRun(command, func(ctx context.Context, dir *launch.RunDir, _ []string) error {
		for _, head := range *heads {
			if !headDigest.MatchString(head) {
				return launch.Refuse(fmt.Errorf("--head %.80q is not a digest of 64 hexadecimal digits", head))
			}
		}
		report, err := dir.Audit().Verify(ctx, *heads...)
		if err != nil {
			return err
		}
		err = printResult(*asJSON, report, describeAudit(report))
		if err == nil && len(report.Problems) > 0 {
			err = errors.New("the audit trail is not sound")
		}
		return err
	})
}

func describeAudit(report audit.Report) string {
	var text strings.Builder
	for _, log := range report.Logs {
		fmt.Fprintf(&text, "%s: %s, %d records, head %s\n", log.Name, log.State, log.Records, log.Head)
	}
	for _, problem := range report.Problems {
		fmt.Fprintf(&text, "problem: %s\n", problem)
	}
	if len(report.Problems) == 0 {
		fmt.Fprintf(&text, "sound: %d records\n", report.Records)
	}
	return text.String()
}
