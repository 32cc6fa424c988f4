package episodes_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/redact"
	"github.com/reprise/reprise/launch/backends"
	"github.com/reprise/reprise/scoring"
)

// interrupted is a policy that calls a function whenever it is asked for one of its turns.
type interrupted struct {
	turns
	at int
	do func()
}

func (p interrupted) Start(context.Context, policy.Brief) (policy.Actor, error) { return p, nil }

func (p interrupted) Next(ctx context.Context, past []policy.Turn) (policy.Turn, error) {
	if len(past) == p.at {
		p.do()
	}
	return p.turns.Next(ctx, past)
}

func (l lab) log() episodes.Log {
	s, err := store.Open(l.Context(), l.TempDir())
	must(l, err)
	return s.Log("e")
}

// crashing is an episode whose worker stops while it waits for a reply.
type crashing struct {
	lab
	episodes.Job

	mu     sync.Mutex
	stopAt int
	stop   func()
	// answered lists the turns that the model has given.
	answered []int
}

func (l lab) crashing(commands ...string) *crashing {
	c := &crashing{lab: l}
	model, _ := l.model(func(r modeltest.Request) modeltest.Reply {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.stop != nil && r.Turn == c.stopAt {
			c.stop()
			c.stop = nil
			return modeltest.Reply{Stall: true}
		}
		c.answered = append(c.answered, r.Turn)
		return modeltest.Commands(commands...)(r)
	})
	c.Job = l.job(l.task(nil), model)
	c.Log = l.log()
	return c
}

func (c *crashing) crashAt(turn int) {
	c.Helper()
	ctx, cancel := context.WithCancel(c.Context())
	defer cancel()
	c.mu.Lock()
	c.stopAt, c.stop = turn, cancel
	c.mu.Unlock()
	if record, err := c.engine.Run(ctx, c.Job); !errors.Is(err, context.Canceled) {
		c.Fatalf("got %+v, %v", record.Episode, err)
	}
}

func (c *crashing) finishes(resumed bool, retries int, answered ...int) episodes.Record {
	c.Helper()
	record := c.ends("pass done", c.Job)
	c.mu.Lock()
	defer c.mu.Unlock()
	if row := record.Episode; row.Resumed != resumed || row.Retries != retries || !slices.Equal(c.answered, answered) {
		c.Errorf("resumed %v with %d retries, and the model gave the turns %v", row.Resumed, row.Retries, c.answered)
	}
	if row := record.Episode; row.InputTokens != int64(10*len(answered)) || row.OutputTokens != int64(5*len(answered)) {
		c.Errorf("the row has %d and %d tokens, and %d replies were paid for", row.InputTokens, row.OutputTokens, len(answered))
	}
	return record
}

func (l lab) resume() {
	c := l.crashing(`cd /tmp; export A=1; echo x >>f`, `echo y >>f; false`, `echo z >>f`, `echo $A $(cat f); touch /workspace/done`)
	c.crashAt(2)
	c.crashAt(3)
	l.outputs(c.finishes(true, 0, 0, 1, 2, 3, 4), "", "", "", "1 x y z")
	// A worker that dies after the last reply leaves nothing to ask.
	c.finishes(true, 0, 0, 1, 2, 3, 4)
}

func (l lab) afresh() {
	c := l.crashing(`test -z "$BROKEN"`, `touch done`)
	c.Task.Interactive.Act.Env = map[string]string{"BROKEN": "1"}
	c.crashAt(2)
	c.Task.Interactive.Act.Env = nil
	if record := c.finishes(true, 1, 0, 1, 1, 2); !hasEvent(record, "lifecycle", "restart", "") {
		l.Errorf("no event says why: %+v", record.Events)
	}

	var requests atomic.Int32
	address, fetch := l.origin(&requests)
	c = l.crashing(fetch + " && touch done")
	c.Settings.Allow = []string{address}
	c.crashAt(1)
	c.finishes(true, 0, 0, 1) // A GET can be repeated.
}

func TestOnlyTheTurnsAfterAStepThatReplaysDifferentlyAreAskedAgain(t *testing.T) {
	t.Parallel()
	c := newLab(t).crashing(`echo same`, `mktemp`, `true`, `touch done`)
	c.crashAt(4)
	record := c.finishes(true, 1, 0, 1, 2, 3, 2, 3, 4)
	if len(record.Steps) != 5 {
		t.Errorf("got %d steps", len(record.Steps))
	}
}

func TestARedactedLogResumesOnItsHostAndElsewhereUpToTheRedactedTurn(t *testing.T) {
	t.Parallel()
	for _, elsewhere := range []bool{false, true} {
		c := newLab(t).crashing(`echo hunter$((1+1))`, `true`, `echo hunter3 >f`, `grep -q 'hunte.3' f && touch done`)
		var err error
		c.Redactor, err = redact.New(nil, []string{`hunter\d`})
		must(t, err)
		c.crashAt(3)
		entries, err := c.Log.Read(t.Context())
		if must(t, err); regexp.MustCompile(`hunter\d`).Match(bytes.Join(entries, nil)) {
			t.Errorf("the log holds what was to be redacted: %s", entries)
		}
		if !elsewhere {
			c.finishes(true, 0, 0, 1, 2, 3, 4)
			continue
		}
		r, err := backends.Open(t.Context(), backends.Config{Name: "container", Cache: filepath.Join(t.TempDir(), "cache")})
		must(t, err)
		t.Cleanup(func() { must(t, r.Close()) })
		c.engine = episodes.NewEngine(r)
		c.finishes(true, 1, 0, 1, 2, 2, 3, 4)
	}
}

