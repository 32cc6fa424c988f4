package dialects

import (
	"net/http"
	"time"

	"github.com/reprise/reprise/episodes/internal/models"
)

func (r responses) answer(q *Question, reply *models.Reply) Response {
	output := r.output(q, reply)
	started := r.started(q)
	response := with(started, object{"status": "completed", "output": output, "usage": r.usage(reply)})
	last := "response.completed"
	if reply.Ending != models.Finished {
		reason := "max_output_tokens"
		if reply.Ending == models.Refusal {
			reason = "content_filter"
		}
		last, response["status"], response["incomplete_details"] = "response.incomplete", "incomplete", object{"reason": reason}
	}
	if !q.stream {
		return jsonResponse(http.StatusOK, response)
	}
	var stream responsesStream
	stream.send("response.created", object{"response": started})
	stream.send("response.in_progress", object{"response": started})
	for i, item := range output {
		stream.sendItem(i, item)
	}
	stream.send(last, object{"response": response})
	return stream.response()
}

// overflow is an event if the agent asked for a stream. Codex knows it in no other form.
func (r responses) overflow(q *Question) Response {
	if !q.stream {
		return r.openAI.overflow(q)
	}
	var stream responsesStream
	started := r.started(q)
	stream.send("response.created", object{"response": started})
	failure := object{"status": "failed", "error": object{"code": overflowCode, "message": overflowMessage}}
	stream.send("response.failed", object{"response": with(started, failure)})
	return stream.response()
}

// started returns a response that has no output yet.
func (responses) started(q *Question) object {
	return object{
		"id": newID("resp_"), "object": "response", "created_at": time.Now().Unix(), "model": q.model,
		"status": "in_progress", "output": []object{}, "error": nil, "incomplete_details": nil, "store": false,
	}
}

func (responses) output(q *Question, reply *models.Reply) []object {
	var output []object
	// An empty reply has a message too, so that it keeps its place in the agent's history.
	if reply.Content != "" || len(reply.Calls) == 0 {
		output = append(output, object{
			"type": "message", "id": newID("msg_"), "role": "assistant", "status": "completed",
			"content": []object{{"type": "output_text", "text": reply.Content, "annotations": []object{}}},
		})
	}
	for _, call := range q.agentCalls(reply) {
		var item object
		switch call.kind {
		case functionTool:
			item = object{"type": "function_call", "id": newID("fc_"), "name": call.name, "arguments": call.arguments}
		case customTool:
			item = object{"type": "custom_tool_call", "id": newID("ctc_"), "name": call.name, "input": call.customInput()}
		case searchTool:
			item = object{"type": "tool_search_call", "id": newID("tsc_"), "execution": "client", "arguments": call.argumentsObject()}
		}
		item["call_id"], item["status"] = call.id, "completed"
		if call.namespace != "" {
			item["namespace"] = call.namespace
		}
		output = append(output, item)
	}
	return output
}

func (responses) usage(reply *models.Reply) object {
	return object{
		"input_tokens":          reply.InputTokens,
		"input_tokens_details":  object{"cached_tokens": reply.CachedTokens, "cache_write_tokens": reply.CacheWriteTokens},
		"output_tokens":         reply.OutputTokens,
		"output_tokens_details": object{"reasoning_tokens": reply.ReasoningTokens},
		"total_tokens":          reply.InputTokens + reply.OutputTokens,
	}
}

// responsesStream numbers its events.
type responsesStream struct {
	eventStream
	sent int
}

func (s *responsesStream) send(name string, fields object) {
	fields["sequence_number"] = s.sent
	s.sent++
	s.event(name, fields)
}

// sendItem sends an item empty, then its content as one delta, and then whole.
func (s *responsesStream) sendItem(index int, item object) {
	begin := func(empty object) {
		empty["status"] = "in_progress"
		s.send("response.output_item.added", object{"output_index": index, "item": with(item, empty)})
	}
	place := object{"output_index": index, "item_id": item["id"]}
	switch item["type"] {
	case "message":
		part := item["content"].([]object)[0]
		place["content_index"] = 0
		begin(object{"content": []object{}})
		s.send("response.content_part.added", with(place, object{"part": with(part, object{"text": ""})}))
		s.send("response.output_text.delta", with(place, object{"delta": part["text"], "logprobs": []object{}}))
		s.send("response.output_text.done", with(place, object{"text": part["text"], "logprobs": []object{}}))
		s.send("response.content_part.done", with(place, object{"part": part}))
	case "function_call":
		begin(object{"arguments": ""})
		s.send("response.function_call_arguments.delta", with(place, object{"delta": item["arguments"]}))
		s.send("response.function_call_arguments.done", with(place, object{"name": item["name"], "arguments": item["arguments"]}))
	case "custom_tool_call":
		begin(object{"input": ""})
		s.send("response.custom_tool_call_input.delta", with(place, object{"delta": item["input"]}))
		s.send("response.custom_tool_call_input.done", with(place, object{"input": item["input"]}))
	default:
		begin(object{})
	}
	s.send("response.output_item.done", object{"output_index": index, "item": item})
}
