package models

import "encoding/json"

// native is what a server wants back with the message that it came with.
type native struct {
	API   string `json:"api"`
	Model string `json:"model"`
	// Blocks is the whole content of an Anthropic message that has signed reasoning, and Items the whole output of
	// a Responses reply. Calls counts the tool calls in either.
	Blocks []json.RawMessage `json:"blocks,omitempty"`
	Items  []nativeItem      `json:"items,omitempty"`
	Calls  int               `json:"calls,omitempty"`
	// ReasoningField is the field in which a chat server put the reasoning, even if that was empty.
	ReasoningField string `json:"reasoning_field,omitempty"`
	// Details and CallExtras are its reasoning_details, and the extra_content of each call.
	Details    json.RawMessage   `json:"details,omitempty"`
	CallExtras []json.RawMessage `json:"call_extras,omitempty"`
}

// nativeItem is an item to send back as it is. Without Raw it marks the place of the message's next call.
type nativeItem struct {
	Raw json.RawMessage `json:"raw,omitempty"`
}

// ownNative returns what a message has for this model's server, which is nothing if another model made it.
func (d *draft) ownNative(m *Message) native {
	var n native
	if m.Native == nil || d.conceded["native"] || json.Unmarshal(m.Native, &n) != nil || n.API != d.config.API || n.Model != d.config.Model {
		return native{}
	}
	return n
}

func (c *Config) wrapNative(n native) json.RawMessage {
	n.API, n.Model = c.API, c.Model
	data, _ := marshal(n) // Its raw parts have just been parsed.
	return data
}

func present(value json.RawMessage) bool { return len(value) > 0 && string(value) != "null" }
