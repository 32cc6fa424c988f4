package dialects

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	claude "github.com/anthropics/anthropic-sdk-go"
	claudeoption "github.com/anthropics/anthropic-sdk-go/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	sdk "github.com/openai/openai-go/v3/responses"
	"pgregory.net/rapid"

	"github.com/reprise/reprise/episodes/internal/models"
)

// proxy is a server built on this package. It serves one request at a time.
type proxy struct {
	url     string
	respond func(*Question) Response
	asked   []*Question
}

func newProxy(t *testing.T) *proxy {
	p := &proxy{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		q, response, _ := Read(r.Method, r.RequestURI, body)
		if q != nil {
			p.asked = append(p.asked, q)
			response = p.respond(q)
		}
		w.Header().Set("Content-Type", response.ContentType)
		w.WriteHeader(response.Status)
		_, _ = w.Write(response.Body)
	}))
	t.Cleanup(server.Close)
	p.url = server.URL
	return p
}

func (p *proxy) replyWith(reply models.Reply) {
	p.respond = func(q *Question) Response { return q.Answer(&reply) }
}

func (p *proxy) openAI() openai.Client {
	return openai.NewClient(option.WithBaseURL(p.url+"/v1"), option.WithAPIKey("key"))
}

func (p *proxy) anthropic() claude.Client {
	return claude.NewClient(claudeoption.WithBaseURL(p.url), claudeoption.WithAPIKey("key"))
}

// outcome is what a client made of a reply, beside its message.
type outcome struct {
	stop                  string
	input, cached, output int64
}

// agent holds a conversation through an SDK. Each call sends it, and adds the reply and "ok" for each of its calls.
type agent func() (outcome, error)

func chatAgent(t *testing.T, p *proxy, stream bool) agent {
	client := p.openAI()
	params := openai.ChatCompletionNewParams{Model: "m", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("task")}}
	ask := func() (*openai.ChatCompletion, error) {
		if !stream {
			return client.Chat.Completions.New(t.Context(), params)
		}
		var all openai.ChatCompletionAccumulator
		events := client.Chat.Completions.NewStreaming(t.Context(), params)
		for events.Next() {
			if !all.AddChunk(events.Current()) {
				return nil, errors.New("the accumulator refused a chunk")
			}
		}
		return &all.ChatCompletion, events.Err()
	}
	return func() (outcome, error) {
		completion, err := ask()
		if err != nil {
			return outcome{}, err
		}
		choice, usage := completion.Choices[0], completion.Usage
		params.Messages = append(params.Messages, choice.Message.ToParam())
		for _, call := range choice.Message.ToolCalls {
			params.Messages = append(params.Messages, openai.ToolMessage("ok", call.ID))
		}
		params.Messages = append(params.Messages, openai.UserMessage("go on"))
		return outcome{choice.FinishReason, usage.PromptTokens, usage.PromptTokensDetails.CachedTokens, usage.CompletionTokens}, nil
	}
}

func responsesAgent(t *testing.T, p *proxy, stream bool) agent {
	client := p.openAI()
	input := []any{object{"role": "user", "content": "task"}}
	ask := func() (*sdk.Response, error) {
		params, history := sdk.ResponseNewParams{Model: "m"}, option.WithJSONSet("input", input)
		if !stream {
			return client.Responses.New(t.Context(), params, history)
		}
		var all sdk.ResponseAccumulator
		var deltas string
		events := client.Responses.NewStreaming(t.Context(), params, history)
		for number := int64(0); events.Next(); number++ {
			var event sdk.ResponsesServerEventUnion
			if err := json.Unmarshal([]byte(events.Current().RawJSON()), &event); err != nil {
				return nil, err
			}
			if err := all.AddEvent(event); err != nil || events.Current().SequenceNumber != number {
				return nil, fmt.Errorf("event %d is %s: %v", number, event.RawJSON(), err)
			}
			deltas += events.Current().Delta
		}
		if err := events.Err(); err != nil {
			return nil, err
		}
		if last := events.Current(); last.Type == "response.failed" {
			return nil, fmt.Errorf("response.failed: %s", last.Response.Error.Code)
		}
		response, err := all.ReconstructedResponse()
		if err != nil {
			return nil, err
		}
		whole := response.OutputText()
		for _, item := range response.Output {
			whole += item.AsFunctionCall().Arguments
		}
		if deltas != whole {
			return nil, fmt.Errorf("the deltas give %q and the items %q", deltas, whole)
		}
		return response, nil
	}
	return func() (outcome, error) {
		response, err := ask()
		if err != nil {
			return outcome{}, err
		}
		var results []any
		for _, item := range response.Output {
			input = append(input, json.RawMessage(item.RawJSON()))
			if item.CallID != "" {
				results = append(results, object{"type": "function_call_output", "call_id": item.CallID, "output": "ok"})
			}
		}
		input = append(append(input, results...), object{"role": "user", "content": "go on"})
		stop, usage := strings.TrimSpace(string(response.Status)+" "+response.IncompleteDetails.Reason), response.Usage
		return outcome{stop, usage.InputTokens, usage.InputTokensDetails.CachedTokens, usage.OutputTokens}, nil
	}
}

