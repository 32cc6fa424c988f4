package episodes

import (
	"context"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes/capacity"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/internal/redact"
)

// Job is one episode to run.
type Job struct {
	// Row holds the columns that identify the episode, from RunID to Seed, and Worker.
	Row      Row
	Task     *datasets.Task
	Policy   policy.Policy
	Settings Settings
	// Environment, if set, is the digest that the task's environment has in the rest of the run.
	// An episode that would start from another stops the run.
	Environment string
	// Parent, if set, is the recorded episode that this one branches from, or grades again.
	Parent *Parent
	// Grant, if set, is the episode's share of the host, which whoever admitted the job releases. The
	// episode pauses it while it waits for a model, a program or a person.
	Grant *capacity.Grant
	// Judge is the model that grades by a rubric; nil if the run has none.
	Judge Judge
	// Log, if set, keeps the episode's progress so that it can go on after a crash.
	Log Log
	// Approver decides on the actions that need approval. Without one they are denied.
	Approver Approver
	// Audit, if set, is told of all that happens, before it takes effect where that is possible.
	Audit *audit.Log
	// Redactor, if set, is applied to all text that the episode stores.
	Redactor *redact.Redactor
}

// Approver asks a person about one action, and waits for the decision.
type Approver func(ctx context.Context, episodeID string, step int, action string) (Decision, error)

// Decision is a person's answer about one action. The zero value denies it.
type Decision struct {
	// ID names the request that this answers, for the record.
	ID      string `json:"id,omitempty"`
	Allowed bool   `json:"allowed"`
	// By is who decided; empty if no one did.
	By     string `json:"by,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// Judge sends one prompt to a model and returns its reply.
type Judge func(ctx context.Context, prompt string) (string, error)

// Log is a durable, append-only list of one episode's entries.
type Log interface {
	Read(ctx context.Context) ([][]byte, error)
	// Append stores the entry with the given number, counting from 0. If that number is taken,
	// because another worker runs the same episode, the error is fs.ErrExist.
	Append(ctx context.Context, number int, entry []byte) error
}

// Settings are the choices that shape an episode. A zero value means the task's own, or the default.
type Settings struct {
	// Image replaces the task's base image.
	Image string `json:"image,omitempty"`
	// Timeout limits one test program or one step.
	Timeout time.Duration `json:"timeout,omitempty"`
	// VerifierTimeout replaces the limit that a task sets its verifier.
	VerifierTimeout time.Duration `json:"verifier_timeout,omitempty"`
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
	// Grader is Python source that defines grade(task, completion).
	Grader string `json:"grader,omitempty"`
	// Rubric has the Judge grade tasks that have no rubric of their own.
	Rubric string `json:"rubric,omitempty"`

	// Allow, AllowBuild and AllowVerifier are the egress rules of the three phases.
	Allow         []string `json:"allow,omitempty"`
	AllowBuild    []string `json:"allow_build,omitempty"`
	AllowVerifier []string `json:"allow_verifier,omitempty"`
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

	// Env holds the host variables that tasks may name. Only the names are ever stored.
	Env map[string]string `json:"-"`
}
