package dialects

import (
	"net/http"
	"time"

	"github.com/reprise/reprise/episodes/internal/models"
)

func (c chat) answer(q *Question, reply *models.Reply) Response {
	message := object{"role": "assistant", "content": reply.Content}
	if len(reply.Calls) > 0 {
		message["tool_calls"] = c.calls(q, reply)
		if reply.Content == "" {
			message["content"] = nil
		}
	}
	completion := object{"id": newID("chatcmpl-"), "created": time.Now().Unix(), "model": q.model}
	if !q.stream {
		completion["object"], completion["usage"] = "chat.completion", c.usage(reply)
		completion["choices"] = []object{{"index": 0, "message": message, "finish_reason": c.finishReason(reply)}}
		return jsonResponse(http.StatusOK, completion)
	}

	var stream eventStream
	completion["object"] = "chat.completion.chunk"
	completion["choices"] = []object{{"index": 0, "delta": message, "finish_reason": nil}}
	stream.data(completion)
	// The usage goes with the last choice. A chunk without choices would break a client that did not ask for one.
	completion["choices"] = []object{{"index": 0, "delta": object{}, "finish_reason": c.finishReason(reply)}}
	completion["usage"] = c.usage(reply)
	stream.data(completion)
	stream.body.WriteString("data: [DONE]\n\n")
	return stream.response()
}

func (chat) calls(q *Question, reply *models.Reply) []object {
	var calls []object
	for i, call := range q.agentCalls(reply) {
		out := object{"id": call.id}
		if call.kind == customTool {
			out["type"], out["custom"] = "custom", object{"name": call.name, "input": call.customInput()}
		} else {
			out["type"], out["function"] = "function", object{"name": call.name, "arguments": call.arguments}
		}
		if q.stream {
			out["index"] = i
		}
		calls = append(calls, out)
	}
	return calls
}

func (chat) finishReason(reply *models.Reply) string {
	switch {
	case reply.Ending == models.Length:
		return "length"
	case reply.Ending == models.Refusal:
		return "content_filter"
	case len(reply.Calls) > 0:
		return "tool_calls"
	}
	return "stop"
}

func (chat) usage(reply *models.Reply) object {
	return object{
		"prompt_tokens":             reply.InputTokens,
		"prompt_tokens_details":     object{"cached_tokens": reply.CachedTokens},
		"completion_tokens":         reply.OutputTokens,
		"completion_tokens_details": object{"reasoning_tokens": reply.ReasoningTokens},
		"total_tokens":              reply.InputTokens + reply.OutputTokens,
	}
}
