package episodes_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring"
)

// crashes returns a command that brings its guest down the first so many times that it runs, and then does nothing.
// No sandbox can count that, so the command sleeps until the test tells it with a signal which to do.
func (l lab) crashes(times int) string {
	if name := os.Getenv("REPRISE_TEST_BACKEND"); name != "" && name != "container" {
		l.Skip("only a container's processes are the host's")
	}
	length := fmt.Sprint("600.", rand.Uint32())
	var telling sync.WaitGroup
	l.Cleanup(telling.Wait)
	telling.Go(func() {
		for told := map[string]bool{}; l.Context().Err() == nil; time.Sleep(50 * time.Millisecond) {
			names, _ := filepath.Glob("/proc/[0-9]*")
			for _, name := range names {
				if line, _ := os.ReadFile(name + "/cmdline"); string(line) == "sleep\x00"+length+"\x00" && !told[name] {
					signal := syscall.SIGTERM
					if told[name] = true; len(told) <= times {
						signal = syscall.SIGUSR1
					}
					pid, _ := strconv.Atoi(filepath.Base(name))
					_ = syscall.Kill(pid, signal)
				}
			}
		}
	})
	return fmt.Sprintf("{ sleep %s; [ $? != %d ] || { for s in SEGV BUS ILL SYS; do kill -$s 1; done; sleep 600; }; } 2>/dev/null", length, 128+syscall.SIGUSR1)
}

func TestACrashIsBlamedOnThePolicyOnlyIfItHappensAgain(t *testing.T) {
	t.Parallel()
	for name, job := range map[string]func(l lab, crash string) episodes.Job{
		"in a step": func(l lab, crash string) episodes.Job {
			return l.job(l.task(nil), running("echo x >>f", crash+"; test $(cat f) = x && touch done"))
		},
		"in a later stage": func(l lab, crash string) episodes.Job {
			return l.job(l.staged("", nil, nil), byStage{"a": {"touch a"}, "b": {crash + "; grep -q sb /tmp/trail && touch b"}, "c": {"touch c"}})
		},
		"under an installed agent": func(l lab, crash string) episodes.Job {
			j, _ := l.agentJob(nil, modeltest.Commands("echo x >>f", crash+"; test $(cat f) = x && touch done"))
			return j
		},
		"in a stage's set-up": func(l lab, crash string) episodes.Job {
			return l.job(l.staged("", nil, taskFiles{"steps/b/workdir/setup.sh": "test -e f && " + crash + "; :"}), byStage{"a": {"touch a f"}, "b": {"touch b"}, "c": {"touch c"}})
		},
		"in an early stage's verifier": func(l lab, crash string) episodes.Job {
			files := taskFiles{"steps/a/tests/test.sh": "test -e f && " + crash + "\n" + rewardIf("test -e a")}
			return l.job(l.staged("", nil, files), byStage{"a": {"touch a f"}, "b": {"touch b"}, "c": {"touch c"}})
		},
		"in the verifier": func(l lab, crash string) episodes.Job {
			return l.job(l.task(taskFiles{"tests/test.sh": "test -e f && " + crash + "\n" + rewardIf("test -e done")}), running("touch f done"))
		},
	} {
		for times, want := range map[int]string{1: "pass done", 2: "fail crashed"} {
			t.Run(fmt.Sprint(name, " ", times), func(t *testing.T) {
				if name == "in a stage's set-up" && times == 2 {
					want = "fail setup_failed"
				}
				l := newLab(t)
				record := l.ends(want, job(l, l.crashes(times)))
				if row := record.Episode; row.Retries != 1 || hasEvent(record, "lifecycle", "restart", "") {
					t.Errorf("%d retries, and the events %+v", row.Retries, record.Events)
				}
				if name == "in a later stage" && times == 2 {
					l.scored(record, 1.0/3, 1, 0)
				}
			})
		}
	}
}

func TestAServerThatDiedWithItsCellIsStartedAgain(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	// The job crashes the cell only once the verifier has begun.
	job := "(until test -e begun; do sleep 0.02; done; " + l.crashes(1) + "; touch done) >/dev/null 2>&1 & echo $! >pid"
	task := l.task(taskFiles{"tests/test.sh": "touch begun; while test ! -e done && kill -0 $(cat pid); do sleep 0.02; done\n" + rewardIf("test -e done")})
	if row := l.ends("pass done", l.job(task, running(job))).Episode; row.Retries != 1 {
		t.Errorf("%d retries", row.Retries)
	}
}

func TestACrashBuysNoSecondAttempt(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	record := l.ends("fail crashed", l.job(l.task(nil), running("mktemp", l.crashes(1), "touch done")))
	if len(record.Steps) != 2 || !hasEvent(record, "lifecycle", "crash_stands", "") {
		t.Errorf("got the steps %+v and the events %+v", record.Steps, record.Events)
	}
}

func TestAClientsStepIsTakenAgainAfterACrash(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	record, err := l.open(l.job(l.task(nil), nil), "echo x >>f", l.crashes(1)+"; cat f; touch done").Finish(t.Context(), "done")
	must(t, err)
	expect(t, record, "pass done")
	l.outputs(record, "", "x")
}

func TestAReplyIsBlamedForACrashOnlyIfItHappensAgain(t *testing.T) {
	for crashes, want := range map[int]string{1: "pass done", 2: "fail crashed"} {
		j := job(&datasets.Task{Answer: &datasets.Answer{Value: "7"}}, replying("#### 7"))
		j.Recipe = episodes.Resolve(j.Task, j.Settings)
		grade := j.Recipe.Graders[0].Grade
		j.Recipe.Graders[0].Grade = func(ctx context.Context, attempt *scoring.Attempt) (scoring.Score, error) {
			if crashes--; crashes >= 0 {
				return scoring.Score{}, runner.BrokenError("crashed")
			}
			return grade(ctx, attempt)
		}
		expect(t, run(t, newEngine(t), j), want)
	}
}
