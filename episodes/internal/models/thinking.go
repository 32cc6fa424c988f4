package models

import (
	"cmp"
	"encoding/json"
)

const (
	// roomToThink is Anthropic's max_tokens by default. Its models think unasked, and that counts against the limit.
	roomToThink = 32000
	// roomToAnswer is what the default leaves after a budget for thinking.
	roomToAnswer = 16000
	// minThinkingBudget is the smallest budget that Anthropic takes.
	minThinkingBudget = 1024
)

// thinking is the field of that name in Anthropic's API.
type thinking struct {
	Type   string `json:"type"`
	Budget int    `json:"budget_tokens,omitempty"`
}

func (t thinking) on() bool { return t.Type != "" && t.Type != "disabled" }

// thinking returns what the user's extra fields ask for.
func (c *Config) thinking() (t thinking) {
	c.readExtra("thinking", &t)
	return t
}

func (c *Config) defaultMaxTokens() int { return max(roomToThink, c.thinking().Budget+roomToAnswer) }

// forbidsThinking reports whether the user samples in a way that Anthropic refuses together with thinking.
func (c *Config) forbidsThinking() bool {
	temperature, topP := *cmp.Or(c.Temperature, new(1.0)), *cmp.Or(c.TopP, new(1.0))
	c.readExtra("temperature", &temperature)
	c.readExtra("top_p", &topP)
	return temperature != 1 || topP < 0.95 || c.Extra["top_k"] != nil
}

// compatiblePreferences returns the preferences that Anthropic takes together with the user's settings and with each
// other. A model that thinks can be given no temperature and no forced call, and needs a limit above its budget.
func (a messagesAPI) compatiblePreferences(d *draft) Preferences {
	p, wanted := d.Preferences, a.thinking()
	_, usersChoice := a.Extra["thinking"]
	if usersChoice || json.Unmarshal(p.Thinking, &wanted) != nil {
		p.Thinking = nil
	}
	if p.MaxTokens <= wanted.Budget {
		p.MaxTokens = 0
	}
	if !usersChoice && wanted.on() {
		limit := cmp.Or(a.maxTokens(), p.MaxTokens, d.defaultLimit)
		switch {
		case a.forbidsThinking(), p.ToolChoice == "required", wanted.Budget >= limit && limit/2 < minThinkingBudget:
			p.Thinking, wanted = nil, thinking{}
		case wanted.Budget >= limit:
			p.Thinking, _ = json.Marshal(thinking{wanted.Type, limit / 2}) // It holds only plain values.
		}
	}
	if wanted.on() {
		p.Temperature, p.TopP = nil, nil
		if p.ToolChoice == "required" {
			p.ToolChoice, p.ToolName = "", ""
		}
	}
	// Its models take a temperature or top_p, and not both.
	if a.TopP != nil {
		p.Temperature = nil
	}
	if a.Temperature != nil || p.Temperature != nil {
		p.TopP = nil
	}
	return p
}
