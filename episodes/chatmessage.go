package episodes

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets"
)

// ChatMessage is a message in the format of OpenAI's chat completions.
type ChatMessage struct {
	Role      string     `json:"role"`
	Content   string     `json:"content"`
	Reasoning string     `json:"reasoning_content,omitempty"`
	Calls     []ChatCall `json:"tool_calls,omitempty"`
	CallID    string     `json:"tool_call_id,omitempty"`
	// Weight is 0 on the turns that a branch took over from its parent, and on those of a few-shot prompt.
	Weight *int `json:"weight,omitempty"`
}

// ChatCall is a use of a tool.
type ChatCall struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

// TaskMessages returns the messages that a task begins with.
func TaskMessages(task *datasets.Task) (messages []ChatMessage) {
	for _, m := range task.Conversation() {
		messages = append(messages, ChatMessage{Role: m.Role, Content: m.Content})
	}
	return messages
}

// Opening returns the messages that the episode began with: those that its model was sent in the main thread, or
// else what taskPrompt gives for its first stage.
func (r *Record) Opening(taskPrompt func(stage string) ([]ChatMessage, error)) ([]ChatMessage, error) {
	if len(r.Steps) == 0 {
		return taskPrompt("")
	}
	main := slices.IndexFunc(r.Steps, func(s Step) bool { return s.Thread == "" })
	if first := &r.Steps[max(main, 0)]; first.Prompt != "" {
		return first.PromptMessages()
	}
	return taskPrompt(r.Steps[0].Stage)
}

// PromptMessages parses the step's Prompt.
func (s *Step) PromptMessages() (messages []ChatMessage, err error) {
	if err := json.Unmarshal([]byte(s.Prompt), &messages); err != nil {
		return nil, fmt.Errorf("the prompt of step %d is not a list of chat messages: %w", s.Step, err)
	}
	return messages, nil
}

// CallID returns the id of the step's call, which is made up if the policy gave none.
func (s *Step) CallID() string {
	return cmp.Or(s.ToolCallID, fmt.Sprintf("step%05d", s.Step))
}

// ArgumentsObject returns the call's arguments as a JSON object, which every reader of a call expects.
func (s *Step) ArgumentsObject() json.RawMessage { return argumentsObject(s.Arguments) }

func argumentsObject(arguments string) json.RawMessage {
	if text := strings.TrimSpace(arguments); strings.HasPrefix(text, "{") && json.Valid([]byte(text)) {
		return json.RawMessage(text)
	}
	wrapped, _ := json.Marshal(map[string]string{"malformed_arguments": arguments})
	return wrapped
}

// Inherited reports whether a step is one that a branch took over from its parent.
func (r *Row) Inherited(step *Step) bool {
	return r.ParentStep != nil && step.Step <= *r.ParentStep
}
