package models

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/episodes/modeltest"
)

var shell = []Tool{{Name: "bash", Parameters: json.RawMessage(`{"type":"object"}`)}}

func drawReply(t *rapid.T) modeltest.Reply {
	text := rapid.StringMatching(`(x[a-z<é"\\\n ]{0,12})?`)
	reply := modeltest.Reply{Text: text.Draw(t, "text"), Reasoning: text.Draw(t, "reasoning"), CachedTokens: 4, ReasoningTokens: 2}
	for _, command := range rapid.SliceOfN(text, 0, 3).Draw(t, "commands") {
		reply.Calls = append(reply.Calls, modeltest.Bash(command).Calls...)
	}
	if reply.Text == "" && reply.Calls == nil { // The Responses API takes no reasoning back that led to nothing.
		reply.Reasoning = ""
	}
	return reply
}

func TestAStreamReadsAsTheWholeReplyDoesAndBothGoBackAsWritten(t *testing.T) {
	for _, api := range everyAPI {
		t.Run(api, func(t *testing.T) {
			t.Parallel()
			var scripted atomic.Pointer[modeltest.Reply]
			var seen atomic.Pointer[modeltest.Request]
			script := func(r modeltest.Request) modeltest.Reply { seen.Store(&r); return *scripted.Load() }
			whole, _ := serve(t, Config{API: api, RetryTime: -1}, script)
			streamed, _ := serve(t, Config{API: api, RetryTime: -1, Extra: map[string]any{"stream": true}}, script)
			rapid.Check(t, func(t *rapid.T) {
				want := drawReply(t)
				scripted.Store(&want)
				for _, client := range []*Client{whole, streamed} {
					request := Request{Messages: hello.Messages, Tools: shell, Tokens: true}
					got, err := client.Complete(t.Context(), request)
					if err != nil || seen.Load().Stream != (client == streamed) || got.Content != want.Text || got.Reasoning != want.Reasoning ||
						got.usage() != (Usage{Input: 10, Cached: 4, Output: 5, Reasoning: 2}) || got.Model != "m" || len(got.Calls) != len(want.Calls) {
						t.Fatalf("got %+v, %v", got, err)
					}
					request.Messages = append(slices.Clone(request.Messages), got.Message)
					next, err := client.Complete(t.Context(), request)
					said := seen.Load().Messages[1]
					sameCall := func(a, b modeltest.Call) bool { return a.Name == b.Name && a.Arguments == b.Arguments }
					if err != nil || said.Reasoning != want.Reasoning || want.Text != "" && said.Content != want.Text || !slices.EqualFunc(said.Calls, want.Calls, sameCall) {
						t.Fatalf("sent back %+v, %v", said, err)
					}
					ids := slices.Concat(got.PromptTokenIDs, got.CompletionTokenIDs)
					if api == OpenAI && (len(ids) != 15 || len(got.Logprobs) != 5 || !slices.Equal(next.PromptTokenIDs[:15], ids)) {
						t.Fatalf("%v does not continue %v", next.PromptTokenIDs, ids)
					}
				}
			})
		})
	}
}

func TestAStreamThatEndsAnywhereGivesAnErrorOrTheWholeMessage(t *testing.T) {
	for _, api := range everyAPI {
		t.Run(api, func(t *testing.T) {
			t.Parallel()
			scripted := modeltest.Bash("ls -l")
			scripted.Text, scripted.Reasoning = "so", "hm"
			client, _ := serve(t, Config{API: api, Stream: new(true)}, always(scripted))
			request, _ := client.encode(client.newDraft(hello))
			post, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, client.endpoint.String(), strings.NewReader(string(request)))
			post.Header = client.header
			resp, err := client.http.Do(post)
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = resp.Body.Close() }()
			body, _ := io.ReadAll(resp.Body)
			want, err := client.read(bufio.NewReader(strings.NewReader("\n: waiting\r\n\r\n" + strings.ReplaceAll(string(body), "\n", "\r\n"))))
			if err != nil || len(want.Calls) != 1 {
				t.Fatalf("got %+v, %v", want, err)
			}
			rapid.Check(t, func(t *rapid.T) {
				part := string(body[:rapid.IntRange(0, len(body)).Draw(t, "end")])
				if got, err := client.read(bufio.NewReader(strings.NewReader(part))); err == nil && !reflect.DeepEqual(got.Message, want.Message) {
					t.Fatalf("got %+v", got)
				}
			})
		})
	}
}

func TestAnErrorEventIsRetried(t *testing.T) {
	for _, api := range everyAPI {
		t.Run(api, func(t *testing.T) {
			t.Parallel()
			client, _ := serve(t, Config{API: api, FirstParty: true}, once(modeltest.Reply{Text: "half", StreamError: "overloaded"}))
			if reply, err := client.Complete(t.Context(), hello); err != nil || reply.Content != "fine" || reply.Retries != 1 {
				t.Fatalf("got %+v, %v", reply, err)
			}
		})
	}
}

func TestGatewaysStreamsAreJoined(t *testing.T) {
	t.Parallel()
	var body string
	for _, delta := range []string{
		`"reasoning_content":"","reasoning_details":[{"type":"reasoning.text","index":0,"text":"a"}]`,
		`"reasoning_details":[{"type":"reasoning.text","index":0,"text":"b","signature":"s"}]`,
		`"tool_calls":[{"index":0,"id":"x","function":{"name":"bash","arguments":"{}"}}]`,
		`"tool_calls":[{"index":0,"id":"y","function":{"name":"bash","arguments":null}}]`,
		`"tool_calls":[{"function":{"arguments":"{\"a\":1}"}}]`,
	} {
		body += `data: {"choices":[{"finish_reason":"tool_calls","delta":{` + delta + "}}]}\n\n"
	}
	client, _ := serve(t, Config{RetryTime: -1}, always(modeltest.Reply{Body: body}))
	reply, err := client.Complete(t.Context(), hello)
	if err != nil || fmt.Sprint(reply.Calls) != `[{x bash {}} {y bash {"a":1}}]` {
		t.Fatalf("got %+v, %v", reply, err)
	}
	sent, _ := client.encode(client.newDraft(Request{Messages: []Message{reply.Message}}))
	if want := `"reasoning_content":"","reasoning_details":[{"index":0,"signature":"s","text":"ab","type":"reasoning.text"}]`; !strings.Contains(string(sent), want) {
		t.Errorf("sent %s", sent)
	}
}
