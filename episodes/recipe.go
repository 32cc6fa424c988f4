package episodes

import (
	"cmp"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring"
	"github.com/reprise/reprise/scoring/usercode"
)

// What a sandbox in which a policy works gets where neither its task nor the run says.
const (
	interactiveMemory = 2 << 30
	interactiveDisk   = 10 << 30
)

// Recipe is a task resolved under a run's settings: the sandbox that it needs, the tools that may be
// used in it, what the policy is asked, and how that is graded. Resolve is the last place that looks
// at what kind of task it was. An Episode, a worker and a route all work from the Recipe alone, so a
// new kind of task needs no change in them. A Recipe is not changed once it is made.
type Recipe struct {
	// Environment is the start of the task's sandboxes, with its services. It is nil if there are none.
	Environment *runner.Environment
	// EnvironmentName tells the Environment from others of its dataset. It is empty if all share one.
	EnvironmentName string
	// Files are the task's own, such as its tests and its solution. They are nil if it has none.
	Files fs.FS
	// Tools are carried out in the policy's sandbox. UserFiles have more, and may have the simulated user.
	Tools     []Tool
	UserFiles usercode.Files
	// HasUser says that a simulated user answers replies. Otherwise the policy's first reply is its answer.
	HasUser bool
	// GradesReply says that the task is a row, whose answer is the last reply whatever tools the run adds.
	GradesReply bool
	// GradingEnvironment, if set, is the start of the graders' Python sandboxes, in place of Environment.
	GradingEnvironment *runner.Environment
	// Servers have more tools, which are known only once a sandbox is running.
	Servers []datasets.MCPServer
	Stage
	// Stages has a recipe for each stage of a task that has them, and Stage is then the first one's. The
	// reward is the mean of theirs, or with FinalReward the last one's.
	Stages      []*Recipe
	FinalReward bool

	// Build, Act and Verify are what the task asks for in each phase, and SolutionEnv for its solution.
	Build, Act, Verify datasets.Phase
	SolutionEnv        map[string]string
	// Collect lists the commands that run in the policy's sandbox after its last step.
	Collect []datasets.Hook
	// Artifacts are the paths that the task wants kept with the run. A relative one starts at the working folder.
	Artifacts []string
	// Exclusions has an entry for each of them of which a part is left out.
	Exclusions map[string]*datasets.Exclusion
	// ServiceFiles are those of its Compose services. A separate verifier is given them too.
	ServiceFiles []datasets.ServiceFile
	// Approve holds the patterns of actions that need a person's approval: the task's and the run's.
	Approve []string

	// imageStarts says that the snapshot has services, as by an ENTRYPOINT. It is the one field that is set later.
	imageStarts atomic.Bool
	// stagesRunScripts says that some stage of the task has a setup.sh, which may start a service.
	stagesRunScripts bool
	// listsTools says that an episode records a toolsetListing.
	listsTools bool
}

// Stage is what a policy is asked, and how its work is then graded.
type Stage struct {
	Prompt string
	// Graders is empty for a task that cannot be graded. The first gives the reward, and the rest add named scores.
	Graders []*scoring.Grader
	// Declared is zero unless this is one of a task's Stages.
	Declared datasets.Stage
}

// Resolve makes a task's Recipe. It reads no file, and is cheap enough to call for each episode.
func Resolve(task *datasets.Task, settings Settings) *Recipe {
	r, times := &Recipe{Files: task.Files()}, settings.TimeoutMultiplier
	if times != 0 {
		task = task.ScaleTimeouts(times.Scale)
	}
	declared := task.Interactive
	if r.GradesReply = declared == nil; declared != nil {
		r.Tools = shellTools
	}
	r.addToolsets(&settings)
	r.Graders, r.Prompt = scoring.Choose(task, scoring.Options{
		Timeout: times.Scale(settings.Timeout), VerifierTimeout: times.Scale(settings.VerifierTimeout), Multiplier: times,
		Official: settings.Grading == "official", Fraction: settings.Reward == "fraction",
		Source: settings.Grader, Rubric: settings.Rubric, Network: strings.Join(settings.AllowVerifier, " ") + "\n" + settings.Downloads,
		Converses: r.Converses(), HasSandbox: r.HasSandbox(), UserFiles: r.UserFiles,
	})
	base := runner.Environment{Image: settings.Image, Limits: settings.Limits()}
	for _, grader := range r.Graders {
		base.Limits.Memory = cmp.Or(base.Limits.Memory, grader.Needs.Memory)
	}
	switch {
	case declared != nil:
		r.Environment, r.EnvironmentName = interactiveEnvironment(base, declared), task.ID
		addCompose(r.Environment, declared.Compose, settings)
		addEntrypointEnv(r.Environment, declared.Build.Env, settings)
		r.Build, r.Act, r.Verify, r.SolutionEnv = declared.Build, declared.Act, declared.Verify, declared.SolutionEnv
		r.Approve, r.Collect = slices.Concat(declared.Approve, settings.Approve), declared.Collect
		r.Servers = declared.MCPServers
		r.Artifacts, r.Exclusions, r.ServiceFiles = declared.Artifacts, declared.Exclusions, declared.ServiceFiles
	case r.HasSandbox():
		r.GradingEnvironment, r.Approve = r.gradingEnvironment(base), settings.Approve
		r.Environment = interactiveEnvironment(base, &datasets.Interactive{Setup: cmp.Or(r.GradingEnvironment, &base).Setup})
	default:
		r.Environment = r.gradingEnvironment(base)
	}
	if r.hasUserFiles() {
		r.Environment.UserCode = true
	}
	r.addStages(task, settings)
	return r
}

