package modeltest

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
)

type object = map[string]any

func (r *Reply) usage() (input, output int) { return cmp.Or(r.InputTokens, 10), 5 }

func (r *Reply) finishReason(plain, withCalls string) string {
	if len(r.Calls) > 0 {
		plain = withCalls
	}
	return cmp.Or(r.FinishReason, plain)
}

func (r *Request) callID(call Call, index int) string {
	return cmp.Or(call.ID, fmt.Sprintf("call_%d_%d", r.Turn, index))
}

// writeChat answers as vLLM does. Tokens are numbered from 1, and each has a log-probability of -0.5.
func writeChat(req *Request, reply *Reply) any {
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
		"usage": object{"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output},
	}
	if string(req.Fields["return_token_ids"]) == "true" {
		body["prompt_token_ids"], choice["token_ids"] = count(1, input), count(1+input, output)
	}
	if string(req.Fields["logprobs"]) == "true" {
		token := object{"token": "x", "logprob": -0.5, "top_logprobs": []object{}}
		choice["logprobs"] = object{"content": slices.Repeat([]object{token}, output)}
	}
	return body
}

func count(from, n int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = from + i
	}
	return ids
}

func writeMessages(req *Request, reply *Reply) any {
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
		"stop_reason": reply.finishReason("end_turn", "tool_use"), "usage": object{"input_tokens": input, "output_tokens": output},
	}
}

// sign ties reasoning to the model that made it.
func sign(model, reasoning string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(model+"\n"+reasoning)))
}
