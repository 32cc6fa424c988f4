package samples

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// Action is one step of a sample. In JSON it is a shell command as a string, or {"tool", "arguments"}.
type Action struct {
	Command string
	// Tool is empty for a command. Arguments is a JSON object, or nil for none.
	Tool      string
	Arguments json.RawMessage
}

var errAction = errors.New(`an action must be a shell command as a string, or {"tool": NAME, "arguments": {...}}`)

// UnmarshalJSON refuses any other field, since a misspelt "arguments" would call the tool without them.
func (a *Action) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte(`"`)) {
		return json.Unmarshal(data, &a.Command)
	}
	var call struct {
		Tool      string
		Arguments json.RawMessage
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if decoder.Decode(&call) != nil || call.Tool == "" || call.Arguments != nil && call.Arguments[0] != '{' {
		return fmt.Errorf("%w, not %.40q", errAction, data)
	}
	a.Tool, a.Arguments = call.Tool, call.Arguments
	return nil
}

// readActions returns nil for a row that has none.
func readActions(list json.RawMessage) (actions []Action, err error) {
	if list == nil {
		return nil, nil
	}
	if err = json.Unmarshal(list, &actions); errors.Is(err, errAction) {
		return nil, fmt.Errorf(`"actions": %w`, err)
	} else if err != nil {
		return nil, fmt.Errorf(`"actions" must be a JSON list of strings or calls, not %.40q`, []byte(list))
	}
	return actions, nil
}
