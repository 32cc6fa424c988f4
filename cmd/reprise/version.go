package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/reprise/reprise/plan"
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
		return printResult(*asJSON, plan.Versions(), versionLine()+"\n")
	}
	return command
}

func versionLine() string {
	v := plan.Versions()
	return fmt.Sprintf("reprise %s (%s, Temporal %s, Arrow %s)", v["reprise"], v["go"], v["temporal"], v["arrow"])
}
