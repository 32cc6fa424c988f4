package dialects

import (
	"cmp"
	"slices"
	"strings"

	"github.com/segmentio/encoding/json"

	"github.com/reprise/reprise/episodes/internal/models"
)

// anthropic is Anthropic's messages API.
type anthropic struct{}

type anthropicRequest struct {
	Model         string                   `json:"model"`
	Stream        bool                     `json:"stream"`
	System        textOr[[]anthropicBlock] `json:"system"`
	Messages      []anthropicMessage       `json:"messages"`
	Tools         []anthropicTool          `json:"tools"`
	MaxTokens     int                      `json:"max_tokens"`
	Temperature   *float64                 `json:"temperature"`
	TopP          *float64                 `json:"top_p"`
	StopSequences []string                 `json:"stop_sequences"`
	OutputConfig  anthropicOutputConfig    `json:"output_config"`
	OutputFormat  anthropicFormat          `json:"output_format"`
	ToolChoice    struct {
		Type                   string `json:"type"`
		Name                   string `json:"name"`
		DisableParallelToolUse bool   `json:"disable_parallel_tool_use"`
	} `json:"tool_choice"`
	Thinking *struct {
		Type         string `json:"type"`
		BudgetTokens int    `json:"budget_tokens,omitempty"`
		Display      string `json:"display,omitempty"`
	} `json:"thinking"`

	MCPServers []struct {
		Name string `json:"name"`
	} `json:"mcp_servers"`
	Container  json.RawMessage `json:"container"`
	Compaction json.RawMessage `json:"compaction"`
}

type anthropicOutputConfig struct {
	Effort string          `json:"effort"`
	Format anthropicFormat `json:"format"`
}

type anthropicFormat struct {
	Schema json.RawMessage `json:"schema"`
}

type anthropicMessage struct {
	Role         string                   `json:"role"`
	Content      textOr[[]anthropicBlock] `json:"content"`
	OutputConfig anthropicOutputConfig    `json:"output_config"`
}

// anthropicBlock has the fields of every type of block that is read.
type anthropicBlock struct {
	Type      string          `json:"type"`
	Text      string          `json:"text"`
	Title     string          `json:"title"`
	ID        string          `json:"id"`
	Name      string          `json:"name"`
	Input     json.RawMessage `json:"input"`
	ToolUseID string          `json:"tool_use_id"`
	ToolName  string          `json:"tool_name"`
	// Content is decoded only for the types of block in which it is text or a list of blocks.
	Content json.RawMessage `json:"content"`
	Source  textOr[struct {
		Type      string `json:"type"`
		MediaType string `json:"media_type"`
		Data      string `json:"data"`
		URL       string `json:"url"`
		FileID    string `json:"file_id"`
	}] `json:"source"`
	Tool struct {
		Name       string         `json:"name"`
		Definition *anthropicTool `json:"definition"`
	} `json:"tool"`
}

type anthropicTool struct {
	Type        string          `json:"type"`
	Name        string          `json:"name"`
	Description string          `json:"description"`
	InputSchema json.RawMessage `json:"input_schema"`
}

func (a anthropic) read(q *Question, body []byte) error {
	var in anthropicRequest
	if err := decode(body, &in); err != nil {
		return err
	}
	switch {
	case isSet(in.Container):
		return needsState("container")
	case isSet(in.Compaction):
		return needsState("compaction")
	}
	q.model, q.stream = in.Model, in.Stream
	for _, server := range in.MCPServers {
		q.noteRemoved("MCP server", server.Name)
	}
	for i := range in.Tools {
		if err := a.readTool(q, &in.Tools[i]); err != nil {
			return err
		}
	}
	a.readPreferences(q, &in)
	// Claude Code's first block is for Anthropic's billing. It is no part of the prompt, and varies between requests.
	in.System.value = slices.DeleteFunc(in.System.value, func(block anthropicBlock) bool {
		return strings.HasPrefix(block.Text, "x-anthropic-billing-header:")
	})
	if err := a.readMessage(q, &anthropicMessage{Role: "system", Content: in.System}); err != nil {
		return err
	}
	for i := range in.Messages {
		if err := a.readMessage(q, &in.Messages[i]); err != nil {
			return err
		}
	}
	return nil
}

