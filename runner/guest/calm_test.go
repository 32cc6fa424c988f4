package guest

import (
	"math"
	"runtime/metrics"
	"testing"
	"time"
)

var garbage []byte

func TestCalmRuntimeCollectsAgainOnceItHasGrown(t *testing.T) {
	settings := func() [2]uint64 {
		samples := []metrics.Sample{{Name: "/gc/gogc:percent"}, {Name: "/gc/gomemlimit:bytes"}}
		metrics.Read(samples)
		return [2]uint64{samples[0].Value.Uint64(), samples[1].Value.Uint64()}
	}
	usual := settings()
	if usual[1] != math.MaxInt64 {
		t.Skip("GOMEMLIMIT is set")
	}
	calmRuntime()
	if settings() == usual {
		t.Fatal("a calm runtime collects as usual")
	}
	for began := time.Now(); settings() != usual; time.Sleep(time.Millisecond) {
		if garbage = make([]byte, 1<<20); time.Since(began) > time.Minute {
			t.Fatalf("the collector's settings are still %v after garbage of %d bytes at a time", settings(), len(garbage))
		}
	}
}
