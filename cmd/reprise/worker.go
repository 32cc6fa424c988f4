package main

import (
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/reprise/reprise/launch"
)

func metricsFlag(flags *pflag.FlagSet, address *string) {
	flags.StringVar(address, "metrics-listen", "", "`host:port` for /metrics, /healthz and /readyz (default: none)")
}

func workerCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "worker --temporal ADDR",
		Short: "Run episodes for the runs on a Temporal server",
		Long: `Run episodes for every run on a Temporal server that uses this worker's backend.

On SIGTERM or Ctrl-C the worker takes no more work, finishes what it can within --drain, and hands the rest back.
A worker whose host can no longer start sandboxes does the same, and exits with status 1.`,
		Example: "  reprise worker --temporal temporal.example.com:7233 --backend firecracker",
		Args:    arguments(0, 0),
	}
	var options launch.WorkerOptions
	flags := command.Flags()
	backend := a.backendFlags(flags)
	concurrencyFlag(flags, &options.Capacity.Episodes)
	flags.Var(count{&options.Capacity.CPUs, maxConcurrency}, "capacity-cpus", "`number` of CPUs that the limits of running episodes may add up to (default: cores + 1)")
	flags.Var(size{&options.Capacity.Memory, units.MiB, units.PiB}, "capacity-memory", "`size` that their memory limits may add up to (default: most of the host's, or of the cgroup's limit)")
	flags.StringVar(&options.SnapshotStore, "snapshot-store", "", "`folder` or s3://bucket/prefix through which all runs share snapshots (default: each run's own store)")
	metricsFlag(flags, &options.MetricsListen)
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
			return launch.Refuse(fmt.Errorf("--log-format %q is not text or json", *format))
		}
		slog.SetDefault(a.log)
		options.Backend, options.Log = backend(), a.log
		return launch.Work(command.Context(), options)
	}
	return command
}
