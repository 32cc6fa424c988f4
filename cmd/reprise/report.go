package main

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/reprise/reprise/launch"
	"github.com/reprise/reprise/results/report"
)

func reportCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "report RUN",
		Short: "Print a run's scores, with 95% intervals",
		Long:  "Print mean reward, pass@k and pass^k for each dataset, policy and variant. It also works while the run is going.",
		Example: `  reprise report runs/first --k 1,10
  reprise report runs/agents --by difficulty --format markdown
  reprise report runs/first --html report.html`,
		Args: arguments(1, 1),
	}
	var options report.Options
	flags := command.Flags()
	kFlag(flags, &options.K)
	flags.StringVar(&options.By, "by", "", "break scores down by dataset, stop_reason, policy_version or a `key` of the tasks' metadata")
	format := flags.String("format", "text", "`format`: text, json, csv or markdown")
	asJSON := flags.Bool("json", false, "print JSON")
	html := flags.String("html", "", "write the summary, with charts, as one HTML `file` (- for stdout)")
	for _, other := range []string{"by", "format", "json"} {
		command.MarkFlagsMutuallyExclusive("html", other)
	}
	return a.onRun(command, func(ctx context.Context, dir *launch.RunDir, args []string) error {
		scores, err := report.Build(ctx, dir.Store, options)
		if err != nil {
			return err
		}
		if *html != "" || *format == "csv" && !*asJSON { // These have no place for warnings.
			a.warn(scores.Warnings)
		}
		if *html != "" {
			return a.writeHTMLReport(ctx, args[0], *html, options.K)
		}
		return scores.Write(os.Stdout, formatName(*asJSON, *format))
	})
}

func kFlag(flags *pflag.FlagSet, k *[]int) {
	flags.IntSliceVar(k, "k", nil, "`list` of the k of pass@k (default: 1, and those of 5, 10, 20 and 100 that every task has attempts for)")
}

func checkK(k []int) error {
	if len(k) > 0 && slices.Min(k) < 1 {
		return errors.New("--k takes numbers of 1 or more")
	}
	return nil
}

func formatName(asJSON bool, otherwise string) string {
	if asJSON {
		return "json"
	}
	return otherwise
}
