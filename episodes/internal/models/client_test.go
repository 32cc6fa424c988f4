package models

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/reprise/reprise/episodes/modeltest"
)

const testKey = "sk-test-0123456789"

var everyAPI = []string{OpenAI, Responses, Anthropic}

var hello = Request{Opening: true, Messages: []Message{{Role: "user", Content: "hello"}}, Seed: new(int64(7)), Tokens: true}

func serve(t *testing.T, config Config, script func(modeltest.Request) modeltest.Reply) (*Client, *modeltest.Server) {
	t.Helper()
	server := modeltest.New(script)
	t.Cleanup(server.Close)
	config.Model, config.BaseURL, config.Key = "m", server.URL, testKey
	client, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	return client, server
}

func always(reply modeltest.Reply) func(modeltest.Request) modeltest.Reply {
	return func(modeltest.Request) modeltest.Reply { return reply }
}

func once(first modeltest.Reply) func(modeltest.Request) modeltest.Reply {
	return func(r modeltest.Request) modeltest.Reply {
		if r.Number == 0 {
			return first
		}
		return modeltest.Reply{Text: "fine"}
	}
}

func TestFaultsAreRetried(t *testing.T) {
	for name, fault := range map[string]modeltest.Reply{
		"400": {Status: 400}, "500": {Status: 500}, "stall": {Stall: true}, "cut off": {Text: "half", CutOff: true},
		"429 that speaks of tokens": {Status: 429, Text: "the prompt is too long for your tokens a minute"},
		"error with status 200":     {Status: 200, Text: "overloaded"},
		"a web page":                {Body: "<html>"},
	} {
		for _, api := range everyAPI {
			t.Run(api+" "+name, func(t *testing.T) {
				t.Parallel()
				client, server := serve(t, Config{API: api, RequestTimeout: time.Second}, once(fault))
				reply, err := client.Complete(t.Context(), hello)
				if err != nil || reply.Content != "fine" || reply.Retries < 1 || server.Requests() < 2 {
					t.Fatalf("got %+v, %v", reply, err)
				}
			})
		}
	}
}

