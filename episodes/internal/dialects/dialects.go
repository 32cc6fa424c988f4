// Package dialects is the server's side of the chat completions, Responses and Anthropic messages APIs. It
// reads an agent's request as a models.Request, and writes a models.Reply as that agent expects it. It does no I/O.
//
// A request is untrusted. It is never forwarded: only the fields that this package knows are copied out of it.
package dialects

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/reprise/reprise/episodes/internal/models"
)

// Response is an HTTP response.
type Response struct {
	Status      int
	ContentType string
	Body        []byte
}

// Question is one request of an agent's for a reply. Its methods change nothing, and do not depend on
// Request, which the caller may alter.
type Question struct {
	// Request has Messages, Tools and Preferences. The Reasoning and Native of its messages are empty.
	Request models.Request
	// Removed describes what was taken out since it would have the provider reach the network, such as "tool web_search".
	// It also lists inline media that a models.Message cannot hold. Each description comes once.
	Removed []string

	dialect dialect
	// model is the name that the agent asked for. The answer repeats it, and it goes nowhere else.
	model  string
	stream bool
	tools  toolNames
}

// dialect is one API.
type dialect interface {
	// read fills in the Question from a request's body.
	read(q *Question, body []byte) error
	answer(q *Question, reply *models.Reply) Response
	overflow(q *Question) Response
	refuse(message string) Response
}

// Read reads a request. target is its path and query. It returns a Question, or else the Response to a request that
// needs no model. With an error, which says why the request cannot be served, the Response says the same to the agent.
func Read(method, target string, body []byte) (*Question, Response, error) {
	path, _, _ := strings.Cut(target, "?")
	path = "/" + strings.Trim(path, "/")
	for strings.HasPrefix(path, "/v1/") { // A client adds its own to a base URL that may have one.
		path = path[len("/v1"):]
	}
	route, known := routes[path]
	if !known || method != http.MethodPost {
		response, err := answerWithoutModel(method, path)
		return nil, response, err
	}
	q := &Question{dialect: route.dialect}
	if err := q.read(body); err != nil {
		err = fmt.Errorf("POST %s: %w", path, err)
		return nil, q.Refuse(err.Error()), err
	}
	if route.countsTokens {
		return nil, jsonResponse(http.StatusOK, object{"input_tokens": estimateTokens(&q.Request)}), nil
	}
	return q, Response{}, nil
}

func (q *Question) read(body []byte) error {
	if err := q.dialect.read(q, body); err != nil {
		return err
	}
	if len(q.Request.Messages) == 0 {
		return errNoMessages
	}
	q.Request.Messages = pairResults(q.Request.Messages)
	q.dropUnusableToolChoice()
	slices.Sort(q.Removed)
	q.Removed = slices.Compact(q.Removed)
	return nil
}

// Answer returns the whole response that gives the reply, as a stream of events if the agent asked for one.
func (q *Question) Answer(reply *models.Reply) Response { return q.dialect.answer(q, reply) }

// Overflow returns the error by which this API says that the conversation is too long for the model.
func (q *Question) Overflow() Response { return q.dialect.overflow(q) }

// Refuse returns an error that the agent should not retry.
func (q *Question) Refuse(message string) Response { return q.dialect.refuse(message) }
