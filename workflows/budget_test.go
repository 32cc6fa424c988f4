package workflows

import (
	"context"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/episodes"
)

func roomy() int64 { return math.MaxInt64 }

func TestEpisodesOfAnySizeAllEndAndNeverExceedTheBudget(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := &budget{total: need{3, 10}, free: roomy}
		var shares []*share
		for range rapid.IntRange(1, 30).Draw(t, "episodes") {
			size := need{rapid.IntRange(1, 5).Draw(t, "cpus"), rapid.Int64Range(0, 12).Draw(t, "memory")}
			shares = append(shares, &share{b, size, rapid.Bool().Draw(t, "resident")})
		}
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		var running sync.WaitGroup
		for _, s := range shares {
			running.Go(func() {
				if !b.take(ctx, s.held, false) {
					return
				}
				defer s.release()
				for range 3 {
					if used := b.inUse(); used.cpus > 3 || used.memory > 10 {
						t.Errorf("%+v is in use", used)
					}
					s.during(ctx, func() { time.Sleep(time.Microsecond) })
				}
			})
		}
		running.Wait()
		if ctx.Err() != nil || b.inUse() != (need{}) {
			t.Fatalf("%v, with %+v in use", ctx.Err(), b.inUse())
		}
	})
}

func TestAWaitingEpisodeKeepsWhatItWaitsForFromLaterOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		free := int64(100)
		b := &budget{total: need{4, 10}, free: func() int64 { return free }}
		fits := func(n need) bool {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			return b.take(ctx, n, false)
		}
		fits(need{1, 6})
		go b.take(t.Context(), need{1, 8}, false)
		synctest.Wait()
		if fits(need{1, 1}) || !fits(need{1, 0}) {
			t.Error("memory should be kept for the large episode, and CPUs should not")
		}
		b.give(need{1, 6})
		if free = 0; b.inUse() != (need{2, 8}) || fits(need{1, 1}) {
			t.Errorf("%+v is in use on a host with no memory left", b.inUse())
		}
	})
}

func TestOnlyATimeOutDuringAPauseSpoilsAnEpisode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p pulse
		ended := func(verdict, reason string) *episodes.Record {
			return &episodes.Record{Episode: episodes.Row{Verdict: verdict, StopReason: reason}}
		}
		started, late := time.Now(), ended(episodes.Fail, "timeout")
		if p.spoiled(late, started) {
			t.Error("there was no pause")
		}
		time.Sleep(time.Minute)
		if !p.spoiled(late, started) || p.spoiled(ended(episodes.Fail, "done"), started) || p.spoiled(late, time.Now()) {
			t.Error("only the time-out that overlaps the pause should be run again")
		}
	})
}
