package models

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
)

// concession gives up a part of a request that the user did not ask for, for a server whose error names it. The
// client learns from successes alone: an error may quote the whole request, and so name a part that is not at fault.
type concession struct {
	// name is what the dialects look for in draft.conceded.
	name  string
	named *regexp.Regexp
	// applies reports whether the request has the part.
	applies func(*draft) bool
	// preference, for one of an agent's, returns its value and a function that removes it.
	preference func(*Preferences) (value any, remove func())
	// perRequest marks a part that a server may take in one request and refuse in the next, so that nothing is learnt.
	perRequest bool
}

func words(pattern string) *regexp.Regexp { return regexp.MustCompile("(?i)" + pattern) }

func (d *draft) isChat() bool { return d.config.API != Responses && d.config.API != Anthropic }

func (d *draft) asksForTokens() bool { return d.isChat() && d.Tokens }

// preferred makes the concession of a preference that is set unless it is zero.
func preferred[T comparable](name, pattern string, field func(*Preferences) *T) concession {
	var zero T
	return concession{
		name: name, named: words(pattern),
		applies: func(d *draft) bool { return *field(&d.Preferences) != zero },
		preference: func(p *Preferences) (any, func()) {
			var value any = *field(p)
			if number, ok := value.(*float64); ok {
				value = *number
			}
			return value, func() { *field(p) = zero }
		},
	}
}

// preferredList makes the concession of a preference that is set unless it is empty.
func preferredList[T ~[]E, E any](name, pattern string, field func(*Preferences) *T) concession {
	return concession{
		name: name, named: words(pattern),
		applies:    func(d *draft) bool { return len(*field(&d.Preferences)) > 0 },
		preference: func(p *Preferences) (any, func()) { return *field(p), func() { *field(p) = nil } },
	}
}

var concessions = []concession{
	{name: "return_token_ids", named: words(`return_token_ids`), applies: (*draft).asksForTokens},
	{name: "logprobs", named: words(`logprobs`), applies: (*draft).asksForTokens},
	{name: "seed", named: words(`seed`), applies: func(d *draft) bool { return d.isChat() && d.Seed != nil }},
	{name: "max_tokens_name", named: words(`(use|instead|replace).{0,20}max_completion_tokens|max_completion_tokens.{0,20}instead`),
		applies: func(d *draft) bool { return d.isChat() && d.limit() > 0 }},
	{name: "stream_options", named: words(`stream_options|include_usage`), applies: func(d *draft) bool { return d.isChat() && d.streams() }},
	{name: "stream", named: words(`\bstream`), applies: func(d *draft) bool { return d.config.Stream == nil && d.streams() }},
	{name: "cache_control", named: words(`cache_control|prompt cach`), applies: (*draft).caches},
	{name: "reasoning_content", named: words(`reasoning_content.{0,60}(must be|missing|required)|missing.{0,20}reasoning_content`),
		applies: func(d *draft) bool { return d.isChat() && d.hasReplies() }},
	{name: "include", named: words(`encrypted content is not supported|['"]include['"]|reasoning\.encrypted_content`), applies: func(d *draft) bool { return d.config.API == Responses }},
	{name: "custom_tools", named: words(`\bcustom\b|grammar`), applies: func(d *draft) bool {
		return d.config.API == Responses && slices.ContainsFunc(d.Tools, func(t Tool) bool { return present(t.Format) })
	}, perRequest: true},
	{name: "native", named: words(`signature|encrypted.content|reasoning_(content|details)`), applies: func(d *draft) bool {
		return slices.ContainsFunc(d.Messages, func(m Message) bool { return m.Native != nil })
	}, perRequest: true},
	{name: "images", named: words(`image|multi-?modal|vision|content.{0,40}string|\b(height|width|pixels?|aspect ratio)\b`), applies: func(d *draft) bool { return hasImages(d.Messages) }, perRequest: true},

	preferred("temperature", `temperature`, func(p *Preferences) **float64 { return &p.Temperature }),
	preferred("top_p", `top_p`, func(p *Preferences) **float64 { return &p.TopP }),
	preferred("effort", `effort|reasoning|output_config`, func(p *Preferences) *string { return &p.Effort }),
	preferred("verbosity", `verbosity`, func(p *Preferences) *string { return &p.Verbosity }),
	preferred("serial_calls", `parallel`, func(p *Preferences) *bool { return &p.SerialCalls }),
	preferred("limit", `max_\w*tokens`, func(p *Preferences) *int { return &p.MaxTokens }),
	preferredList("stop", `\bstop`, func(p *Preferences) *[]string { return &p.Stop }),
	preferredList("thinking", `thinking`, func(p *Preferences) *json.RawMessage { return &p.Thinking }),
	preferredList("schema", `schema|response_format|output_config|text\.format`, func(p *Preferences) *json.RawMessage { return &p.Schema }),
	{name: "tool_choice", named: words(`tool.choice`), applies: func(d *draft) bool { return d.Preferences.ToolChoice != "" }, perRequest: true,
		preference: func(p *Preferences) (any, func()) { return p.ToolChoice, func() { p.ToolChoice, p.ToolName = "", "" } }},
}

