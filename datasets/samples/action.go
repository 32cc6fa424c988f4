package samples

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/textfile"
)

// Action is one step of a sample. In JSON it is a shell command as a string, {"tool", "arguments"} or {"reply"}.
type Action struct {
	Command string
	// Tool is empty for a command. Arguments is a JSON object, or nil for none.
	Tool      string
	Arguments json.RawMessage
	// Reply, if set, is a message for the simulated user.
	Reply string
}

// UnmarshalJSON refuses any other field, since a misspelt "arguments" would call the tool without them.
func (a *Action) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte(`"`)) {
		return json.Unmarshal(data, &a.Command)
	}
	var call struct {
		Tool, Reply string
		Arguments   json.RawMessage
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&call)
	if string(call.Arguments) == "null" { // A table has a null for each field of its other rows.
		call.Arguments = nil
	}
	if err != nil || (call.Tool == "") == (call.Reply == "") || call.Arguments != nil && (call.Tool == "" || call.Arguments[0] != '{') {
		return errors.New(`each of "actions" must be a shell command as a string, or {"tool": NAME, "arguments": {...}}, or {"reply": TEXT}`)
	}
	a.Tool, a.Arguments, a.Reply = call.Tool, call.Arguments, call.Reply
	return nil
}

// actionList returns a field's actions, or nil if there is no such field.
func actionList(fields textfile.Fields, name string) (actions []Action, err error) {
	list := fields.Unwrapped(name)
	if list != nil && json.Unmarshal(list, &actions) != nil {
		return nil, fmt.Errorf(`%q must be a JSON list of strings, or of calls as {"tool": NAME, "arguments": {...}} or replies as {"reply": TEXT}, not %#.60q`, name, []byte(list))
	}
	return actions, nil
}

// referenceField is the field of a dataset's row that has the actions of its reference solution.
const referenceField = "reference_actions"

// ReferenceActions returns those of a task's row, or nil.
func ReferenceActions(task *datasets.Task) ([]Action, error) {
	if !bytes.Contains(task.Row, []byte(referenceField)) {
		return nil, nil
	}
	fields, _ := textfile.ParseFields(task.Row) // It has been read before.
	fields.DropNulls()
	return actionList(fields, referenceField)
}
