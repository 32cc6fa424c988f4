package episodes

import (
	"encoding/json"
	"slices"
)

// ByTurn divides steps by the turn that they belong to.
func ByTurn(steps []Step) (all [][]Step) {
	for start, end := 0, 1; end <= len(steps); end++ {
		if end == len(steps) || steps[end].Turn != steps[start].Turn {
			all, start = append(all, steps[start:end]), end
		}
	}
	return all
}

// Conversations returns a record for each conversation that the policy had, with only its steps, in the order in which they
// began. Each stage is one. An installed agent has one for each thread, and begins another whenever it rewrites a thread's past.
func (r *Record) Conversations() (parts []Record) {
	for _, stage := range r.ByStage() {
		if r.Episode.Agent == "" || len(stage.Steps) == 0 {
			parts = append(parts, stage)
			continue
		}
		open := map[string]int{}
		for _, turn := range ByTurn(stage.Steps) {
			thread := turn[0].Thread
			if _, isOpen := open[thread]; !isOpen || turn[0].restatesConversation() {
				open[thread], parts = len(parts), append(parts, Record{Episode: r.Episode, Events: r.Events})
			}
			parts[open[thread]].Steps = append(parts[open[thread]].Steps, turn...)
		}
	}
	return parts
}

// restatesConversation reports whether the step's prompt is a whole conversation, and does not only add to one.
func (s *Step) restatesConversation() bool {
	var messages []struct{ Role string }
	_ = json.Unmarshal([]byte(s.Prompt), &messages) // A step may have no prompt.
	has := func(role string) bool { return slices.Contains(messages, struct{ Role string }{role}) }
	return has("assistant") || has("user") && messages[0].Role == "system"
}

// AgentTools returns the tools that an installed agent offered its model in one of the Conversations, as
// a list in the form of the chat completions API, or nil.
func (r *Record) AgentTools() (tools json.RawMessage) {
	for _, e := range r.Events {
		if e.Kind == "lifecycle" && e.Target == AgentTools && e.Step != nil &&
			slices.ContainsFunc(r.Steps, func(s Step) bool { return s.Step == *e.Step }) && json.Valid([]byte(e.Detail)) {
			tools = json.RawMessage(e.Detail)
		}
	}
	return tools
}
