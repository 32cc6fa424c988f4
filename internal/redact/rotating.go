package redact

import (
	"slices"
	"sync"
)

// Rotating returns a Redactor of secrets that change. Each use calls secrets, and redacts as the
// Redactor does that build has made of its result.
func Rotating[S comparable](secrets func() []S, build func([]S) *Redactor) *Redactor {
	var mu sync.Mutex
	known := secrets()
	built := build(known)
	return &Redactor{latest: func() *Redactor {
		mu.Lock()
		defer mu.Unlock()
		if now := secrets(); !slices.Equal(now, known) {
			known, built = now, build(now)
		}
		return built
	}}
}

// fixed returns a Redactor, perhaps nil, of the secrets as they are now.
func (r *Redactor) fixed() *Redactor {
	if r != nil && r.latest != nil {
		return r.latest()
	}
	return r
}
