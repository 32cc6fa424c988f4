package episodes

import (
	"context"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes/policy"
)

// Job is one episode to run.
type Job struct {
	// Row holds the columns that identify the episode, from RunID to Seed, and Worker.
	Row      Episode
	Task     *datasets.Task
	Policy   policy.Policy
	Settings Settings
	// Judge is the model that grades by a rubric; nil if the run has none.
	Judge Judge
	// Log, if set, keeps the episode's progress so that it can go on after a crash.
	Log Log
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

	// Env holds the host variables that tasks may name. Only the names are ever stored.
	Env map[string]string `json:"-"`
}
