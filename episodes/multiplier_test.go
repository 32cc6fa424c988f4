package episodes_test

import (
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/datasets"
)

func TestTheMultiplierReachesStepsVerifiersAndARowsOwnLimit(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	j := l.job(l.task(taskFiles{"tests/test.sh": rewardIf("test ! -e done || sleep 500")}), running("touch done; sleep 500"))
	j.Settings.TimeoutMultiplier, j.Settings.VerifierTimeout = 0.001, stretched(1500*time.Second)
	j.Task.Interactive.Act.Timeout = 0
	if step := l.ends("fail timeout", j).Steps[0]; !step.TimedOut {
		t.Errorf("the step was %+v", step)
	}

	task, err := datasets.Options{}.Parse([]byte(`{"prompt": "def f():\n", "entry_point": "f", "test": "def check(f): f()"}`))
	must(t, err)
	j = job(&task, replying("    while True: pass"))
	j.Settings.TimeoutMultiplier = 0.25
	if output := l.ends("fail timeout", j).Episode.GraderOutput; !strings.Contains(output, "after "+(task.Timeout/4).String()) {
		t.Errorf("with a limit of %v, got %q", task.Timeout, output)
	}
}
