package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"
	"github.com/xhit/go-str2duration/v2"
	"golang.org/x/term"

	"github.com/reprise/reprise/launch"
)

type pruneFlags struct {
	options     launch.PruneOptions
	age         string
	yes, dryRun bool
}

func pruneCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "prune RUN...",
		Short: "Delete the bulky parts of finished runs, or whole runs past an age",
		Long: `Delete the checkpoints, logs, journals and inputs of finished runs, and keep their results.

Each RUN may also be a folder or a prefix that holds runs. The command lists what it will delete, and
then asks. It leaves alone a run that is under way, one that an unfinished branch or regrading starts
from, links, and files that are not a run's own. It is safe to interrupt and to repeat.`,
		Example: `  reprise prune runs/first
  reprise prune s3://evals/nightly --whole --older-than 90d --yes`,
		Args: arguments(1, math.MaxInt),
	}
	var f pruneFlags
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&f.options.Parts, "only", launch.BulkyParts, "`parts` to delete")
	flags.StringVar(&f.age, "older-than", "", "spare the runs that were written to within this `time`, such as 30d or 12h")
	flags.BoolVar(&f.options.Whole, "whole", false, "delete whole runs with their results, finished or not; it needs --older-than")
	flags.BoolVar(&f.options.WithErrors, "with-errors", false, "take a run for finished although a resume would try its errors again")
	flags.BoolVar(&f.dryRun, "dry-run", false, "only list; with --verbose, every file")
	flags.BoolVarP(&f.yes, "yes", "y", false, "delete without asking")
	temporalFlags(flags, &f.options.Temporal, serverUsage)
	command.MarkFlagsMutuallyExclusive("only", "whole")
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := f.check(); err != nil {
			return launch.Refuse(err)
		}
		f.options.Cache, f.options.Log = a.cache, a.log
		return a.prune(command.Context(), &f, args)
	}
	return command
}

func (f *pruneFlags) check() error {
	for _, part := range f.options.Parts {
		if !slices.Contains(launch.BulkyParts, part) {
			return fmt.Errorf("--only %q: the parts are %s", part, strings.Join(launch.BulkyParts, ", "))
		}
	}
	if f.age == "" && f.options.Whole {
		return errors.New("--whole deletes results too, so it needs an age, such as --older-than 90d")
	} else if f.age == "" {
		return nil
	}
	age, err := str2duration.ParseDuration(f.age)
	if err != nil || age < 0 {
		return fmt.Errorf("--older-than %q: use a time such as 12h, 30d or 8w", f.age)
	}
	if age > 0 && age < time.Hour && strings.HasSuffix(f.age, "m") {
		return fmt.Errorf("--older-than %s could mean months or minutes: give it in days, as in 90d, or in seconds", f.age)
	}
	f.options.OlderThan = &age
	return nil
}

func (a *app) prune(ctx context.Context, f *pruneFlags, names []string) error {
	pruner, err := launch.NewPruner(f.options)
	if err != nil {
		return err
	}
	defer func() { _ = pruner.Close() }()
	all, err := pruner.Plan(ctx, names)
	if err != nil {
		return err
	}
	var text strings.Builder
	var faults []error
	for _, p := range slices.SortedFunc(slices.Values(all), func(a, b *launch.Pruning) int { return strings.Compare(a.Run, b.Run) }) {
		if p.Err != nil {
			faults = append(faults, fmt.Errorf("%s is not pruned: %w", p.Run, p.Err))
		} else {
			text.WriteString(describePruning(p, a.verbose))
		}
	}
	chosen := slices.DeleteFunc(all, func(p *launch.Pruning) bool { return len(p.Files) == 0 && !p.Whole })
	if err := printf("%sTo delete: %s.\n", text.String(), describeTotal(chosen)); err != nil || len(chosen) == 0 || f.dryRun {
		return cmp.Or(err, errors.Join(faults...))
	}
	if !f.yes {
		if err := confirm(ctx, "Delete them? This cannot be undone. [y/N] "); err != nil {
			return errors.Join(append(faults, err)...)
		}
	}
	var done []*launch.Pruning
	for _, p := range chosen {
		if err := pruner.Delete(ctx, p); err == nil {
			done = append(done, p)
		} else if faults = append(faults, fmt.Errorf("%s: %w", p.Run, cmp.Or(context.Cause(ctx), err))); ctx.Err() != nil {
			break
		}
	}
	return errors.Join(append(faults, printf("Deleted: %s.\n", describeTotal(done)))...)
}

func describePruning(p *launch.Pruning, everyFile bool) string {
	switch {
	case p.Spared != "":
		return fmt.Sprintf("%s: left alone: %s\n", p.Run, p.Spared)
	case len(p.Files) == 0 && !p.Whole:
		return p.Run + ": nothing to delete\n"
	}
	text := p.Run + "\n"
	if p.Whole {
		text = p.Run + ": THE WHOLE RUN\n"
	}
	for _, part := range append([]string{""}, launch.BulkyParts...) {
		files := slices.DeleteFunc(slices.Clone(p.Files), func(file launch.PrunedFile) bool { return file.Part != part })
		if len(files) > 0 {
			text += fmt.Sprintf("  %-12s %s\n", cmp.Or(part, "results"), describeFiles(files))
		}
		if everyFile {
			lines := make([]string, len(files))
			for i, file := range files {
				lines[i] = fmt.Sprintf("    %q\n", file.Key)
			}
			text += strings.Join(lines, "")
		}
	}
	if p.Foreign > 0 {
		text += fmt.Sprintf("  Files and links that are not the run's stay: %d\n", p.Foreign)
	}
	return text
}

func describeTotal(runs []*launch.Pruning) string {
	var files []launch.PrunedFile
	for _, p := range runs {
		files = append(files, p.Files...)
	}
	if len(runs) == 0 {
		return "nothing"
	}
	return describeFiles(files) + " of " + counted(len(runs), "run")
}

func describeFiles(files []launch.PrunedFile) string {
	var size int64
	for _, file := range files {
		size += file.Size
	}
	return units.BytesSize(float64(size)) + " in " + counted(len(files), "file")
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// confirm returns nil only for a yes that is typed at a terminal.
func confirm(ctx context.Context, question string) error {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return launch.Refuse(errors.New("nothing was deleted, as there is no terminal to ask at: add --yes, or --dry-run to only list"))
	}
	fmt.Fprint(os.Stderr, question)
	answer := make(chan string, 1)
	go func() { // A read cannot be interrupted, and ends with the process.
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
	case line := <-answer:
		if line == "y" || line == "yes" {
			return nil
		}
	}
	return errors.New("nothing was deleted")
}
