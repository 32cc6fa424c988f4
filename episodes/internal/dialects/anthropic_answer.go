package dialects

import (
	"net/http"

	"github.com/reprise/reprise/episodes/internal/models"
)

// overflow uses the words by which Claude Code knows to compact.
func (anthropic) overflow(*Question) Response { return badRequest("", "prompt is too long") }

// refuse avoids the statuses 400 and 422, after which Claude Code asks three more times, with fewer of the API's features.
func (anthropic) refuse(message string) Response {
	return errorResponse(http.StatusForbidden, "permission_error", "", message)
}

func (a anthropic) answer(q *Question, reply *models.Reply) Response {
	blocks := []object{}
	if reply.Content != "" {
		blocks = append(blocks, object{"type": "text", "text": reply.Content})
	}
	for _, call := range q.agentCalls(reply) {
		blocks = append(blocks, object{"type": "tool_use", "id": call.id, "name": call.name, "input": call.argumentsObject()})
	}
	usage := a.usage(reply)
	message := object{
		"id": newID("msg_"), "type": "message", "role": "assistant", "model": q.model,
		"content": blocks, "stop_reason": a.stopReason(reply), "stop_sequence": nil, "usage": usage,
	}
	if !q.stream {
		return jsonResponse(http.StatusOK, message)
	}

	var stream eventStream
	empty := object{"content": []object{}, "stop_reason": nil, "usage": with(usage, object{"output_tokens": 0})}
	stream.event("message_start", object{"message": with(message, empty)})
	for i, block := range blocks {
		a.sendBlock(&stream, i, block)
	}
	stream.event("message_delta", object{"delta": object{"stop_reason": message["stop_reason"], "stop_sequence": nil}, "usage": usage})
	stream.event("message_stop", object{})
	return stream.response()
}

func (anthropic) sendBlock(stream *eventStream, index int, block object) {
	empty, delta := object{"text": ""}, object{"type": "text_delta", "text": block["text"]}
	if block["type"] == "tool_use" {
		empty, delta = object{"input": object{}}, object{"type": "input_json_delta", "partial_json": string(marshal(block["input"]))}
	}
	stream.event("content_block_start", object{"index": index, "content_block": with(block, empty)})
	stream.event("content_block_delta", object{"index": index, "delta": delta})
	stream.event("content_block_stop", object{"index": index})
}

func (anthropic) stopReason(reply *models.Reply) string {
	switch {
	case reply.Ending == models.Length:
		return "max_tokens"
	case reply.Ending == models.Refusal:
		return "refusal"
	case len(reply.Calls) > 0:
		return "tool_use"
	}
	return "end_turn"
}

// usage counts each token of the prompt under one heading only, as this API does.
func (anthropic) usage(reply *models.Reply) object {
	return object{
		"input_tokens":                max(0, reply.InputTokens-reply.CachedTokens-reply.CacheWriteTokens),
		"cache_read_input_tokens":     reply.CachedTokens,
		"cache_creation_input_tokens": reply.CacheWriteTokens,
		"output_tokens":               reply.OutputTokens,
	}
}
