package episodes

import (
	"time"

	"github.com/reprise/reprise/episodes/agents"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring"
	"github.com/reprise/reprise/scoring/usercode"
)

// Settings are the choices that shape an episode. A zero value means the task's own, or the default.
type Settings struct {
	// Image replaces the task's base image.
	Image string `json:"image,omitempty"`
	// Agent, if set, is mounted in the sandbox, and carries out the turns of a policy that is a model.
	Agent *agents.Agent `json:"-"`
	// Toolsets add to the task's tools. One without a Source is BashToolset or PythonToolset.
	Toolsets []usercode.File `json:"toolsets,omitempty"`
	// User answers the policy's replies. Without a Source its Name is that of a model, which UserModel asks.
	User      usercode.File    `json:"user,omitzero"`
	UserModel policy.UserModel `json:"-"`
	// Price is what the policy's tokens cost.
	Price Price `json:"price,omitzero"`
	// Timeout limits one test program or one step.
	Timeout time.Duration `json:"timeout,omitempty"`
	// VerifierTimeout replaces the limit that a task sets its verifier.
	VerifierTimeout time.Duration `json:"verifier_timeout,omitempty"`
	// TimeoutMultiplier scales both, and the time limits of the task itself.
	TimeoutMultiplier scoring.Multiplier `json:"timeout_multiplier,omitempty"`
	// Memory and Disk are in bytes.
	Memory    int64 `json:"memory,omitempty"`
	Disk      int64 `json:"disk,omitempty"`
	CPUs      int   `json:"cpus,omitempty"`
	Processes int   `json:"processes,omitempty"`

	// The budgets of one episode. MaxTokens counts input and output together.
	MaxSteps       int           `json:"max_steps,omitempty"`
	MaxTokens      int64         `json:"max_total_tokens,omitempty"`
	MaxModelTime   time.Duration `json:"max_model_time,omitempty"`
	MaxSandboxTime time.Duration `json:"max_sandbox_time,omitempty"`

	// Grading is "isolated" or "official".
	Grading string `json:"grading,omitempty"`
	// Reward is "pass", or "fraction" for the share of tests that pass.
	Reward string `json:"reward,omitempty"`
	// Grader is Python source that defines grade(task, completion).
	Grader string `json:"grader,omitempty"`
	// Rubric has the Judge grade tasks that have no rubric of their own.
	Rubric string `json:"rubric,omitempty"`

	// Allow, AllowBuild and AllowVerifier are the egress rules of the three phases.
	Allow         []string `json:"allow,omitempty"`
	AllowBuild    []string `json:"allow_build,omitempty"`
	AllowVerifier []string `json:"allow_verifier,omitempty"`
	// Downloads is the folder or bucket of recorded downloads.
	Downloads string `json:"downloads,omitempty"`
	// Secrets are NAME@HOST: the proxy sends the host variable NAME to HOST, and the guest never has it.
	Secrets []string `json:"secrets,omitempty"`
	// EgressBytes and EgressRate, in bytes a second, limit each phase of each episode.
	EgressBytes int64 `json:"egress_bytes,omitempty"`
	EgressRate  int64 `json:"egress_rate,omitempty"`
	// Approve holds patterns of actions that need approval, beside the task's own.
	Approve []string `json:"approve,omitempty"`
	// FailOnViolation makes an episode with a violation fail, whatever its tests would say.
	FailOnViolation bool `json:"fail_on_violation,omitempty"`

	// Checkpoints is "steps" to keep the sandbox's state after each step, or "final" for the last.
	// The run stops when its checkpoints on one host have reached CheckpointBytes.
	Checkpoints     string `json:"checkpoints,omitempty"`
	CheckpointBytes int64  `json:"checkpoint_bytes,omitempty"`
	// ArtifactBytes caps the files that one episode leaves with the run. If it is negative, none are taken from sandboxes.
	ArtifactBytes int64 `json:"artifact_bytes,omitempty"`

	// Env holds the host variables that tasks may name. Only the names are ever stored.
	Env map[string]string `json:"-"`
}

// unbudgeted returns the settings that a task's own solution runs under: without those that only bound a policy, or keep its state.
func (s *Settings) unbudgeted() Settings {
	own := *s
	own.MaxSteps, own.MaxTokens, own.MaxModelTime, own.MaxSandboxTime = 0, 0, 0, 0
	own.Approve, own.Checkpoints, own.CheckpointBytes = nil, "", 0
	return own
}

// Limits returns the run's limits for a sandbox. A zero field is one that the run leaves open.
func (s *Settings) Limits() runner.Limits {
	return runner.Limits{Memory: s.Memory, Disk: s.Disk, CPUs: s.CPUs, Processes: s.Processes}
}