func (anthropic) readPreferences(q *Question, in *anthropicRequest) {
	preferences := models.Preferences{
		MaxTokens: max(0, in.MaxTokens), Temperature: in.Temperature, TopP: in.TopP, Stop: in.StopSequences,
		SerialCalls: in.ToolChoice.DisableParallelToolUse, Effort: in.OutputConfig.Effort,
		Schema: q.cleanSchema(in.OutputConfig.Format.Schema),
	}
	if preferences.Schema == nil {
		preferences.Schema = q.cleanSchema(in.OutputFormat.Schema)
	}
	if in.Thinking != nil {
		preferences.Thinking = marshal(in.Thinking)
	}
	switch in.ToolChoice.Type {
	case "none":
		preferences.ToolChoice = "none"
	case "any":
		preferences.ToolChoice = "required"
	case "tool":
		preferences.ToolChoice, preferences.ToolName = "required", q.tools.modelName(agentTool{name: in.ToolChoice.Name})
	}
	q.Request.Preferences = preferences
}

// readTool offers a deferred tool at once, like any other, since only Anthropic could load it later.
func (anthropic) readTool(q *Question, tool *anthropicTool) error {
	switch {
	case tool.Type == "" || tool.Type == "custom":
		return q.addTool(agentTool{name: tool.Name}, models.Tool{Description: tool.Description, Parameters: tool.InputSchema})
	case isProviderTool(tool.Type):
		q.noteRemoved("tool", cmp.Or(tool.Name, tool.Type))
		return nil
	}
	return unsupported("the tool type", tool.Type)
}

// readMessage adds a message for each tool result, and then one for the remaining blocks.
func (a anthropic) readMessage(q *Question, in *anthropicMessage) error {
	role, err := roleOf(in.Role)
	if err != nil {
		return err
	}
	q.Request.Preferences.Effort = cmp.Or(in.OutputConfig.Effort, q.Request.Preferences.Effort)
	var c content
	var calls []models.Call
	hasResults := false
	c.addText(in.Content.text)
	for i := range in.Content.value {
		switch block := &in.Content.value[i]; {
		case block.Type == "tool_use" && role == "assistant":
			calls = append(calls, models.Call{ID: block.ID, Name: q.tools.modelName(agentTool{name: block.Name}), Arguments: string(block.Input)})
		case block.Type == "tool_result":
			var result content
			err = a.readInnerBlocks(q, &result, block.Content)
			q.add(result.toolResult(block.ToolUseID))
			hasResults = true
		default:
			err = a.readBlock(q, &c, block)
		}
		if err != nil {
			return err
		}
	}
	if c.isEmpty() && (hasResults || role == "system") {
		return nil
	}
	message := c.message(role)
	message.Calls = calls
	q.add(message)
	return nil
}

func (a anthropic) readInnerBlocks(q *Question, c *content, field json.RawMessage) error {
	if !isSet(field) {
		return nil
	}
	var inner textOr[[]anthropicBlock]
	if err := inner.UnmarshalJSON(field); err != nil {
		return invalidBody(err)
	}
	c.addText(inner.text)
	for i := range inner.value {
		if err := a.readBlock(q, c, &inner.value[i]); err != nil {
			return err
		}
	}
	return nil
}

func (a anthropic) readBlock(q *Question, c *content, block *anthropicBlock) error {
	source := &block.Source.value
	switch kind := block.Type; {
	case kind == "text":
		c.addText(block.Text)
	case kind == "thinking" || kind == "redacted_thinking":
	case kind == "image" && source.Type == "base64":
		q.addImage(c, "data:"+source.MediaType+";base64,"+source.Data)
	case kind == "document" && source.Type == "text":
		c.addText(block.Title)
		c.addText(source.Data)
	case kind == "search_result":
		c.addText(block.Title)
		return a.readInnerBlocks(q, c, block.Content)
	case kind == "tool_reference":
		c.addText("Tool found: " + q.tools.modelName(agentTool{name: block.ToolName}))
	case kind == "tool_addition":
		if block.Tool.Definition != nil {
			return a.readTool(q, block.Tool.Definition)
		}
	case kind == "tool_removal":
		// The definition stays, as a later block may bring the tool back by its name alone.
		c.addText("Tool no longer available: " + q.tools.modelName(agentTool{name: block.Tool.Name}))
	case kind == "compaction":
		return needsState("the block type compaction")
	default:
		q.removePart(c, cmp.Or(kind, "block"), cmp.Or(source.URL, source.FileID, source.MediaType))
	}
	return nil
}
