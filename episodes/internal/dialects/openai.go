package dialects

import (
	"cmp"
	"slices"

	"github.com/segmentio/encoding/json"

	"github.com/reprise/reprise/episodes/internal/models"
)

// openAI has what the chat completions and Responses APIs share.
type openAI struct{}

// Clients know an overflow by the code or by one of these two sentences.
const (
	overflowCode    = "context_length_exceeded"
	overflowMessage = "Your input exceeds the context window of this model. This model's maximum context length is less than the messages need."
)

func (openAI) overflow(*Question) Response { return badRequest(overflowCode, overflowMessage) }

func (openAI) refuse(message string) Response { return badRequest("", message) }

// openAISettings are the fields of a request that have the same name in both APIs.
type openAISettings struct {
	Model             string               `json:"model"`
	Stream            bool                 `json:"stream"`
	Temperature       *float64             `json:"temperature"`
	TopP              *float64             `json:"top_p"`
	ParallelToolCalls *bool                `json:"parallel_tool_calls"`
	ToolChoice        textOr[openAIChoice] `json:"tool_choice"`
}

// openAIChoice names a tool, or lists those that are allowed. Chat completions nest what Responses has flat.
type openAIChoice struct {
	Type      string         `json:"type"`
	Name      string         `json:"name"`
	Namespace string         `json:"namespace"`
	Mode      string         `json:"mode"`
	Tools     []openAIChoice `json:"tools"`

	Function     *openAIChoice `json:"function"`
	Custom       *openAIChoice `json:"custom"`
	AllowedTools *openAIChoice `json:"allowed_tools"`
}

func (c *openAIChoice) tool() agentTool {
	named := cmp.Or(c.Function, c.Custom, c)
	tool := agentTool{namespace: named.Namespace, name: cmp.Or(named.Name, c.Type)}
	if c.Type == "custom" {
		tool.kind = customTool
	}
	return tool
}

// applySettings must follow the reading of the tools.
func (q *Question) applySettings(settings *openAISettings) {
	q.model, q.stream = settings.Model, settings.Stream
	preferences := &q.Request.Preferences
	preferences.Temperature, preferences.TopP = settings.Temperature, settings.TopP
	preferences.SerialCalls = settings.ParallelToolCalls != nil && !*settings.ParallelToolCalls

	mode, choice := settings.ToolChoice.text, &settings.ToolChoice.value
	if choice.Type == "allowed_tools" {
		list, allowed := cmp.Or(choice.AllowedTools, choice), map[string]bool{}
		for _, entry := range list.Tools {
			allowed[q.tools.modelName(entry.tool())] = true
		}
		q.Request.Tools = slices.DeleteFunc(q.Request.Tools, func(tool models.Tool) bool { return !allowed[tool.Name] })
		mode = list.Mode
	} else if choice.Type != "" {
		mode, preferences.ToolName = "required", q.tools.modelName(choice.tool())
	}
	if mode == "none" || mode == "required" {
		preferences.ToolChoice = mode
	}
}

// replySchema returns the Schema for a type of response format.
func (q *Question) replySchema(kind string, schema json.RawMessage) json.RawMessage {
	if kind == "json_object" {
		return json.RawMessage(`{"type":"object"}`)
	}
	return q.cleanSchema(schema)
}

// openAIPart is a part of a message's content, in either API.
type openAIPart struct {
	Type     string `json:"type"`
	Text     string `json:"text"`
	Refusal  string `json:"refusal"`
	ImageURL textOr[struct {
		URL string `json:"url"`
	}] `json:"image_url"`
	FileID  string `json:"file_id"`
	FileURL string `json:"file_url"`
	File    struct {
		FileID string `json:"file_id"`
	} `json:"file"`
	// EncryptedContent is a message from one of Codex's agents to another. It is the argument of a call that
	// we passed on, so it is plain text.
	EncryptedContent string `json:"encrypted_content"`
}

func (q *Question) readParts(parts textOr[[]openAIPart]) *content {
	c := &content{}
	c.addText(parts.text)
	for i := range parts.value {
		switch part := &parts.value[i]; part.Type {
		case "text", "input_text", "output_text", "refusal", "encrypted_content":
			c.addText(cmp.Or(part.Text, part.Refusal, part.EncryptedContent))
		case "image_url", "input_image":
			q.addImage(c, cmp.Or(part.ImageURL.text, part.ImageURL.value.URL, part.FileID))
		case "thinking", "redacted_thinking", "reasoning", "reasoning_text":
		default:
			q.removePart(c, cmp.Or(part.Type, "part"), cmp.Or(part.FileURL, part.FileID, part.File.FileID))
		}
	}
	return c
}
