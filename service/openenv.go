package service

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
)

const socketWriteTimeout = time.Minute

// message is what either side of OpenEnv's protocol sends.
type message[T any] struct {
	Type string `json:"type"`
	Data T      `json:"data"`
}

// received is a client's message, or why it was refused.
type received struct {
	data []byte
	err  error
}

// socket is one OpenEnv connection, which has one episode at a time.
type socket struct {
	service *Service
	// episode is the latest one, and steps counts its steps.
	episode atomic.Pointer[Opened]
	steps   int
}

func (s *Service) openEnv(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return // Accept has answered.
	}
	conn.SetReadLimit(s.Limits.Body)
	c := &socket{service: s}
	ctx, hangUp := context.WithCancel(r.Context())
	defer hangUp()
	defer c.dropEpisode()
	// Reading goes on during a step, since that is what answers pings and notices a client that has left.
	requests := make(chan received)
	go func() {
		defer close(requests)
		defer func() { s.cutStep(c.episodeID()) }()
		for {
			_, reader, err := conn.Reader(ctx)
			if err != nil {
				return
			}
			data, err := s.ReadJSON(reader)
			select {
			case requests <- received{data, err}:
			case <-ctx.Done():
				return
			}
		}
	}()
	defer func() { _ = conn.Close(websocket.StatusNormalClosure, "") }()
	for request := range requests {
		reply := c.answer(ctx, request)
		if reply == nil {
			return
		}
		writing, cancel := context.WithTimeout(ctx, socketWriteTimeout)
		err := wsjson.Write(writing, conn, reply)
		if cancel(); err != nil {
			return
		}
	}
}

func (c *socket) episodeID() string { return cmp.Or(c.episode.Load(), &Opened{}).EpisodeID }

func (c *socket) dropEpisode() {
	if opened := c.episode.Swap(nil); opened != nil {
		_ = c.service.drop(opened.EpisodeID) // It may have expired, and a fault has been logged.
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
		opened := cmp.Or(c.episode.Load(), &Opened{})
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

// reset takes the fields of OpenRequest. Without a task, the seed or else chance picks one.
func (c *socket) reset(data []byte) (map[string]any, error) {
	var request OpenRequest
	if err := json.Unmarshal(data, &request); err != nil {
		return nil, invalid("reset: %v", err)
	}
	if request.TaskID == "" && request.Task == nil {
		set, err := c.service.Catalog.dataset(request.Dataset)
		if err != nil {
			return nil, err
		}
		pick := uint64(*cmp.Or(request.Seed, new(rand.Int64())))
		request.TaskID = TaskID(set.tasks[pick%uint64(len(set.tasks))].ID)
	}
	c.dropEpisode()
	c.steps = 0
	opened, err := c.service.open(&request)
	if err != nil {
		return nil, err
	}
	c.episode.Store(&opened)
	return map[string]any{"observation": opened, "reward": nil, "done": false}, nil
}

// step gives a reward only with the step that ends the episode.
func (c *socket) step(ctx context.Context, data []byte) (map[string]any, error) {
	request := StepRequest{Step: c.steps}
	if err := json.Unmarshal(data, &request.Action); err != nil {
		return nil, invalid("step: %v", err)
	}
	if c.episodeID() == "" {
		return nil, conflict("there is no episode: send reset first")
	}
	seen, err := c.service.step(ctx, c.episodeID(), request)
	if err != nil {
		return nil, err
	}
	if c.steps++; !seen.Done {
		return map[string]any{"observation": seen, "reward": nil, "done": false}, nil
	}
	graded, err := c.service.end(ctx, c.episodeID(), "done")
	// An observation is for the policy, so it holds nothing that the grader said.
	seen.StopReason = graded.StopReason
	return map[string]any{"observation": seen, "reward": graded.Reward, "done": true, "metadata": graded}, err
}
