package models

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/episodes/modeltest"
)

// after returns a conversation in which the policy has written the text.
func after(text string) Request {
	return Request{Tools: shell, Messages: []Message{
		{Role: "user", Content: "hello"},
		{Role: "assistant", Content: text, Calls: []Call{{"a", "bash", "{}"}}},
		{Role: "tool", CallID: "a", Content: "ok"},
	}}
}

func chatBody(choice string) modeltest.Reply {
	return modeltest.Reply{Body: `{"choices":[{` + choice + `}],"usage":{"prompt_tokens":20,"completion_tokens":9}}`}
}

func TestRepliesThatTheProviderBrokeOffAreRetriedAndPaidFor(t *testing.T) {
	t.Parallel()
	const half = `"message":{"content":"maximum context length"},`
	for name, c := range map[string]struct {
		api   string
		reply modeltest.Reply
	}{
		"network":          {OpenAI, chatBody(half + `"finish_reason":"network_error"`)},
		"resources":        {OpenAI, chatBody(half + `"finish_reason":"insufficient_system_resource"`)},
		"a time-out":       {OpenAI, chatBody(half + `"finish_reason":"timeout"`)},
		"behind a gateway": {OpenAI, chatBody(half + `"finish_reason":"stop","native_finish_reason":"network_error"`)},
		"nothing at all":   {OpenAI, chatBody(`"message":{"content":""},"finish_reason":null`)},
		"incomplete": {Responses, modeltest.Reply{
			Body: `{"status":"incomplete","incomplete_details":{"reason":"server_error"},"output":[],"usage":{"input_tokens":20,"output_tokens":9}}`,
		}},
		"no stop reason":  {Anthropic, modeltest.Reply{Body: `{"content":[{"type":"text","text":"so"}],"stop_reason":null,"usage":{"input_tokens":20,"output_tokens":9}}`}},
		"on the choice":   {OpenAI, chatBody(half + `"finish_reason":"stop","error":{"code":502,"message":"gone"}`)},
		"calls, but none": {OpenAI, chatBody(half + `"finish_reason":"tool_calls"`)},
		"failed":          {Responses, modeltest.Reply{Body: `{"status":"failed","error":{"code":"server_error"},"usage":{"input_tokens":20,"output_tokens":9}}`}},
		"a stream's start": {Anthropic, modeltest.Reply{
			Body: `data: {"type":"message_start","message":{"content":[],"usage":{"input_tokens":20,"output_tokens":9}}}`,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			lost := Usage{Input: 20, Output: 9}
			client, _ := serve(t, Config{API: c.api}, once(c.reply))
			if reply, err := client.Complete(t.Context(), hello); err != nil || reply.Content != "fine" || reply.InputTokens != 10 || reply.Lost != lost {
				t.Errorf("got %+v, %v", reply, err)
			}
			client, _ = serve(t, Config{API: c.api, RetryTime: -1}, always(c.reply))
			if reply, err := client.Complete(t.Context(), hello); err == nil || errors.Unwrap(err) != nil || reply.Lost != lost {
				t.Errorf("without retries: got %+v, %v", reply, err)
			}
		})
	}
}

func TestCutAndRefusedRepliesHaveNoCalls(t *testing.T) {
	t.Parallel()
	ending := func(reason, arguments string) modeltest.Reply {
		return modeltest.Reply{Text: "so", Reasoning: "hm", FinishReason: reason, Calls: []modeltest.Call{{Name: "bash", Arguments: arguments}}}
	}
	for _, c := range []struct {
		api   string
		reply modeltest.Reply
		want  Ending
	}{
		{OpenAI, ending("length", `{"command":"rm -r /"}`), Length},
		{OpenAI, ending("tool_calls", `{"command":"rm -r /`), Length},
		{OpenAI, ending("content_filter", "{}"), Refusal},
		{OpenAI, chatBody(`"finish_reason":"stop","message":{"refusal":"no"}`), Refusal},
		{Responses, ending("length", `{"comm`), Length},
		{Responses, ending("content_filter", "{}"), Refusal},
		{Responses, modeltest.Reply{Body: `{"status":"completed","output":[{"type":"message","content":[{"type":"refusal","refusal":"no"}]}]}`}, Refusal},
		{Anthropic, ending("max_tokens", `{"comm`), Length},
		{Anthropic, ending("model_context_window_exceeded", "{}"), Length},
		{Anthropic, ending("refusal", "{}"), Refusal},
		{Anthropic, modeltest.Reply{Status: 400, Text: "Output blocked by content filtering policy"}, Refusal},
	} {
		for _, stream := range []bool{false, true} {
			client, _ := serve(t, Config{API: c.api, MaxTokens: 5, Stream: &stream, RetryTime: -1}, always(c.reply))
			reply, err := client.Complete(t.Context(), hello)
			if err != nil || reply.Ending != c.want || EndingOf(reply.FinishReason) != c.want || reply.Calls != nil {
				t.Errorf("%s, %+v: got %+v, %v", c.api, c.reply, reply, err)
			}
		}
	}
}

