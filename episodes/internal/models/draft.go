package models

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
)

// draft is a Request on its way to the server. Its conversation and tools are valid, and its Preferences hold only
// what the Config leaves open. Concessions change it between sends.
type draft struct {
	Request
	config *Config
	// toolNames maps the name under which a tool is sent to its own.
	toolNames map[string]string
	// conceded holds the names of the concessions that have been made, and refused the keys of those that an error led to.
	conceded map[string]bool
	refused  []string
	// defaultLimit is the max_tokens for an API that requires one, if nobody has set it. modelLimit is the
	// same if the model's own cap lowered it, and otherwise 0.
	defaultLimit, modelLimit int
	// control marks the request with which a suspected fault is confirmed.
	control bool
}

func (c *Client) newDraft(req Request) *draft {
	d := &draft{Request: req, config: &c.config, conceded: map[string]bool{}}
	keepSystem := c.config.FirstParty && c.config.API != Anthropic
	d.Messages = withLatestImages(validConversation(req.Messages, keepSystem), maxImages)
	d.Tools, d.toolNames = validTools(req.Tools)
	p := &d.Preferences
	if c.config.maxTokens() > 0 {
		p.MaxTokens = 0
	}
	if c.config.Temperature != nil {
		p.Temperature = nil
	}
	if c.config.TopP != nil {
		p.TopP = nil
	}
	if len(c.config.Stop) > 0 {
		p.Stop = nil
	}
	if len(d.Tools) == 0 {
		p.ToolChoice, p.ToolName, p.SerialCalls = "", "", false
	}
	if c.config.API == Anthropic {
		d.defaultLimit = c.config.defaultMaxTokens()
	}
	c.recall(d)
	return d
}

// limitFields are the names that the APIs have for the limit on a reply's length.
var limitFields = []string{"max_tokens", "max_completion_tokens", "max_output_tokens"}

// maxTokens returns the user's limit on a reply, or 0.
func (c *Config) maxTokens() int {
	for _, field := range limitFields {
		var limit int
		if c.readExtra(field, &limit) {
			return limit
		}
	}
	return c.MaxTokens
}

// readExtra decodes one of the extra fields, and reports whether it is there and has that type.
func (c *Config) readExtra(field string, into any) bool {
	if c.Extra[field] == nil {
		return false
	}
	data, _ := json.Marshal(c.Extra[field]) // New has checked it.
	return json.Unmarshal(data, into) == nil
}

// limit returns the most tokens that the reply may have, or 0 if that is left to the server.
func (d *draft) limit() int {
	return cmp.Or(d.config.maxTokens(), d.Preferences.MaxTokens, d.defaultLimit)
}

func (d *draft) hasReplies() bool {
	return slices.ContainsFunc(d.Messages, func(m Message) bool { return m.Role == "assistant" })
}

func (d *draft) streams() bool {
	if d.config.Stream != nil {
		return *d.config.Stream
	}
	return d.config.FirstParty && !d.conceded["stream"]
}

// sharedFields returns the fields that every API has. stopField is its name for stop sequences, if it has them.
func (d *draft) sharedFields(stopField string) map[string]any {
	fields := map[string]any{"model": d.config.Model}
	if value := cmp.Or(d.config.Temperature, d.Preferences.Temperature); value != nil {
		fields["temperature"] = *value
	}
	if value := cmp.Or(d.config.TopP, d.Preferences.TopP); value != nil {
		fields["top_p"] = *value
	}
	if stop := slices.Concat(d.config.Stop, d.Preferences.Stop); len(stop) > 0 && stopField != "" {
		fields[stopField] = stop
	}
	if d.streams() {
		fields["stream"] = true
	}
	return fields
}

// callMarkup matches a tool call that a server's parser left in the text, as it does if the model wrote it wrongly.
var callMarkup = regexp.MustCompile(`(?i)tool[_▁]call|<function|"(arguments|parameters)"\s*:`)

// brokenOff matches the finish reasons that are the provider's, and not the model's or a limit's.
var brokenOff = words(`error|abort|cancel|interrupt|time.?out|timed.out|unavailable|overload|insufficient|^(pause_turn|steered|incomplete|in_progress|queued)$`)

// finish completes a parsed reply. It returns a fault if the provider broke the reply off.
func (d *draft) finish(reply *Reply) *fault {
	reply.Role = "assistant"
	atLimit := d.limit() > 0 && reply.OutputTokens >= int64(d.limit())
	empty := reply.Content+reply.Reasoning == "" && len(reply.Calls) == 0
	switch reason := reply.FinishReason; {
	case brokenOff.MatchString(reason):
		return &fault{text: "the provider broke the reply off, with the reason " + reason}
	case reason == "" && (empty || d.config.API == Anthropic), reason == "completed" && empty && reply.InputTokens == 0:
		return &fault{text: "the provider broke the reply off, and gave no reason"}
	case reason == "tool_calls", reason == "tool_use", reason == "function_call":
		last := len(reply.Calls) - 1
		if atLimit && (last < 0 || !isObject(reply.Calls[last].Arguments)) {
			reply.FinishReason = string(Length) // vLLM says tool_calls even where the limit fell inside a call.
		} else if last < 0 && !callMarkup.MatchString(reply.Content+reply.Reasoning) {
			return &fault{text: "the provider broke the reply off: it announces tool calls, and has none"}
		}
	}
	reply.Ending = EndingOf(reply.FinishReason)
	if reply.Ending != Finished && len(reply.Calls) > 0 {
		reply.Calls, reply.Native = nil, nil
	}
	for i, call := range reply.Calls {
		reply.Calls[i].Name = cmp.Or(d.toolNames[call.Name], call.Name)
	}
	return nil
}
