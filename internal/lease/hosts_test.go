package lease

import (
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func TestAnOpenFileHasAHeartbeatUntilItIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, err := New(t.TempDir(), "work-", 0o700, os.RemoveAll)
		if err != nil {
			t.Fatal(err)
		}
		old := time.Unix(1, 0)
		isTouched := func() bool {
			if err := os.Chtimes(dir.Path, old, old); err != nil {
				t.Fatal(err)
			}
			time.Sleep(Expiry / 2)
			return !modified(dir.Path).Equal(old)
		}
		for range 2 {
			if !isTouched() {
				t.Error("a live folder would expire")
			}
		}
		_ = dir.lock.Close()
		if isTouched() {
			t.Error("the heartbeat outlives the lock")
		}
	})
}
