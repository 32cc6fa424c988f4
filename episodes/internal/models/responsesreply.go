package models

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"

	"github.com/openai/openai-go/v3/responses"
)

func (a responsesAPI) parse(body []byte) (Reply, error) { return a.parseResponse(body, nil) }

// parseStream needs no deltas, since the last event repeats the whole response.
func (a responsesAPI) parseStream(events iter.Seq[[]byte]) (Reply, error) {
	var items []responses.ResponseOutputItemUnion
	for data := range events {
		var event struct {
			Type                  string
			Item, Response, Error json.RawMessage
		}
		if string(data) == "[DONE]" {
			break
		}
		if err := json.Unmarshal(data, &event); err != nil {
			return Reply{}, fmt.Errorf("the reply is malformed: %w", err)
		}
		switch {
		case event.Type == "error", present(event.Error):
			return Reply{}, reportedError(data)
		case event.Type == "response.output_item.done":
			var item responses.ResponseOutputItemUnion
			if err := json.Unmarshal(event.Item, &item); err != nil {
				return Reply{}, fmt.Errorf("the reply is malformed: %w", err)
			}
			items = append(items, item)
		case event.Type == "response.completed", event.Type == "response.incomplete", event.Type == "response.failed":
			return a.parseResponse(event.Response, items)
		}
	}
	return Reply{}, errStreamEnded
}

// parseResponse takes the streamed items for the output of a response that lists none, as some gateways' do.
func (a responsesAPI) parseResponse(body []byte, streamed []responses.ResponseOutputItemUnion) (Reply, error) {
	var in responses.Response
	if err := json.Unmarshal(body, &in); err != nil {
		return Reply{}, fmt.Errorf("the reply is malformed: %w", err)
	}
	reply := Reply{Model: in.Model, FinishReason: cmp.Or(in.IncompleteDetails.Reason, string(in.Status))}
	u := &in.Usage
	reply.setUsage(Usage{u.InputTokens, u.InputTokensDetails.CachedTokens, u.InputTokensDetails.CacheWriteTokens, u.OutputTokens, u.OutputTokensDetails.ReasoningTokens})
	if len(in.Output) > 0 {
		streamed = in.Output
	}
	switch {
	case in.Error.Message != "", in.Error.Code != "":
		return reply, reportedError(in.JSON.Error.Raw())
	case in.Status == responses.ResponseStatusFailed:
		return reply, reportedError("the response failed")
	case !in.JSON.Output.Valid() && streamed == nil:
		return reply, reportedError(body)
	}
	a.readOutput(&reply, streamed)
	return reply, nil
}

// readOutput fills in the reply's message. Native leaves out the ids of messages and calls, which only a server
// that had stored them could look up.
func (a responsesAPI) readOutput(reply *Reply, output []responses.ResponseOutputItemUnion) {
	var items []nativeItem
	var needed bool
	usable := 0 // Reasoning is refused without an item after it.
	for i := range output {
		switch item := &output[i]; item.Type {
		case "reasoning":
			reasoning := item.AsReasoning()
			reply.Reasoning = joinText(reply.Reasoning, reasoningText(&reasoning))
			if reasoning.EncryptedContent != "" || len(reasoning.Content) > 0 {
				items, needed = append(items, nativeItem{json.RawMessage(item.RawJSON())}), true
			}
			continue
		case "message":
			var text string
			for _, part := range item.Content {
				text += part.Text + part.Refusal
				if part.Type == "refusal" && reply.FinishReason == "completed" {
					reply.FinishReason = string(Refusal)
				}
			}
			raw, _ := marshal(inputItem{Type: "message", Role: "assistant", Phase: string(item.Phase), Content: text}) // It holds only strings.
			reply.Content, items, needed = joinText(reply.Content, text), append(items, nativeItem{raw}), needed || item.Phase != ""
		case "function_call":
			call := item.AsFunctionCall()
			reply.Calls, items = append(reply.Calls, Call{call.CallID, call.Name, call.Arguments}), append(items, nativeItem{})
		case "custom_tool_call":
			call := item.AsCustomToolCall()
			arguments, _ := marshal(map[string]string{"input": call.Input})
			reply.Calls, items = append(reply.Calls, Call{call.CallID, call.Name, string(arguments)}), append(items, nativeItem{})
		default:
			continue
		}
		usable = len(items)
	}
	if needed && usable > 0 {
		reply.Native = a.wrapNative(native{Items: items[:usable], Calls: len(reply.Calls)})
	}
}

// reasoningText returns the reasoning itself if the server shows it, and otherwise its summary.
func reasoningText(item *responses.ResponseReasoningItem) string {
	var text, summary string
	for _, part := range item.Content {
		text += part.Text
	}
	for _, part := range item.Summary {
		summary = joinText(summary, part.Text)
	}
	return cmp.Or(text, summary)
}
