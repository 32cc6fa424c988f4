package models

import (
	"net/http"
	"strings"
	"sync"
)

// concession is a change to a request, for a server whose error holds the word.
type concession struct {
	word, field string
	apply       func(fields map[string]any)
}

// concessions give up only what the user did not ask for.
var concessions = []concession{
	{"return_token_ids", "return_token_ids", func(f map[string]any) { delete(f, "return_token_ids") }},
	{"logprobs", "logprobs", func(f map[string]any) { delete(f, "logprobs"); delete(f, "top_logprobs") }},
	{"seed", "seed", func(f map[string]any) { delete(f, "seed") }},
	{"max_completion_tokens", "max_tokens", func(f map[string]any) {
		f["max_completion_tokens"] = f["max_tokens"]
		delete(f, "max_tokens")
	}},
}

// optionalFields learns which of our own fields a server takes. It learns from successes alone: an
// error may quote the whole request, and so name a field that is not at fault.
type optionalFields struct {
	// taken maps a field's name to whether the server takes it. It has no entry until that is known.
	taken sync.Map
}

// trial is one request's search for fields that the server takes.
type trial struct {
	known   *optionalFields
	fields  map[string]any
	dropped []string
}

// begin takes from fields what the server is known to refuse.
func (o *optionalFields) begin(fields map[string]any) trial {
	for _, c := range concessions {
		if taken, _ := o.taken.Load(c.field); taken == false && fields[c.field] != nil {
			c.apply(fields)
		}
	}
	return trial{known: o, fields: fields}
}

// adapt drops one field that the fault names, and reports whether there was one.
func (t *trial) adapt(f *fault) bool {
	if f.status != http.StatusBadRequest && f.status != http.StatusUnprocessableEntity && f.status != http.StatusInternalServerError {
		return false
	}
	for _, c := range concessions {
		taken, _ := t.known.taken.Load(c.field)
		if t.fields[c.field] != nil && taken != true && strings.Contains(strings.ToLower(f.text), c.word) {
			c.apply(t.fields)
			t.dropped = append(t.dropped, c.field)
			return true
		}
	}
	return false
}

func (t *trial) succeeded() {
	for _, c := range concessions {
		if t.fields[c.field] != nil {
			t.known.taken.Store(c.field, true)
		}
	}
	for _, field := range t.dropped {
		t.known.taken.LoadOrStore(field, false)
	}
}
