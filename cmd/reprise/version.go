package main

import (
	"github.com/spf13/cobra"

	"github.com/reprise/reprise/internal/plan"
)

func versionCommand(*app) *cobra.Command {
	command := &cobra.Command{
		Use:     "version",
		Short:   "Print the versions of reprise and of what it is built from",
		Example: "  reprise version --json",
		Args:    arguments(0, 0),
	}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(*cobra.Command, []string) error {
		v := plan.Versions()
		if *asJSON {
			return printJSON(v)
		}
		return printf("reprise %s (%s, Temporal %s, Arrow %s)\n", v["reprise"], v["go"], v["temporal"], v["arrow"])
	}
	return command
}
