package dialects

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise/reprise/episodes/internal/models"
)

// toolKind says in which form the agent wants the calls of a tool.
type toolKind int

const (
	functionTool toolKind = iota
	customTool            // It takes free text.
	searchTool            // It is the Responses API's tool_search, which the agent runs.
)

// agentTool is a tool as the agent knows it.
type agentTool struct {
	namespace, name string
	kind            toolKind
}

// toolNames maps the agent's tools to the function names that the model sees, and back.
type toolNames struct {
	toModel map[agentTool]string
	toAgent map[string]agentTool
}

const maxNameLength = 64

// flatName returns the tool's name with its namespace, which may not be a valid one.
func (t agentTool) flatName() string {
	if t.namespace == "" || t.namespace == "functions" { // The second is OpenAI's name for the first.
		return t.name
	}
	return strings.TrimSuffix(t.namespace, "__") + "__" + t.name
}

// assign gives a tool a valid name of its own. The name depends only on the tools that came before, so
// one that is added later in the conversation renames none.
func (n *toolNames) assign(tool agentTool) string {
	if name, assigned := n.toModel[tool]; assigned {
		return name
	}
	if n.toModel == nil {
		n.toModel, n.toAgent = map[agentTool]string{}, map[string]agentTool{}
	}
	base := strings.Map(func(r rune) rune {
		if r == '-' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' {
			return r
		}
		return '_'
	}, tool.flatName())
	name := base
	for attempt := 0; len(name) > maxNameLength || n.isTaken(name); attempt++ {
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %d %d", tool.namespace, tool.name, tool.kind, attempt))
		suffix := fmt.Sprintf("_%x", sum[:4])
		name = base[:min(len(base), maxNameLength-len(suffix))] + suffix
	}
	n.toModel[tool], n.toAgent[name] = name, tool
	return name
}

func (n *toolNames) isTaken(name string) bool {
	_, taken := n.toAgent[name]
	return taken
}

// modelName returns the name for a tool in the history, which the request need not declare.
func (n *toolNames) modelName(tool agentTool) string {
	return cmp.Or(n.toModel[tool], tool.flatName())
}

// addTool offers a tool to the model and sets its Name. It replaces an earlier definition of the same tool.
func (q *Question) addTool(tool agentTool, definition models.Tool) error {
	if tool.name == "" {
		return fmt.Errorf("tool %d has no name", len(q.Request.Tools)+1)
	}
	if len(q.tools.toModel) >= maxTools {
		return fmt.Errorf("the request has more than %d tools", maxTools)
	}
	definition.Name = q.tools.assign(tool)
	definition.Parameters = q.cleanSchema(definition.Parameters)
	if definition.Parameters == nil {
		definition.Parameters = json.RawMessage(`{"type":"object","properties":{}}`)
	}
	if i := q.toolIndex(definition.Name); i >= 0 {
		q.Request.Tools[i] = definition
	} else {
		q.Request.Tools = append(q.Request.Tools, definition)
	}
	return nil
}

// maxTools is far more than a provider takes. It bounds the time of the searches through the list.
const maxTools = 2048

func (q *Question) toolIndex(name string) int {
	return slices.IndexFunc(q.Request.Tools, func(tool models.Tool) bool { return tool.Name == name })
}

// grammar is the format of a custom tool's input.
type grammar struct {
	Syntax     string `json:"syntax"`
	Definition string `json:"definition"`
}

// customDefinition describes a tool that takes free text. A model behind an API that has no such tools
// learns the grammar from the parameter's description.
func customDefinition(description string, input grammar) models.Tool {
	about, format := "The tool's whole input, as plain text.", object{"type": "text"}
	if input.Definition != "" {
		about += " It must follow this " + input.Syntax + " grammar:\n" + input.Definition
		format = object{"type": "grammar", "syntax": input.Syntax, "definition": input.Definition}
	}
	return models.Tool{Description: description, Format: marshal(format), Parameters: marshal(object{
		"type":       "object",
		"properties": object{"input": object{"type": "string", "description": about}},
		"required":   []string{"input"},
	})}
}

// isProviderTool reports whether a type of tool, or of an item that one made, is one that the provider runs.
// Types have suffixes, such as a date or "_call".
func isProviderTool(kind string) bool {
	return slices.ContainsFunc(providerTools, func(prefix string) bool { return strings.HasPrefix(kind, prefix) })
}

var providerTools = []string{
	"web_search", "web_fetch", "x_search", "file_search", "code_interpreter", "code_execution", "image_generation",
	"mcp", "advisor", "program", "tool_search_tool", "openrouter:",
}

// dropUnusableToolChoice forgets a choice among tools that are gone, for which a provider would refuse the request.
func (q *Question) dropUnusableToolChoice() {
	preferences := &q.Request.Preferences
	if len(q.Request.Tools) == 0 || preferences.ToolName != "" && q.toolIndex(preferences.ToolName) < 0 {
		preferences.ToolChoice, preferences.ToolName = "", ""
	}
	if len(q.Request.Tools) == 0 {
		preferences.SerialCalls = false
	}
}
