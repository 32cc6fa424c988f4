package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"

	"github.com/spf13/cobra"

	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/launch"
	"github.com/reprise/reprise/results/artifacts"
)

func artifactsCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "artifacts RUN [EPISODE [PATH]]",
		Short: "List, print or copy out the files that episodes have left",
		Long: `List the artifacts, the verifier's files and the workspace's diff of a run or of one episode, and what
was left out. Given the PATH of a file, print that file. A unique prefix of an episode's id will do.`,
		Example: `  reprise artifacts runs/first
  reprise artifacts runs/first 7c1f0b workspace.diff | git apply
  reprise artifacts runs/first --out files/`,
		Args: arguments(1, 3),
	}
	out := command.Flags().String("out", "", "`folder` to copy the files into; for a whole run, it gets a folder for each episode")
	asJSON := command.Flags().Bool("json", false, "print the list as JSON, with digests")
	return a.onRun(command, func(ctx context.Context, dir *launch.RunDir, args []string) error {
		args = append(args, "", "")
		episode, name := args[1], args[2]
		files, err := artifacts.List(ctx, dir.Store, episode)
		if err == nil && name != "" {
			files, err = artifacts.Beneath(files, name)
		}
		switch {
		case errors.Is(err, artifacts.ErrNoMatch):
			return launch.Refuse(err)
		case err != nil:
			return err
		case *out != "":
			written, err := artifacts.Copy(ctx, dir.Store, files, *out, episode == "")
			a.console.println(fmt.Sprintf("copied %d of the %d listed files into %s", written, len(files), *out))
			return err
		case *asJSON:
			return printJSON(map[string]any{"artifacts": files})
		case name != "" && len(files) == 1 && files[0].Path == path.Clean(name):
			return a.printArtifact(ctx, dir.Store, &files[0])
		}
		return artifacts.WriteText(os.Stdout, files)
	})
}

func (a *app) printArtifact(ctx context.Context, run *store.Store, file *artifacts.File) error {
	if file.Digest == "" {
		return fmt.Errorf("%s was left out: %q", file.Path, file.LeftOut)
	}
	if note := file.Note(); note != "" {
		a.log.Warn(fmt.Sprintf("%s: %q", file.Path, note))
	}
	content, err := run.Artifact(ctx, file.Digest)
	if err == nil {
		_, err = os.Stdout.Write(content)
	}
	return err
}
