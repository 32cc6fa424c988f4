package episodes_test

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
)

func TestATaskIsCalibratedOnceAndOnlyIfARuleMatters(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	var solved atomic.Int32
	address, fetch := l.origin(&solved)
	const mend = `cp /bin/true /usr/local/bin/tool`
	task := l.task(taskFiles{
		"task.toml": setup(`cp /bin/false /usr/local/bin/tool`), "tests/test.sh": rewardIf(`tool`), "solution/solve.sh": fetch + "; " + mend,
	})
	kept, err := store.Open(t.Context(), t.TempDir())
	must(t, err)
	attempt := func(command string) episodes.Job {
		j := l.job(task, running(command))
		j.Settings.Allow, j.Calibrations = []string{address}, kept.Calibration
		return j
	}

	if row := l.ends("fail done", attempt("touch notes")).Episode; row.Grading != "shared" || solved.Load() != 0 {
		t.Fatalf("with no rule at stake, grading is %q and the reference ran %d times", row.Grading, solved.Load())
	}

	var group sync.WaitGroup
	records := make([]episodes.Record, 3)
	for i := range records {
		group.Go(func() { records[i], _ = l.engine.Run(t.Context(), attempt(mend)) })
	}
	group.Wait()
	once := solved.Load()
	// Another engine stands for another worker, or for a resume.
	records = append(records, run(t, newEngine(t), attempt(mend)))
	for _, record := range records {
		if expect(t, record, "pass done"); record.Episode.Grading != "shared+trusts" {
			t.Errorf("grading is %q", record.Episode.Grading)
		}
	}
	if solved.Load() != once {
		t.Error("the second worker calibrated the task again")
	}

	alone := attempt(mend)
	alone.Calibrations = nil
	if run(t, newEngine(t), alone); once == 0 || solved.Load() != 2*once {
		t.Errorf("the reference ran %d times for three episodes at once, and %d times for one", once, solved.Load()-once)
	}
}

func TestATaskWithoutAReferenceListsWhatItTrusts(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	const mend = `cp /bin/true /usr/local/bin/tool`
	broken := setup(`cp /bin/false /usr/local/bin/tool`)
	for settings, want := range map[string]string{broken: "fail done", broken + "\ntrusts = ['/usr/local/bin/tool']": "pass done"} {
		task := l.task(taskFiles{"task.toml": settings, "tests/test.sh": rewardIf(`tool`), "solution/solve.sh": absent})
		if record := l.play(want, task, mend); violated(record) != (want == "fail done") {
			t.Errorf("%s: events are %+v", want, record.Events)
		}
	}
}
