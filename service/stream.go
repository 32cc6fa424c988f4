package service

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"reflect"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/results/export"
)

const (
	linesType = "application/x-ndjson"
	arrowType = "application/vnd.apache.arrow.stream"
)

// RolloutEpisode is one line of a stream: a row of the episodes table, and what a trainer learns from.
type RolloutEpisode struct {
	Cursor    int `json:"cursor" doc:"How many episodes the stream has had with this one. Reconnect with it to get those that follow."`
	GroupSize int `json:"group_size" doc:"How many episodes the group has when it is complete, errors included."`
	episodes.Row
	Completion string            `json:"completion" doc:"The policy's last message."`
	Sequences  []export.Sequence `json:"sequences" doc:"Token ids with their loss masks. Empty if the model's server gave none."`
	Trajectory []episodes.Step   `json:"trajectory" doc:"The rows of the steps table, without the tokens that are in sequences."`
}

func rolloutEpisode(cursor, groupSize int, record episodes.Record) *RolloutEpisode {
	line := &RolloutEpisode{Cursor: cursor, GroupSize: groupSize, Row: record.Episode, Sequences: []export.Sequence{}, Trajectory: []episodes.Step{}}
	line.Sequences = append(line.Sequences, export.Sequences(record.Steps)...)
	for i, step := range record.Steps {
		if i == 0 || step.Turn != record.Steps[i-1].Turn {
			line.Completion = step.Message
		}
		step.PromptTokenIDs, step.CompletionTokenIDs, step.Logprobs = nil, nil, nil
		line.Trajectory = append(line.Trajectory, step)
	}
	return line
}

type streamInput struct {
	ID     string `path:"id"`
	Cursor int    `query:"cursor" minimum:"0" doc:"The number of episodes to leave out."`
	Format string `query:"format" enum:"jsonl,arrow" doc:"By default JSON Lines, unless Accept asks for Arrow."`
	Accept string `header:"Accept"`
}

func describeStream(api huma.API, op huma.Operation) huma.Operation {
	line := api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[RolloutEpisode](), true, "")
	op.Responses = map[string]*huma.Response{"200": {
		Description: "The episodes as they end, errors included, in an order that never changes. It ends cleanly only when the rollout has.",
		Content:     map[string]*huma.MediaType{linesType: {Schema: line}, arrowType: {}},
	}}
	return op
}

// encoder writes episodes in one format.
type encoder interface {
	encode(*RolloutEpisode) error
	// flush writes out all episodes so far, and close marks the stream's end too.
	flush() error
	close() error
}

type linesEncoder struct{ io.Writer }

func (l linesEncoder) encode(e *RolloutEpisode) error { return json.NewEncoder(l).Encode(e) }
func (linesEncoder) flush() error                     { return nil }
func (linesEncoder) close() error                     { return nil }

func (s *Service) streamRollout(ctx context.Context, in *streamInput) (*huma.StreamResponse, error) {
	r, err := s.findRollout(ctx, in.ID)
	if err != nil {
		return nil, err
	}
	if now, _ := r.state(); in.Cursor > now.Episodes {
		return nil, invalid("cursor is %d, and the rollout has %d episodes", in.Cursor, now.Episodes)
	}
	return &huma.StreamResponse{Body: func(c huma.Context) {
		_, w := humago.Unwrap(c)
		kind, out := linesType, encoder(linesEncoder{w})
		if in.Format == "arrow" || in.Format == "" && strings.Contains(in.Accept, arrowType) {
			kind, out = arrowType, newArrowEncoder(w)
		}
		w.Header().Set("Content-Type", kind)
		if err := s.stream(ctx, r, in.Cursor, out, http.NewResponseController(w)); err != nil {
			s.Log.Debug("a stream was cut", "error", err)
			panic(http.ErrAbortHandler) // A clean end would tell the client that it has all.
		}
	}}, nil
}

// streamer sends a rollout's episodes after the first skip. count have been read, and next follows them.
type streamer struct {
	store       *store.Store
	out         encoder
	skip, count int
	next        store.Cursor
}

// catchUp sends the episodes that the status has. After a fault of the store it can be called again.
func (s *streamer) catchUp(ctx context.Context, now rolloutRecord) error {
	send := func(record episodes.Record) error {
		if s.count++; s.count <= s.skip {
			return nil
		}
		return s.out.encode(rolloutEpisode(s.count, now.GroupSize, now.label(record)))
	}
	for item, err := range s.store.Records(ctx, s.next) {
		if err == nil && s.count >= now.Done && !now.ended() {
			break // A client that has read an episode must find it in the status and in its task's counts.
		}
		if err == nil {
			s.next, err = item.Next, send(item.Record)
		}
		if err != nil {
			return err
		}
	}
	if !now.ended() {
		return nil
	}
	errored, err := s.store.Errors(ctx) // See endRollout.
	for i := 0; err == nil && i < len(errored); i++ {
		err = send(errored[i])
	}
	return err
}

// stream sends all of a rollout's episodes after the first skip. Like the rollout, it waits while the store is away.
func (s *Service) stream(ctx context.Context, r *rollout, skip int, out encoder, response *http.ResponseController) error {
	sent := streamer{store: r.store, out: out, skip: skip}
	waits := blob.Retrier{OnFault: func(error, time.Duration) bool {
		return s.serving.Err() == nil && out.flush() == nil && response.Flush() == nil
	}}
	for {
		now, changed := r.state()
		if err := waits.Do(ctx, func() error { return sent.catchUp(ctx, now) }); err != nil {
			return err
		}
		if now.ended() {
			return out.close()
		}
		for _, step := range []func() error{out.flush, response.Flush, func() error { return s.await(ctx, changed) }} {
			if err := step(); err != nil {
				return err
			}
		}
	}
}
