package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/reprise/reprise/launch"
	"github.com/reprise/reprise/results/report"
)

func compareCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "compare RUN_A [RUN_B]",
		Short: "Compare two runs, or two policies or variants of one, task by task",
		Long:  "Print B minus A in mean reward, paired by task, with its 95% interval and p-value, and the tasks that flipped.\nIt refuses runs whose questions differ, and names every other difference.",
		Example: `  reprise compare runs/before runs/after
  reprise compare runs/sweep --policy-a small --policy-b large`,
		Args: arguments(1, 2),
	}
	var sides [2]report.Side
	flags := command.Flags()
	for i, letter := range []string{"a", "b"} {
		flags.StringVar(&sides[i].Policy, "policy-"+letter, "", "`name` of this side's policy, if its run has several")
		flags.StringVar(&sides[i].Variant, "variant-"+letter, "", "`name` of this side's variant, if its run has several")
	}
	asJSON := flags.Bool("json", false, "print JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		for i, name := range args {
			dir, err := launch.Open(command.Context(), name, a.cache)
			if err != nil {
				return err
			}
			sides[i].Store, sides[i].Cache = dir.Store, a.cache
		}
		comparison, err := report.Compare(command.Context(), sides[0], sides[1])
		if err != nil {
			return err
		}
		if *asJSON {
			return comparison.WriteJSON(os.Stdout)
		}
		return comparison.WriteText(os.Stdout)
	}
	return command
}
