package snapshots

import (
	"context"
	"sync"
)

// memo remembers results by key. Callers that ask at once share one call, and its failure too,
// unless that came of its caller giving up. A failure is not remembered.
type memo[T any] struct {
	mu    sync.Mutex
	calls map[string]*call[T]
}

type call[T any] struct {
	done  chan struct{}
	value T
	err   error
	// settled is set if value and err are an answer for other callers too.
	settled bool
}

// get returns the result for key. One that is no longer valid is made anew; valid may be nil.
func (m *memo[T]) get(ctx context.Context, key string, valid func(T) bool, compute func() (T, error)) (T, error) {
	for {
		c, mine := m.join(key)
		if mine {
			m.run(ctx, key, c, compute)
			return c.value, c.err
		}
		select {
		case <-c.done:
		case <-ctx.Done():
			var none T
			return none, context.Cause(ctx)
		}
		if c.settled && (c.err != nil || valid == nil || valid(c.value)) {
			return c.value, c.err
		}
		m.drop(key, c)
	}
}

func (m *memo[T]) join(key string) (c *call[T], mine bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if c := m.calls[key]; c != nil {
		return c, false
	}
	if m.calls == nil {
		m.calls = map[string]*call[T]{}
	}
	m.calls[key] = &call[T]{done: make(chan struct{})}
	return m.calls[key], true
}

func (m *memo[T]) run(ctx context.Context, key string, c *call[T], compute func() (T, error)) {
	defer close(c.done)
	if c.value, c.err = compute(); c.err != nil {
		m.drop(key, c)
	}
	c.settled = c.err == nil || ctx.Err() == nil
}

func (m *memo[T]) drop(key string, c *call[T]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.calls[key] == c {
		delete(m.calls, key)
	}
}

func (m *memo[T]) forget(key string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.calls, key)
}
