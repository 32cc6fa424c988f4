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

	"github.com/reprise/reprise/episodes/agents"
	"github.com/reprise/reprise/launch"
)

func agentCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:     "agent",
		Short:   "Install and list the agents that --agent runs, such as Codex",
		Example: "  reprise agent install codex\n  reprise agent ls",
		Args:    cobra.NoArgs,
		RunE:    showHelp,
	}
	command.AddCommand(agentInstallCommand(a), agentListCommand(a))
	return command
}

func agentInstallCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "install NAME[@VERSION]|FILE.yaml",
		Short: "Install an agent and its runtime in the cache",
		Long: `Install an agent from its makers' package, with the interpreter and the libraries that it needs.

NAME is one of ` + strings.Join(agents.BuiltIn(), ", ") + `. A YAML file defines any other program.
Packages come through this host's npm or pip, and none of their code is run outside a sandbox.`,
		Example: "  reprise agent install codex\n  reprise agent install mini-swe-agent@2.4.6\n  reprise agent install my-agent.yaml",
		Args:    arguments(1, 1),
	}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		definition, err := agents.Cache(a.cache).Resolve(args[0])
		if err != nil {
			return launch.Refuse(err)
		}
		installed, err := agents.Cache(a.cache).Register(command.Context(), definition, a.log)
		if err != nil {
			return err
		}
		return printResult(*asJSON, listed(installed), fmt.Sprintf("%s is installed (%s)\n", definition.Label(), units.BytesSize(float64(installed.Size))))
	}
	return command
}

// listedAgent is an installation as the commands print it.
type listedAgent struct {
	Name        string    `json:"name"`
	Version     string    `json:"version"`
	Digest      string    `json:"sha256"`
	Size        int64     `json:"size"`
	InstalledAt time.Time `json:"installed_at"`
}

func listed(i agents.Installation) listedAgent {
	return listedAgent{i.Definition.Name, i.Definition.Version, i.Digest, i.Size, i.InstalledAt}
}

func agentListCommand(a *app) *cobra.Command {
	command := &cobra.Command{Use: "ls", Short: "List the installed agents", Example: "  reprise agent ls --json", Args: arguments(0, 0)}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(*cobra.Command, []string) error {
		installed := []listedAgent{}
		for _, installation := range agents.Cache(a.cache).List() {
			installed = append(installed, listed(installation))
		}
		if *asJSON {
			return printJSON(map[string]any{"agents": installed})
		}
		var text strings.Builder
		text.WriteString("NAME\tVERSION\tSIZE\tINSTALLED\tARCHIVE\n")
		for _, agent := range installed {
			age := strings.ToLower(units.HumanDuration(time.Since(agent.InstalledAt)))
			fmt.Fprintf(&text, "%s\t%s\t%s\t%s ago\t%.12s\n", agent.Name, agent.Version, units.BytesSize(float64(agent.Size)), age, agent.Digest)
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		_, err := table.Write([]byte(text.String()))
		return errors.Join(err, table.Flush())
	}
	return command
}
