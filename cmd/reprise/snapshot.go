package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/reprise/reprise/launch"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/snapshots"
)

func snapshotCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:     "snapshot",
		Short:   "Build, list and remove this host's images and snapshots",
		Example: "  reprise snapshot build tasks/ --backend firecracker\n  reprise snapshot gc --max-size 20GiB",
		Args:    cobra.NoArgs,
		RunE:    showHelp,
	}
	list := a.storeCommand(&cobra.Command{
		Use: "ls", Short: "List the store, least recently used first", Example: "  reprise snapshot ls --json", Args: arguments(0, 0),
	}, func(store *snapshots.Store, _ []string) ([]snapshots.Entry, error) { return store.List() })
	remove := a.storeCommand(&cobra.Command{
		Use: "rm ID|LABEL...", Short: "Remove entries, and list them", Example: "  reprise snapshot rm 3fa9c1 python:3.12-slim", Args: cobra.MinimumNArgs(1),
	}, removeEntries)
	limit := int64(-1) // The store's own.
	collect := a.storeCommand(&cobra.Command{
		Use: "gc", Short: "Remove the least recently used entries down to a size, and list them",
		Long:    "Remove the least recently used entries down to a size, and list them. Checkpoints stay: \"reprise snapshot rm RUN_ID\" removes those of a run.",
		Example: "  reprise snapshot gc --max-size 20GiB", Args: arguments(0, 0),
	}, func(store *snapshots.Store, _ []string) ([]snapshots.Entry, error) { return store.GC(limit) })
	collect.Flags().Var(size{&limit, 0, units.PiB}, "max-size", "`size` to keep at most (default $REPRISE_CACHE_LIMIT, or 50GiB)")
	command.AddCommand(snapshotBuildCommand(a), list, remove, collect)
	return command
}

// storeCommand makes a command print the entries that action returns, even beside an error.
func (a *app) storeCommand(command *cobra.Command, action func(*snapshots.Store, []string) ([]snapshots.Entry, error)) *cobra.Command {
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(_ *cobra.Command, args []string) error {
		store, err := snapshots.Open(a.cache)
		if err != nil {
			return err
		}
		entries, err := action(store, args)
		if err == nil || len(entries) > 0 {
			err = errors.Join(err, printEntries(entries, *asJSON, command.Name() != "ls"))
		}
		return errors.Join(err, store.Close())
	}
	return command
}

func removeEntries(store *snapshots.Store, names []string) (removed []snapshots.Entry, err error) {
	for _, name := range names {
		entries, failure := store.Remove(name)
		if failure != nil && !errors.Is(failure, snapshots.ErrInUse) {
			failure = launch.Refuse(failure)
		}
		removed, err = append(removed, entries...), errors.Join(err, failure)
	}
	return removed, err
}

func printEntries(entries []snapshots.Entry, asJSON, removed bool) error {
	if asJSON {
		return printJSON(map[string]any{"entries": append([]snapshots.Entry{}, entries...)})
	}
	var text strings.Builder
	var total int64
	text.WriteString("ID\tKIND\tSIZE\tLAST USED\tLABEL\n")
	for _, entry := range entries {
		used := units.HumanDuration(time.Since(entry.LastUsed)) + " ago"
		if entry.InUse {
			used = "in use"
		} else if entry.Retired {
			used = "kept for later checkpoints"
		}
		id, size := strings.TrimPrefix(entry.ID, "sha256:"), units.BytesSize(float64(entry.Size))
		fmt.Fprintf(&text, "%.12s\t%s\t%s\t%s\t%q\n", id, entry.Kind, size, strings.ToLower(used), entry.Label)
		if !removed || !entry.Retired {
			total += entry.Size
		}
	}
	sum := "in all"
	if removed {
		sum = "removed"
	}
	fmt.Fprintf(&text, "\t\t%s\t%s\n", units.BytesSize(float64(total)), sum)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, err := table.Write([]byte(text.String()))
	return errors.Join(err, table.Flush())
}

func snapshotBuildCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:     "build DATASET",
		Short:   "Build the snapshots that a run with the same flags would start from",
		Example: "  reprise snapshot build tasks/ --backend firecracker --allow-build pypi.org",
		Args:    arguments(1, 1),
	}
	request := plan.Request{Policies: []string{"nop"}, MountsAgent: true}
	flags := command.Flags()
	flags.StringSliceVar(&request.Tasks, "tasks", nil, "only tasks whose id matches a `glob` (repeatable)")
	omissionFlags(flags, &request)
	asJSON := flags.Bool("json", false, "print JSON")
	var options launch.Options
	a.launchFlags(command, &options, &request)
	command.RunE = func(command *cobra.Command, args []string) error {
		request.Source = args[0]
		p, warnings, err := request.Plan(command.Context(), a.cache, true)
		a.warn(warnings)
		if err != nil {
			return launch.Refuse(err)
		}
		built, err := launch.BuildSnapshots(command.Context(), p, options.Backend)
		var text string
		for _, b := range built {
			text += fmt.Sprintf("%s  %q and %d more\n", b.Snapshot, b.Tasks[0], len(b.Tasks)-1)
		}
		return errors.Join(err, printResult(*asJSON, map[string]any{"snapshots": built}, text))
	}
	return command
}
