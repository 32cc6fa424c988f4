package episodes

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// How long a piece of work keeps its place: a step, or the start or grading of a sandbox. One that
// takes longer may well be asleep.
const (
	stepHold    = 50 * time.Millisecond
	sandboxHold = 200 * time.Millisecond
)

// pace lets a few short pieces of work use the CPUs at a time, in the order in which they ask. When
// hundreds of replies arrive together, doing them all at once takes twice the CPU.
type pace chan struct{}

func newPace() pace { return make(pace, 3*runtime.GOMAXPROCS(0)) }

// enter waits for a place, or for ctx to end. The caller calls leave when its work is done.
func (p pace) enter(ctx context.Context, hold time.Duration) (leave func()) {
	select {
	case p <- struct{}{}:
	case <-ctx.Done():
		return func() {}
	}
	release := sync.OnceFunc(func() { <-p })
	timer := time.AfterFunc(hold, release)
	return func() {
		timer.Stop()
		release()
	}
}
