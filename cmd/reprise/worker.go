package main

import (
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/reprise/reprise/internal/driver"
)

func workerCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "worker --temporal ADDR",
		Short: "Run episodes for the runs on a Temporal server",
		Long: `Run episodes for every run on a Temporal server that uses this worker's backend.

On SIGTERM or Ctrl-C the worker takes no more work, finishes what it can within --drain, and hands the rest back.`,
		Example: "  reprise worker --temporal temporal.example.com:7233 --backend firecracker",
		Args:    arguments(0, 0),
	}
	var options driver.WorkerOptions
	flags := command.Flags()
	backend := a.backendFlags(flags)
	concurrencyFlag(flags, &options.Concurrency)
	temporalFlags(flags, &options.Temporal, "`host:port` of the Temporal server")
	flags.DurationVar(&options.Drain, "drain", 25*time.Second, "`time` that episodes under way get to finish when the worker is stopped")
	format := flags.String("log-format", "text", "`format` of the log: text or json")
	_ = command.MarkFlagRequired("temporal")
	command.RunE = func(command *cobra.Command, _ []string) error {
		switch logging := (&slog.HandlerOptions{Level: a.level()}); *format {
		case "text":
			a.log = slog.New(slog.NewTextHandler(os.Stderr, logging))
		case "json":
			a.log = slog.New(slog.NewJSONHandler(os.Stderr, logging))
		default:
			return driver.Refuse(fmt.Errorf("--log-format %q is not text or json", *format))
		}
		options.Backend, options.Log = backend(), a.log
		return driver.Work(command.Context(), options)
	}
	return command
}
