// Package modeltest is a scripted model server on loopback. It speaks OpenAI's chat completions and Responses
// APIs and Anthropic's messages API, streamed or not, and refuses malformed conversations as real servers do.
package modeltest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Request is what a script is told, in the same terms for every API.
type Request struct {
	// Number counts the server's valid requests from 0. Turn counts the assistant's messages in this one.
	Number, Turn int
	// API is "openai" for chat completions, "responses" or "anthropic".
	API, Model, Key string
	// Stream says that the reply is asked for as a stream of events.
	Stream bool
	// System joins the system messages with blank lines, and Messages leaves them out.
	System   string
	Messages []Message
	Tools    []string
	// Fields is the whole body.
	Fields map[string]json.RawMessage

	// custom holds the names of the Responses API's custom tools.
	custom map[string]bool
}

// Last returns the content of the last message: the prompt, or the latest observation.
func (r Request) Last() string { return r.Messages[len(r.Messages)-1].Content }

// Message is a message whose Role is user, assistant or tool.
type Message struct {
	Role, Content string
	Reasoning     string
	Calls         []Call
	CallID        string
	// Images are data URLs.
	Images []string
}

// Call is a tool call. An empty ID is filled in. The Arguments of a custom tool have the form {"input": TEXT}.
type Call struct {
	ID, Name, Arguments string
}

// Reply is what a script answers.
type Reply struct {
	Text, Reasoning string
	Calls           []Call
	// FinishReason and InputTokens default to what fits, and to 10.
	FinishReason string
	InputTokens  int
	// CachedTokens and CacheWriteTokens are part of InputTokens, and ReasoningTokens of the 5 that every reply has.
	CachedTokens, CacheWriteTokens, ReasoningTokens int

	// Delay comes before the reply. Stall waits until the client gives up.
	Delay time.Duration
	Stall bool
	// Status, if set, makes the reply an error whose message is Text.
	Status int
	Header http.Header
	// Body, if set, is sent as it is, whether or not a stream was asked for.
	Body string
	// CutOff sends only the first half of the body.
	CutOff bool
	// StreamError, if set, is the message of an error event that replaces the second half of a stream.
	StreamError string
}

// Bash returns a reply that runs one command.
func Bash(command string) Reply {
	arguments, _ := json.Marshal(map[string]string{"command": command})
	return Reply{Calls: []Call{{Name: "bash", Arguments: string(arguments)}}}
}

// Commands returns a script that runs one command a turn, and then says "done".
func Commands(commands ...string) func(Request) Reply {
	return func(r Request) Reply {
		if r.Turn < len(commands) {
			return Bash(commands[r.Turn])
		}
		return Reply{Text: "done"}
	}
}

// Counts is what a Server has seen.
type Counts struct {
	// Requests reached the script. Invalid ones are refused with status 400 instead.
	Requests, Connections int
	// Peak is the most requests that were in flight at once.
	Peak int
}

// Server is a running scripted server.
type Server struct {
	// URL is the base URL, for every API.
	URL string

	script func(Request) Reply
	http   *httptest.Server
	stop   context.CancelFunc

	mu       sync.Mutex
	counts   Counts
	inFlight int
}

// New starts a server that the caller must close. The script is called concurrently.
func New(script func(Request) Reply) *Server {
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{script: script, stop: stop}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/chat/completions", s.handler(api{readChat, writeChat, streamChat}))
	mux.HandleFunc("POST /v1/responses", s.handler(api{readResponses, writeResponses, streamResponses}))
	mux.HandleFunc("POST /v1/messages", s.handler(api{readMessages, writeMessages, streamMessages}))
	s.http = httptest.NewUnstartedServer(mux)
	s.http.Config.BaseContext = func(net.Listener) context.Context { return ctx }
	s.http.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.count(func() { s.counts.Connections++ })
		}
	}
	s.http.Start()
	s.URL = s.http.URL + "/v1"
	return s
}

// Close ends the stalls and delays, and stops the server.
func (s *Server) Close() {
	s.stop()
	s.http.Close()
}

// Counts returns what the server has seen so far.
func (s *Server) Counts() Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts
}

// Requests returns how many requests have reached the script.
func (s *Server) Requests() int { return s.Counts().Requests }

func (s *Server) count(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// api is one API's wire format. stream splits what write made into events.
type api struct {
	read   func(*Request, http.Header) error
	write  func(*Request, *Reply) object
	stream func(*Request, object) []object
}

func (s *Server) handler(format api) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		req, err := readRequest(r, format.read)
		if err != nil {
			respond(w, &req, &Reply{Status: http.StatusBadRequest, Text: err.Error()}, format)
			return
		}
		s.count(func() {
			req.Number = s.counts.Requests
			s.counts.Requests++
			s.inFlight++
			s.counts.Peak = max(s.counts.Peak, s.inFlight)
		})
		reply := s.script(req)
		var due <-chan time.Time
		if !reply.Stall {
			due = time.After(reply.Delay)
		}
		select {
		case <-due:
		case <-r.Context().Done(): // Unless the client has gone, it is the server that ends.
			reply = Reply{Status: http.StatusServiceUnavailable, Text: "the server is closing"}
		}
		s.count(func() { s.inFlight-- })
		respond(w, &req, &reply, format)
	}
}

func readRequest(r *http.Request, read func(*Request, http.Header) error) (Request, error) {
	req := Request{Key: cmp.Or(r.Header.Get("X-Api-Key"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return req, err
	}
	if err := json.Unmarshal(body, &req.Fields); err != nil {
		return req, err
	}
	if err := errors.Join(json.Unmarshal(req.Fields["model"], &req.Model), req.optional("stream", &req.Stream)); err != nil {
		return req, err
	}
	if err := read(&req, r.Header); err != nil {
		return req, err
	}
	return req, req.check()
}

func respond(w http.ResponseWriter, req *Request, reply *Reply, format api) {
	body, contentType := []byte(reply.Body), "application/json"
	switch {
	case reply.Body != "":
	case reply.Status != 0:
		body, _ = json.Marshal(object{"type": "error", "error": object{"type": "api_error", "message": reply.Text}})
	case req.Stream:
		body = encodeEvents(req, reply, format.stream(req, format.write(req, reply)))
	default:
		body, _ = json.Marshal(format.write(req, reply))
	}
	if bytes.HasPrefix(body, []byte("data:")) || bytes.HasPrefix(body, []byte("event:")) {
		contentType = "text/event-stream"
	}
	if reply.CutOff {
		body = body[:len(body)/2]
	}
	maps.Copy(w.Header(), reply.Header)
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(cmp.Or(reply.Status, http.StatusOK))
	_, _ = w.Write(body)
}
