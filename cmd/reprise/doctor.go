package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/reprise/reprise/launch"
	"github.com/reprise/reprise/launch/backends"
	"github.com/reprise/reprise/plan"
)

func doctorCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Find out which backends work on this host, and what would cure the others",
		Long: `Boot, snapshot and restore a sandbox on each backend, or on the one that --backend names, and name the
host's settings that slow Firecracker or weaken it.

With --bench, measure the backend that a run would use. That takes at most 5 minutes and a third of the free
memory, and the report names neither the host nor its user.

The exit status is 0 if the backend that a run would use works.`,
		Example: "  reprise doctor\n  reprise doctor --backend firecracker --kernel /boot/vmlinuz-6.1.0-28-cloud-amd64\n  reprise doctor --bench",
		Args:    arguments(0, 0),
	}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	bench := command.Flags().Bool("bench", false, "measure restore latency, density and throughput")
	backend := a.backendFlags(command.Flags())
	command.RunE = func(command *cobra.Command, _ []string) error {
		config, names := backend(), backends.Names
		if slices.Contains(names, config.Name) {
			names = []string{config.Name}
		} else if config.Name != backends.Auto {
			return launch.Refuse(fmt.Errorf("--backend %q is not one of auto, %s", config.Name, strings.Join(names, ", ")))
		}
		if *bench {
			return doctorBench(command.Context(), config, *asJSON)
		}
		return examine(command.Context(), config, names, *asJSON)
	}
	return command
}

func examine(ctx context.Context, config backends.Config, names []string, asJSON bool) (err error) {
	var result struct {
		Backends []backends.Finding `json:"backends"`
		// Chosen is the backend that a run with the same flags would use.
		Chosen string `json:"chosen"`
	}
	for _, config.Name = range names {
		finding := backends.Examine(ctx, config)
		if ctx.Err() != nil {
			return errInterrupted
		}
		result.Backends = append(result.Backends, finding)
		if finding.Works && result.Chosen == "" && (finding.Backend != "gvisor" || len(names) == 1) {
			result.Chosen = finding.Backend
		}
		if !asJSON {
			if err := printFinding(finding); err != nil {
				return err
			}
		}
	}
	if asJSON {
		err = printJSON(result)
	} else if result.Chosen != "" {
		err = printf("\nA run would use %s.\n", result.Chosen)
	}
	if result.Chosen == "" {
		return errors.Join(err, errors.New("a run would find no backend that works"))
	}
	return err
}

func printFinding(finding backends.Finding) error {
	verdict := "does not work"
	if finding.Works {
		verdict = fmt.Sprintf("works (tested in %.1f s)", finding.Seconds)
	}
	more := slices.DeleteFunc(slices.Clone(finding.Advice), func(a backends.Advice) bool { return strings.Contains(finding.Detail, a.Problem) })
	return printf("%-12s %s\n    %s\n%s", finding.Backend, verdict, strings.ReplaceAll(finding.Detail, "\n", "\n    "), adviceText(more))
}

func adviceText(all []backends.Advice) (text string) {
	for _, advice := range all {
		text += fmt.Sprintf("    warning: %s\n       cure: %s\n", advice.Problem, advice.Cure)
	}
	return text
}

func doctorBench(ctx context.Context, config backends.Config, asJSON bool) (err error) {
	var b *backends.Bench
	if config.Name, err = backends.Choose(ctx, config); err == nil {
		slog.Info("measuring the " + config.Name + " backend")
		b, err = backends.RunBench(ctx, config, backends.BenchPeriod)
	}
	if ctx.Err() != nil {
		return errInterrupted
	} else if err != nil {
		return err
	}
	return printResult(asJSON, struct {
		Versions map[string]string `json:"versions"`
		*backends.Bench
	}{plan.Versions(), b}, benchText(b))
}

func benchText(b *backends.Bench) string {
	var text strings.Builder
	line := func(name, format string, args ...any) {
		fmt.Fprintf(&text, "%-12s %s\n", name, fmt.Sprintf(format, args...))
	}
	host, arch := b.Host, b.Host.Arch
	if host.Virtual {
		arch += ", under a hypervisor"
	}
	line("version", "%s", versionLine())
	line("cpu", "%s (%s)", host.CPU, arch)
	line("cores", "%d usable, at a load of %s", host.Cores, host.Load)
	line("memory", "%d MiB usable", host.MemoryMiB)
	line("kernel", "%s, cgroup v%d, cache on %s", host.Kernel, host.Cgroup, host.FileSystem)
	line(b.Backend, "%s", b.Detail)
	text.WriteString(adviceText(b.Advice) + "\n")
	line("snapshot", "built in %.0f ms, for sandboxes of 1 CPU and %d MiB", b.SnapshotMS, b.LimitMiB)
	line("restore", "%.1f ms to the first shell step's output (median of %d, from %.1f to %.1f)", b.Restore.MedianMS, b.Restore.Count, b.Restore.MinMS, b.Restore.MaxMS)
	if d := b.Density; d.PerGiB > 0 {
		line("density", "%d idle sandboxes a GiB: %.1f MiB each, %.1f of it private (median of %d at once)", d.PerGiB, d.ProportionalMiB, d.PrivateMiB, d.Sandboxes)
	} else {
		line("density", "unknown: this user may not read the sandboxes' use of memory")
	}
	line("throughput", "%.1f sandboxes a second, each restored, stepped and closed (%d at once)", b.Throughput.PerSecond, b.Throughput.AtOnce)
	return text.String()
}