func TestRetryAfterIsHonoured(t *testing.T) {
	t.Parallel()
	client, _ := serve(t, Config{}, once(modeltest.Reply{Status: 429, Header: http.Header{"Retry-After": {"1"}}}))
	start := time.Now()
	if _, err := client.Complete(t.Context(), hello); err != nil || time.Since(start) < time.Second {
		t.Fatalf("got %v after %v", err, time.Since(start))
	}
	client, server := serve(t, Config{}, once(modeltest.Reply{Status: 429, Header: http.Header{"Retry-After": {"3600"}}}))
	if _, err := client.Complete(t.Context(), hello); err == nil || !strings.Contains(err.Error(), "1h0m0s") || server.Requests() != 1 {
		t.Fatalf("a wait beyond the retry time gave %v", err)
	}
	now := time.Now().Truncate(time.Second)
	for text, want := range map[string]time.Duration{
		"0.5": 500 * time.Millisecond, now.Add(time.Minute).UTC().Format(http.TimeFormat): time.Minute, "-1": 0, "NaN": 0, "soon": 0, "Inf": 1e9 * time.Second,
	} {
		if got := retryAfter(http.Header{"Retry-After": {text}}, now); got != want {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}

func TestErrorsAreToldApartAndNeverHoldTheKey(t *testing.T) {
	for _, c := range []struct {
		status int
		text   string
		want   error
	}{
		{401, "bad key", ErrRefused}, {402, "pay", ErrNoCredit}, {404, "no such model", ErrRefused},
		{400, "This model's maximum context length is 16384 tokens.", ErrContextLimit},
		{400, "The input (9 tokens) is longer than the model's context length (8 tokens).", ErrContextLimit},
		{500, "the request exceeds the available context size", ErrContextLimit},
		{400, "Requested tokens (9) exceed context window of 8", ErrContextLimit},
		{400, "prompt is too long: 9 tokens > 8 maximum", ErrContextLimit},
		{500, strings.Repeat("x", 540), nil},
	} {
		client, server := serve(t, Config{RetryTime: 50 * time.Millisecond}, func(r modeltest.Request) modeltest.Reply {
			return modeltest.Reply{Status: c.status, Text: c.text + " " + r.Key}
		})
		_, err := client.Complete(t.Context(), hello)
		if err == nil || errors.Unwrap(err) != c.want || strings.Contains(err.Error(), "sk-") || (server.Requests() == 1) != (c.want != nil) {
			t.Errorf("%d %.30q: got %v after %d requests", c.status, c.text, err, server.Requests())
		}
	}
}

func TestLengthErrorsBlameTheConversationOrTheSetting(t *testing.T) {
	const (
		vLLM = "'max_tokens' or 'max_completion_tokens' is too large: 90. This model's maximum context length is 99 tokens " +
			"and your request has 10 input tokens (90 > 99 - 10)."
		newVLLM = "This model's maximum context length is 99 tokens. However, you requested %d output tokens and your prompt contains %d input tokens."
		sgLang  = "Requested token count exceeds the model's maximum context length of 99 tokens. You requested a total of 109 tokens: " +
			"10 tokens from the input messages and 99 tokens for the completion."
		sum = "This model's maximum context length is 99 tokens. However, you requested 100 tokens (10 in the messages, 90 in the completion)."
	)
	later := Request{Messages: []Message{{Role: "user", Content: "a"}, {Role: "assistant", Content: "b"}, {Role: "user", Content: "c"}}}
	for name, c := range map[string]struct {
		request   Request
		maxTokens int
		reply     modeltest.Reply
		want      error
	}{
		"a bare 413":                   {later, 0, modeltest.Reply{Status: 413}, ErrContextLimit},
		"a proxy's 413 for one prompt": {hello, 0, modeltest.Reply{Status: 413, Text: "<h1>Request Entity Too Large</h1>"}, ErrContextLimit},
		"a quota sent as 413":          {later, 0, modeltest.Reply{Status: 413, Text: "over the limit of tokens per minute"}, nil},
		"no room at the start":         {hello, 90, modeltest.Reply{Status: 400, Text: vLLM}, ErrMaxTokens},
		"no room any more":             {later, 90, modeltest.Reply{Status: 400, Text: vLLM}, ErrContextLimit},
		"the sum at the start":         {hello, 90, modeltest.Reply{Status: 400, Text: sum}, ErrMaxTokens},
		"the sum with no setting":      {hello, 0, modeltest.Reply{Status: 400, Text: sum}, ErrContextLimit},
		"vLLM 0.20 at the start":       {hello, 99, modeltest.Reply{Status: 400, Text: fmt.Sprintf(newVLLM, 99, 10)}, ErrMaxTokens},
		"one prompt leaves no room":    {hello, 9, modeltest.Reply{Status: 400, Text: fmt.Sprintf(newVLLM, 9, 95)}, errNoRoom},
		"the prompt alone is too long": {hello, 90, modeltest.Reply{Status: 400, Text: fmt.Sprintf(newVLLM, 90, 120)}, ErrContextLimit},
		"SGLang at the start":          {hello, 99, modeltest.Reply{Status: 400, Text: sgLang}, ErrMaxTokens},
		"an agent's first request":     {Request{Messages: hello.Messages}, 99, modeltest.Reply{Status: 400, Text: sgLang}, ErrMaxTokens},
		"the model's own cap":          {later, 90, modeltest.Reply{Status: 400, Text: "max_tokens is too large: 90. This model supports at most 8"}, ErrMaxTokens},
	} {
		client, _ := serve(t, Config{MaxTokens: c.maxTokens, RetryTime: -1}, always(c.reply))
		if _, err := client.Complete(t.Context(), c.request); err == nil || errors.Unwrap(err) != c.want {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestRedirectIsNotFollowed(t *testing.T) {
	_, other := serve(t, Config{}, always(modeltest.Reply{}))
	client, _ := serve(t, Config{API: Anthropic}, always(modeltest.Reply{Status: 307, Header: http.Header{"Location": {other.URL + "/messages"}}}))
	if _, err := client.Complete(t.Context(), hello); err == nil || !strings.Contains(err.Error(), other.URL) || other.Counts().Connections != 0 {
		t.Fatalf("got %v, and the other server saw %+v", err, other.Counts())
	}
}

func TestHugeReplyIsRefused(t *testing.T) {
	t.Parallel()
	client, _ := serve(t, Config{RetryTime: -1}, always(modeltest.Reply{Body: strings.Repeat("x", maxReplyBytes+1)}))
	if _, err := client.Complete(t.Context(), hello); err == nil || !strings.Contains(err.Error(), "64 MiB") {
		t.Fatal(err)
	}
}

func TestCancellingEndsAStall(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	client, _ := serve(t, Config{}, func(modeltest.Request) modeltest.Reply { cancel(); return modeltest.Reply{Stall: true} })
	if _, err := client.Complete(ctx, hello); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
}

func TestRequestsInFlightAreCappedAndShareConnections(t *testing.T) {
	const limit = 500
	full := make(chan struct{})
	client, server := serve(t, Config{MaxRequests: limit}, func(r modeltest.Request) modeltest.Reply {
		if r.Number == limit-1 {
			time.AfterFunc(100*time.Millisecond, func() { close(full) }) // Time for one too many to arrive.
		}
		<-full
		return modeltest.Reply{}
	})
	var all sync.WaitGroup
	for range 3 * limit {
		all.Go(func() {
			if _, err := client.Complete(t.Context(), hello); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if got := server.Counts(); got.Peak != limit || got.Connections > limit+limit/10 {
		t.Fatalf("got %+v", got)
	}
}

func TestFieldsThatAServerRefusesAreLearnt(t *testing.T) {
	client, server := serve(t, Config{MaxTokens: 9, RetryTime: -1}, func(r modeltest.Request) modeltest.Reply {
		switch {
		case r.Fields["return_token_ids"] != nil:
			return modeltest.Reply{Status: 422, Text: "unexpected field return_token_ids"}
		case r.Fields["max_tokens"] != nil:
			return modeltest.Reply{Status: 400, Text: "use max_completion_tokens"}
		}
		return modeltest.Reply{Text: string(r.Fields["max_completion_tokens"])}
	})
	for _, requests := range []int{3, 4} {
		reply, err := client.Complete(t.Context(), hello)
		if err != nil || reply.Content != "9" || len(reply.Logprobs) != 5 || server.Requests() != requests {
			t.Fatalf("got %+v, %v after %d requests", reply, err, server.Requests())
		}
	}
}

func TestAnErrorThatQuotesTheRequestDropsNoField(t *testing.T) {
	client, _ := serve(t, Config{}, func(r modeltest.Request) modeltest.Reply {
		if r.Number == 1 {
			return modeltest.Reply{Status: 500, Text: "failed on {return_token_ids, logprobs, seed}"}
		}
		return modeltest.Reply{}
	})
	for range 2 {
		if reply, err := client.Complete(t.Context(), hello); err != nil || len(reply.CompletionTokenIDs) != 5 {
			t.Fatalf("got %+v, %v", reply, err)
		}
	}
}

func TestOpenAIProperIsSentOnlyItsOwnFields(t *testing.T) {
	client, err := New(Config{MaxTokens: 9, BaseURL: "https://x.openai.azure.com/v1"})
	if err != nil {
		t.Fatal(err)
	}
	fields := client.dialect.fields(client.newDraft(hello))
	delete(fields, "messages")
	if want := map[string]any{"model": "", "max_completion_tokens": 9, "seed": int64(7)}; !reflect.DeepEqual(fields, want) {
		t.Fatalf("got %v", fields)
	}
}

func TestEachServersTokensAreRead(t *testing.T) {
	const logprobs = `"logprobs":{"content":[{"logprob":-1,"id":3},{"logprob":-2,"id":4}]}`
	for name, c := range map[string]struct {
		body   string
		prompt []int32
	}{
		"vLLM":      {`{"prompt_token_ids":[1,2],"choices":[{"token_ids":[3,4],"message":{"content":"a","reasoning":"r"},"logprobs":{"content":[{"logprob":-1},{"logprob":-2}]}}]}`, []int32{1, 2}},
		"SGLang":    {`{"choices":[{"prompt_token_ids":[1,2],"response_token_ids":[3,4],"message":{"content":"a","reasoning_content":"r"},"logprobs":{"content":[{"logprob":-1},{"logprob":-2}]}}]}`, []int32{1, 2}},
		"llama.cpp": {`{"choices":[{"message":{"content":[{"text":"a"}],"reasoning_content":"r"},` + logprobs + `}],"usage":null}`, nil},
	} {
		got, err := chatAPI{Config: &Config{}}.parse([]byte(c.body))
		if err != nil || got.Content != "a" || got.Reasoning != "r" || !reflect.DeepEqual(got.PromptTokenIDs, c.prompt) ||
			!reflect.DeepEqual(got.CompletionTokenIDs, []int32{3, 4}) || !reflect.DeepEqual(got.Logprobs, []float64{-1, -2}) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}
