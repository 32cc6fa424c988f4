package dialects

import (
	"bytes"
	"encoding/json"
	"strings"
)

// cleanSchema returns a JSON Schema without the keywords that must not reach a provider, or nil if it is not an object.
// A schema that has none comes back byte for byte, since the order of its properties is part of the prompt.
func (q *Question) cleanSchema(schema json.RawMessage) json.RawMessage {
	if !bytes.HasPrefix(schema, []byte("{")) {
		return nil
	}
	// Most schemas need no decoding. A keyword may also be spelled with escapes.
	if !bytes.Contains(schema, []byte(`ef"`)) && !bytes.Contains(schema, []byte(`"encrypted"`)) && !bytes.Contains(schema, []byte(`\u00`)) {
		return schema
	}
	decoder := json.NewDecoder(bytes.NewReader(schema))
	decoder.UseNumber()
	var value any
	if decoder.Decode(&value) != nil {
		return nil
	}
	if q.removeKeywords(value) {
		return marshal(value)
	}
	return schema
}

// removeKeywords takes out references to other documents, which a server that constrains its output may
// fetch. It also takes out Codex's "encrypted", for which OpenAI would hide the argument from us and from the agent.
func (q *Question) removeKeywords(value any) (changed bool) {
	switch value := value.(type) {
	case []any:
		for _, element := range value {
			changed = q.removeKeywords(element) || changed
		}
	case object:
		for key, field := range value {
			target, isText := field.(string)
			isRemote := isText && (key == "$ref" || key == "$dynamicRef" || key == "$recursiveRef") && !strings.HasPrefix(target, "#")
			if isRemote {
				q.noteRemoved("schema", target)
			}
			if isRemote || key == "encrypted" && field == true {
				delete(value, key)
				changed = true
			} else {
				changed = q.removeKeywords(field) || changed
			}
		}
	}
	return changed
}
