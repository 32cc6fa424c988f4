package models

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strings"
)

// chatChunk is a whole reply of the chat completions API, or one event of its stream. It stands in for the types
// and the accumulator of OpenAI's SDK, which drop the reasoning and the token ids that other servers add.
type chatChunk struct {
	Model          string          `json:"model"`
	Fingerprint    string          `json:"system_fingerprint"`
	Object         string          `json:"object"`
	PromptTokenIDs []int32         `json:"prompt_token_ids"`
	Choices        []chatChoice    `json:"choices"`
	Error          json.RawMessage `json:"error"`
	Usage          *struct {
		Prompt        int64 `json:"prompt_tokens"`
		Completion    int64 `json:"completion_tokens"`
		CacheHits     int64 `json:"prompt_cache_hit_tokens"` // DeepSeek
		Reasoning     int64 `json:"reasoning_tokens"`        // SGLang
		PromptDetails struct {
			Cached  int64 `json:"cached_tokens"`
			Written int64 `json:"cache_write_tokens"`
		} `json:"prompt_tokens_details"`
		CompletionDetails struct {
			Reasoning int64 `json:"reasoning_tokens"`
		} `json:"completion_tokens_details"`
	} `json:"usage"`
}

type chatChoice struct {
	Index            int             `json:"index"`
	FinishReason     string          `json:"finish_reason"`
	NativeReason     string          `json:"native_finish_reason"` // OpenRouter
	Message          *chatDelta      `json:"message"`
	Delta            *chatDelta      `json:"delta"`
	Error            json.RawMessage `json:"error"`
	TokenIDs         []int32         `json:"token_ids"`
	PromptTokenIDs   []int32         `json:"prompt_token_ids"`
	ResponseTokenIDs []int32         `json:"response_token_ids"`
	Logprobs         struct {
		Content []struct {
			Logprob float64 `json:"logprob"`
			ID      *int32  `json:"id"`
		} `json:"content"`
	} `json:"logprobs"`
}

