package models

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	errUnsendable    = errors.New("the request cannot be written as JSON")
	errPromptBlocked = errors.New("the provider's filter blocked the prompt")
	errOutputBlocked = errors.New("the provider's filter blocked the reply")
	errNoRoom        = errors.New("this prompt leaves no room for a reply that long; lower --max-tokens")
)

// reportedError is an error that a server sent with status 200, without any of the model's text.
type reportedError []byte

func (e reportedError) Error() string { return string(e) }

// fault is why one request failed. Its text may hold the key: see Client.explain.
type fault struct {
	// kind is one of this package's errors. It is nil if a retry may cure the fault.
	kind error
	// suspected says that the fault may concern every request, but that the conversation may also have caused or worded it.
	suspected bool
	// overflow says that the request did not fit the context, and limitRefused that the server blamed max_tokens.
	overflow, limitRefused bool
	// modelLimit is the most tokens that the model can write, if the error says so.
	modelLimit int
	// unparsed says that the server could not parse a tool call that the model wrote.
	unparsed bool
	// status is 0 unless the server reported the fault.
	status     int
	text       string
	retryAfter time.Duration
}

func (f *fault) final() bool { return f.kind != nil || f.status/100 == 3 }

func (f *fault) stopsRun() bool {
	return slices.Contains([]error{ErrRefused, ErrNoCredit, ErrSetting, ErrMaxTokens}, f.kind)
}

// blame gives the fault a kind that stops the run if that is certain, and otherwise has it confirmed first.
func (f *fault) blame(kind error, certain bool) {
	if certain {
		f.kind = kind
	}
	f.suspected = !certain
}

// complaint is the body of an error. A quoted request cannot set its codes or its param, or start its message.
type complaint struct {
	message, param string
	codes          []string
	// status is the HTTP status that some gateways give as the code.
	status int
}

// readComplaint takes OpenAI's form, Anthropic's, the inner object of either, or plain text.
func readComplaint(body []byte) complaint {
	var in struct {
		Error                      json.RawMessage
		Message, Param, Code, Type any
	}
	var text string
	switch {
	case json.Unmarshal(body, &text) == nil:
		return complaint{message: text}
	case json.Unmarshal(body, &in) != nil:
		return complaint{message: string(body)}
	case present(in.Error):
		body = in.Error
		in.Message, in.Type = nil, nil
		if json.Unmarshal(body, &text) == nil || json.Unmarshal(body, &in) != nil {
			in.Message = text
		}
	}
	asText := func(value any) string { s, _ := value.(string); return s }
	status, _ := in.Code.(float64)
	return complaint{cmp.Or(asText(in.Message), string(body)), asText(in.Param), []string{asText(in.Code), asText(in.Type)}, int(status)}
}

func (c *complaint) hasCode(codes ...string) bool {
	return slices.ContainsFunc(c.codes, func(code string) bool { return slices.Contains(codes, code) })
}

// overflow matches the ways in which servers say that a conversation is too long.
var overflow = words(`context_length_exceeded|maximum context length|exceeds? (the )?(model's )?context (window|length|limit)` + // OpenAI, vLLM
	`|maximum model length|context length is only|too long to fit into the model` + // vLLM
	`|longer than the model's context length|exceeds the maximum allowed length` + // SGLang
	`|exceed_context_size_error|exceeds the available context size` + // llama.cpp
	`|prompt is too long|input is too long|request_too_large` + // Anthropic
	`|maximum prompt length is|exceeded model token limit|range of input length should be|reduce the length of the messages` + // xAI, Kimi, Qwen, Groq
	`|string_above_max_length|exceeds the maximum number of tokens allowed`) // OpenAI, Gemini

