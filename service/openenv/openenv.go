// Package openenv serves step-by-step episodes over OpenEnv's WebSocket protocol, at GET /ws.
package openenv

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
	"github.com/danielgtaylor/huma/v2"

	"github.com/reprise/reprise/service"
)

const writeTimeout = time.Minute

// Register is the service.Protocol of OpenEnv.
func Register(s *service.Service, _ huma.API, mux *http.ServeMux) {
	mux.HandleFunc("GET /ws", func(w http.ResponseWriter, r *http.Request) {
		if conn, err := websocket.Accept(w, r, nil); err == nil { // Otherwise Accept has answered.
			(&socket{service: s, conn: conn}).serve(r.Context())
		}
	})
}

// message is what either side sends.
type message[T any] struct {
	Type string `json:"type"`
	Data T      `json:"data"`
}

// received is a client's message, or why it was refused unread.
type received struct {
	data []byte
	err  error
}

// socket is one connection. It has one episode at a time, which a reset or the connection's end closes.
type socket struct {
	service *service.Service
	conn    *websocket.Conn
	// connected ends when the client has left. Only a reset gives up then: a step that has
	// arrived still counts.
	connected context.Context
	// episode is the latest one, and steps counts its steps.
	episode atomic.Pointer[service.Opened]
	steps   int
}

func (c *socket) serve(ctx context.Context) {
	c.conn.SetReadLimit(c.service.Limits.Body)
	var disconnect context.CancelFunc
	c.connected, disconnect = context.WithCancel(ctx)
	defer disconnect()
	defer c.closeEpisode()
	defer func() { _ = c.conn.Close(websocket.StatusNormalClosure, "") }()
	// Reading goes on during a step, since that is what answers pings and notices a client that has left.
	requests := make(chan received)
	go func() {
		defer close(requests)
		_ = service.CatchPanic(c.service.Log, func() error { return c.read(requests) }) // Any error ends the connection.
		disconnect()
		c.service.CancelStep(c.episodeID())
	}()
	for request := range requests {
		reply := c.answer(ctx, request)
		if reply == nil {
			return
		}
		writing, cancel := context.WithTimeout(ctx, writeTimeout)
		err := wsjson.Write(writing, c.conn, reply)
		cancel()
		if err != nil {
			return
		}
	}
}

// read passes on the client's messages until the connection ends.
func (c *socket) read(requests chan<- received) error {
	for {
		_, reader, err := c.conn.Reader(c.connected)
		if err != nil {
			return err
		}
		data, err := c.service.ReadJSON(reader)
		select {
		case requests <- received{data, err}:
		case <-c.connected.Done():
			return c.connected.Err()
		}
	}
}

func (c *socket) episodeID() string { return cmp.Or(c.episode.Load(), &service.Opened{}).EpisodeID }

func (c *socket) closeEpisode() {
	if opened := c.episode.Swap(nil); opened != nil {
		_ = c.service.CloseEpisode(opened.EpisodeID) // It may have expired, and a failure has been logged.
	}
}

// answer returns nil if the client is done.
func (c *socket) answer(ctx context.Context, in received) *message[any] {
	failure := func(code, text string) *message[any] {
		return &message[any]{"error", map[string]string{"code": code, "message": text}}
	}
	if in.err != nil {
		return failure("VALIDATION_ERROR", in.err.Error())
	}
	request := message[json.RawMessage]{Data: []byte("{}")}
	if err := json.Unmarshal(in.data, &request); err != nil {
		return failure("INVALID_JSON", err.Error())
	}
	var result map[string]any
	var err error
	switch request.Type {
	case "reset":
		result, err = c.reset(request.Data)
	case "step":
		result, err = c.step(ctx, request.Data)
	case "state":
		opened := cmp.Or(c.episode.Load(), &service.Opened{})
		return &message[any]{"state", map[string]any{"episode_id": opened.EpisodeID, "dataset": opened.Dataset, "task_id": opened.TaskID, "step_count": c.steps}}
	case "close":
		return nil
	default:
		return failure("UNKNOWN_TYPE", "type must be reset, step, state or close")
	}
	if problem, ok := errors.AsType[huma.StatusError](err); ok {
		codes := map[int]string{http.StatusUnprocessableEntity: "VALIDATION_ERROR", http.StatusTooManyRequests: "CAPACITY_REACHED"}
		return failure(cmp.Or(codes[problem.GetStatus()], "EXECUTION_ERROR"), err.Error())
	}
	return &message[any]{"observation", result}
}

// reset takes the fields of service.OpenRequest. Without a task, the seed or else chance picks one.
func (c *socket) reset(data []byte) (result map[string]any, err error) {
	var request service.OpenRequest
	if err := json.Unmarshal(data, &request); err != nil {
		return nil, huma.Error422UnprocessableEntity("reset: " + err.Error())
	}
	if request.TaskID == "" && request.Task == nil {
		if request.TaskID, err = c.service.Catalog.Pick(request.Dataset, *cmp.Or(request.Seed, new(rand.Int64()))); err != nil {
			return nil, err
		}
	}
	c.closeEpisode()
	c.steps = 0
	opened, err := c.service.OpenEpisode(c.connected, &request)
	if err != nil {
		return nil, err
	}
	c.episode.Store(&opened)
	return map[string]any{"observation": opened, "reward": nil, "done": false}, nil
}

// step gives a reward only with the step that ends the episode.
func (c *socket) step(ctx context.Context, data []byte) (map[string]any, error) {
	request := service.StepRequest{Step: c.steps}
	if err := json.Unmarshal(data, &request.Action); err != nil {
		return nil, huma.Error422UnprocessableEntity("step: " + err.Error())
	}
	if c.episodeID() == "" {
		return nil, huma.Error409Conflict("there is no episode: send reset first")
	}
	seen, err := c.service.Step(ctx, c.episodeID(), request)
	if err != nil {
		return nil, err
	}
	c.steps++
	if !seen.Done {
		return map[string]any{"observation": seen, "reward": nil, "done": false}, nil
	}
	graded, err := c.service.FinishEpisode(ctx, c.episodeID())
	// An observation is for the policy, so it holds nothing that the grader said.
	seen.StopReason = graded.StopReason
	return map[string]any{"observation": seen, "reward": graded.Reward, "done": true, "metadata": graded}, err
}
