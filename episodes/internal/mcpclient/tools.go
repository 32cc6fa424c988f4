package mcpclient

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
)

const (
	// maxListBytes bounds a server's list of tools, which goes with every request to a model.
	maxListBytes = 1 << 20
	// maxName is the longest name that the providers take.
	maxName = 64
)

// Tool is one of a server's. Schema is the JSON Schema of its arguments.
type Tool struct {
	Name, Description string
	Schema            json.RawMessage
}

// parseTools reads a page of a server's list, and returns the cursor of the next if there is one.
func parseTools(raw json.RawMessage) (tools []Tool, next string, err error) {
	var page struct {
		Tools []struct {
			Name, Description string
			InputSchema       json.RawMessage
		}
		NextCursor string
	}
	if err := json.Unmarshal(raw, &page); err != nil {
		return nil, "", fmt.Errorf("its list of tools is malformed: %w", err)
	}
	for _, tool := range page.Tools {
		if tool.Name == "" {
			return nil, "", errors.New("one of its tools has no name")
		}
		schema, err := objectSchema(tool.InputSchema)
		if err != nil {
			return nil, "", fmt.Errorf("the schema of its tool %.100q %w", tool.Name, err)
		}
		tools = append(tools, Tool{tool.Name, tool.Description, schema})
	}
	return tools, page.NextCursor, nil
}

// objectSchema adds the two keywords without which the providers refuse a schema, and changes nothing else.
func objectSchema(schema json.RawMessage) (json.RawMessage, error) {
	var keywords map[string]json.RawMessage
	if schema != nil && json.Unmarshal(schema, &keywords) != nil {
		return nil, errors.New("is not a JSON object")
	}
	var members [][]byte
	var kind string
	if keywords["type"] == nil {
		members = append(members, []byte(`"type":"object"`))
	} else if json.Unmarshal(keywords["type"], &kind) != nil || kind != "object" {
		return nil, errors.New(`does not have the type "object"`)
	}
	if len(keywords) > 0 {
		var own bytes.Buffer
		_ = json.Compact(&own, schema) // It has just been parsed.
		members = append(members, own.Bytes()[1:own.Len()-1])
	}
	if keywords["properties"] == nil {
		members = append(members, []byte(`"properties":{}`))
	}
	return fmt.Appendf(nil, "{%s}", bytes.Join(members, []byte(","))), nil
}

var notInName = regexp.MustCompile(`[^a-zA-Z0-9_-]`)

// Names returns a name for each pair of a server and its tool, which the providers take and which is none
// of the others and none of reserved. A tool keeps its own where it can, as instructions use that. Tools
// that would share one get SERVER__TOOL.
func Names(tools [][2]string, reserved []string) []string {
	count, taken := map[string]int{}, map[string]bool{}
	for _, name := range reserved {
		count[name], taken[name] = 1, true
	}
	for _, tool := range tools {
		count[validName(tool[1], "")]++
	}
	names := make([]string, len(tools))
	for i, tool := range tools {
		if name := validName(tool[1], ""); count[name] == 1 {
			names[i], taken[name] = name, true
		}
	}
	for i, tool := range tools {
		for n := 1; names[i] == ""; n++ {
			suffix := ""
			if n > 1 {
				suffix = fmt.Sprint("_", n)
			}
			if name := validName(tool[0]+"__"+tool[1], suffix); !taken[name] {
				names[i], taken[name] = name, true
			}
		}
	}
	return names
}

// validName ends in suffix. It begins with a letter or an underscore, as Gemini requires.
func validName(name, suffix string) string {
	name = notInName.ReplaceAllLiteralString(name, "_")
	if name == "" || name[0] <= '9' {
		name = "_" + name
	}
	return name[:min(len(name), maxName-len(suffix))] + suffix
}
