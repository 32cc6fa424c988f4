package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes/capacity"
	"github.com/reprise/reprise/episodes/telemetry"
	"github.com/reprise/reprise/internal/access"
	"github.com/reprise/reprise/internal/hostlimit"
	"github.com/reprise/reprise/launch"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/service"
	"github.com/reprise/reprise/service/openenv"
	"github.com/reprise/reprise/service/sandboxfusion"
	"github.com/reprise/reprise/snapshots/hostfs"
)

// servedPerCore is how many CPUs the service's sandboxes may be granted for each core. It is more
// than a worker's, so that a few programs that sleep or never end do not keep other clients waiting.
const servedPerCore = 4

type serveFlags struct {
	listen, tokens, certFile, keyFile string
	modelServers                      []string
	concurrency                       int
	limits                            service.Limits
	request                           plan.Request
	options                           launch.Options
}

// protocols are the other products' APIs that the service speaks.
var protocols = []service.Protocol{sandboxfusion.Register, openenv.Register}

func serveCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "serve [DATASET... | SWEEP.yaml]",
		Short: "Serve rewards, rollouts and sandboxes to trainers over HTTP",
		Long: `Score completions, run rollouts and step-by-step episodes, and speak SandboxFusion and OpenEnv.

The address goes to stdout, and /openapi.json describes the routes. All that is served is recorded
in --out. Starting again with the same --out takes up the rollouts that had not ended, and the tasks
that were added. In a sweep's file, each dataset may have settings of its own.`,
		Example: `  reprise serve humaneval tasks/ --out runs/served --allow-model-server http://localhost:8000
  reprise serve environments.yaml --out runs/served
  reprise serve --listen :8700 --tokens tokens.txt --tls-cert cert.pem --tls-key key.pem`,
	}
	var f serveFlags
	flags := command.Flags()
	flags.SortFlags = false
	f.define(flags)
	datasetFlags(flags, &f.request)
	omissionFlags(flags, &f.request)
	a.launchFlags(command, &f.options, &f.request)
	temporalFlags(flags, &f.options.Temporal, "`host:port` of a Temporal server whose workers run the rollouts (default: all in this process)")
	command.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	command.RunE = func(command *cobra.Command, args []string) error { return a.serve(command.Context(), &f, args) }
	return command
}

func (f *serveFlags) define(flags *pflag.FlagSet) {
	f.limits = service.DefaultLimits
	flags.StringVar(&f.listen, "listen", "127.0.0.1:8700", "`host:port` to listen on; beyond loopback it needs --tokens")
	flags.StringVar(&f.options.Out, "out", "", "`folder` or s3://bucket/prefix for all that is served (default runs/serve-TIME)")
	flags.StringVar(&f.tokens, "tokens", "", "`file` of the tokens to demand, a line each: \"read TOKEN\" or \"run TOKEN\" (default: only your own account is answered)")
	flags.StringVar(&f.certFile, "tls-cert", "", "PEM `file` of the service's certificate")
	flags.StringVar(&f.keyFile, "tls-key", "", "PEM `file` of that certificate's key")
	flags.StringArrayVar(&f.modelServers, "allow-model-server", nil, "`URL` that a rollout may name as its base_url, or name a path below; it is sent no key (repeatable)")
	flags.Var(count{&f.concurrency, maxConcurrency}, "concurrency",
		"`number` of samples and programs at once (default: 4 for each core), and of rollouts' episodes (default: as for run)")
	flags.Var(size{&f.limits.Body, 1, units.GiB}, "max-body", "`size` of a request")
	flags.Var(size{&f.limits.Added, 1, units.TiB}, "max-added", "`size` of all the rows that clients add to datasets, which are kept in memory")
	flags.Var(count{&f.limits.N, maxConcurrency}, "max-n", "largest `number` of forks in a request, or episodes in a rollout's group")
	flags.Var(count{&f.limits.Episodes, maxConcurrency}, "max-episodes", "`number` of step-by-step episodes that may be open")
	flags.Var(count{&f.limits.Rollouts, maxConcurrency}, "max-rollouts", "`number` of rollouts that may be under way")
	flags.DurationVar(&f.limits.Idle, "idle-timeout", f.limits.Idle, "`time` without a request after which an episode is closed")
}

// config checks all input, and returns what of the service's configuration comes from it.
func (f *serveFlags) config(ctx context.Context, a *app, sources []string) (c service.Config, err error) {
	c = service.Config{Limits: f.limits, Protocols: protocols, Metrics: telemetry.NewMetrics(), Log: a.log}
	if c.Limits.Idle < time.Second {
		return c, errors.New("--idle-timeout must be a second or more")
	}
	for _, address := range f.modelServers {
		if err := c.Access.AllowModelServer(address); err != nil {
			return c, fmt.Errorf("--allow-model-server: %w", err)
		}
	}
	if f.tokens != "" {
		if c.Access.Tokens, err = access.ReadTokens(f.tokens); err != nil {
			return c, err
		}
	}
	var warnings []string
	c.Catalog, warnings, err = service.LoadCatalog(ctx, datasets.JoinShards(sources, false), f.request, a.cache)
	a.warn(warnings)
	return c, err
}

func (a *app) serve(ctx context.Context, f *serveFlags, sources []string) (err error) {
	config, err := f.config(ctx, a, sources)
	if err != nil {
		return cmp.Or(context.Cause(ctx), launch.Refuse(err))
	}
	listener, err := config.Access.Listen(f.listen, f.certFile, f.keyFile)
	if err != nil {
		return launch.Refuse(err)
	}
	defer func() { _ = listener.Close() }()
	observers, err := launch.Observe(ctx, "", a.log, nil)
	if err != nil {
		return err
	}
	defer observers.Close()
	f.options.Out, f.options.Tracer = cmp.Or(f.options.Out, launch.NewFolder("serve")), observers.Tracer
	room := capacity.Config{Episodes: f.concurrency}
	if f.concurrency == 0 {
		room.CPUs = servedPerCore * hostlimit.This.Cores()
	}
	config.Capacity = capacity.New(room)
	f.options.Capacity = config.Capacity
	runs, err := launch.OpenService(ctx, config.Catalog.Spec, config.Catalog.Hide(hostfs.NewView().HidingRotated(f.tokens).Hiding(f.keyFile)), f.options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, runs.Close()) }()
	config.Store, config.RunID, config.Audit = runs.Store, runs.Manifest.RunID, runs.Trail
	config.Sandboxes, config.Engine, config.Runs = runs.Sandboxes, runs.Engine, runs
	s, err := service.New(ctx, config)
	if err != nil {
		return err
	}
	scheme := "https"
	if f.certFile == "" {
		if scheme = "http"; !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
			a.log.Warn("without --tls-cert, tokens cross the network in the clear")
		}
	}
	a.log.Info("recording into " + f.options.Out)
	fmt.Printf("%s://%s\n", scheme, listener.Addr())
	return errors.Join(s.Serve(ctx, listener), s.Close())
}
