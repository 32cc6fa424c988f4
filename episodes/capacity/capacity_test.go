package capacity

import (
	"context"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/internal/hostlimit"
)

// onRoomyHost returns a Capacity that does not depend on what else this host runs.
func onRoomyHost(config Config) *Capacity {
	c := New(config)
	c.available = func() int64 { return math.MaxInt64 }
	return c
}

// soon returns a context that ends after a second of the test's clock.
func soon(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	t.Cleanup(cancel)
	return ctx
}

func TestEpisodesOfAnySizeAllEndAndNeverExceedTheCapacity(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := onRoomyHost(Config{CPUs: 3, Memory: 10, Episodes: rapid.IntRange(0, 4).Draw(t, "concurrency")})
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		var running sync.WaitGroup
		for range rapid.IntRange(1, 30).Draw(t, "episodes") {
			need := Need{rapid.IntRange(1, 5).Draw(t, "cpus"), rapid.Int64Range(0, 12).Draw(t, "memory")}
			inRun, callsModel, parks := rapid.Bool().Draw(t, "in a run"), rapid.Bool().Draw(t, "model"), rapid.Bool().Draw(t, "parks")
			waits := rapid.SliceOfN(rapid.Bool(), 3, 3).Draw(t, "has a sandbox")
			running.Go(func() {
				var g *Grant
				if inRun {
					g, _ = c.AdmitEpisode(ctx, need, callsModel)
				} else {
					g, _ = c.Admit(ctx, need)
				}
				defer g.Release()
				for _, hasSandbox := range waits {
					if held := c.Usage().Held; held.CPUs > 3 || held.Memory > 10 {
						t.Errorf("%+v is in use", held)
					}
					if g.Pause(hasSandbox); parks {
						g.Park()
					}
					time.Sleep(time.Microsecond)
					_, _ = g.Resume(ctx)
				}
			})
		}
		running.Wait()
		c.mu.Lock()
		defer c.mu.Unlock()
		if ctx.Err() != nil || c.used != (amounts{}) {
			t.Fatalf("%v, with %+v in use", ctx.Err(), c.used)
		}
	})
}

func TestAWaitingEpisodeKeepsWhatItWaitsForFromLaterOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, free := New(Config{CPUs: 4, Memory: 10}), int64(100)
		c.available = func() int64 { return free }
		fits := func(need Need) bool {
			_, err := c.Admit(soon(t), need)
			return err == nil
		}
		first, _ := c.Admit(t.Context(), Need{1, 6})
		go func() { _, _ = c.Admit(t.Context(), Need{1, 8}) }()
		synctest.Wait()
		if fits(Need{1, 1}) || !fits(Need{1, 0}) {
			t.Error("memory should be kept for the large episode, and CPUs should not")
		}
		first.Release()
		c.update(func() { free = 0 })
		if c.Usage().Held != (Need{2, 8}) || fits(Need{1, 1}) {
			t.Errorf("%+v is in use on a host with no memory left", c.Usage())
		}
	})
}

func TestAGrantResumesAheadOfNewOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := onRoomyHost(Config{CPUs: 1, Memory: 10})
		paused, _ := c.Admit(t.Context(), Need{1, 4})
		paused.Pause(true)
		paused.Pause(true)
		other, _ := c.Admit(t.Context(), Need{1, 1})
		go func() { _, _ = c.Admit(t.Context(), Need{1, 1}) }()
		if _, err := paused.Resume(soon(t)); err == nil {
			t.Error("it resumed on a CPU that is taken")
		}
		time.AfterFunc(time.Minute, other.Release)
		waited, err := paused.Resume(t.Context())
		again, _ := paused.Resume(t.Context())
		if usage := c.Usage(); err != nil || waited != time.Minute || again != 0 || usage.Held != (Need{1, 4}) || usage.Waiting != 1 {
			t.Errorf("waited %v and %v (%v), which left %+v", waited, again, err, usage)
		}
	})
}

func TestAGrantThatYieldsGoesBetweenThoseThatResumeAndNewOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, order := onRoomyHost(Config{CPUs: 1, Memory: 10}), make(chan string, 3)
		paused, _ := c.Admit(t.Context(), Need{1, 1})
		paused.Pause(true)
		finishing, _ := c.Admit(t.Context(), Need{1, 1})
		go func() {
			_, _ = c.Admit(t.Context(), Need{1, 1})
			order <- "new"
		}()
		go func() {
			_, _ = paused.Resume(t.Context())
			order <- "resumed"
			paused.Pause(true)
		}()
		synctest.Wait()
		_ = finishing.Yield(t.Context())
		order <- "yielded"
		finishing.Release()
		if got := [3]string{<-order, <-order, <-order}; got != [3]string{"resumed", "yielded", "new"} {
			t.Errorf("the order is %q", got)
		}
	})
}

func TestOnlyAFewGrantsStartAtOnceButSleepersDoNotHoldBackTheRest(t *testing.T) {
	for crowded, burst := range map[bool]time.Duration{false: burstTime, true: longestBurst} {
		synctest.Test(t, func(t *testing.T) {
			c, few := New(Config{Episodes: 5000}), burstsPerCore*hostlimit.This.Cores()
			c.crowded = func() bool { return crowded }
			for range 3 * few {
				go func() { _, _ = c.AdmitEpisode(t.Context(), Need{64, math.MaxInt64}, true) }()
			}
			for round := 1; round <= 3; round++ {
				time.Sleep(burst - time.Millisecond)
				if working := c.Usage().Working; working != round*few {
					t.Errorf("%d are working in round %d, with bursts of %v", working, round, burst)
				}
				time.Sleep(time.Millisecond)
			}
		})
	}
}

func TestAPausedEpisodeKeepsItsSlotUnlessItIsParked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(Config{Episodes: 1})
		episode, _ := c.AdmitEpisode(t.Context(), Need{}, true)
		episode.Pause(false)
		if _, err := c.AdmitEpisode(soon(t), Need{}, false); err == nil {
			t.Error("two episodes are under way")
		}
		request, err := c.Admit(soon(t), Need{})
		if _, second := c.Admit(soon(t), Need{}); err != nil || second == nil {
			t.Errorf("exactly one request should run beside an episode that waits: %v, %v", err, second)
		}
		request.Pause(true)
		episode.Park()
		if _, err := c.AdmitEpisode(soon(t), Need{}, false); err != nil {
			t.Errorf("a parked episode and an idle client kept another out: %v", err)
		}
	})
}

func TestNilAndReleasedGrantsDoNothing(t *testing.T) {
	c := New(Config{})
	released, _ := c.Admit(t.Context(), Need{1, 1})
	for _, g := range []*Grant{nil, released} {
		g.Release()
		g.Pause(true)
		g.Park()
		if _, err := g.Resume(t.Context()); err != nil {
			t.Error(err)
		}
		g.Release()
	}
	if usage := c.Usage(); usage.Held != (Need{}) || usage.Working != 0 {
		t.Errorf("%+v is in use", usage)
	}
}
