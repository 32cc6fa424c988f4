// Package dialects is the server's side of the chat completions, Responses and Anthropic messages APIs. It
// reads an agent's request as a models.Request, and writes a models.Reply as that agent expects it. It does no I/O.
package dialects

import "github.com/reprise/reprise/episodes/internal/models"

// Response is an HTTP response.
type Response struct {
	Status      int
	ContentType string
	Body        []byte
}

// Question is one request of an agent's for a reply.
type Question struct {
	// Request has Messages, Tools and Preferences. The Reasoning and Native of its messages are empty.
	Request models.Request
	// Removed describes what was taken out since it would have the provider reach the network, such as "tool web_search".
	Removed []string
}

// Read reads a request. target is its path and query. It returns a Question, or else the Response to a request that
// needs no model. With an error, which says why the request cannot be served, the Response says the same to the agent.
func Read(method, target string, body []byte) (*Question, Response, error) {
	return nil, Response{}, nil
}

// Answer returns the whole response that gives the reply, as a stream of events if the agent asked for one.
func (q *Question) Answer(reply *models.Reply) Response { return Response{} }

// Overflow returns the error by which this API says that the conversation is too long for the model.
func (q *Question) Overflow() Response { return Response{} }

// Refuse returns an error that the agent should not retry.
func (q *Question) Refuse(message string) Response { return Response{} }