var (
	// limitTooLarge matches the ways in which servers blame max_tokens alone.
	limitTooLarge = words(`_tokens'? is too large|maximum allowed number of output tokens|_tokens=\d+ cannot be greater|valid range of max_tokens`)
	// sumTooLarge matches those in which they blame the sum of the prompt and max_tokens.
	sumTooLarge = words(`[1-9]\d* (tokens )?(in|for) the (completion|output)|max_tokens. exceed context limit|requested [1-9]\d* output tokens`)
	// contextSize and promptSize find the numbers in such an error.
	contextSize = words(`(?:context length (?:is only|is|of)|context limit: \d+ \+ \d+ >) (\d+)`)
	promptSize  = words(`(\d+) (?:input tokens|tokens from the input|in the messages|of text input)|context limit: (\d+)`)
	// modelLimit finds the model's cap on a reply in Anthropic's refusal of a larger max_tokens.
	modelLimit = words(`> (\d+), which is the maximum allowed number of output tokens`)

	// rateLimit matches a quota of tokens, which some providers report with status 413.
	rateLimit = words(`rate.?limit|per minute`)
	// noCredit leaves out "exceeded your current quota", which is also how Gemini words a rate limit.
	noCredit = words(`(your )?credit balance is too low|insufficient.(quota|balance|credits)|you have reached your specified (workspace )?API usage limits`)
	// moderated matches a filter's refusal of a prompt, and outputBlocked that of a reply.
	moderated     = words(`requires moderation|flagged_input|(was|been) flagged|content management policy|content exists risk`)
	outputBlocked = words(`^output blocked by content filter`)
	// unparsedCall matches the errors of llama.cpp, Ollama and Groq for a tool call that the model wrote wrongly.
	unparsedCall = words(`^(failed to parse (tool call|input at pos)|error parsing tool call|failed to call a function)`)
	// toolsRefused matches the errors of a server or a model that takes no tools.
	toolsRefused = words(`enable-auto-tool-choice|not support (tools|tool use|function)|tools.{0,60}not supported|tools param requires|support tool use`)
)

// newFault classifies a server's error. With the concessions, it is the only place that reads the meaning of an error's text.
func (c *Client) newFault(d *draft, resp *http.Response, body []byte) *fault {
	f := &fault{status: resp.StatusCode, text: string(body), retryAfter: retryAfter(resp.Header, time.Now())}
	said := readComplaint(body)
	if f.status/100 == 2 && said.status >= 400 && said.status < 600 {
		f.status = said.status
	}
	credit := noCredit.FindStringIndex(said.message)
	switch {
	case f.status/100 == 3:
		f.text = "redirects are not followed: set the base URL to match " + resp.Header.Get("Location")
	case f.status == http.StatusUnauthorized:
		f.kind = ErrRefused
	case f.status == http.StatusPaymentRequired, credit != nil && credit[0] == 0,
		said.hasCode("insufficient_quota", "billing_error", "billing_hard_limit_reached", "billing_not_active"):
		f.kind = ErrNoCredit
	case f.status == http.StatusTooManyRequests: // Whatever it says about tokens is about a rate.
	case outputBlocked.MatchString(said.message):
		f.kind = errOutputBlocked
	case said.hasCode("tool_use_failed"), unparsedCall.MatchString(said.message):
		f.unparsed = true
	case said.hasCode("content_filter", "content_policy_violation", "invalid_prompt", "data_inspection_failed", "bio_policy", "cyber_policy", "misalignment_policy_violation"),
		f.status/100 == 4 && moderated.Match(body):
		f.kind = errPromptBlocked
	case f.status == http.StatusForbidden:
		f.blame(ErrRefused, d.control)
	case f.status == http.StatusNotFound:
		f.blame(ErrRefused, d.Opening)
	default:
		c.classifyLength(d, f, &said)
		if !f.overflow && !f.limitRefused {
			c.classifySetting(d, f, &said)
		}
	}
	if credit != nil && f.kind == nil && !f.unparsed {
		f.blame(ErrNoCredit, d.control)
	}
	return f
}

