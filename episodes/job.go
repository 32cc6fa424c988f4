package episodes

import (
	"context"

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
	Settings Settings
	// Recipe, if set, replaces what Resolve makes of the Task and the Settings.
	Recipe *Recipe
	// Policy chooses the turns. It is nil where a client brings them.
	Policy policy.Policy
	// SandboxGroup, if set, lets the episode's sandboxes use the machines of earlier episodes with the
	// same value: see runner.Snapshot.RestoreIn.
	SandboxGroup string
	// Environment, if set, is the digest that the task's environment has in the rest of the run.
	// An episode that would start from another stops the run.
	Environment string
	// DownloadsID, if set, is the set that the rest of the run has at Settings.Downloads. Finding another stops the run.
	DownloadsID string
	// Parent, if set, is the recorded episode that this one branches from, or grades again.
	Parent *Parent
	// Grant, if set, is the episode's share of the host, which whoever admitted the job releases. The
	// episode pauses it while it waits for a model, a program or a person.
	Grant *capacity.Grant
	// Judge is the model that grades by a rubric; nil if the run has none.
	Judge Judge
	// Log, if set, keeps the episode's progress so that it can go on after a crash. A job has one
	// if its turns cost something or take a while.
	Log Log
	// Calibrations, if set, returns the Log whose first entry is one of the run's calibrations.
	Calibrations func(name string) Log
	// PutArtifact, if set, stores a file with the run. Without it the episode keeps none.
	PutArtifact func(ctx context.Context, digest string, content []byte) error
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

// recipe returns the job's Recipe, which is that of its task unless it brings its own.
func (j *Job) recipe() *Recipe {
	if j.Recipe != nil {
		return j.Recipe
	}
	return Resolve(j.Task, j.Settings)
}