// gradingEnvironment returns the start of the sandboxes in which a row's graders work by themselves, or nil if
// they need none. It sets the recipe's EnvironmentName.
func (r *Recipe) gradingEnvironment(env runner.Environment) *runner.Environment {
	if !r.needs(func(n scoring.Needs) bool { return n.Sandbox != scoring.NoSandbox && !sharesSandbox(n) }) {
		return nil
	}
	if r.needs(func(n scoring.Needs) bool { return n.Sandbox == scoring.Python }) {
		env.Warm = scoring.Warm()
	}
	if needs := r.Graders[0].Needs; needs.Setup != "" {
		env.Setup, r.EnvironmentName = []string{needs.Setup}, needs.SetupName
	}
	return &env
}

// TakesPatch reports whether a reply with no action before it is graded as a patch, although the recipe has tools.
func (r *Recipe) TakesPatch() bool { return r.needs(func(n scoring.Needs) bool { return n.Patch }) }

// HasTools reports whether the policy can do more than reply.
func (r *Recipe) HasTools() bool { return len(r.Tools)+len(r.UserFiles.Tools) > 0 }

// HasSandbox reports whether an episode has a sandbox from its first turn on.
func (r *Recipe) HasSandbox() bool { return r.HasTools() || r.hasUserFiles() }

// Converses reports whether a policy may have more than one turn.
func (r *Recipe) Converses() bool { return r.HasTools() || r.HasUser }

// hasPolicyCell reports whether the policy's processes get a proxy, and the files that they change are listed.
func (r *Recipe) hasPolicyCell() bool { return r.Environment != nil && r.Environment.Interactive }

// hasServices reports whether the task starts processes of its own beside the policy's.
// Whether its image does is known only once an episode has been prepared.
func (r *Recipe) hasServices() bool {
	env := r.Environment
	return env != nil && (len(env.Start) > 0 || env.Compose != nil && len(env.Compose.Services) > 0 || r.imageStarts.Load() ||
		r.hasStdioServer() || r.stagesRunScripts)
}

// needsMemory reports whether an episode's state is more than its disk and its shell, whatever its policy does. Where a
// checkpoint holds no more than those, only a replay gives the state back.
func (r *Recipe) needsMemory() bool {
	return r.hasServices() || r.hasUserFiles() || r.hasTool(PythonToolset)
}

// Limits returns those of the recipe's sandbox, which bound what an episode costs its host. They
// are zero if there is no sandbox.
func (r *Recipe) Limits() runner.Limits {
	if r.Environment == nil {
		return runner.Limits{}
	}
	return r.Environment.Limits.WithDefaults()
}

// needs reports whether any grader has a need.
func (r *Recipe) needs(test func(scoring.Needs) bool) bool {
	return slices.ContainsFunc(r.Graders, func(g *scoring.Grader) bool { return test(g.Needs) })
}

func sharesSandbox(n scoring.Needs) bool { return n.Sandbox == scoring.Shared }
func asksJudge(n scoring.Needs) bool     { return n.Judge }

// interactiveEnvironment adds to the run's image and limits what a task declares of its sandbox.
func interactiveEnvironment(env runner.Environment, declared *datasets.Interactive) *runner.Environment {
	env.Limits.Memory = cmp.Or(env.Limits.Memory, declared.Memory, interactiveMemory)
	env.Limits.Disk = cmp.Or(env.Limits.Disk, declared.Disk, interactiveDisk)
	env.Limits.CPUs = cmp.Or(env.Limits.CPUs, declared.CPUs)
	env.Named = declared.Image
	dir := declared.Links.Path(declared.Dir, "environment") // Tasks that link to one folder have the same Environment.
	env.Links = declared.Links.Below(dir)
	if declared.Compose != nil { // Its services may use any of the task's files.
		env.Links = declared.Links
	}
	// A prebuilt image stands for the Dockerfile, unless the run replaces the base.
	if declared.Dockerfile && (declared.Image == "" || env.Image != "") {
		env.Dockerfile = dir
	}
	if declared.Upload {
		env.Files = dir
	}
	env.Setup, env.Start, env.BuildTimeout = declared.Setup, declared.Start, declared.Build.Timeout
	env.Workdir, env.User, env.Interactive = declared.Workdir, declared.Act.User, true
	env.Workspace, env.Locked = declared.Workspace, declared.Locked
	for _, name := range slices.Sorted(maps.Keys(declared.Build.Env)) {
		if value := declared.Build.Env[name]; !datasets.HostVariable.MatchString(value) { // The host's stay out of snapshots.
			env.Env = append(env.Env, name+"="+value)
		}
	}
	if check := declared.Healthcheck; check != nil {
		timeout := check.StartPeriod + time.Duration(max(check.Retries, 1))*check.Interval
		env.Ready = &runner.Probe{Command: check.Command, Interval: check.Interval, Timeout: max(timeout, check.Timeout)}
	}
	return &env
}