func anthropicAgent(t *testing.T, p *proxy, stream bool) agent {
	client := p.anthropic()
	params := claude.MessageNewParams{Model: "m", MaxTokens: 100, Messages: []claude.MessageParam{claude.NewUserMessage(claude.NewTextBlock("task"))}}
	ask := func() (*claude.Message, error) {
		if !stream {
			return client.Messages.New(t.Context(), params)
		}
		var message claude.Message
		events := client.Messages.NewStreaming(t.Context(), params)
		for events.Next() {
			if err := message.Accumulate(events.Current()); err != nil {
				return nil, err
			}
		}
		return &message, events.Err()
	}
	return func() (outcome, error) {
		message, err := ask()
		if err != nil {
			return outcome{}, err
		}
		var results []claude.ContentBlockParamUnion
		for _, block := range message.Content {
			if block.Type == "tool_use" {
				results = append(results, claude.NewToolResultBlock(block.ID, "ok", false))
			}
		}
		params.Messages = append(params.Messages, message.ToParam(), claude.NewUserMessage(append(results, claude.NewTextBlock("go on"))...))
		usage := message.Usage
		input := usage.InputTokens + usage.CacheReadInputTokens + usage.CacheCreationInputTokens
		return outcome{string(message.StopReason), input, usage.CacheReadInputTokens, usage.OutputTokens}, nil
	}
}

var agents = map[string]func(*testing.T, *proxy, bool) agent{"chat": chatAgent, "responses": responsesAgent, "anthropic": anthropicAgent}

// forEachClient runs a test for each API, streamed and not.
func forEachClient(t *testing.T, test func(t *testing.T, api string, p *proxy, start func() agent)) {
	for api, newAgent := range agents {
		for _, stream := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/stream=%t", api, stream), func(t *testing.T) {
				p := newProxy(t)
				test(t, api, p, func() agent { return newAgent(t, p, stream) })
			})
		}
	}
}

func TestClientsReadEndingsAndUsage(t *testing.T) {
	text, call := models.Message{Content: "hi"}, models.Message{Calls: []models.Call{{ID: "1", Name: "f", Arguments: "{}"}}}
	replies := []models.Reply{{Message: text}, {Message: call}, {}, {Message: call, Ending: models.Length}, {Ending: models.Refusal}}
	stops := map[string][]string{
		"chat":      {"stop", "tool_calls", "stop", "length", "content_filter"},
		"responses": {"completed", "completed", "completed", "incomplete max_output_tokens", "incomplete content_filter"},
		"anthropic": {"end_turn", "tool_use", "end_turn", "max_tokens", "refusal"},
	}
	forEachClient(t, func(t *testing.T, api string, p *proxy, start func() agent) {
		for i, reply := range replies {
			reply.InputTokens, reply.CachedTokens, reply.CacheWriteTokens, reply.OutputTokens = 100, 60, 30, 7
			p.replyWith(reply)
			got, err := start()()
			if want := (outcome{stops[api][i], 100, 60, 7}); err != nil || got != want {
				t.Errorf("reply %d gave %+v, %v; want %+v", i, got, err, want)
			}
		}
	})
}

func TestClientsSeeAnErrorAndDoNotRetry(t *testing.T) {
	overflows := map[string]string{"chat": overflowCode, "responses": overflowCode, "anthropic": "prompt is too long"}
	forEachClient(t, func(t *testing.T, api string, p *proxy, start func() agent) {
		for want, respond := range map[string]func(*Question) Response{
			overflows[api]: (*Question).Overflow,
			"no budget":    func(q *Question) Response { return q.Refuse("no budget") },
		} {
			p.respond, p.asked = respond, nil
			_, err := start()()
			if detailed, ok := errors.AsType[*openai.Error](err); ok {
				err = errors.New(detailed.Code + detailed.Message)
			}
			if err == nil || !strings.Contains(err.Error(), want) || len(p.asked) != 1 {
				t.Errorf("%d requests gave %v; want one, and %q", len(p.asked), err, want)
			}
		}
	})
}

