package modeltest

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
)

type object = map[string]any

func (r *Reply) usage() (input, output int) { return cmp.Or(r.InputTokens, 10), tokensPerMessage }

func (r *Reply) finishReason(plain, withCalls string) string {
	if len(r.Calls) > 0 {
		plain = withCalls
	}
	return cmp.Or(r.FinishReason, plain)
}

func (r *Request) callID(call Call, index int) string {
	return cmp.Or(call.ID, fmt.Sprintf("call_%d_%d", r.Turn, index))
}

// writeChat answers as vLLM does. Each token has a log-probability of -0.5.
func writeChat(req *Request, reply *Reply) object {
	message := object{"role": "assistant", "content": nil}
	if reply.Text != "" {
		message["content"] = reply.Text
	}
	if reply.Reasoning != "" {
		message["reasoning"] = reply.Reasoning
	}
	var calls []object
	for i, call := range reply.Calls {
		calls = append(calls, object{"id": req.callID(call, i), "type": "function", "function": object{"name": call.Name, "arguments": call.Arguments}})
	}
	message["tool_calls"] = calls
	input, output := reply.usage()
	choice := object{"index": 0, "message": message, "finish_reason": reply.finishReason("stop", "tool_calls")}
	body := object{
		"id": fmt.Sprint("chatcmpl-", req.Number), "object": "chat.completion", "created": 0, "model": req.Model, "choices": []object{choice},
		"usage": object{
			"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output,
			"prompt_tokens_details": object{"cached_tokens": reply.CachedTokens}, "completion_tokens_details": object{"reasoning_tokens": reply.ReasoningTokens},
		},
	}
	if string(req.Fields["return_token_ids"]) == "true" {
		body["prompt_token_ids"], choice["token_ids"] = promptTokens(req), messageTokens(Message{Role: "assistant", Content: reply.Text, Reasoning: reply.Reasoning, Calls: reply.Calls})
	}
	if string(req.Fields["logprobs"]) == "true" {
		token := object{"token": "x", "logprob": -0.5, "top_logprobs": []object{}}
		choice["logprobs"] = object{"content": slices.Repeat([]object{token}, output)}
	}
	return body
}

func writeMessages(req *Request, reply *Reply) object {
	content := []object{}
	if reply.Reasoning != "" {
		content = append(content, object{"type": "thinking", "thinking": reply.Reasoning, "signature": sign(req.Model, reply.Reasoning)})
	}
	if reply.Text != "" {
		content = append(content, object{"type": "text", "text": reply.Text})
	}
	for i, call := range reply.Calls {
		var input any = call.Arguments
		if json.Valid([]byte(call.Arguments)) {
			input = json.RawMessage(call.Arguments)
		}
		content = append(content, object{"type": "tool_use", "id": req.callID(call, i), "name": call.Name, "input": input})
	}
	input, output := reply.usage()
	return object{
		"id": fmt.Sprint("msg_", req.Number), "type": "message", "role": "assistant", "model": req.Model, "content": content,
		"stop_reason": reply.finishReason("end_turn", "tool_use"),
		"usage": object{
			"input_tokens": input - reply.CachedTokens - reply.CacheWriteTokens, "output_tokens": output,
			"cache_read_input_tokens": reply.CachedTokens, "cache_creation_input_tokens": reply.CacheWriteTokens,
			"output_tokens_details": object{"thinking_tokens": reply.ReasoningTokens},
		},
	}
}

// sign ties reasoning to the model that made it.
func sign(model, reasoning string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(model+"\n"+reasoning)))
}
