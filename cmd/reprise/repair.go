package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/reprise/reprise/launch"
)

func repairCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "repair RUN",
		Short: "Mend a run whose files are damaged or missing",
		Long: `Rebuild each damaged Parquet part from the journal, or else move what is left of it to RUN/damaged/,
so that repeating the run's command runs its episodes again. It is safe to interrupt and to repeat.`,
		Example: "  reprise repair runs/first",
		Args:    arguments(1, 1),
		RunE:    func(command *cobra.Command, args []string) error { return a.repair(command.Context(), args[0]) },
	}
}

func (a *app) repair(ctx context.Context, name string) error {
	run, err := launch.Open(ctx, name, a.cache)
	if err != nil {
		return err
	}
	mended, err := run.Repair(ctx, a.log)
	for _, fault := range mended {
		fmt.Println(fault)
	}
	if err != nil {
		return err
	}
	if len(mended) == 0 {
		fmt.Printf("Nothing is wrong with the files of %s.\n", name)
	}
	// What follows is read from the run, so it is also printed after a repair that was killed at its end.
	if run.Manifest.IsService() {
		lost, err := run.Store.Lost(ctx)
		if len(lost) > 0 {
			fmt.Printf("A service cannot run an episode again, so these are lost:\n%s\n", strings.Join(lost, "\n"))
		}
		return err
	}
	counts, err := run.Store.Progress(ctx)
	if left := run.Manifest.Episodes - counts.Total(); err == nil && left > 0 {
		fmt.Printf("%d of its %d episodes are not recorded. To run them, repeat the run's command with the same --out.\n", left, run.Manifest.Episodes)
	}
	return err
}