// open reports whether the concession can still be made.
func (c *concession) open(d *draft) bool { return !d.conceded[c.name] && c.applies(d) }

// key names what is learnt: a server that refuses one value of a preference may take another.
func (c *concession) key(d *draft) string {
	if c.preference == nil {
		return c.name
	}
	value, _ := c.preference(&d.Preferences)
	return fmt.Sprintf("%s %x", c.name, sha256.Sum256(fmt.Append(nil, value)))
}

func (c *concession) make(d *draft) {
	d.conceded[c.name] = true
	if c.preference != nil {
		_, remove := c.preference(&d.Preferences)
		remove()
	}
	if c.name == "images" {
		d.Messages = withLatestImages(d.Messages, 0)
	}
}

// defaultLimitKey is the key in Client.accepted of the model's own cap on a reply, if that is below our default.
const defaultLimitKey = "default_limit"

// recall makes the concessions that the server is known to need.
func (c *Client) recall(d *draft) {
	for i := range concessions {
		if con := &concessions[i]; !con.perRequest && con.open(d) {
			if accepted, _ := c.accepted.Load(con.key(d)); accepted == false {
				con.make(d)
			}
		}
	}
	if limit, ok := c.accepted.Load(defaultLimitKey); ok {
		d.defaultLimit = limit.(int)
	}
}

// learn records what a request that succeeded shows.
func (c *Client) learn(d *draft) {
	c.answered.Store(true)
	for i := range concessions {
		// That an earlier turn was taken without reasoning_content says nothing of a later one.
		if con := &concessions[i]; !con.perRequest && con.open(d) && con.name != "reasoning_content" {
			c.accepted.Store(con.key(d), true)
		}
	}
	for _, key := range d.refused {
		c.accepted.LoadOrStore(key, false)
	}
	if d.modelLimit > 0 {
		c.accepted.Store(defaultLimitKey, d.modelLimit)
	}
}

// concede changes the request in a way that may cure the fault, and reports whether there was one.
func (c *Client) concede(d *draft, f *fault) bool {
	if f.overflow || f.limitRefused {
		return d.lowerLimit(f)
	}
	invalid := f.status == http.StatusBadRequest || f.status == http.StatusUnprocessableEntity
	if !invalid && f.status != http.StatusNotFound && f.status != http.StatusInternalServerError ||
		f.unparsed || f.kind != nil && !errors.Is(f.kind, ErrSetting) && !errors.Is(f.kind, ErrRefused) {
		return false
	}
	for i := range concessions {
		con := &concessions[i]
		if !con.open(d) || !con.named.MatchString(f.text) {
			continue
		}
		key := con.key(d)
		if accepted, _ := c.accepted.Load(key); accepted == true && con.preference == nil {
			continue
		}
		if con.name == "images" {
			c.warnOnce(con.name, "going on without the images that tools gave: %v", c.explain(&fault{status: f.status, text: f.text}))
		}
		con.make(d)
		if !con.perRequest {
			d.refused = append(d.refused, key)
		}
		return true
	}
	return invalid && d.dropPreferences()
}

// dropPreferences removes all that are left, for an error that names none, and reports whether there were any.
func (d *draft) dropPreferences() (dropped bool) {
	for i := range concessions {
		if con := &concessions[i]; con.preference != nil && con.open(d) {
			con.make(d)
			dropped = true
		}
	}
	if dropped {
		d.refused = nil // Those that errors named may not have been at fault.
	}
	return dropped
}

// lowerLimit gives up a limit on the reply that is not the user's, and reports whether there was one.
func (d *draft) lowerLimit(f *fault) bool {
	if d.Preferences.MaxTokens > 0 {
		i := slices.IndexFunc(concessions, func(c concession) bool { return c.name == "limit" })
		if !f.overflow {
			d.refused = append(d.refused, concessions[i].key(d))
		}
		concessions[i].make(d)
		return true
	}
	if d.config.maxTokens() > 0 || !f.limitRefused {
		return false
	}
	lower := cmp.Or(f.modelLimit, d.defaultLimit/2)
	if lower >= d.defaultLimit || lower < max(minDefaultLimit, d.config.thinking().Budget+1) {
		return false
	}
	d.defaultLimit = lower
	if !f.overflow && !d.mentions(limitTooLarge.FindString(f.text)) {
		d.modelLimit = lower
	}
	return true
}

// minDefaultLimit is the least room for which a reply is still asked for.
const minDefaultLimit = 500
