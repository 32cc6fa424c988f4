package export

import (
	_ "embed" // For tools.json.
	"encoding/json"
	"slices"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy"
)

// tools are those that a model is offered in an agent task.
//
//go:embed tools.json
var tools []byte

// fenced reports whether the episode's model wrote commands in its text, and was offered no tools.
func fenced(record *episodes.Record) bool {
	var settings struct{ Tools string }
	_ = json.Unmarshal([]byte(record.Episode.Settings), &settings) // Without settings, the default holds.
	return settings.Tools == "fenced" && slices.ContainsFunc(record.Steps, func(s episodes.Step) bool { return s.Prompt != "" })
}

// offered returns the tools of an episode in which any was called, or nil.
func offered(record *episodes.Record, opening []episodes.ChatMessage) json.RawMessage {
	if record.Episode.Agent != "" {
		return record.AgentTools()
	}
	called := slices.ContainsFunc(record.Steps, func(s episodes.Step) bool { return s.Tool != "" }) ||
		slices.ContainsFunc(opening, func(m episodes.ChatMessage) bool { return len(m.Calls) > 0 })
	if !called || fenced(record) {
		return nil
	}
	if listed, ok := record.Tools(); ok {
		return episodes.ChatTools(listed)
	}
	return tools
}

// conversation returns an episode's messages up to its policy's last one. Where a prompt was stored
// it is used as it is; otherwise the results of the turn before stand in for it.
func conversation(record *episodes.Record, opening []episodes.ChatMessage, reasoning bool) ([]episodes.ChatMessage, error) {
	var messages []episodes.ChatMessage
	unseen, native := opening, !fenced(record)
	for _, turn := range episodes.ByTurn(record.Steps) {
		first := &turn[0]
		if first.Prompt != "" {
			var err error
			if unseen, err = first.PromptMessages(); err != nil {
				return nil, err
			}
		}
		// A branch's first prompt is the whole conversation so far. Neither its replies nor a few-shot prompt's are trained on.
		for i := range unseen {
			if unseen[i].Role == "assistant" {
				messages, unseen[i].Weight = nil, new(0)
			}
		}
		own := episodes.TurnMessages(turn)
		said := own[0]
		if !reasoning {
			said.Reasoning = ""
		}
		if record.Episode.Inherited(first) {
			said.Weight = new(0)
		}
		if !native && said.Calls != nil {
			said.Calls, own = nil, own[:1]
		}
		messages, unseen = append(append(messages, unseen...), said), own[1:]
	}
	return messages, nil
}

// example is a line of the chat format.
type example struct {
	Messages []episodes.ChatMessage `json:"messages"`
	Tools    json.RawMessage        `json:"tools,omitempty"`
	Metadata *labels                `json:"metadata,omitempty"`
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
