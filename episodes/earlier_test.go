package episodes_test

import (
	"fmt"
	"testing"
)

func TestWhatAnEarlierVerifierWroteIsThePolicysToChange(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	const write = `mkdir -p /usr/local/bin; printf '#!/bin/sh\necho %s\n' >/usr/local/bin/%s; chmod +x /usr/local/bin/%[2]s; `
	task := l.staged("", nil, taskFiles{
		"steps/a/tests/test.sh": fmt.Sprintf(write, "old", "tool") + fmt.Sprintf(write, "own", "uv") + rewardIf("true"),
		"steps/b/tests/test.sh": rewardIf(`test $(tool) = new -a $(uv) = own`), "steps/b/solution/solve.sh": ":",
	})
	record := l.ends("pass done", l.job(task, byStage{"b": {"sleep 0.05; " + fmt.Sprintf(write, "new", "tool")}, "c": {"touch c"}}))
	if violated(record) {
		t.Errorf("got the events %+v", record.Events)
	}
}
