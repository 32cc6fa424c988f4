package models

import (
	"encoding/json"
	"fmt"
	"iter"
	"strings"

	"github.com/anthropics/anthropic-sdk-go"
)

func (a messagesAPI) parse(body []byte) (Reply, error) {
	var in anthropic.Message
	if err := json.Unmarshal(body, &in); err != nil {
		return Reply{}, fmt.Errorf("the reply is malformed: %w", err)
	}
	if !in.JSON.Content.Valid() { // Some gateways report an error with status 200.
		return Reply{}, reportedError(body)
	}
	return a.reply(&in), nil
}

func (a messagesAPI) parseStream(events iter.Seq[[]byte]) (Reply, error) {
	var in anthropic.Message
	for data := range events {
		var event anthropic.MessageStreamEventUnion
		err := json.Unmarshal(data, &event)
		if err == nil {
			err = in.Accumulate(event)
		}
		switch {
		case err != nil:
			return a.reply(&in), fmt.Errorf("the reply is malformed: %w", err)
		case event.Type == "error":
			return a.reply(&in), reportedError(data)
		case event.Type == "message_stop" && in.StopReason != "":
			return a.reply(&in), nil
		}
	}
	return a.reply(&in), errStreamEnded
}

func (a messagesAPI) reply(in *anthropic.Message) Reply {
	reply, u := Reply{FinishReason: string(in.StopReason), Model: string(in.Model)}, &in.Usage
	reply.setUsage(Usage{
		Input: u.InputTokens + u.CacheReadInputTokens + u.CacheCreationInputTokens, Cached: u.CacheReadInputTokens, CacheWrite: u.CacheCreationInputTokens,
		Output: u.OutputTokens, Reasoning: u.OutputTokensDetails.ThinkingTokens,
	})
	var kept []json.RawMessage
	var signed bool
	for i := range in.Content {
		b := &in.Content[i]
		raw := json.RawMessage(b.RawJSON())
		switch b.Type {
		case "text":
			reply.Content += b.Text
		case "thinking", "redacted_thinking":
			reply.Reasoning += b.Thinking
			signed = true
		case "tool_use":
			reply.Calls = append(reply.Calls, Call{b.ID, b.Name, string(b.Input)})
			// The server would not take a malformed call back as it is.
			raw, _ = marshal(block{Type: b.Type, ID: validName(b.ID), Name: validName(b.Name), Input: json.RawMessage(validArguments(string(b.Input)))})
		}
		if json.Valid(raw) && (b.Type != "text" || strings.TrimSpace(b.Text) != "") {
			kept = append(kept, raw)
		}
	}
	if signed {
		reply.Native = a.wrapNative(native{Blocks: kept, Calls: len(reply.Calls)})
	}
	return reply
}