// chatDelta is the assistant's message, or a piece of it.
type chatDelta struct {
	chatMessage
	Content chatContent `json:"content"`
	Refusal string      `json:"refusal"`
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

func (a chatAPI) parse(body []byte) (Reply, error) {
	var sum chatSum
	err := sum.add(body)
	if err == nil && !sum.hasMessage { // Some gateways report an error with status 200.
		err = reportedError(body)
	}
	return sum.result(a.Config), err
}

func (a chatAPI) parseStream(events iter.Seq[[]byte]) (Reply, error) {
	sum := chatSum{streamed: true}
	for data := range events {
		if string(data) == "[DONE]" {
			break
		}
		if err := sum.add(data); err != nil {
			return sum.result(a.Config), err
		}
	}
	if sum.reply.FinishReason == "" {
		return sum.result(a.Config), errStreamEnded
	}
	return sum.result(a.Config), nil
}

// chatSum joins the chunks of a reply.
type chatSum struct {
	streamed, hasMessage        bool
	reply                       Reply
	content, refusal, reasoning strings.Builder
	reasoningField              string
	details                     []map[string]any
	calls                       []*callSum
	// logprobIDs are the ids that llama.cpp gives beside the log-probabilities.
	logprobIDs []int32
}

type callSum struct {
	chatCall
	arguments strings.Builder
}

func (s *chatSum) add(data []byte) error {
	var chunk chatChunk
	if err := json.Unmarshal(data, &chunk); err != nil {
		return fmt.Errorf("the reply is malformed: %w", err)
	}
	r := &s.reply
	r.Model, r.fingerprint = cmp.Or(chunk.Model, r.Model), cmp.Or(chunk.Fingerprint, r.fingerprint)
	r.PromptTokenIDs = firstSet(r.PromptTokenIDs, chunk.PromptTokenIDs)
	if u := chunk.Usage; u != nil {
		r.setUsage(Usage{
			Input: u.Prompt, Cached: cmp.Or(u.PromptDetails.Cached, u.CacheHits), CacheWrite: u.PromptDetails.Written,
			Output: u.Completion, Reasoning: cmp.Or(u.CompletionDetails.Reasoning, u.Reasoning),
		})
	}
	switch first := slices.IndexFunc(chunk.Choices, func(c chatChoice) bool { return c.Index == 0 || !s.streamed }); {
	case present(chunk.Error):
		return reportedError(chunk.Error)
	case chunk.Object == "error":
		return reportedError(data)
	case first >= 0:
		return s.addChoice(&chunk.Choices[first])
	}
	return nil
}

func (s *chatSum) addChoice(choice *chatChoice) error {
	if present(choice.Error) {
		return reportedError(choice.Error)
	}
	r := &s.reply
	r.FinishReason = cmp.Or(choice.FinishReason, r.FinishReason)
	if r.FinishReason == "stop" && brokenOff.MatchString(choice.NativeReason) {
		r.FinishReason = choice.NativeReason
	}
	r.PromptTokenIDs = firstSet(r.PromptTokenIDs, choice.PromptTokenIDs)
	r.CompletionTokenIDs = append(r.CompletionTokenIDs, firstSet(choice.TokenIDs, choice.ResponseTokenIDs)...)
	for _, token := range choice.Logprobs.Content {
		r.Logprobs = append(r.Logprobs, token.Logprob)
		if token.ID != nil {
			s.logprobIDs = append(s.logprobIDs, *token.ID)
		}
	}
	delta := cmp.Or(choice.Message, choice.Delta)
	if s.streamed {
		delta = cmp.Or(choice.Delta, choice.Message)
	}
	// Azure's filter leaves the message out.
	s.hasMessage = s.hasMessage || delta != nil || EndingOf(r.FinishReason) != Finished
	if delta != nil {
		s.addDelta(delta)
	}
	return nil
}

func (s *chatSum) addDelta(delta *chatDelta) {
	s.content.WriteString(string(delta.Content))
	s.refusal.WriteString(delta.Refusal)
	switch text := delta.ReasoningContent; {
	case text != nil && (*text != "" || delta.Reasoning == "" && s.reasoningField == ""):
		s.reasoningField = "reasoning_content" // DeepSeek wants it back even if it is empty.
		s.reasoning.WriteString(*text)
	case delta.Reasoning != "":
		s.reasoningField = "reasoning"
		s.reasoning.WriteString(delta.Reasoning)
	}
	var details []map[string]any
	if json.Unmarshal(delta.ReasoningDetails, &details) == nil {
		for _, detail := range details {
			s.addDetail(detail)
		}
	}
	for _, piece := range delta.ToolCalls {
		call := s.callFor(&piece)
		call.ID, call.Function.Name = cmp.Or(call.ID, piece.ID), cmp.Or(call.Function.Name, piece.Function.Name)
		call.arguments.WriteString(string(piece.Function.Arguments))
		if present(piece.Extra) {
			call.Extra = piece.Extra
		}
	}
}

// addDetail joins the pieces in which OpenRouter streams a block of reasoning, since its signature covers the whole.
func (s *chatSum) addDetail(piece map[string]any) {
	last := len(s.details) - 1
	same := func(field string) bool { return fmt.Sprint(s.details[last][field]) == fmt.Sprint(piece[field]) }
	if !s.streamed || last < 0 || s.details[last] == nil || !same("type") || !same("index") || piece["data"] != nil {
		s.details = append(s.details, piece)
		return
	}
	for field, value := range piece {
		before, _ := s.details[last][field].(string)
		if text, ok := value.(string); ok && (field == "text" || field == "summary") {
			s.details[last][field] = before + text
		} else if value != nil && value != "" {
			s.details[last][field] = value
		}
	}
}

// callFor returns the call that a piece continues, or a new one. Gemini gives distinct calls the same index, or none.
func (s *chatSum) callFor(piece *chatCall) *callSum {
	for _, call := range slices.Backward(s.calls) {
		if !s.streamed || piece.Index != nil && call.Index != nil && *piece.Index != *call.Index {
			continue
		}
		sameID := piece.ID == "" || call.ID == "" || piece.ID == call.ID
		if piece.Function.Name == "" || call.Function.Name == "" || sameID && !isObject(call.arguments.String()) {
			return call
		}
		break
	}
	s.calls = append(s.calls, &callSum{chatCall: *piece})
	return s.calls[len(s.calls)-1]
}

func (s *chatSum) result(config *Config) Reply {
	reply := s.reply
	reply.Content, reply.Reasoning = cmp.Or(s.content.String(), s.refusal.String()), s.reasoning.String()
	if s.refusal.Len() > 0 && (reply.FinishReason == "stop" || reply.FinishReason == "") {
		reply.FinishReason = string(Refusal)
	}
	if len(s.logprobIDs) == len(reply.Logprobs) {
		reply.CompletionTokenIDs = firstSet(reply.CompletionTokenIDs, s.logprobIDs)
	}
	n := native{ReasoningField: s.reasoningField}
	if len(s.details) > 0 {
		n.Details, _ = marshal(s.details) // They have just been parsed.
	}
	for _, call := range s.calls {
		reply.Calls, n.CallExtras = append(reply.Calls, Call{call.ID, call.Function.Name, call.arguments.String()}), append(n.CallExtras, call.Extra)
	}
	if n.ReasoningField != "" || n.Details != nil || slices.ContainsFunc(n.CallExtras, present) {
		reply.Native = config.wrapNative(n)
	}
	return reply
}

func firstSet(a, b []int32) []int32 {
	if len(a) > 0 {
		return a
	}
	return b
}
