package episodes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/datasets/compose"
	"github.com/reprise/reprise/runner"
)

// What a sandbox gets for each Compose service beside the main one. A service may declare its own memory.
const (
	serviceMemory    = 512 << 20
	serviceProcesses = 256
)

// addCompose makes a Compose project part of an environment that has the task's image and limits. It may be nil.
// A limit that the run gives stands for the whole sandbox.
func addCompose(env *runner.Environment, project *compose.Project, settings Settings) {
	if project == nil {
		return
	}
	main, given := project.Main, settings.Limits()
	env.Compose, env.Env, env.Workdir = project, slices.Concat(main.Env, env.Env), cmp.Or(env.Workdir, main.Workdir)
	if main.Build != nil {
		env.Named, env.Dockerfile = "", filepath.Join(project.Dir, main.Build.Context)
	} else if main.Image != env.Named {
		env.Named, env.Dockerfile = main.Image, ""
	}
	limits := env.Limits.WithDefaults()
	limits.Memory, limits.CPUs = cmp.Or(main.Memory, limits.Memory), cmp.Or(main.CPUs, limits.CPUs)
	for _, service := range project.Services {
		limits.Memory += cmp.Or(service.Memory, serviceMemory)
		limits.Processes += serviceProcesses
	}
	env.Limits.Memory, env.Limits.CPUs = cmp.Or(given.Memory, limits.Memory), cmp.Or(given.CPUs, limits.CPUs)
	env.Limits.Processes = cmp.Or(given.Processes, limits.Processes)
	for _, service := range project.All() {
		if granted := service.Granted(settings.Env); len(granted) > 0 {
			if env.Granted == nil {
				env.Granted = map[string][]string{}
			}
			env.Granted[service.Name] = granted
		}
	}
}

// addEntrypointEnv gives the ENTRYPOINT those of a task's variables that name the host's, which the environment lacks.
func addEntrypointEnv(env *runner.Environment, declared map[string]string, settings Settings) {
	for _, name := range slices.Sorted(maps.Keys(declared)) {
		if match := datasets.HostVariable.FindStringSubmatch(declared[name]); match != nil {
			_, isGranted := settings.Env[match[1]]
			env.EntrypointGranted = env.EntrypointGranted || isGranted
			if isGranted || match[2] != "" { // Otherwise it is a secret, whose placeholder comes with the network.
				env.EntrypointEnv = append(env.EntrypointEnv, datasets.Expand(settings.Env, map[string]string{name: declared[name]})...)
			}
		}
	}
}

// composeWarnings names the host's variables that a task's services ask for, and do not get.
func composeWarnings(id string, env *runner.Environment, granted func(name string) bool) (warnings []string) {
	if env == nil || env.Compose == nil {
		return nil
	}
	missing := map[string]bool{}
	for _, service := range env.Compose.All() {
		for _, name := range service.HostVariables() {
			missing[name] = !granted(name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(missing)) {
		if missing[name] {
			warnings = append(warnings, fmt.Sprintf("task %q asks for the host's variable %s, and gets its default; --env %[2]s grants it", id, name))
		}
	}
	return warnings
}

// restoreOnline starts a sandbox. If that starts its services anew, they may reach what the build may.
func (ep *Episode) restoreOnline(ctx context.Context, snapshot *runner.Snapshot) (*runner.Sandbox, error) {
	if !snapshot.HasServices() {
		return snapshot.RestoreIn(ctx, ep.job.SandboxGroup)
	}
	network, _, err := ep.startupNetwork(snapshot)
	if err != nil {
		return nil, err
	}
	return snapshot.RestoreOnline(ctx, network)
}

// seesProcesses reports whether grading can tell a sandbox from a copy of its files.
func (r *Recipe) seesProcesses() bool {
	return r.needs(sharesSandbox) || len(r.Collect) > 0 && r.hasServices()
}

// runHook runs a collecting command beside the policy, or in the service that it names.
func (ep *Episode) runHook(ctx context.Context, hook datasets.Hook) (runner.Result, error) {
	cell, env := ep.box.policy, ep.box.env()
	if hook.Service != "" {
		var err error
		if cell, err = ep.box.Service(ctx, hook.Service); err != nil {
			return runner.Result{}, err
		}
		env = nil
	}
	return cell.Exec(ctx, runner.Command{
		Argv: runner.Script(hook.Command), Env: env, User: hook.User, Timeout: hook.Timeout, MaxOutput: maxScriptOutput,
	})
}

// copyServiceFiles gives a separate verifier the services' artifacts, each at the path that it has in its service.
func (ep *Episode) copyServiceFiles(ctx context.Context, to *runner.Cell) error {
	for _, file := range ep.recipe.ServiceFiles {
		from, err := ep.box.Service(ctx, file.Service)
		if err == nil {
			err = to.CopyFrom(ctx, from, file.Path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// keepServiceFiles takes the services' artifacts for the run.
func (ep *Episode) keepServiceFiles(ctx context.Context, k keeper) {
	k.forget("services")
	for _, file := range ep.recipe.ServiceFiles {
		var files []runner.File
		cell, err := ep.box.Service(ctx, file.Service)
		if err == nil {
			files, err = cell.Collect(ctx, file.Path, runner.Budget{Bytes: k.limit, Files: maxArtifactFiles})
		}
		k.addFiles(path.Join("services", file.Service, file.Path), files, err)
		k.applyCap()
	}
}
