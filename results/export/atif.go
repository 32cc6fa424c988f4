package export

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/reprise/reprise/episodes"
)

// trajectory is a document of the Agent Trajectory Interchange Format.
type trajectory struct {
	Schema  string `json:"schema_version"`
	Session string `json:"session_id"`
	ID      string `json:"trajectory_id"`
	Agent   struct {
		Name    string          `json:"name"`
		Version string          `json:"version"`
		Model   string          `json:"model_name,omitempty"`
		Tools   json.RawMessage `json:"tool_definitions,omitempty"`
	} `json:"agent"`
	Steps  []atifStep `json:"steps"`
	Totals struct {
		Input  int64 `json:"total_prompt_tokens"`
		Output int64 `json:"total_completion_tokens"`
		Steps  int   `json:"total_steps"`
	} `json:"final_metrics"`
	Extra struct {
		episodes.Row
		Events []episodes.Event `json:"events,omitempty"`
	} `json:"extra"`
}

// atifStep is a prompt, or a whole turn of the policy.
type atifStep struct {
	ID          int        `json:"step_id"`
	Time        time.Time  `json:"timestamp,omitzero"`
	Source      string     `json:"source"`
	Model       string     `json:"model_name,omitempty"`
	Message     string     `json:"message"`
	Reasoning   string     `json:"reasoning_content,omitempty"`
	Calls       []atifCall `json:"tool_calls,omitempty"`
	Observation struct {
		Results []atifResult `json:"results"`
	} `json:"observation,omitzero"`
	Metrics atifMetrics `json:"metrics,omitzero"`
	Copied  bool        `json:"is_copied_context,omitempty"`
}

type atifCall struct {
	ID        string          `json:"tool_call_id"`
	Name      string          `json:"function_name"`
	Arguments json.RawMessage `json:"arguments"`
}

type atifResult struct {
	CallID  string         `json:"source_call_id,omitempty"`
	Content string         `json:"content"`
	Extra   map[string]any `json:"extra,omitempty"`
}

type atifMetrics struct {
	Input      int64     `json:"prompt_tokens"`
	Output     int64     `json:"completion_tokens"`
	Prompt     []int32   `json:"prompt_token_ids,omitempty"`
	Completion []int32   `json:"completion_token_ids,omitempty"`
	Logprobs   []float64 `json:"logprobs,omitempty"`
}

func (x *exporter) atif(record *episodes.Record) error {
	row := &record.Episode
	t := trajectory{Schema: "ATIF-v1.8", Session: row.RunID, ID: row.EpisodeID}
	t.Agent.Name, t.Agent.Version, t.Agent.Model = row.Policy, cmp.Or(row.PolicyVersion, "unknown"), row.PolicyVersion
	for _, stage := range record.ByStage() {
		opening, err := x.opening(&stage)
		if err != nil {
			return err
		}
		t.Agent.Tools, t.Steps = offered(record, opening), append(t.Steps, openingSteps(opening, row.ParentStep != nil)...)
		for _, turn := range turns(stage.Steps) {
			step := turnStep(turn)
			step.Copied = inherited(row, &turn[0])
			t.Steps = append(t.Steps, step)
		}
	}
	for i := range t.Steps {
		t.Steps[i].ID = i + 1
	}
	t.Totals.Input, t.Totals.Output, t.Totals.Steps = row.InputTokens, row.OutputTokens, len(t.Steps)
	t.Extra.Row, t.Extra.Events = *row, record.Events
	return x.write(record, t)
}

// openingSteps converts the first prompt which, in a branch, also holds the parent's turns. Those, and
// the replies in a few-shot prompt, are marked as copied.
func openingSteps(messages []Message, branch bool) (steps []atifStep) {
	copied := branch && slices.ContainsFunc(messages, func(m Message) bool { return m.Role == "assistant" })
	for _, m := range messages {
		if m.Role == "tool" && len(steps) > 0 {
			results := &steps[len(steps)-1].Observation.Results
			*results = append(*results, atifResult{CallID: m.CallID, Content: m.Content})
			continue
		}
		step := atifStep{Source: m.Role, Message: m.Content, Copied: copied}
		if m.Role == "assistant" {
			step.Source, step.Copied = "agent", true
		}
		for _, call := range m.Calls {
			step.Calls = append(step.Calls, atifCall{call.ID, call.Function.Name, json.RawMessage(call.Function.Arguments)})
		}
		steps = append(steps, step)
	}
	return steps
}

func turnStep(turn []episodes.Step) atifStep {
	first := &turn[0]
	step := atifStep{
		Time: first.StartedAt, Source: "agent", Model: first.PolicyVersion, Message: first.Message, Reasoning: first.Reasoning,
		Metrics: atifMetrics{first.InputTokens, first.OutputTokens, first.PromptTokenIDs, first.CompletionTokenIDs, first.Logprobs},
	}
	for i := range turn {
		if s := &turn[i]; s.Tool != "" {
			step.Calls = append(step.Calls, atifCall{callID(s), s.Tool, arguments(s)})
			step.Observation.Results = append(step.Observation.Results, atifResult{callID(s), s.Output, map[string]any{
				"step": s.Step, "exit_code": s.ExitCode, "timed_out": s.TimedOut, "truncated": s.Truncated, "duration_ms": s.DurationMS,
			}})
		}
	}
	return step
}
