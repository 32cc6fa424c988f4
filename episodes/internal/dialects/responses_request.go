package dialects

import (
	"cmp"
	"strings"

	"github.com/segmentio/encoding/json"

	"github.com/reprise/reprise/episodes/internal/models"
)

// responses is OpenAI's Responses API.
type responses struct{ openAI }

type responsesRequest struct {
	openAISettings
	responsesConfiguration
	Instructions    string                  `json:"instructions"`
	Input           textOr[[]responsesItem] `json:"input"`
	Tools           []responsesTool         `json:"tools"`
	MaxOutputTokens int                     `json:"max_output_tokens"`

	PreviousResponseID string          `json:"previous_response_id"`
	Conversation       json.RawMessage `json:"conversation"`
	Prompt             json.RawMessage `json:"prompt"`
	Background         bool            `json:"background"`
}

// responsesConfiguration has the settings that an item of the input may change.
type responsesConfiguration struct {
	Reasoning struct {
		Effort string `json:"effort"`
	} `json:"reasoning"`
	Text textOr[struct {
		Verbosity string `json:"verbosity"`
		Format    struct {
			Type   string          `json:"type"`
			Schema json.RawMessage `json:"schema"`
		} `json:"format"`
	}] `json:"text"`
}

// responsesItem has the fields of every type of item that is read.
type responsesItem struct {
	responsesConfiguration
	Type      string                  `json:"type"`
	Role      string                  `json:"role"`
	Content   textOr[[]openAIPart]    `json:"content"`
	CallID    string                  `json:"call_id"`
	Namespace string                  `json:"namespace"`
	Name      string                  `json:"name"`
	Arguments textOr[json.RawMessage] `json:"arguments"`
	Input     string                  `json:"input"`
	Output    textOr[[]openAIPart]    `json:"output"`
	Execution string                  `json:"execution"`
	Tools     []responsesTool         `json:"tools"`
}

type responsesTool struct {
	Type        string          `json:"type"`
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters"`
	Format      grammar         `json:"format"`
	Execution   string          `json:"execution"`
	Tools       []responsesTool `json:"tools"`
	Environment struct {
		Type string `json:"type"`
	} `json:"environment"`
}

var toolSearch = agentTool{name: "tool_search", kind: searchTool}

func (r responses) read(q *Question, body []byte) error {
	var in responsesRequest
	if err := decode(body, &in); err != nil {
		return err
	}
	switch {
	case in.PreviousResponseID != "":
		return needsState("previous_response_id")
	case isSet(in.Conversation):
		return needsState("conversation")
	case isSet(in.Prompt):
		return needsState("prompt")
	case in.Background:
		return needsState("background")
	}
	if _, err := r.readTools(q, "", in.Tools); err != nil {
		return err
	}
	format := in.Text.value.Format
	q.Request.Preferences = models.Preferences{MaxTokens: max(0, in.MaxOutputTokens), Schema: q.replySchema(format.Type, format.Schema)}
	r.configure(q, &in.responsesConfiguration)
	if in.Instructions != "" {
		q.add(models.Message{Role: "system", Content: in.Instructions})
	}
	if in.Input.text != "" {
		q.add(models.Message{Role: "user", Content: in.Input.text})
	}
	var turn assistantTurn
	for i := range in.Input.value {
		if err := r.readItem(q, &turn, &in.Input.value[i]); err != nil {
			return err
		}
	}
	turn.end(q)
	q.applySettings(&in.openAISettings)
	return nil
}

func (responses) configure(q *Question, in *responsesConfiguration) {
	preferences := &q.Request.Preferences
	preferences.Effort = cmp.Or(in.Reasoning.Effort, preferences.Effort)
	preferences.Verbosity = cmp.Or(in.Text.value.Verbosity, preferences.Verbosity)
}

