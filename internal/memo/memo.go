// Package memo remembers the results of slow calls, such as builds.
package memo

import (
	"context"
	"sync"
)

// Map remembers results by key. Callers that ask at once share one call, and its failure too, unless
// that came of its caller giving up. A failure is not remembered. The zero value is ready for use.
type Map[K comparable, V any] struct{ calls sync.Map }

// call is one computation. Its other fields may be read once done is closed.
type call[V any] struct {
	done  chan struct{}
	value V
	err   error
	// shared is set if value and err are an answer for other callers too.
	shared bool
}

// Get returns the result for key. It calls compute if there is none, or if valid rejects it.
func (m *Map[K, V]) Get(ctx context.Context, key K, valid func(V) bool, compute func() (V, error)) (V, error) {
	for {
		entry, found := m.calls.LoadOrStore(key, &call[V]{done: make(chan struct{})})
		c := entry.(*call[V])
		if !found {
			defer close(c.done)
			c.value, c.err = compute()
			if c.err != nil {
				m.calls.CompareAndDelete(key, c)
			}
			c.shared = c.err == nil || ctx.Err() == nil
			return c.value, c.err
		}
		select {
		case <-c.done:
		case <-ctx.Done():
			return *new(V), context.Cause(ctx)
		}
		if c.shared && (c.err != nil || valid(c.value)) {
			return c.value, c.err
		}
		m.calls.CompareAndDelete(key, c)
	}
}

// Forget makes the next Get of key compute its result again.
func (m *Map[K, V]) Forget(key K) { m.calls.Delete(key) }
