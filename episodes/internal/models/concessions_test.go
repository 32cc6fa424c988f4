package models

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes/modeltest"
)

// echo answers with the request's values of some fields, and "-" for each that it lacks.
func echo(r modeltest.Request, fields string) modeltest.Reply {
	var values []string
	for field := range strings.FieldsSeq(fields) {
		if value, set := r.Fields[field]; set {
			values = append(values, string(value))
		} else {
			values = append(values, "-")
		}
	}
	return modeltest.Reply{Text: strings.Join(values, " ")}
}

func TestPreferencesGoWhereTheRunLeavesRoom(t *testing.T) {
	t.Parallel()
	all := Preferences{
		MaxTokens: 9000, Temperature: new(0.5), Stop: []string{"x"}, ToolChoice: "required", ToolName: "bash", SerialCalls: true,
		Schema: json.RawMessage(`{}`), Effort: "high", Verbosity: "low",
	}
	thinks := Preferences{MaxTokens: 9000, Temperature: new(0.5), Thinking: json.RawMessage(`{"type":"enabled","budget_tokens":8000}`)}
	const sampling = "max_tokens temperature thinking"
	for _, c := range []struct {
		config       Config
		preferences  Preferences
		fields, want string
	}{
		{Config{}, all, "max_tokens temperature stop parallel_tool_calls reasoning_effort verbosity tool_choice response_format",
			`9000 0.5 ["x"] false "high" "low" {"function":{"name":"bash"},"type":"function"} {"json_schema":{"name":"reply","schema":{}},"type":"json_schema"}`},
		{Config{MaxTokens: 7, Temperature: new(0.0), Stop: []string{"y"}, Extra: map[string]any{"reasoning_effort": "low"}}, all,
			"max_tokens temperature stop reasoning_effort", `7 0 ["y"] "low"`},
		{Config{API: Responses}, all, "max_output_tokens store reasoning tool_choice text",
			`9000 false {"effort":"high"} {"name":"bash","type":"function"} {"format":{"name":"reply","schema":{},"strict":false,"type":"json_schema"},"verbosity":"low"}`},
		{Config{API: Anthropic}, all, "stop_sequences tool_choice output_config",
			`["x"] {"disable_parallel_tool_use":true,"name":"bash","type":"tool"} {"effort":"high","format":{"schema":{},"type":"json_schema"}}`},
		{Config{}, thinks, sampling, "9000 0.5 -"},
		{Config{API: Anthropic}, Preferences{}, sampling, "32000 - -"},
		{Config{API: Anthropic}, thinks, sampling, `9000 - {"type":"enabled","budget_tokens":8000}`},
		{Config{API: Anthropic, Temperature: new(0.0)}, thinks, sampling, "9000 0 -"},
		{Config{API: Anthropic, MaxTokens: 4000}, thinks, sampling, `4000 - {"type":"enabled","budget_tokens":2000}`},
		{Config{API: Anthropic, MaxTokens: 1000}, thinks, sampling, "1000 0.5 -"},
		{Config{API: Anthropic, Extra: map[string]any{"thinking": thinking{"enabled", 30000}}}, all, "max_tokens temperature tool_choice",
			`46000 - {"disable_parallel_tool_use":true,"type":"auto"}`},
	} {
		c.config.RetryTime = -1
		client, _ := serve(t, c.config, func(r modeltest.Request) modeltest.Reply { return echo(r, c.fields) })
		if reply, err := client.Complete(t.Context(), Request{Messages: hello.Messages, Tools: shell, Preferences: c.preferences}); err != nil || reply.Content != c.want {
			t.Errorf("%+v:\ngot  %s, %v\nwant %s", c.config, reply.Content, err, c.want)
		}
	}
}

func TestWhatTheUserDidNotAskForIsGivenUp(t *testing.T) {
	t.Parallel()
	preferences := Preferences{MaxTokens: 9000, Temperature: new(0.5), Effort: "high"}
	for _, c := range []struct {
		api         string
		preferences Preferences
		// A request that holds refused is answered with the complaint. requests counts those of two calls.
		refused, complaint string
		requests           int
		fields, want       string
	}{
		{OpenAI, preferences, "temperature", "temperature is not supported", 3, "temperature reasoning_effort", `- "high"`},
		{OpenAI, preferences, "high", "invalid request", 4, "temperature reasoning_effort", "- -"},
		{OpenAI, preferences, "9000", "maximum context length is 99 tokens. However, you requested 9000 output tokens", 4, "max_tokens temperature", "- 0.5"},
		{OpenAI, Preferences{}, `"stream"`, "Your organization must be verified to stream this model", 3, "stream stream_options", "- -"},
		{OpenAI, Preferences{}, `"{}"}}]}`, "The reasoning_content in the thinking mode must be passed back", 3, "model", `"m"`},
		{Responses, Preferences{}, "include", "Encrypted content is not supported with this model.", 3, "include", "-"},
		{Anthropic, Preferences{}, "cache_control", "cache_control: Extra inputs are not permitted", 3, "max_tokens", "32000"},
		{Anthropic, Preferences{}, "32000", "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens", 3, "max_tokens", "8192"},
		{Anthropic, Preferences{}, "32000", "input length and `max_tokens` exceed context limit: 180000 + 32000 > 200000", 4, "max_tokens", "16000"},
	} {
		client, server := serve(t, Config{API: c.api, FirstParty: true, RetryTime: -1}, func(r modeltest.Request) modeltest.Reply {
			if body, _ := json.Marshal(r.Fields); strings.Contains(string(body), c.refused) {
				return modeltest.Reply{Status: 400, Text: c.complaint}
			}
			return echo(r, c.fields)
		})
		request := after("so")
		request.Preferences = c.preferences
		for range 2 {
			if reply, err := client.Complete(t.Context(), request); err != nil || reply.Content != c.want {
				t.Errorf("%s: got %q, %v", c.complaint, reply.Content, err)
			}
		}
		if server.Requests() != c.requests {
			t.Errorf("%s: %d requests, want %d", c.complaint, server.Requests(), c.requests)
		}
	}
}

func TestAnthropicIsAskedToCacheThePrompt(t *testing.T) {
	t.Parallel()
	client, _ := serve(t, Config{API: Anthropic}, func(r modeltest.Request) modeltest.Reply {
		marks := func(field string) int {
			return strings.Count(string(r.Fields[field]), `"cache_control":{"type":"ephemeral"}`)
		}
		return modeltest.Reply{Text: fmt.Sprint(marks("system"), marks("messages")), CachedTokens: 6, CacheWriteTokens: 3}
	})
	request := after("so")
	request.Messages = append(append([]Message{{Role: "system", Content: "Be brief."}}, request.Messages...), request.Messages[1:]...)
	if reply, err := client.Complete(t.Context(), request); err != nil || reply.Content != "1 2" || reply.usage() != (Usage{10, 6, 3, 5, 0}) {
		t.Errorf("got %+v, %v", reply, err)
	}
}
