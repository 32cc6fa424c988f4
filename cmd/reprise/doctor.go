package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/reprise/reprise/launch"
	"github.com/reprise/reprise/launch/backends"
)

func doctorCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Find out which backends work on this host, and what would cure the others",
		Long: `Boot, snapshot and restore a sandbox on each backend, or on the one that --backend names.

The exit status is 0 if the backend that a run would use works.`,
		Example: "  reprise doctor\n  reprise doctor --backend firecracker --kernel /boot/vmlinuz-6.1.0-28-cloud-amd64",
		Args:    arguments(0, 0),
	}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	backend := a.backendFlags(command.Flags())
	command.RunE = func(command *cobra.Command, _ []string) error {
		config, names := backend(), backends.Names
		if slices.Contains(names, config.Name) {
			names = []string{config.Name}
		} else if config.Name != "auto" {
			return launch.Refuse(fmt.Errorf("--backend %q is not one of auto, %s", config.Name, strings.Join(names, ", ")))
		}
		var result struct {
			Backends []backends.Finding `json:"backends"`
			// Chosen is the backend that a run with the same flags would use.
			Chosen string `json:"chosen"`
		}
		for _, config.Name = range names {
			finding := backends.Examine(command.Context(), config)
			if err := command.Context().Err(); err != nil {
				return errInterrupted
			}
			result.Backends = append(result.Backends, finding)
			if finding.Works && result.Chosen == "" && (finding.Backend != "gvisor" || len(names) == 1) {
				result.Chosen = finding.Backend
			}
			if !*asJSON {
				if err := printFinding(finding); err != nil {
					return err
				}
			}
		}
		var err error
		if *asJSON {
			err = printJSON(result)
		} else if result.Chosen != "" {
			err = printf("\nA run would use %s.\n", result.Chosen)
		}
		if result.Chosen == "" {
			return errors.Join(err, errors.New("a run would find no backend that works"))
		}
		return err
	}
	return command
}

func printFinding(finding backends.Finding) error {
	verdict := "does not work"
	if finding.Works {
		verdict = fmt.Sprintf("works (tested in %.1f s)", finding.Seconds)
	}
	return printf("%-12s %s\n    %s\n", finding.Backend, verdict, strings.ReplaceAll(finding.Detail, "\n", "\n    "))
}
