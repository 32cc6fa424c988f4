package runner

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"time"

	"github.com/reprise/reprise/datasets/compose"
	"github.com/reprise/reprise/runner/internal/wire"
)

// Folders that belong to the verifier. A policy's processes see other folders of the same names.
const (
	TestsDir  = wire.TestsDir
	RewardDir = wire.RewardDir
)

// systemDirs hold an image's programs and libraries. The rest of /usr may be a task's, as /usr/src/app often is.
var systemDirs = []string{
	"/bin", "/sbin", "/lib", "/lib64", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec",
	"/usr/local/bin", "/usr/local/sbin", "/usr/local/lib",
}

// Environment is the recipe of a snapshot. Its zero value is the host's system folders, with
// default limits.
type Environment struct {
	// Image is a reference for snapshots.Store.Image, or a folder with a Dockerfile of its own. With a Dockerfile, it replaces the base.
	Image string `json:"-"`
	// Named is the task's own image, for snapshots.Store.Named. Image replaces it.
	Named string `json:"-"`
	// Dockerfile is the folder that holds a Dockerfile and its context.
	Dockerfile string `json:"-"`
	// Files, if set, is a folder of the host whose contents are copied into the workdir, before Setup.
	// It does not go with a Dockerfile.
	Files string `json:"-"`
	// Links are those in the host's folders that stand for what they lead to, as for snapshots.WithLinks.
	Links map[string]string `json:"-"`
	// Compose, if set, adds services, and says more of the one that the policy acts in. Its Main's Build replaces
	// Dockerfile's own file and arguments. Main's Image, Env and limits count only through the other fields.
	Compose *compose.Project `json:"compose,omitempty"`
	// Granted holds more variables for each Compose service, by its name. They are the host's, and stay out
	// of the store: with any of them, snapshots hold no memory.
	Granted map[string][]string `json:"-"`
	// EntrypointEnv holds more variables for the ENTRYPOINT alone. If any is the host's, EntrypointGranted says so,
	// with the same effect as Granted if there is an ENTRYPOINT.
	EntrypointEnv     []string `json:"-"`
	EntrypointGranted bool     `json:"-"`
	// Setup commands run once, and only what they write is kept. Start commands leave services running.
	Setup []string `json:"setup,omitempty"`
	Start []string `json:"start,omitempty"`
	// Ready, if set, is tried after Start until it succeeds.
	Ready *Probe `json:"ready,omitempty"`

	// Env (NAME=value), Workdir and User override the image's. Setup and Start run as the image's user.
	Env     []string `json:"env,omitempty"`
	Workdir string   `json:"workdir,omitempty"`
	User    string   `json:"user,omitempty"`
	Limits  Limits   `json:"limits"`
	// Warm is Python source that defines main(), for Sandbox.Python. It is the harness's own, and
	// so not part of the recipe's digest.
	Warm string `json:"-"`

	// Agent, if set, is the path of an installed agent's archive. Like Warm, it is not part of the recipe's digest.
	Agent string `json:"-"`

	// Interactive environments are for a policy that runs commands and is then verified.
	Interactive bool `json:"interactive,omitempty"`
	// UserCode says that Sandbox.UserCode will be used. It is not part of the recipe's digest.
	UserCode bool `json:"-"`
	// Workspace, if set, is the only folder beside /tmp and /logs that the policy can write to.
	// It cannot change Locked paths, which may be relative to the workspace or else the workdir.
	Workspace string   `json:"workspace,omitempty"`
	Locked    []string `json:"locked,omitempty"`

	// BuildTimeout limits each step of the build, and BuildNetwork is what those steps may reach.
	// The same goes for the first start of the ENTRYPOINT and the Compose services.
	BuildTimeout time.Duration `json:"-"`
	BuildNetwork *Network      `json:"-"`
}

// Probe is a command that is tried every Interval, for at most Timeout in all.
type Probe struct {
	Command  string        `json:"command"`
	Interval time.Duration `json:"interval"`
	Timeout  time.Duration `json:"patience"`
}

// WithDefaults fills in the limits that are zero.
func (l Limits) WithDefaults() Limits {
	l.Memory = cmp.Or(l.Memory, 1<<30)
	l.Disk = cmp.Or(l.Disk, min(256<<20, l.Memory/2))
	l.CPUs, l.Processes = cmp.Or(l.CPUs, 1), cmp.Or(l.Processes, 512)
	return l
}

func (e Environment) withDefaults() Environment {
	e.Limits, e.BuildTimeout = e.Limits.WithDefaults(), cmp.Or(e.BuildTimeout, 10*time.Minute)
	return e
}

// runsEntrypoint reports whether the environment is a task's own container, and does not only lend its files to a grader.
func (e Environment) runsEntrypoint() bool {
	return e.Warm == "" && (e.Interactive || e.Dockerfile != "" || e.Named != "")
}

// restricted reports whether the policy may write less than root could.
func (e Environment) restricted() bool { return e.Workspace != "" || len(e.Locked) > 0 }

func (e Environment) policyCell() wire.Cell {
	cell := wire.Cell{Nested: true, Locked: e.Locked}
	if e.Interactive {
		cell.Pinned = []string{TestsDir, RewardDir}
	}
	if e.UserCode { // Removing one would take away the other cell's mount on it.
		cell.Anchored = systemDirs
	}
	if e.Agent != "" {
		cell.Private = []string{AgentHome}
	}
	if e.Workspace != "" {
		cell.Writable = []string{e.Workspace, "/tmp", "/logs"}
	}
	return cell
}

// digest identifies plain data by its JSON.
func digest(parts ...any) string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(parts) // Plain data always encodes.
	return "sha256:" + hex.EncodeToString(hash.Sum(nil))
}
