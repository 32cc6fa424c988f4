// Command reprise runs model-written code and agent actions in sandboxes, and scores them.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/reprise/reprise/episodes/telemetry"
	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/launch"
	"github.com/reprise/reprise/results/report"
	"github.com/reprise/reprise/snapshots"
)

// Exit statuses.
const (
	exitFailed   = 1
	exitBadInput = 2
)

var errInterrupted = errors.New("interrupted")

// commands lists the constructors of the subcommands.
var commands = []func(*app) *cobra.Command{
	doctorCommand, snapshotCommand, agentCommand, branchCommand, shellCommand, regradeCommand,
	runCommand, validateCommand, reportCommand, compareCommand, viewCommand, exportCommand, artifactsCommand,
	statusCommand, cancelCommand, repairCommand, pruneCommand,
	approvalsCommand, approveCommand, denyCommand, auditCommand, serveCommand, workerCommand, temporalCommand, versionCommand,
}

// app holds what all commands share.
type app struct {
	cache   string
	verbose bool
	log     *slog.Logger
	console *console
	// auditLogs pushes the records of whatever audit logs the command writes. It is nil unless the user has asked for that.
	auditLogs *telemetry.AuditExporter
	// parsed says that the command line was accepted, so that a later error is not one of usage.
	parsed bool
}

func main() {
	a := &app{console: newConsole(os.Stderr)}
	command, err := a.root().ExecuteContextC(interruptible())
	a.auditLogs.Close()
	if err == nil {
		return
	}
	a.console.println("reprise: " + err.Error())
	if !a.parsed {
		a.console.println(fmt.Sprintf("See '%s --help'.", command.CommandPath()))
	}
	if _, bad := errors.AsType[launch.BadInput](err); bad || !a.parsed || errors.Is(err, report.ErrUsage) {
		os.Exit(exitBadInput)
	}
	os.Exit(exitFailed)
}

// interruptible returns a context that the first signal ends. A second one ends the process.
func interruptible() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		cancel(errInterrupted)
		signal.Stop(signals)
	}()
	return ctx
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "reprise",
		Short: "Run model-written code and agent actions in sandboxes, and score them",
		Long: `Reprise runs episodes, each in its own sandbox from one snapshot, and records them as Parquet.

Results go to stdout, and progress to stderr. Any flag can also be set by a variable: --max-steps
is REPRISE_MAX_STEPS. The exit status is 0 when done, whatever the score; 1 after a failure or
episodes that ended in error; 2 for bad usage or input.`,
		Example: `  reprise run humaneval --policy samples:samples.jsonl --out runs/first
  reprise report runs/first --k 1,10`,
		Version:           versionLine(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: a.setUp,
	}
	root.PersistentFlags().StringVar(&a.cache, "cache", "", "`folder` for images, snapshots and downloads (default ~/.cache/reprise)")
	root.PersistentFlags().BoolVarP(&a.verbose, "verbose", "v", false, "log details for debugging")
	for _, command := range commands {
		root.AddCommand(command(a))
	}
	root.SetVersionTemplate("{{.Version}}\n")
	addCompletion(root)
	return root
}

func (a *app) setUp(command *cobra.Command, _ []string) error {
	err := flagsFromEnvironment(command.Flags())
	if err == nil {
		err = errors.Join(command.ValidateRequiredFlags(), command.ValidateFlagGroups())
	}
	if err != nil {
		return err
	}
	if a.cache, err = filepath.Abs(cmp.Or(a.cache, snapshots.DefaultDir())); err != nil {
		return err
	}
	a.log = slog.New(plainHandler{console: a.console, level: a.level()})
	slog.SetDefault(a.log)
	a.parsed = true
	if a.auditLogs, err = telemetry.NewAuditExporter(command.Context(), slog.Warn); a.auditLogs == nil {
		return launch.Refuse(err)
	}
	audit.SetDefaultSink(a.auditLogs.Send)
	return nil
}

func (a *app) warn(warnings []string) {
	for _, warning := range warnings {
		a.log.Warn(warning)
	}
}

func (a *app) level() slog.Level {
	if a.verbose {
		return slog.LevelDebug
	}
	return slog.LevelInfo
}

// flagsFromEnvironment sets each flag that was not given from its REPRISE_ variable.
func flagsFromEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "REPRISE_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := os.Getenv(name); value != "" && !flag.Changed && flag.Name != "help" && flag.Name != "version" && err == nil {
			if err = flags.Set(flag.Name, value); err != nil {
				err = fmt.Errorf("%s: %w", name, err)
			}
		}
	})
	return err
}