// readTools adds tools, and returns the names that the model has for them.
func (r responses) readTools(q *Question, namespace string, tools []responsesTool) (names []string, err error) {
	for _, in := range tools {
		tool := agentTool{namespace: namespace, name: in.Name}
		definition := models.Tool{Description: in.Description, Parameters: in.Parameters}
		switch {
		case in.Type == "namespace":
			// A function has nowhere else for what is said of its namespace. Once is enough.
			if len(in.Tools) > 0 && in.Description != "" {
				in.Tools[0].Description = in.Description + "\n\n" + in.Tools[0].Description
			}
			inner, err := r.readTools(q, in.Name, in.Tools)
			if err != nil {
				return nil, err
			}
			names = append(names, inner...)
			continue
		case in.Type == "function":
		case in.Type == "custom":
			tool.kind, definition = customTool, customDefinition(in.Description, in.Format)
		case in.Type == "tool_search" && in.Execution == "client":
			tool = toolSearch
		case in.Type == "tool_search" || isProviderTool(in.Type) || in.Type == "shell" && strings.HasPrefix(in.Environment.Type, "container"):
			q.noteRemoved("tool", in.Type)
			continue
		default:
			return nil, unsupported("the tool type", in.Type)
		}
		if err := q.addTool(tool, definition); err != nil {
			return nil, err
		}
		names = append(names, q.tools.modelName(tool))
	}
	return names, nil
}

// assistantTurn gathers the consecutive items of one reply.
type assistantTurn struct {
	content
	calls   []models.Call
	started bool
}

func (t *assistantTurn) addCall(q *Question, id string, tool agentTool, arguments string) {
	t.calls, t.started = append(t.calls, models.Call{ID: id, Name: q.tools.modelName(tool), Arguments: arguments}), true
}

// end adds the turn's message, if there is one, and makes way for the next.
func (t *assistantTurn) end(q *Question) {
	if t.started {
		q.add(models.Message{Role: "assistant", Content: t.text(), Calls: t.calls})
	}
	*t = assistantTurn{}
}

func (r responses) readItem(q *Question, turn *assistantTurn, item *responsesItem) error {
	switch kind := item.Type; {
	case kind == "message" || kind == "":
		return r.readMessage(q, turn, item)
	case kind == "agent_message": // One of Codex's agents writes to another.
		turn.end(q)
		q.add(q.readParts(item.Content).message("user"))
	case kind == "function_call":
		turn.addCall(q, item.CallID, agentTool{item.Namespace, item.Name, functionTool}, pastArguments(item.Arguments))
	case kind == "custom_tool_call":
		turn.addCall(q, item.CallID, agentTool{item.Namespace, item.Name, customTool}, customArguments(item.Input))
	case kind == "tool_search_call" && item.Execution != "server":
		turn.addCall(q, item.CallID, toolSearch, pastArguments(item.Arguments))
	case kind == "function_call_output" || kind == "custom_tool_call_output":
		turn.end(q)
		q.add(q.readParts(item.Output).toolResult(item.CallID))
	case kind == "tool_search_output" || kind == "additional_tools":
		names, err := r.readTools(q, "", item.Tools)
		if kind == "tool_search_output" && item.Execution != "server" {
			turn.end(q)
			q.add(models.Message{Role: "tool", CallID: item.CallID, Content: "Tools found: " + cmp.Or(strings.Join(names, ", "), "none")})
		}
		return err
	case kind == "configuration_update":
		r.configure(q, &item.responsesConfiguration)
	case kind == "reasoning":
	case kind == "tool_search_call" || isProviderTool(kind):
		turn.started = true
		q.removePart(&turn.content, kind, "")
	case kind == "item_reference" || strings.Contains(kind, "compaction"):
		return needsState("the item type " + brief(kind))
	default:
		return unsupported("the item type", kind)
	}
	return nil
}

func (responses) readMessage(q *Question, turn *assistantTurn, item *responsesItem) error {
	role, err := roleOf(item.Role)
	if err != nil {
		return err
	}
	c := q.readParts(item.Content)
	if role == "assistant" {
		turn.started = true
		turn.addText(c.text())
		return nil
	}
	turn.end(q)
	q.add(c.message(role))
	return nil
}
