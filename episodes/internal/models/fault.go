package models

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"time"
)

var errNoMessage = errors.New("the reply holds no message")

var errUnsendable = errors.New("the request cannot be written as JSON")

// fault is why one request failed. Its text may hold the key: see Client.explain.
type fault struct {
	// kind is ErrRefused, ErrContextLimit, ErrMaxTokens, errUnsendable or nil.
	kind error
	// status is 0 unless the server reported the fault.
	status     int
	text       string
	retryAfter time.Duration
}

func (f *fault) final() bool { return f.kind != nil || f.status/100 == 3 }

// overflow matches the ways in which servers say that a conversation is too long.
var overflow = regexp.MustCompile(`(?i)` +
	`context_length_exceeded|maximum context length|exceeds? (the )?(model's )?context (window|length|limit)` + // OpenAI, vLLM
	`|maximum model length|context length is only|too long to fit into the model` + // vLLM
	`|longer than the model's context length|exceeds the maximum allowed length` + // SGLang
	`|exceed_context_size_error|exceeds the available context size` + // llama.cpp
	`|prompt is too long|input is too long|request_too_large` + // Anthropic
	`|exceeds the maximum number of tokens allowed`) // Gemini

var (
	// maxTokensTooLarge matches the ways in which servers blame max_tokens alone.
	maxTokensTooLarge = regexp.MustCompile(`(?i)_tokens'? is too large|maximum allowed number of output tokens`)
	// sumTooLarge matches those in which they blame the sum of the prompt and max_tokens.
	sumTooLarge = regexp.MustCompile(`(?i)\d (tokens )?(in|for) the completion|max_tokens. exceed context limit`)
	// rateLimit matches a quota of tokens, which some providers report with status 413.
	rateLimit = regexp.MustCompile(`(?i)rate.?limit|per minute`)
)

// newFault classifies a server's error. It is the only place that reads the meaning of an error's text.
func (c *Client) newFault(req *Request, resp *http.Response, body []byte) *fault {
	f := &fault{status: resp.StatusCode, text: string(body), retryAfter: retryAfter(resp.Header, time.Now())}
	tooLong := overflow.Match(body) || f.status == http.StatusRequestEntityTooLarge && !rateLimit.Match(body)
	// Once the model has answered, max_tokens has been seen to fit, and it is the conversation that grew.
	// To call that an error would let a policy escape its verdict by filling the context.
	answered := slices.ContainsFunc(req.Messages, func(m Message) bool { return m.Role == "assistant" })
	switch {
	case f.status == http.StatusUnauthorized, f.status == http.StatusForbidden, f.status == http.StatusNotFound:
		f.kind = ErrRefused
	case f.status/100 == 3:
		f.text = "redirects are not followed: set the base URL to match " + resp.Header.Get("Location")
	case f.status == http.StatusTooManyRequests: // It is retried, whatever it says about tokens.
	case tooLong && answered:
		f.kind = ErrContextLimit
	case maxTokensTooLarge.Match(body), c.config.MaxTokens > 0 && sumTooLarge.Match(body):
		f.kind = ErrMaxTokens
	case tooLong:
		f.kind = ErrContextLimit
	}
	return f
}

// retryAfter reads Retry-After-Ms, or Retry-After as seconds or a date. It is 0 if neither is sound.
func retryAfter(header http.Header, now time.Time) time.Duration {
	number := func(name string, unit time.Duration) time.Duration {
		if value, err := strconv.ParseFloat(header.Get(name), 64); err == nil && value > 0 {
			return time.Duration(min(value, 1e9) * float64(unit))
		}
		return 0
	}
	if wait := number("Retry-After-Ms", time.Millisecond); wait > 0 {
		return wait
	}
	if date, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		return max(0, date.Sub(now))
	}
	return number("Retry-After", time.Second)
}
