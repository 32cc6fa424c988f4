package modeltest

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
)

// encodeEvents writes server-sent events. Those of chat completions have no names, and end with [DONE].
func encodeEvents(req *Request, reply *Reply, events []object) (body []byte) {
	if reply.StreamError != "" {
		failure := object{"type": "error", "error": object{"type": "api_error", "message": reply.StreamError}}
		if req.API == "responses" {
			failure = object{"type": "error", "code": "server_error", "message": reply.StreamError}
		}
		events = append(events[:len(events)/2], failure)
	}
	for _, event := range events {
		if req.API != "openai" {
			body = fmt.Appendf(body, "event: %s\n", event["type"])
		}
		data, _ := json.Marshal(event)
		body = fmt.Appendf(body, "data: %s\n\n", data)
	}
	if req.API == "openai" {
		body = append(body, "data: [DONE]\n\n"...)
	}
	return body
}

// halves splits a string between two characters, so that a client has to join deltas. It returns none for nil.
func halves(value any) []string {
	text, ok := value.(string)
	if !ok {
		return nil
	}
	runes := []rune(text)
	return []string{string(runes[:len(runes)/2]), string(runes[len(runes)/2:])}
}

// with returns a copy of an object in which some fields are replaced.
func with(base, changes object) object {
	changed := maps.Clone(base)
	maps.Copy(changed, changes)
	return changed
}

// streamChat streams as vLLM does: the prompt's ids come in the first chunk, and each token's id beside its delta.
func streamChat(req *Request, body object) (events []object) {
	choice := body["choices"].([]object)[0]
	message := choice["message"].(object)
	head := object{"id": body["id"], "object": "chat.completion.chunk", "created": 0, "model": body["model"]}
	add := func(delta object) object {
		part := object{"index": 0, "delta": delta, "finish_reason": nil}
		events = append(events, with(head, object{"choices": []object{part}}))
		return part
	}
	first := add(object{"role": "assistant", "content": ""})
	for _, field := range []string{"reasoning", "content"} {
		for _, half := range halves(message[field]) {
			add(object{field: half})
		}
	}
	for i, call := range message["tool_calls"].([]object) {
		function := call["function"].(object)
		add(object{"tool_calls": []object{with(call, object{"index": i, "function": object{"name": function["name"]}})}})
		for _, half := range halves(function["arguments"]) {
			add(object{"tool_calls": []object{{"index": i, "function": object{"arguments": half}}}})
		}
	}
	last := add(object{})
	last["finish_reason"] = choice["finish_reason"]
	if ids, ok := choice["token_ids"].([]int); ok {
		events[0]["prompt_token_ids"], first["token_ids"], last["token_ids"] = body["prompt_token_ids"], ids[:1], ids[1:]
	}
	if logprobs, ok := choice["logprobs"].(object); ok {
		tokens := logprobs["content"].([]object)
		first["logprobs"], last["logprobs"] = object{"content": tokens[:1]}, object{"content": tokens[1:]}
	}
	if strings.Contains(string(req.Fields["stream_options"]), `"include_usage":true`) {
		events = append(events, with(head, object{"choices": []object{}, "usage": body["usage"]}))
	}
	return events
}

func streamMessages(_ *Request, body object) []object {
	usage := body["usage"].(object)
	start := with(body, object{"content": []object{}, "stop_reason": nil, "usage": with(usage, object{"output_tokens": 1, "output_tokens_details": nil})})
	events := []object{{"type": "message_start", "message": start}, {"type": "ping"}}
	for i, block := range body["content"].([]object) {
		open := func(blank object) {
			events = append(events, object{"type": "content_block_start", "index": i, "content_block": with(block, blank)})
		}
		add := func(kind, field string, parts ...string) {
			for _, part := range parts {
				events = append(events, object{"type": "content_block_delta", "index": i, "delta": object{"type": kind, field: part}})
			}
		}
		switch block["type"] {
		case "thinking":
			open(object{"thinking": "", "signature": ""})
			add("thinking_delta", "thinking", halves(block["thinking"])...)
			add("signature_delta", "signature", block["signature"].(string))
		case "text":
			open(object{"text": ""})
			add("text_delta", "text", halves(block["text"])...)
		default:
			open(object{"input": object{}})
			add("input_json_delta", "partial_json", halves(fmt.Sprintf("%s", block["input"]))...)
		}
		events = append(events, object{"type": "content_block_stop", "index": i})
	}
	final := object{"output_tokens": usage["output_tokens"], "output_tokens_details": usage["output_tokens_details"]}
	return append(events, object{"type": "message_delta", "delta": object{"stop_reason": body["stop_reason"]}, "usage": final}, object{"type": "message_stop"})
}

func streamResponses(_ *Request, body object) (events []object) {
	add := func(kind string, event object) {
		events = append(events, with(event, object{"type": "response." + kind, "sequence_number": len(events)}))
	}
	add("created", object{"response": with(body, object{"status": "in_progress", "output": []object{}, "usage": nil, "incomplete_details": nil})})
	for i, item := range body["output"].([]object) {
		blank, kind, text := object{}, "", any(nil)
		switch item["type"] {
		case "message":
			blank, kind, text = object{"content": []object{}}, "output_text", item["content"].([]object)[0]["text"]
		case "function_call":
			blank, kind, text = object{"arguments": ""}, "function_call_arguments", item["arguments"]
		case "custom_tool_call":
			blank, kind, text = object{"input": ""}, "custom_tool_call_input", item["input"]
		}
		add("output_item.added", object{"output_index": i, "item": with(item, blank)})
		for _, half := range halves(text) {
			add(kind+".delta", object{"output_index": i, "item_id": item["id"], "content_index": 0, "delta": half})
		}
		add("output_item.done", object{"output_index": i, "item": item})
	}
	add(body["status"].(string), object{"response": body})
	return events
}
