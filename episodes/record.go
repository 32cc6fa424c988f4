// Package episodes runs one attempt at one task, and defines the records that it leaves.
package episodes

import "time"

// Verdicts. An error is the harness's failure; every failure of the policy is a fail.
const (
	Pass  = "pass"
	Fail  = "fail"
	Error = "error"
)

// Record is all that one episode leaves: a row of episodes, and its rows of steps and events.
type Record struct {
	Episode Row     `json:"episode"`
	Steps   []Step  `json:"steps,omitempty"`
	Events  []Event `json:"events,omitempty"`
}

// Row is a row of the episodes table. The JSON names are the column names.
type Row struct {
	RunID     string `json:"run_id"`
	EpisodeID string `json:"episode_id"`
	Dataset   string `json:"dataset"`
	TaskID    string `json:"task_id"`
	// TaskDigest is the task's datasets.Task.Digest. Rows of format 1 have none.
	TaskDigest string `json:"task_digest"`
	// Format names the format that the task was read by. Rows from before format 3 have none.
	Format   string            `json:"format,omitempty"`
	Metadata map[string]string `json:"metadata"`
	Policy   string            `json:"policy"`
	// Agent is NAME@VERSION of the installed agent that the policy's model drove, if any.
	Agent         string `json:"agent,omitempty"`
	PolicyVersion string `json:"policy_version"`
	// Models lists the distinct names that the policy's server gave its model, over the episode's own turns.
	Models  []string `json:"models"`
	Variant string   `json:"variant"`
	// Settings is a JSON object.
	Settings string `json:"settings"`
	GroupID  string `json:"group_id"`
	Attempt  int    `json:"attempt"`
	Seed     int64  `json:"seed"`

	Verdict string `json:"verdict"`
	// Reward is nil if and only if Verdict is Error.
	Reward       *float64           `json:"reward"`
	Scores       map[string]float64 `json:"scores"`
	StopReason   string             `json:"stop_reason"`
	Error        string             `json:"error"`
	GraderOutput string             `json:"grader_output"`
	Grading      string             `json:"grading"`

	Backend         string `json:"backend"`
	Environment     string `json:"environment"`
	Snapshot        string `json:"snapshot"`
	ParentEpisodeID string `json:"parent_episode_id"`
	ParentStep      *int   `json:"parent_step"`

	Steps        int   `json:"steps"`
	InputTokens  int64 `json:"input_tokens"`
	OutputTokens int64 `json:"output_tokens"`
	// CachedTokens are among InputTokens, and ReasoningTokens among OutputTokens.
	CachedTokens    int64 `json:"cached_tokens"`
	ReasoningTokens int64 `json:"reasoning_tokens"`
	// Cost is in dollars. It is nil unless the run has a price.
	Cost      *float64  `json:"cost"`
	Retries   int       `json:"retries"`
	Resumed   bool      `json:"resumed"`
	Worker    string    `json:"worker"`
	StartedAt time.Time `json:"started_at"`
	RestoreMS float64   `json:"restore_ms"`
	ModelMS   float64   `json:"model_ms"`
	ExecMS    float64   `json:"exec_ms"`
	GradeMS   float64   `json:"grade_ms"`
}

// Step is a row of the steps table: one tool call, or a final reply. What belongs to a whole turn
// of the policy (its prompt, message and tokens) sits on the turn's first step.
type Step struct {
	EpisodeID string `json:"episode_id"`
	Step      int    `json:"step"`
	Turn      int    `json:"turn"`
	// Stage is the name of the task's stage, if it has any. Each stage is a conversation of its own.
	Stage string `json:"stage,omitempty"`
	// Agent is as in Row for a step that an installed agent carried out. Thread is empty for the agent's main
	// conversation, and names that of a sub-agent or a side request.
	Agent         string `json:"agent,omitempty"`
	Thread        string `json:"thread,omitempty"`
	PolicyVersion string `json:"policy_version"`
	// Model is the name that the policy's server gave, whatever PolicyVersion says.
	Model string `json:"model"`
	// Prompt is a JSON array of the chat messages that are new at this step.
	Prompt       string `json:"prompt"`
	Message      string `json:"message"`
	Reasoning    string `json:"reasoning"`
	FinishReason string `json:"finish_reason"`

	ToolCallID string `json:"tool_call_id"`
	// Tool is empty for a final reply.
	Tool        string `json:"tool"`
	Arguments   string `json:"arguments"`
	Output      string `json:"output"`
	ExitCode    *int   `json:"exit_code"`
	OutputBytes int64  `json:"output_bytes"`
	Truncated   bool   `json:"truncated"`
	TimedOut    bool   `json:"timed_out"`
	// Images are the data URLs of those that an MCP server's tool gave. Output has a line for each.
	Images []string `json:"images,omitempty"`

	InputTokens        int64     `json:"input_tokens"`
	OutputTokens       int64     `json:"output_tokens"`
	PromptTokenIDs     []int32   `json:"prompt_token_ids"`
	CompletionTokenIDs []int32   `json:"completion_token_ids"`
	Logprobs           []float64 `json:"logprobs"`

	Snapshot   string    `json:"snapshot"`
	StartedAt  time.Time `json:"started_at"`
	DurationMS float64   `json:"duration_ms"`
}

// Event is a row of the events table.
type Event struct {
	EpisodeID string `json:"episode_id"`
	// Step is nil for an event outside any step.
	Step     *int      `json:"step"`
	Time     time.Time `json:"time"`
	Source   string    `json:"source"`
	Kind     string    `json:"kind"`
	Target   string    `json:"target"`
	Decision string    `json:"decision"`
	Detail   string    `json:"detail"`
}