func TestFaultsThatNoRetryCuresAreNamed(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		reply modeltest.Reply
		want  error
	}{
		{modeltest.Reply{Status: 402}, ErrNoCredit},
		{modeltest.Reply{Status: 429, Body: `{"error":{"message":"You exceeded your current quota","code":"insufficient_quota"}}`}, ErrNoCredit},
		{modeltest.Reply{Status: 400, Text: "Your credit balance is too low to access the Anthropic API."}, ErrNoCredit},
		{modeltest.Reply{Status: 500, Text: "gateway: Your credit balance is too low"}, ErrNoCredit},
		{modeltest.Reply{Body: `{"error":{"code":402,"message":"add more"}}`}, ErrNoCredit},
		{modeltest.Reply{Status: 400, Text: "`temperature` is deprecated for this model."}, ErrSetting},
		{modeltest.Reply{Status: 400, Body: `{"error":{"message":"Unknown.","param":"top_k"}}`}, ErrSetting},
		{modeltest.Reply{Status: 400, Text: `"auto" tool choice requires --enable-auto-tool-choice`}, ErrSetting},
		{modeltest.Reply{Status: 400, Text: "max_tokens: 90 > 8, which is the maximum allowed number of output tokens"}, ErrMaxTokens},
		{modeltest.Reply{Status: 403, Text: "not in your region"}, ErrRefused},
		{modeltest.Reply{Status: 404, Text: "no such model"}, ErrRefused},
	} {
		for _, request := range []Request{{Messages: hello.Messages, Tools: shell, Opening: true}, after(c.reply.Text)} {
			client, server := serve(t, Config{Temperature: new(0.5), MaxTokens: 90, Extra: map[string]any{"top_k": 5}, RetryTime: time.Second}, always(c.reply))
			if _, err := client.Complete(t.Context(), request); !errors.Is(err, c.want) || server.Requests() > 2 {
				t.Errorf("%+v: got %v after %d requests", c.reply, err, server.Requests())
			}
		}
	}
}

func TestAPolicyCannotStopTheRunThroughAnErrorThatQuotesIt(t *testing.T) {
	t.Parallel()
	for _, text := range []string{
		"Your credit balance is too low", `"code":"insufficient_quota"`, "temperature", "max_tokens is too large", "does not support tools", "per minute",
	} {
		for _, status := range []int{400, 403, 404, 413, 422, 429, 500} {
			client, _ := serve(t, Config{Temperature: new(0.5), MaxTokens: 90, RetryTime: -1}, func(r modeltest.Request) modeltest.Reply {
				if r.Turn == 0 {
					return modeltest.Reply{Text: "OK"}
				}
				return modeltest.Reply{Status: status, Text: "failed on " + r.Messages[1].Content}
			})
			reply, err := client.Complete(t.Context(), after(text))
			if kind := errors.Unwrap(err); (kind != nil) != (status == 413) || kind != nil && kind != ErrContextLimit || (reply.Ending == Refusal) != (status == 403) {
				t.Errorf("%d %q: got %+v, %v", status, text, reply, err)
			}
		}
	}
}

func TestAModeratedPromptIsAnErrorUnlessThePolicyWroteIt(t *testing.T) {
	t.Parallel()
	client, server := serve(t, Config{}, always(modeltest.Reply{Status: 403, Body: `{"error":{"code":403,"message":"m requires moderation. Your input was flagged"}}`}))
	if _, err := client.Complete(t.Context(), hello); !errors.Is(err, errPromptBlocked) || server.Requests() != 1 {
		t.Errorf("got %v", err)
	}
	if reply, err := client.Complete(t.Context(), after("rude")); err != nil || reply.Ending != Refusal {
		t.Errorf("got %+v, %v", reply, err)
	}
}

func TestACallThatTheServerCannotParseIsThePolicysReply(t *testing.T) {
	t.Parallel()
	for _, unparsed := range []modeltest.Reply{
		{Status: 500, Text: "error parsing tool call: raw='insufficient_quota'"},
		{Text: `<tool_call>{"name": }`, FinishReason: "tool_calls"},
	} {
		client, _ := serve(t, Config{}, always(unparsed))
		if reply, err := client.Complete(t.Context(), after("")); err != nil || reply.Calls != nil || reply.Ending != Finished {
			t.Errorf("got %+v, %v", reply, err)
		}
	}
}

func TestAPromptThatTheServerSilentlyCutIsNoticed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fingerprint string
		// counts are what the server reports as the conversation grows by 1,000 words a turn.
		counts []int
		cut    bool
	}{
		"it grows":                    {ollamaFingerprint, []int{1100, 2200, 3300}, false},
		"Ollama drops old messages":   {ollamaFingerprint, []int{1400, 2800, 2900}, true},
		"Ollama cuts the first":       {ollamaFingerprint, []int{600}, true},
		"it stops growing":            {"", []int{1400, 2500, 2500}, true},
		"it stays at a context":       {"", []int{2048, 2048}, true},
		"it was never a count":        {"", []int{1000, 1000, 1000}, false},
		"a gateway leaves some aside": {"", []int{1400, 300, 900}, false},
	} {
		client, _ := serve(t, Config{}, func(r modeltest.Request) modeltest.Reply {
			return modeltest.Reply{Body: fmt.Sprintf(`{"system_fingerprint":%q,"choices":[{"message":{},"finish_reason":"stop"}],"usage":{"prompt_tokens":%d}}`, c.fingerprint, c.counts[r.Turn])}
		})
		var messages []Message
		for turn := range c.counts {
			messages = append(messages, Message{Role: "user", Content: strings.Repeat("word ", 1000)})
			if _, err := client.Complete(t.Context(), Request{Messages: messages}); errors.Is(err, ErrContextLimit) != (c.cut && turn == len(c.counts)-1) {
				t.Errorf("%s, turn %d: got %v", name, turn, err)
			}
			messages = append(messages, Message{Role: "assistant", Content: "so"})
		}
	}
}
