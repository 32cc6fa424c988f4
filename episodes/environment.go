package episodes

import (
	"cmp"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring"
)

// What an agent task gets where neither it nor the run says.
const (
	agentMemory = 2 << 30
	agentDisk   = 10 << 30
)

func needsSandbox(task *datasets.Task, settings Settings) bool {
	return task.Interactive != nil || settings.Grader != "" || rubric(task, settings) == "" && (task.Function != nil || task.Cases != nil)
}

func rubric(task *datasets.Task, settings Settings) string {
	if task.Interactive != nil {
		return cmp.Or(task.Interactive.Rubric, settings.Rubric)
	}
	return settings.Rubric
}

// Limits returns those of a task's sandbox, which are zero if it needs none.
func Limits(task *datasets.Task, settings Settings) runner.Limits {
	if !needsSandbox(task, settings) {
		return runner.Limits{}
	}
	return environment(task, settings).Limits.WithDefaults()
}

// environment is the recipe of the sandbox in which the policy acts, or its code is graded.
func environment(task *datasets.Task, settings Settings) runner.Environment {
	env := runner.Environment{
		Image:  settings.Image,
		Limits: runner.Limits{Memory: settings.Memory, Disk: settings.Disk, CPUs: settings.CPUs, Processes: settings.Processes},
	}
	agent := task.Interactive
	if agent == nil {
		env.Warm = scoring.Warm()
		return env
	}
	env.Limits.Memory = cmp.Or(settings.Memory, agent.Memory, agentMemory)
	env.Limits.Disk = cmp.Or(settings.Disk, agent.Disk, agentDisk)
	env.Limits.CPUs = cmp.Or(settings.CPUs, agent.CPUs)
	env.Named = agent.Image
	// A prebuilt image stands for the Dockerfile, unless the run replaces the base.
	if agent.Dockerfile && (agent.Image == "" || settings.Image != "") {
		env.Dockerfile = filepath.Join(agent.Dir, "environment")
	}
	env.Setup, env.Start, env.BuildTimeout = agent.Setup, agent.Start, agent.Build.Timeout
	env.Workdir, env.User, env.Interactive = agent.Workdir, agent.Act.User, true
	env.Workspace, env.Locked = agent.Workspace, agent.Locked
	for _, name := range slices.Sorted(maps.Keys(agent.Build.Env)) {
		if value := agent.Build.Env[name]; !hostVariable.MatchString(value) { // The host's stay out of snapshots.
			env.Env = append(env.Env, name+"="+value)
		}
	}
	if check := agent.Healthcheck; check != nil {
		patience := check.StartPeriod + time.Duration(max(check.Retries, 1))*check.Interval
		env.Ready = &runner.Probe{Command: check.Command, Interval: check.Interval, Patience: max(patience, check.Timeout)}
	}
	return env
}

// verifierEnvironment is the recipe of an image that a task has for grading alone.
func verifierEnvironment(task *datasets.Task, settings Settings) runner.Environment {
	own, acting := task.Interactive.Verifier, environment(task, settings)
	env := runner.Environment{Named: own.Image, Workdir: own.Workdir, Limits: acting.Limits, BuildTimeout: acting.BuildTimeout}
	if own.Image == "" {
		env.Image, env.Dockerfile = settings.Image, filepath.Join(task.Interactive.Dir, "tests")
	}
	return env
}

// hostVariable matches ${NAME} and ${NAME:-default}.
var hostVariable = regexp.MustCompile(`\$\{([A-Za-z_]\w*)(:-[^}]*)?\}`)

// expand returns a task's variables as NAME=value, later maps over earlier ones. Of the host's
// variables it knows only those in granted.
func expand(granted map[string]string, tables ...map[string]string) (env []string) {
	for _, table := range tables {
		for _, name := range slices.Sorted(maps.Keys(table)) {
			env = append(env, name+"="+hostVariable.ReplaceAllStringFunc(table[name], func(reference string) string {
				match := hostVariable.FindStringSubmatch(reference)
				return cmp.Or(granted[match[1]], strings.TrimPrefix(match[2], ":-"))
			}))
		}
	}
	return env
}

// inTask has an error name a task's files from its folder on. The rest of their paths is that of a
// worker's copy, which is not the one to edit.
func inTask(task *datasets.Task, err error) error {
	if task.Interactive == nil {
		return err
	}
	return reworded{err, strings.ReplaceAll(err.Error(), task.Interactive.Dir+"/", filepath.Base(task.Interactive.Dir)+"/")}
}

type reworded struct {
	error
	text string
}

func (r reworded) Error() string { return r.text }
func (r reworded) Unwrap() error { return r.error }
