package models

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
)

type openAI struct {
	*Config
	// proper is set for OpenAI's own service, which refuses fields that it does not know.
	proper bool
}

func newOpenAI(config *Config, base *url.URL, header http.Header) (dialect, *url.URL) {
	if config.Key != "" {
		header.Set("Authorization", "Bearer "+config.Key)
	}
	base.Path = cmp.Or(strings.TrimSuffix(base.Path, "/chat/completions"), "/v1") + "/chat/completions"
	host := base.Hostname()
	return openAI{config, strings.HasSuffix(host, ".openai.com") || strings.HasSuffix(host, ".openai.azure.com")}, base
}

type chatMessage struct {
	Role             string          `json:"role"`
	Content          string          `json:"content"`
	ToolCalls        []chatCall      `json:"tool_calls,omitempty"`
	ToolCallID       string          `json:"tool_call_id,omitempty"`
	Reasoning        string          `json:"reasoning,omitempty"`
	ReasoningContent string          `json:"reasoning_content,omitempty"`
	ReasoningDetails json.RawMessage `json:"reasoning_details,omitempty"`
}

type chatCall struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string       `json:"name"`
		Arguments chatArgument `json:"arguments"`
	} `json:"function"`
	Extra json.RawMessage `json:"extra_content,omitempty"`
}

// chatArgument is JSON inside a string. Some servers send it without the string.
type chatArgument string

func (a *chatArgument) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, (*string)(a))
	}
	*a = chatArgument(data)
	return nil
}

// Transcript returns messages as a JSON array in the chat completions format.
func Transcript(messages []Message) json.RawMessage {
	list := make([]chatMessage, len(messages))
	for i := range messages {
		list[i] = toChat(&messages[i], native{})
	}
	data, _ := json.Marshal(list) // It holds only strings.
	return data
}

func toChat(m *Message, n native) chatMessage {
	out := chatMessage{Role: m.Role, Content: m.Content, ToolCallID: m.CallID, ReasoningDetails: n.Details}
	switch n.ReasoningField {
	case "reasoning":
		out.Reasoning = m.Reasoning
	case "reasoning_content":
		out.ReasoningContent = m.Reasoning
	}
	for i, call := range m.Calls {
		c := chatCall{ID: call.ID, Type: "function"}
		c.Function.Name, c.Function.Arguments = validName(call.Name), chatArgument(validArguments(call.Arguments))
		if i < len(n.CallExtras) && present(n.CallExtras[i]) {
			c.Extra = n.CallExtras[i]
		}
		out.ToolCalls = append(out.ToolCalls, c)
	}
	return out
}

func present(value json.RawMessage) bool { return len(value) > 0 && string(value) != "null" }

func (o openAI) fields(req *Request) map[string]any {
	fields := o.sharedFields(req, "stop", func(tool Tool) map[string]any { return map[string]any{"type": "function", "function": tool} })
	fields["messages"] = o.messages(req.Messages)
	if o.MaxTokens > 0 && o.proper {
		fields["max_completion_tokens"] = o.MaxTokens
	} else if o.MaxTokens > 0 {
		fields["max_tokens"] = o.MaxTokens
	}
	if req.Seed != nil {
		fields["seed"] = *req.Seed
	}
	if req.Tokens && !o.proper {
		fields["return_token_ids"] = true
		if value, set := o.Extra["logprobs"]; !set || value == true {
			// llama.cpp lists 20 alternatives a token unless told otherwise, and nothing at all for 0.
			fields["logprobs"], fields["top_logprobs"] = true, 1
		}
	}
	return fields
}

// messages puts the images of a turn's results in a user's message after them, as a tool's cannot have any.
func (o openAI) messages(conversation []Message) (messages []any) {
	var images []any
	for i := range conversation {
		m, text := &conversation[i], "The images from the results above:"
		images = append(images, chatImages(m.Images)...)
		if m.Role == "user" && images != nil {
			text = m.Content
		} else {
			messages = append(messages, toChat(m, o.ownNative(m)))
		}
		if images != nil && (i+1 == len(conversation) || conversation[i+1].Role != "tool") {
			parts := append([]any{map[string]string{"type": "text", "text": text}}, images...)
			messages, images = append(messages, map[string]any{"role": "user", "content": parts}), nil
		}
	}
	return messages
}

