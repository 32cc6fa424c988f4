package episodes

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// ATIF is a document of the Agent Trajectory Interchange Format.
type ATIF struct {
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
		Input  int64    `json:"total_prompt_tokens"`
		Output int64    `json:"total_completion_tokens"`
		Cached int64    `json:"total_cached_tokens,omitempty"`
		Cost   *float64 `json:"total_cost_usd,omitempty"`
		Steps  int      `json:"total_steps"`
	} `json:"final_metrics"`
	Extra  *atifExtra `json:"extra,omitempty"`
	Others []*ATIF    `json:"subagent_trajectories,omitempty"`
}

type atifExtra struct {
	Row
	Events []Event `json:"events,omitempty"`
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

// ATIF converts the record. Each of an installed agent's other threads becomes a trajectory inside the main one's.
//
// A record does not always hold its prompt or its tools. taskPrompt gives the former for a stage, and tools gives the
// latter, in the form of the chat completions API, unless an installed agent chose them.
func (r *Record) ATIF(taskPrompt func(stage string) ([]ChatMessage, error), tools func(opening []ChatMessage) json.RawMessage) (*ATIF, error) {
	row := &r.Episode
	t := newATIF(row, row.EpisodeID)
	for _, part := range r.Conversations() {
		into := t
		if len(part.Steps) > 0 && part.Steps[0].Thread != "" {
			into = newATIF(row, fmt.Sprintf("%s/%s/%d", row.EpisodeID, part.Steps[0].Thread, part.Steps[0].Step))
			t.Others = append(t.Others, into)
		}
		opening, err := part.Opening(taskPrompt)
		if err == nil {
			err = into.add(&part, opening)
		}
		if err != nil {
			return nil, err
		}
		if row.Agent == "" {
			t.Agent.Tools = tools(opening)
		}
	}
	t.Totals.Input, t.Totals.Output, t.Totals.Cached, t.Totals.Cost = row.InputTokens, row.OutputTokens, row.CachedTokens, row.Cost
	t.Extra = &atifExtra{*row, r.Events}
	return t, nil
}

func newATIF(row *Row, id string) *ATIF {
	t := &ATIF{Schema: "ATIF-v1.8", Session: row.RunID, ID: id}
	t.Agent.Name, t.Agent.Version, t.Agent.Model = row.Policy, cmp.Or(row.PolicyVersion, "unknown"), row.PolicyVersion
	if row.Agent != "" {
		t.Agent.Name, t.Agent.Version, _ = strings.Cut(row.Agent, "@")
	}
	return t
}

// add appends one of a record's Conversations.
func (t *ATIF) add(part *Record, opening []ChatMessage) error {
	row := &part.Episode
	steps := atifOpening(opening, row.ParentStep != nil)
	for i, turn := range ByTurn(part.Steps) {
		if row.Agent != "" && i > 0 && turn[0].Prompt != "" { // An agent has more to say than the tools' results.
			said, err := turn[0].PromptMessages()
			if err != nil {
				return err
			}
			steps = append(steps, atifOpening(slices.DeleteFunc(said, func(m ChatMessage) bool { return m.Role == "tool" }), false)...)
		}
		step := atifTurn(turn)
		step.Copied = row.Inherited(&turn[0])
		steps = append(steps, step)
		if said := turn[0].UserMessage(); said != "" {
			steps = append(steps, atifStep{Source: "user", Message: said, Copied: step.Copied})
		}
		t.Totals.Input, t.Totals.Output = t.Totals.Input+step.Metrics.Input, t.Totals.Output+step.Metrics.Output
	}
	for _, step := range steps {
		step.ID = len(t.Steps) + 1
		t.Steps = append(t.Steps, step)
	}
	t.Agent.Tools, t.Totals.Steps = part.AgentTools(), len(t.Steps)
	return nil
}

// atifOpening converts the first prompt which, in a branch, also holds the parent's turns. Those, and
// the replies in a few-shot prompt, are marked as copied.
func atifOpening(messages []ChatMessage, branch bool) (steps []atifStep) {
	copied := branch && slices.ContainsFunc(messages, func(m ChatMessage) bool { return m.Role == "assistant" })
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
			step.Calls = append(step.Calls, atifCall{call.ID, call.Function.Name, argumentsObject(call.Function.Arguments)})
		}
		steps = append(steps, step)
	}
	return steps
}

func atifTurn(turn []Step) atifStep {
	first := &turn[0]
	step := atifStep{
		Time: first.StartedAt, Source: "agent", Model: first.PolicyVersion, Message: first.Message, Reasoning: first.Reasoning,
		Metrics: atifMetrics{first.InputTokens, first.OutputTokens, first.PromptTokenIDs, first.CompletionTokenIDs, first.Logprobs},
	}
	for i := range turn {
		if s := &turn[i]; s.Tool != "" {
			step.Calls = append(step.Calls, atifCall{s.CallID(), s.Tool, s.ArgumentsObject()})
			step.Observation.Results = append(step.Observation.Results, atifResult{s.CallID(), s.Output, map[string]any{
				"step": s.Step, "exit_code": s.ExitCode, "timed_out": s.TimedOut, "truncated": s.Truncated, "duration_ms": s.DurationMS,
			}})
		}
	}
	return step
}
