package dialects

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
)

const jsonType = "application/json"

// object is a JSON object to be written. The SDKs' response types do not serve for this: they marshal
// every field of a union, empty or not, and strict clients refuse that.
type object = map[string]any

// with returns a copy of base that has the changes.
func with(base, changes object) object {
	result := maps.Clone(base)
	maps.Copy(result, changes)
	return result
}

// appendJSON writes a value and a line feed.
func appendJSON(buffer *bytes.Buffer, value any) {
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // Every raw part has been checked, and the rest is plain data.
}

func marshal(value any) json.RawMessage {
	var buffer bytes.Buffer
	appendJSON(&buffer, value)
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
}

func jsonResponse(status int, value any) Response {
	return Response{Status: status, ContentType: jsonType, Body: marshal(value)}
}

// errorResponse returns an error in a form that both OpenAI's and Anthropic's clients read. code may be empty.
func errorResponse(status int, kind, code, message string) Response {
	details := object{"type": kind, "message": message}
	if code != "" {
		details["code"] = code
	}
	return jsonResponse(status, object{"type": "error", "error": details})
}

func badRequest(code, message string) Response {
	return errorResponse(http.StatusBadRequest, "invalid_request_error", code, message)
}

// newID returns an id for a response or an item. Agents merge messages that share one.
func newID(prefix string) string { return prefix + rand.Text() }

// eventStream is a body of server-sent events.
type eventStream struct{ body bytes.Buffer }

// data adds an event that has no name.
func (s *eventStream) data(value object) {
	s.body.WriteString("data: ")
	appendJSON(&s.body, value)
	s.body.WriteByte('\n')
}

// event adds an event whose name is also its "type", which it sets in fields.
func (s *eventStream) event(name string, fields object) {
	s.body.WriteString("event: " + name + "\n")
	fields["type"] = name
	s.data(fields)
}

func (s *eventStream) response() Response {
	return Response{Status: http.StatusOK, ContentType: "text/event-stream", Body: s.body.Bytes()}
}
