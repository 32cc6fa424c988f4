package episodes_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/launch/backends"
)

// slowJob does the task's work in the background, and prints nothing by which a replay could tell.
const slowJob = `(sleep 1; touch ready) >/dev/null 2>&1 &`

func TestAResumeGivesBackgroundJobsTheTimeThatTheyHad(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		commands []string
		// crashAt is the turn at which the worker stops, or 0 for one that stops after the last.
		crashAt int
	}{
		"between two recorded steps":    {[]string{slowJob, `mv ready done 2>/dev/null; :`, `true`}, 3},
		"before a step that is not yet": {[]string{slowJob, `mv ready done 2>/dev/null; :`}, 2},
		"before the grading":            {[]string{`(sleep 1; touch done) >/dev/null 2>&1 &`}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			j := l.job(l.task(nil), watched{running(test.commands...), func(turn int) {
				if turn == 1 {
					time.Sleep(4 * time.Second)
				} else if turn > 0 && turn == test.crashAt {
					cancel()
				}
			}})
			j.Log = l.log()
			if _, err := l.engine.Run(ctx, j); errors.Is(err, context.Canceled) != (test.crashAt > 0) {
				t.Fatalf("the first run ended with %v", err)
			}
			j.Policy = running(test.commands...)
			if row := l.ends("pass done", j).Episode; !row.Resumed || row.Retries > 0 {
				t.Errorf("resumed %v, with %d retries", row.Resumed, row.Retries)
			}
		})
	}
}

// watched is a policy that tells of each turn before it hands it over, and stops if that cancelled the episode.
type watched struct {
	turns
	taken func(turn int)
}

func (p watched) Start(context.Context, policy.Brief) (policy.Actor, error) { return p, nil }

func (p watched) Next(ctx context.Context, past []policy.Turn) (policy.Turn, error) {
	p.taken(len(past))
	if ctx.Err() != nil {
		return policy.Turn{}, ctx.Err()
	}
	return p.turns.Next(ctx, past)
}

// open starts an episode whose turns the test brings, and takes the commands as its first steps.
func (l lab) open(j episodes.Job, commands ...string) *episodes.Episode {
	l.Helper()
	ep, err := l.engine.Open(l.Context(), j)
	must(l, err)
	l.Cleanup(func() { _, _ = ep.Abandon(errors.New("the test is over")) })
	for _, turn := range running(commands...)[:len(commands)] {
		turn.Last = false
		must(l, ep.Take(l.Context(), turn))
	}
	return ep
}

// copiesPass checks that an open episode passes when it is graded, and so does a fork of it.
func (l lab) copiesPass(ep *episodes.Episode, between func()) {
	l.Helper()
	row, err := ep.Grade(l.Context())
	if must(l, err); row.Verdict != episodes.Pass {
		l.Errorf("graded as %s: %s%s", row.Verdict, row.Error, row.GraderOutput)
	}
	between()
	forks, err := ep.Fork(l.Context(), episodes.Fork{ID: "fork"})
	must(l, err)
	record, err := forks[0].Finish(l.Context(), "done")
	must(l, err)
	expect(l, record, "pass done")
}

func TestAForkOfATaskWithServicesGivesBackgroundJobsTheTimeThatTheyHad(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	j := l.job(l.task(nil), nil)
	j.Task.Interactive.Start = []string{"sleep 600 >/dev/null 2>&1 &"}
	ep := l.open(j, slowJob)
	time.Sleep(4 * time.Second)
	must(t, ep.Take(t.Context(), running(`mv ready done 2>/dev/null; :`, "")[0]))
	l.copiesPass(ep, func() {})
}

func TestAnOpenEpisodeIsGradedAndForkedAfterTheCacheWasDeleted(t *testing.T) {
	l, cache := newLab(t), filepath.Join(t.TempDir(), "cache")
	r, err := backends.Open(t.Context(), backends.Config{Name: "container", Cache: cache})
	must(t, err)
	t.Cleanup(func() { must(t, r.Close()) })
	l.engine = episodes.NewEngine(r)
	ep := l.open(l.job(l.task(nil), nil), "touch done")
	deleteCache := func() { must(t, os.RemoveAll(cache)) }
	deleteCache()
	l.copiesPass(ep, deleteCache)
}
