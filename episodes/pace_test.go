package episodes

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestPaceHoldsBackWorkButNotForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := make(pace, 1)
		wait := func(ctx context.Context) (time.Duration, func()) {
			began := time.Now()
			leave := p.enter(ctx, time.Second)
			return time.Since(began), leave
		}
		_, sleeper := wait(t.Context())
		waited, leave := wait(t.Context())
		if sleeper(); waited != time.Second || len(p) != 1 {
			t.Errorf("waited %v behind a sleeper, whose end left %d places taken", waited, len(p))
		}
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		waited, nothing := wait(ended)
		if nothing(); waited != 0 || len(p) != 1 {
			t.Errorf("waited %v after being cancelled, and left %d places taken", waited, len(p))
		}
		leave()
		if waited, leave = wait(t.Context()); waited != 0 {
			t.Errorf("waited %v for a free place", waited)
		}
		leave()
	})
}
