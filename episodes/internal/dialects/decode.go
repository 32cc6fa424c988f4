package dialects

import (
	"errors"
	"fmt"
	"strings"

	"github.com/segmentio/encoding/json"
)

var errNoMessages = errors.New("the request has no messages")

// decode parses a request's body. It does not use encoding/json, which scans a value twice more at each level
// that may be either a string or a list, and so takes several milliseconds for an ordinary request.
func decode(body []byte, request any) error {
	if isTooDeep(body) {
		return fmt.Errorf("the body is nested more than %d levels deep", maxDepth)
	}
	if err := json.Unmarshal(body, request); err != nil {
		return invalidBody(err)
	}
	return nil
}

func invalidBody(err error) error { return fmt.Errorf("the body is not a valid request: %w", err) }

// maxDepth bounds the decoder's recursion, since a stack overflow would end the whole process.
const maxDepth = 200

func isTooDeep(data []byte) bool {
	depth := 0
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			for i++; i < len(data) && data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
		case '[', '{':
			depth++
			if depth > maxDepth {
				return true
			}
		case ']', '}':
			depth--
		}
	}
	return false
}

// textOr is a field that holds either a string or a T.
type textOr[T any] struct {
	text  string
	value T
}

func (t *textOr[T]) UnmarshalJSON(data []byte) error {
	if len(data) > 0 && data[0] == '"' {
		return json.Unmarshal(data, &t.text)
	}
	return json.Unmarshal(data, &t.value)
}

// isSet reports whether a field was given a value.
func isSet(field json.RawMessage) bool { return len(field) > 0 && string(field) != "null" }

// unsupported returns the error for something of a request's that has a name, such as a type of tool.
func unsupported(what, name string) error {
	return fmt.Errorf("%s %q is not supported", what, brief(name))
}

// needsState returns the error for a field that only a server with a memory of past requests could honour.
func needsState(field string) error {
	return fmt.Errorf("%s is not supported, as the server keeps no state: send the whole conversation in each request", field)
}

// brief shortens a text of the agent's for an error or a log.
func brief(text string) string {
	const limit = 200
	if len(text) > limit {
		return strings.ToValidUTF8(text[:limit], "") + "..."
	}
	return text
}
