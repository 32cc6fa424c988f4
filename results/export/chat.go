package export

import (
	"cmp"
	_ "embed" // For tools.json.
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy"
)

// tools are those that a model is offered in an agent task.
//
//go:embed tools.json
var tools []byte

// Message is a message in the format of OpenAI's chat completions.
type Message struct {
	Role      string `json:"role"`
	Content   string `json:"content"`
	Reasoning string `json:"reasoning_content,omitempty"`
	Calls     []Call `json:"tool_calls,omitempty"`
	CallID    string `json:"tool_call_id,omitempty"`
	// Weight is 0 on the turns that a branch took over from its parent, and on those of a few-shot prompt.
	Weight *int `json:"weight,omitempty"`
}

// Call is a use of a tool.
type Call struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

func prompt(step *episodes.Step) (messages []Message, err error) {
	if err := json.Unmarshal([]byte(step.Prompt), &messages); err != nil {
		return nil, fmt.Errorf("the prompt of step %d is not a list of chat messages: %w", step.Step, err)
	}
	return messages, nil
}

// inherited reports whether a step is one that a branch took over from its parent.
func inherited(row *episodes.Row, step *episodes.Step) bool {
	return row.ParentStep != nil && step.Step <= *row.ParentStep
}

// fenced reports whether the episode's model wrote commands in its text, and was offered no tools.
func fenced(record *episodes.Record) bool {
	var settings struct{ Tools string }
	_ = json.Unmarshal([]byte(record.Episode.Settings), &settings) // Without settings, the default holds.
	return settings.Tools == "fenced" && slices.ContainsFunc(record.Steps, func(s episodes.Step) bool { return s.Prompt != "" })
}

// offered returns the tools of an episode in which any was called, or nil.
func offered(record *episodes.Record, opening []Message) json.RawMessage {
	if record.Episode.Agent != "" {
		return record.AgentTools()
	}
	called := slices.ContainsFunc(record.Steps, func(s episodes.Step) bool { return s.Tool != "" }) ||
		slices.ContainsFunc(opening, func(m Message) bool { return len(m.Calls) > 0 })
	if !called || fenced(record) {
		return nil
	}
	served := record.ServerTools()
	if served == nil {
		return tools
	}
	var all []any
	for _, tool := range policy.Definitions(slices.Concat(policy.ShellTools, served)) {
		all = append(all, map[string]any{"type": "function", "function": tool})
	}
	list, _ := json.Marshal(all) // The schemas have been parsed.
	return list
}

func callID(step *episodes.Step) string {
	return cmp.Or(step.ToolCallID, fmt.Sprintf("step%05d", step.Step))
}

// arguments returns a call's arguments as a JSON object, which every reader of a call expects.
func arguments(step *episodes.Step) json.RawMessage {
	if text := strings.TrimSpace(step.Arguments); strings.HasPrefix(text, "{") && json.Valid([]byte(text)) {
		return json.RawMessage(text)
	}
	wrapped, _ := json.Marshal(map[string]string{"malformed_arguments": step.Arguments})
	return wrapped
}

// observed is a step's result as a model would be told it.
func observed(step *episodes.Step) string {
	lines := []string{strings.TrimSuffix(step.Output, "\n")}
	if step.Output == "" {
		lines = nil
	}
	if step.TimedOut {
		return strings.Join(append(lines, "[timed out]"), "\n")
	}
	if code := step.ExitCode; code != nil && *code != 0 {
		return strings.Join(append(lines, fmt.Sprintf("[exit code %d]", *code)), "\n")
	}
	if strings.TrimSpace(step.Output) == "" {
		return "[no output]"
	}
	return step.Output
}

// conversation returns an episode's messages up to its policy's last one. Where a prompt was stored
// it is used as it is; otherwise the results of the turn before stand in for it.
func conversation(record *episodes.Record, opening []Message, reasoning bool) ([]Message, error) {
	var messages []Message
	unseen, native := opening, !fenced(record)
	for _, turn := range episodes.ByTurn(record.Steps) {
		first := &turn[0]
		if first.Prompt != "" {
			var err error
			if unseen, err = prompt(first); err != nil {
				return nil, err
			}
		}
		// A branch's first prompt is the whole conversation so far. Neither its replies nor a few-shot prompt's are trained on.
		for i := range unseen {
			if unseen[i].Role == "assistant" {
				messages, unseen[i].Weight = nil, new(0)
			}
		}
		said := Message{Role: "assistant", Content: first.Message}
		if reasoning {
			said.Reasoning = first.Reasoning
		}
		if inherited(&record.Episode, first) {
			said.Weight = new(0)
		}
		messages, unseen = append(messages, unseen...), nil
		for i := range turn {
			if step := &turn[i]; step.Tool != "" && native {
				call := Call{ID: callID(step), Type: "function"}
				call.Function.Name, call.Function.Arguments = step.Tool, string(arguments(step))
				said.Calls = append(said.Calls, call)
				unseen = append(unseen, Message{Role: "tool", CallID: call.ID, Content: observed(step)})
			}
		}
		messages = append(messages, said)
	}
	return messages, nil
}

// example is a line of the chat format.
type example struct {
	Messages []Message       `json:"messages"`
	Tools    json.RawMessage `json:"tools,omitempty"`
	Metadata *labels         `json:"metadata,omitempty"`
}

func (x *exporter) chat(record *episodes.Record) error {
	switch {
	case slices.ContainsFunc(record.Steps, func(s episodes.Step) bool { return s.Tool == policy.Solve }):
		return x.skip("ran the task's own solution, which is no tool that a model has")
	case !slices.ContainsFunc(record.Steps, func(s episodes.Step) bool { return s.Message != "" || s.Tool != "" }):
		return x.skip("said and did nothing")
	}
	var lines []any
	for _, stage := range record.Conversations() {
		opening, err := x.opening(&stage)
		if err != nil {
			return err
		}
		line := example{Tools: offered(&stage, opening)}
		if line.Messages, err = conversation(&stage, opening, x.Reasoning); err != nil {
			return err
		}
		if x.Metadata {
			line.Metadata = new(labelsOf(&record.Episode))
		}
		lines = append(lines, line)
	}
	return x.write(record, lines...)
}