type chatReply struct {
	Model          string  `json:"model"`
	PromptTokenIDs []int32 `json:"prompt_token_ids"`
	Choices        []struct {
		FinishReason string `json:"finish_reason"`
		Message      *struct {
			chatMessage
			Content chatContent `json:"content"`
			Refusal string      `json:"refusal"`
		} `json:"message"`
		TokenIDs         []int32 `json:"token_ids"`
		PromptTokenIDs   []int32 `json:"prompt_token_ids"`
		ResponseTokenIDs []int32 `json:"response_token_ids"`
		Logprobs         struct {
			Content []struct {
				Logprob float64 `json:"logprob"`
				ID      *int32  `json:"id"`
			} `json:"content"`
		} `json:"logprobs"`
	} `json:"choices"`
	Usage struct {
		PromptTokens     int64 `json:"prompt_tokens"`
		CompletionTokens int64 `json:"completion_tokens"`
	} `json:"usage"`
}

// chatContent is a string, or a list of parts of which those with text count.
type chatContent string

func (c *chatContent) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, (*string)(c))
	}
	var parts []struct{ Text string }
	err := json.Unmarshal(data, &parts)
	for _, part := range parts {
		*c += chatContent(part.Text)
	}
	return err
}

func (o openAI) parse(body []byte) (Reply, error) {
	var in chatReply
	if err := json.Unmarshal(body, &in); err != nil {
		return Reply{}, err
	}
	// A generation that the server broke off is no answer of the model's.
	if len(in.Choices) == 0 || in.Choices[0].Message == nil || in.Choices[0].FinishReason == "abort" || in.Choices[0].FinishReason == "error" {
		return Reply{}, errNoMessage
	}
	choice, message := &in.Choices[0], in.Choices[0].Message
	reply := Reply{
		FinishReason: choice.FinishReason, Model: in.Model,
		InputTokens: in.Usage.PromptTokens, OutputTokens: in.Usage.CompletionTokens,
		PromptTokenIDs:     firstSet(in.PromptTokenIDs, choice.PromptTokenIDs),
		CompletionTokenIDs: firstSet(choice.TokenIDs, choice.ResponseTokenIDs),
	}
	var ids []int32 // llama.cpp gives them beside the log-probabilities.
	for _, token := range choice.Logprobs.Content {
		reply.Logprobs = append(reply.Logprobs, token.Logprob)
		if token.ID != nil {
			ids = append(ids, *token.ID)
		}
	}
	if len(ids) == len(reply.Logprobs) {
		reply.CompletionTokenIDs = firstSet(reply.CompletionTokenIDs, ids)
	}
	reply.Content = cmp.Or(string(message.Content), message.Refusal)
	reply.Reasoning = cmp.Or(message.ReasoningContent, message.Reasoning)
	for _, call := range message.ToolCalls {
		reply.Calls = append(reply.Calls, Call{call.ID, call.Function.Name, string(call.Function.Arguments)})
	}
	reply.Native = o.nativeOf(&message.chatMessage)
	return reply, nil
}

func (o openAI) nativeOf(m *chatMessage) json.RawMessage {
	var n native
	if m.ReasoningContent != "" {
		n.ReasoningField = "reasoning_content"
	} else if m.Reasoning != "" {
		n.ReasoningField = "reasoning"
	}
	if present(m.ReasoningDetails) {
		n.Details = m.ReasoningDetails
	}
	needed := n.ReasoningField != "" || n.Details != nil
	for _, call := range m.ToolCalls {
		n.CallExtras = append(n.CallExtras, call.Extra)
		needed = needed || present(call.Extra)
	}
	if !needed {
		return nil
	}
	return o.wrapNative(n)
}

func firstSet(a, b []int32) []int32 {
	if len(a) > 0 {
		return a
	}
	return b
}