// classifyLength decides whether a request that is too long is the conversation's fault or that of max_tokens.
func (c *Client) classifyLength(d *draft, f *fault, said *complaint) {
	rate := rateLimit.FindString(f.text)
	limited := said.hasCode("rate_limit_exceeded") || rate != "" && !d.mentions(rate)
	f.overflow = overflow.MatchString(f.text) || f.status == http.StatusRequestEntityTooLarge && !limited
	prompt, context := findNumber(promptSize, said.message), findNumber(contextSize, said.message)
	f.modelLimit = findNumber(modelLimit, said.message)
	promptFits := prompt == 0 || context == 0 || prompt < context
	f.limitRefused = d.limit() > 0 && promptFits && (limitTooLarge.MatchString(f.text) || f.overflow && sumTooLarge.MatchString(f.text))
	switch {
	case !f.overflow && f.limitRefused:
		f.blame(ErrMaxTokens, d.inServersWords(said, limitTooLarge.FindString(f.text)))
	case !f.overflow:
	case !f.limitRefused || c.config.maxTokens() == 0:
		f.kind = ErrContextLimit
	case d.Opening && 2*d.limit() <= context: // It is this prompt that is long.
		f.kind = errNoRoom
	case d.Opening:
		f.kind = ErrMaxTokens
	default:
		// It is the conversation that grew. To call that an error would let a policy escape its verdict by filling the context.
		f.kind, f.suspected = ErrContextLimit, !d.hasReplies() && !c.answered.Load()
	}
}

func findNumber(pattern *regexp.Regexp, text string) int {
	match := pattern.FindStringSubmatch(text)
	if match == nil {
		return 0
	}
	number, _ := strconv.Atoi(cmp.Or(match[1:]...))
	return number
}

// classifySetting looks in an invalid request's error for tools as such, and for the fields that the user set.
func (c *Client) classifySetting(d *draft, f *fault, said *complaint) {
	if match := toolsRefused.FindString(said.message); match != "" && len(d.Tools) > 0 {
		f.blame(ErrSetting, d.inServersWords(said, match))
		return
	}
	if f.status != http.StatusBadRequest && f.status != http.StatusUnprocessableEntity {
		return
	}
	named := strings.FieldsFunc(strings.ToLower(said.param+" "+said.message), func(r rune) bool {
		return r != '_' && (r < 'a' || r > 'z') && (r < '0' || r > '9')
	})
	for _, field := range c.config.userFields() {
		if slices.Contains(named, strings.ToLower(field)) {
			f.blame(ErrSetting, d.Opening && said.param == field || d.inServersWords(said, field))
			return
		}
	}
}

// userFields returns the names, in any API, of the request's fields that the user set.
func (c *Config) userFields() []string {
	fields := slices.DeleteFunc(slices.Sorted(maps.Keys(c.Extra)), func(field string) bool { return c.Extra[field] == nil })
	add := func(set bool, names ...string) {
		if set {
			fields = append(fields, names...)
		}
	}
	add(c.Temperature != nil, "temperature")
	add(c.TopP != nil, "top_p")
	add(c.MaxTokens > 0, limitFields...)
	add(len(c.Stop) > 0, "stop", "stop_sequences")
	add(c.Stream != nil, "stream")
	return fields
}

// inServersWords reports whether a phrase of an error is certain to be the server's own, and not part of a quoted
// request or of a reply that it could not parse.
func (d *draft) inServersWords(said *complaint, phrase string) bool {
	last := d.Messages[len(d.Messages)-1].Content
	quotes := strings.Contains(said.message, last[:min(len(last), 20)]) || strings.ContainsAny(said.message, "{<")
	return d.control || d.Opening && !quotes && !d.mentions(phrase)
}

// mentions reports whether the conversation holds a phrase, in any case.
func (d *draft) mentions(phrase string) bool {
	phrase = strings.ToLower(phrase)
	has := func(text string) bool { return strings.Contains(strings.ToLower(text), phrase) }
	return slices.ContainsFunc(d.Messages, func(m Message) bool {
		return has(m.Content) || has(m.Reasoning) || slices.ContainsFunc(m.Calls, func(c Call) bool { return has(c.Name) || has(c.Arguments) })
	})
}