func TestMalformedArgumentsReachTheClient(t *testing.T) {
	forEachClient(t, func(t *testing.T, api string, p *proxy, start func() agent) {
		for _, arguments := range []string{`{"cmd": "ls`, `[1]`, `null`, `{} {}`} {
			p.replyWith(models.Reply{Message: models.Message{Calls: []models.Call{{ID: "1", Name: "no such.tool", Arguments: arguments}}}})
			step := start()
			for range 2 {
				if _, err := step(); err != nil {
					t.Fatal(err)
				}
			}
			want := models.Call{ID: "1", Name: "no such.tool", Arguments: arguments}
			if api == "anthropic" {
				want.Arguments = string(marshal(object{"malformed_arguments": arguments}))
			}
			equal(t, p.asked[len(p.asked)-1].Request.Messages[1].Calls, []models.Call{want})
		}
	})
}

func drawMessage(t *rapid.T) models.Message {
	text := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"", "\n\ndata: [DONE]\n\n", `"\`, "<a>\u2028\r\n"}))
	message := models.Message{Role: "assistant", Content: text.Draw(t, "content")}
	for _, id := range rapid.SliceOfNDistinct(rapid.StringMatching(`[\w.:-]{1,40}`), 0, 3, rapid.ID).Draw(t, "ids") {
		arguments, _ := json.Marshal(rapid.MapOfN(rapid.StringMatching(`[a-z]{1,5}`), text, 0, 3).Draw(t, "arguments"))
		message.Calls = append(message.Calls, models.Call{ID: id, Name: rapid.StringMatching(`\w{1,20}`).Draw(t, "name"), Arguments: string(arguments)})
	}
	return message
}

// Whatever the replies, a client that sends them back is read as having the conversation that took place.
func TestConversationSurvivesAClient(t *testing.T) {
	forEachClient(t, func(t *testing.T, _ string, p *proxy, start func() agent) {
		rapid.Check(t, func(t *rapid.T) {
			step, want := start(), []models.Message{{Role: "user", Content: "task"}}
			for range 3 {
				message := drawMessage(t)
				p.replyWith(models.Reply{Message: message})
				p.asked = nil
				if _, err := step(); err != nil {
					t.Fatal(err)
				}
				if got := respelled(p.asked[0].Request.Messages); !reflect.DeepEqual(got, want) {
					t.Fatalf("got %+v, want %+v", got, want)
				}
				want = append(want, message)
				for _, call := range message.Calls {
					want = append(want, models.Message{Role: "tool", CallID: call.ID, Content: "ok"})
				}
				want = append(want, models.Message{Role: "user", Content: "go on"})
			}
		})
	})
}

// respelled writes the arguments of calls as json.Marshal does, since a client may parse them and write them its own way.
func respelled(messages []models.Message) []models.Message {
	for _, message := range messages {
		for i, call := range message.Calls {
			var value any
			if json.Unmarshal([]byte(call.Arguments), &value) == nil {
				arguments, _ := json.Marshal(value)
				message.Calls[i].Arguments = string(arguments)
			}
		}
	}
	return messages
}

func TestClientsListModelsAndCountTokens(t *testing.T) {
	p := newProxy(t)
	first, second := p.openAI(), p.anthropic()
	if _, err := first.Models.List(t.Context()); err != nil {
		t.Error(err)
	}
	if _, err := second.Models.List(t.Context(), claude.ModelListParams{}); err != nil {
		t.Error(err)
	}
	if model, err := first.Models.Get(t.Context(), "m"); err != nil || model.ID != "m" {
		t.Errorf("got %+v, %v", model, err)
	}
	count, err := second.Messages.CountTokens(t.Context(), claude.MessageCountTokensParams{
		Model: "m", Messages: []claude.MessageParam{claude.NewUserMessage(claude.NewTextBlock(strings.Repeat("the ", 1000)))},
	})
	if err != nil || count.InputTokens < 900 || count.InputTokens > 1100 || len(p.asked) > 0 {
		t.Errorf("got %+v, %v, and the model was asked %d times", count, err, len(p.asked))
	}
}
