package dialects

import (
	"cmp"
	"fmt"

	"github.com/segmentio/encoding/json"

	"github.com/reprise/reprise/episodes/internal/models"
)

// chat is OpenAI's chat completions API.
type chat struct{ openAI }

type chatRequest struct {
	openAISettings
	Messages            []chatMessage    `json:"messages"`
	Tools               []chatTool       `json:"tools"`
	MaxTokens           int              `json:"max_tokens"`
	MaxCompletionTokens int              `json:"max_completion_tokens"`
	Stop                textOr[[]string] `json:"stop"`
	ReasoningEffort     string           `json:"reasoning_effort"`
	Verbosity           string           `json:"verbosity"`
	ResponseFormat      struct {
		Type       string `json:"type"`
		JSONSchema struct {
			Schema json.RawMessage `json:"schema"`
		} `json:"json_schema"`
	} `json:"response_format"`

	N                int             `json:"n"`
	Functions        json.RawMessage `json:"functions"`
	Audio            json.RawMessage `json:"audio"`
	WebSearchOptions json.RawMessage `json:"web_search_options"`
}

type chatMessage struct {
	Role       string               `json:"role"`
	Content    textOr[[]openAIPart] `json:"content"`
	Refusal    string               `json:"refusal"`
	ToolCallID string               `json:"tool_call_id"`
	ToolCalls  []struct {
		ID       string `json:"id"`
		Type     string `json:"type"`
		Function struct {
			Name      string                  `json:"name"`
			Arguments textOr[json.RawMessage] `json:"arguments"`
		} `json:"function"`
		Custom struct {
			Name  string `json:"name"`
			Input string `json:"input"`
		} `json:"custom"`
	} `json:"tool_calls"`
}

type chatTool struct {
	Type     string      `json:"type"`
	Function models.Tool `json:"function"`
	Custom   struct {
		Name        string `json:"name"`
		Description string `json:"description"`
		Format      struct {
			Grammar grammar `json:"grammar"`
		} `json:"format"`
	} `json:"custom"`
}

func (c chat) read(q *Question, body []byte) error {
	var in chatRequest
	if err := decode(body, &in); err != nil {
		return err
	}
	switch {
	case in.N > 1:
		return fmt.Errorf("n=%d is not supported: ask for one choice in each request", in.N)
	case isSet(in.Functions):
		return unsupported("the field", "functions")
	case isSet(in.Audio):
		return unsupported("the field", "audio")
	}
	if isSet(in.WebSearchOptions) {
		q.noteRemoved("tool", "web_search")
	}
	for i := range in.Tools {
		if err := c.readTool(q, &in.Tools[i]); err != nil {
			return err
		}
	}
	for i := range in.Messages {
		if err := c.readMessage(q, &in.Messages[i]); err != nil {
			return err
		}
	}
	q.Request.Preferences = models.Preferences{
		MaxTokens: max(0, cmp.Or(in.MaxCompletionTokens, in.MaxTokens)),
		Stop:      in.Stop.value, Effort: in.ReasoningEffort, Verbosity: in.Verbosity,
		Schema: q.replySchema(in.ResponseFormat.Type, in.ResponseFormat.JSONSchema.Schema),
	}
	if in.Stop.text != "" {
		q.Request.Preferences.Stop = []string{in.Stop.text}
	}
	q.applySettings(&in.openAISettings)
	return nil
}

func (chat) readTool(q *Question, tool *chatTool) error {
	switch {
	case tool.Type == "function" || tool.Type == "":
		return q.addTool(agentTool{name: tool.Function.Name}, tool.Function)
	case tool.Type == "custom":
		return q.addTool(agentTool{name: tool.Custom.Name, kind: customTool}, customDefinition(tool.Custom.Description, tool.Custom.Format.Grammar))
	case isProviderTool(tool.Type):
		q.noteRemoved("tool", tool.Type)
		return nil
	}
	return unsupported("the tool type", tool.Type)
}

func (chat) readMessage(q *Question, in *chatMessage) error {
	c := q.readParts(in.Content)
	if in.Role == "tool" {
		q.add(c.toolResult(in.ToolCallID))
		return nil
	}
	role, err := roleOf(in.Role)
	if err != nil {
		return err
	}
	c.addText(in.Refusal)
	message := c.message(role)
	if role == "assistant" {
		for _, call := range in.ToolCalls {
			tool, arguments := agentTool{name: call.Function.Name}, pastArguments(call.Function.Arguments)
			if call.Type == "custom" {
				tool, arguments = agentTool{name: call.Custom.Name, kind: customTool}, customArguments(call.Custom.Input)
			}
			message.Calls = append(message.Calls, models.Call{ID: call.ID, Name: q.tools.modelName(tool), Arguments: arguments})
		}
	}
	q.add(message)
	return nil
}