func TestAPanicIsAnErrorOfItsEpisodeAlone(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	record := l.ends("error error", l.job(l.task(nil), interrupted{running("true"), 1, func() { panic("out of order") }}))
	l.contains(record.Episode.Error, "out of order")
}

func TestGradersAddNamedScoresToTheMainOne(t *testing.T) {
	t.Parallel()
	j := job(&datasets.Task{Answer: &datasets.Answer{Value: "7"}}, replying("#### 7"))
	j.Recipe = episodes.Resolve(j.Task, j.Settings)
	j.Recipe.Graders = append(j.Recipe.Graders, &scoring.Grader{Extra: true, Grade: func(_ context.Context, a *scoring.Attempt) (scoring.Score, error) {
		return scoring.Score{Scores: map[string]float64{"reward": 0, "length": float64(len(a.Reply))}}, nil
	}})
	record := run(t, newEngine(t), j)
	if expect(t, record, "pass done"); !maps.Equal(record.Episode.Scores, map[string]float64{"reward": 1, "length": 6}) {
		t.Errorf("got %v", record.Episode.Scores)
	}
}

func TestTheCalibrationOfAnExtraGraderLeavesThePolicysSandboxToTheMainOne(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	j := l.job(l.task(nil), running("touch done"))
	j.Recipe = episodes.Resolve(j.Task, j.Settings)
	j.Recipe.Graders = append(j.Recipe.Graders, &scoring.Grader{Extra: true, Grade: func(_ context.Context, a *scoring.Attempt) (scoring.Score, error) {
		if len(a.Steps) > 0 {
			return scoring.Score{}, scoring.ErrNoReward
		}
		return scoring.Score{}, nil
	}})
	if record := l.ends("pass done", j); !hasEvent(record, "lifecycle", "calibration", "") {
		t.Errorf("the task was not calibrated: %+v", record.Events)
	}
}

func TestTheFinalCheckpointOutlivesAJudgeThatWasAway(t *testing.T) {
	t.Parallel()
	c := newLab(t).crashing("touch done")
	c.Row.RunID, c.Settings.Checkpoints, c.Settings.Rubric = "run", "final", "Is it done?"
	c.Judge = func(context.Context, string) (string, error) { return "", errors.New("away") }
	first, resumed := c.ends("error error", c.Job), c.ends("error error", c.Job)
	if kept := first.Steps[0].Snapshot; kept == "" || resumed.Steps[0].Snapshot != kept {
		t.Errorf("the checkpoint was %q, and is %q after a resume", kept, resumed.Steps[0].Snapshot)
	}
}

func TestAnApprovedStepIsNotReplayed(t *testing.T) {
	t.Parallel()
	c := newLab(t).crashing("touch done")
	asked := 0
	c.Settings.Approve = []string{"touch"}
	c.Approver = func(context.Context, string, int, string) (episodes.Decision, error) {
		asked++
		return episodes.Decision{Allowed: true, By: "test"}, nil
	}
	c.crashAt(1)
	if c.finishes(false, 1, 0, 0, 1); asked != 2 {
		t.Errorf("approval was asked for %d times", asked)
	}
}

func TestAnEpisodeStopsIfItsLogIsNotItsOwn(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	log := l.log()
	j := l.job(l.task(nil), interrupted{running("touch done"), 0, func() {
		must(t, log.Append(t.Context(), 0, []byte(`{"version": 99}`)))
	}})
	j.Log = log
	if _, err := l.engine.Run(t.Context(), j); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a worker that was overtaken got %v", err)
	}
	_, err := l.engine.Run(t.Context(), j)
	l.contains(fmt.Sprint(err), "upgrade reprise")
}

func (l lab) killedSandbox() {
	for _, at := range []int{1, 2} { // Before a step, and before grading.
		asked := 0
		record := l.ends("pass done", l.job(l.task(nil), interrupted{running(`echo x >>f`, `cat f; touch done`), at, func() {
			asked++
			killDescendants()
		}}))
		if l.outputs(record, "", "x"); record.Episode.Retries == 0 || asked != 1 {
			l.Errorf("%d retries, and the turn was asked for %d times", record.Episode.Retries, asked)
		}
	}
}

// killDescendants kills the processes that this test binary has started, parents first.
func killDescendants() {
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		var pid, parent int
		var state string
		fields := strings.NewReader(entry.Name() + string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if _, err := fmt.Fscan(fields, &pid, &state, &parent); err == nil {
			children[parent] = append(children[parent], pid)
		}
	}
	for family := children[os.Getpid()]; len(family) > 0; family = append(family[1:], children[family[0]]...) {
		_ = syscall.Kill(family[0], syscall.SIGKILL)
	}
}
