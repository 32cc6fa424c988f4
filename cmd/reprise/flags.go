package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/temporal"
	"github.com/reprise/reprise/launch"
	"github.com/reprise/reprise/launch/backends"
	"github.com/reprise/reprise/plan"
)

// maxConcurrency is far more episodes than one host can hold.
const maxConcurrency = 100_000

// arguments wants from least to most arguments, which the command's usage line names.
func arguments(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("wrong number of arguments (%d); usage: %s", len(args), command.UseLine())
		}
		return nil
	}
}

// oneDataset wants one argument, or the shards that a shell has made of one pattern. It puts the dataset in source.
func oneDataset(source *string) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		args = datasets.JoinShards(args, true)
		err := arguments(1, 1)(command, args)
		if err == nil {
			*source = args[0]
		} else if len(args) > 1 {
			err = fmt.Errorf("%w\nTo read several files as one dataset, name their folder or quote a pattern; several datasets need a sweep", err)
		}
		return err
	}
}

// datasetFlags adds the flags that say how datasets are read.
func datasetFlags(flags *pflag.FlagSet, request *plan.Request) {
	flags.StringVar(&request.Split, "split", "", "`name` of the dataset's split, such as test, or CONFIG/SPLIT")
	flags.StringVar(&request.Format, "dataset-format", "", "`name` of the format that reads every row, and leaves out any other tests: "+
		strings.Join(datasets.FormatNames(), ", ")+" (default: by each row's fields)")
}

// omissionFlags adds the flags that leave tasks out.
func omissionFlags(flags *pflag.FlagSet, request *plan.Request) {
	flags.StringSliceVar(&request.Exclude, "exclude", nil, "leave out tasks whose id matches a `glob`, even broken ones (repeatable)")
	flags.BoolVar(&request.SkipUnsupported, "skip-unsupported", false, "leave out and name the tasks that need what Reprise does not offer, such as a GPU")
}

// onRun makes a command open the run that is its first argument, and call act with it.
func (a *app) onRun(command *cobra.Command, act func(ctx context.Context, dir *launch.RunDir, args []string) error) *cobra.Command {
	command.RunE = func(command *cobra.Command, args []string) error {
		dir, err := launch.Open(command.Context(), args[0], a.cache)
		if err != nil {
			return err
		}
		return act(command.Context(), dir, args)
	}
	return command
}

// showHelp is the action of a command that only groups others.
func showHelp(command *cobra.Command, _ []string) error { return command.Help() }

// backendFlags adds the flags that choose a backend, and returns the function that reads them.
func (a *app) backendFlags(flags *pflag.FlagSet) func() backends.Config {
	name := flags.String("backend", "auto", "`name` of the kind of sandbox: auto, firecracker, gvisor or container")
	kernel := flags.String("kernel", "", "guest kernel `file` for firecracker")
	return func() backends.Config {
		return backends.Config{Name: *name, Cache: a.cache, Kernel: *kernel}
	}
}

func temporalFlags(flags *pflag.FlagSet, server *temporal.Server, usage string) {
	flags.StringVar(&server.Address, "temporal", "", usage)
	flags.StringVar(&server.Namespace, "temporal-namespace", "", "Temporal `namespace` (default \"default\")")
	flags.BoolVar(&server.TLS, "temporal-tls", false, "reach Temporal over TLS, as the flags below imply")
	flags.StringVar(&server.CAFile, "temporal-ca", "", "PEM `file` of the authority that signed Temporal's certificate")
	flags.StringVar(&server.CertFile, "temporal-cert", "", "PEM `file` of a client certificate for Temporal")
	flags.StringVar(&server.KeyFile, "temporal-key", "", "PEM `file` of that certificate's key")
	flags.StringVar(&server.APIKeyEnv, "temporal-api-key-env", "", "`name` of the variable that holds Temporal's API key")
}

func concurrencyFlag(flags *pflag.FlagSet, value *int) {
	flags.Var(count{value, maxConcurrency}, "concurrency",
		"`number` of episodes at once (default: as many as their CPU and memory limits leave room for)")
}

// count is a flag for a number from 1 to most. It stays 0 unless it is given.
type count struct {
	value *int
	most  int
}

func (count) Type() string     { return "int" }
func (c count) String() string { return strconv.Itoa(*c.value) }

func (c count) Set(text string) (err error) {
	if *c.value, err = strconv.Atoi(text); err != nil || *c.value < 1 || *c.value > c.most {
		return fmt.Errorf("use a whole number from 1 to %d", c.most)
	}
	return nil
}

// size is a flag for a number of bytes, such as 20GiB, from least to most.
type size struct {
	value       *int64
	least, most int64
}

func (size) Type() string { return "size" }

// String gives the default for --help, where a value below least means that there is none.
func (s size) String() string {
	if *s.value < s.least {
		return ""
	}
	return units.BytesSize(float64(*s.value))
}

func (s size) Set(text string) (err error) {
	if *s.value, err = units.RAMInBytes(text); err != nil || *s.value < s.least || *s.value > s.most {
		return fmt.Errorf("use a size from %s to %s", units.BytesSize(float64(s.least)), units.BytesSize(float64(s.most)))
	}
	return nil
}

// launchFlags adds the flags that choose a backend, and a flag for every setting. Before the command
// runs, they are read into options and request.
func (a *app) launchFlags(command *cobra.Command, options *launch.Options, request *plan.Request) {
	flags := command.Flags()
	backend := a.backendFlags(flags)
	given := make([]words, len(plan.Known))
	for i, setting := range plan.Known {
		given[i].toggle = setting.Toggle
		if flag := flags.VarPF(&given[i], setting.Name, "", setting.Usage); setting.Toggle {
			flag.NoOptDefVal = "true"
		}
	}
	command.PreRunE = func(*cobra.Command, []string) error {
		options.Backend, options.Log, request.Settings = backend(), a.log, plan.Values{}
		for i, setting := range plan.Known {
			list := given[i].list
			if len(list) == 0 {
				continue
			}
			if !setting.List {
				list = list[len(list)-1:]
			}
			request.Files = append(request.Files, setting.Files(list)...)
			if err := request.Settings.Set(setting, list...); err != nil {
				return launch.Refuse(fmt.Errorf("--%s: %w", setting.Name, err))
			}
		}
		return nil
	}
}

// words is a flag that only collects. Parsing comes later, since pflag would repeat a refused
// value, which may be a key, in its message.
type words struct {
	list   []string
	toggle bool
}

func (w *words) String() string        { return strings.Join(w.list, ",") }
func (w *words) Set(word string) error { w.list = append(w.list, word); return nil }

func (w *words) Type() string {
	if w.toggle {
		return "bool"
	}
	return "string"
}
