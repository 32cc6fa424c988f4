// Package linger lets a write that must not be lost outlast the work that it records.
package linger

import (
	"context"
	"time"
)

// Context returns one with the values of ctx, which ends only some time after ctx does.
func Context(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return lingering, func() {
		stop()
		cancel()
	}
}
