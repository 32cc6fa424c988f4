package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/reprise/reprise/launch"
	"github.com/reprise/reprise/results/export"
)

func exportCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "export RUN --format F",
		Short: "Write a run's episodes as trajectories or as training data",
		Long: `Write one line of JSON for each episode. The formats are atif (ATIF 1.8 trajectories), chat (messages
with tool calls, for fine-tuning), tokens (token ids with loss masks and log-probabilities) and
predictions (patches, as SWE-bench's harness reads them).`,
		Example: `  reprise export runs/first --format chat --verdict pass --out train.jsonl
  reprise export runs/first --format atif --out trajectories/`,
		Args: arguments(1, 1),
	}
	var options export.Options
	flags := command.Flags()
	flags.StringVar(&options.Format, "format", "", "`format`: atif, chat, tokens or predictions")
	out := flags.String("out", "", "`file` to write in place of stdout, or a folder (DIR/) for a file for each episode")
	flags.StringSliceVar(&options.Verdicts, "verdict", nil, "`list` of the verdicts to keep: pass, fail or error (default pass,fail)")
	flags.StringVar(&options.Policy, "policy", "", "keep only the policy of this `name`")
	flags.StringVar(&options.Variant, "variant", "", "keep only the variant of this `name`")
	flags.StringVar(&options.Dataset, "dataset", "", "keep only the dataset of this `name`")
	attempt := flags.Int("attempt", 0, "keep only each task's attempt of this `number`, from 0")
	flags.BoolVar(&options.Metadata, "metadata", false, "add each episode's ids and reward to the chat format")
	flags.BoolVar(&options.Reasoning, "reasoning", false, "add the model's reasoning to the chat format")
	_ = command.MarkFlagRequired("format")
	command.RunE = func(command *cobra.Command, args []string) error {
		if flags.Changed("attempt") {
			options.Attempt = attempt
		}
		if err := options.Check(); err != nil {
			return launch.Refuse(err)
		}
		run, err := a.storedRun(command.Context(), args[0])
		if err != nil {
			return err
		}
		result, err := exportTo(command.Context(), run, options, *out)
		if errors.Is(err, export.ErrEmpty) || errors.Is(err, export.ErrAmbiguous) {
			return launch.Refuse(err)
		}
		if err == nil {
			summary := fmt.Sprintf("exported %d of %d episodes", result.Written, result.Read)
			a.console.println(strings.Join(append([]string{summary}, result.Notes...), "; "))
		}
		return err
	}
	return command
}

func exportTo(ctx context.Context, run *export.Run, options export.Options, out string) (result export.Result, err error) {
	if info, err := os.Stat(out); strings.HasSuffix(out, "/") || err == nil && info.IsDir() {
		return run.Export(ctx, options, export.Folder(out))
	}
	err = export.ToFile(out, func(w io.Writer) error {
		result, err = run.Export(ctx, options, export.Lines(w))
		return err
	})
	return result, err
}

func (a *app) storedRun(ctx context.Context, name string) (*export.Run, error) {
	dir, err := launch.Open(ctx, name, a.cache)
	if err != nil {
		return nil, err
	}
	return export.NewRun(ctx, dir.Store, a.cache)
}
