//go:build fleet

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/internal/blob/blobtest"
)

// These are lengths of faults, and not guesses at how long anything takes. A batch's heartbeat is 15 s.
const (
	freezeTime = 20 * time.Second
	outageTime = 5 * time.Second
)

func fleetLosesNothing(t *testing.T, bucket *blobtest.Server) {
	f := newFleet(t)
	f.env = append(f.env, bucket.Env()...)
	// Every answer takes a second, and a third of them are wrong. Samples are queued first, and are
	// few, so that the faults strike both kinds of episode.
	const tasks, sampled, attempts = 30, 2, 6
	answer := func(task int, wrong bool) string {
		return fmt.Sprintf("def add(x):\n    import time\n    time.sleep(1)\n    return x + %d + %v\n", task, map[bool]int{true: 1}[wrong])
	}
	f.writeTasks(tasks, 0)
	var samples strings.Builder
	for i := range tasks * sampled {
		fmt.Fprintf(&samples, `{"task_id": "add/%d", "completion": %q}`+"\n", i%tasks, answer(i%tasks, i%3 == i/tasks%3))
	}
	f.write("samples.jsonl", samples.String())
	model := f.model(func(r modeltest.Request) modeltest.Reply {
		var task int
		_, _ = fmt.Sscanf(addend.FindString(r.Last()), "x + %d", &task)
		return modeltest.Reply{Text: "```python\n" + answer(task, task%3 == 0) + "```"}
	})
	command := fmt.Sprintf("run tasks.jsonl --policy samples:samples.jsonl --policy openai:m --attempts %d --timeout 10s --base-url %s", attempts, model.URL)
	f.run(0, command+" --concurrency 32 --out calm")
	want := f.outcomes(f.path("calm"))

	killed, frozen, steady := f.worker("--concurrency 2"), f.worker("--concurrency 2"), f.worker("--concurrency 1")
	front := bucket.Front(0)
	f.write("credentials", blobtest.Credentials("short-lived"))
	expiring := f.worker("--concurrency 1", withKeyFile(front, f.path("credentials"))...)
	run := f.start(command+f.flags+" --out", bucket.Location("rough"))
	underWay := func(what string, witness *process) {
		t.Helper()
		witness.untilBusier()
		if run.ended() {
			t.Fatalf("the run ended before %s:\n%s", what, &run.stderr)
		}
		t.Log(time.Now().Format(time.TimeOnly), what)
	}

	underWay("a worker's token expires for good", expiring)
	front.Expire("short-lived")

	underWay("a worker is killed", killed)
	killed.kill()

	underWay("a worker is frozen", frozen)
	f.must(frozen.cmd.Process.Signal(syscall.SIGSTOP))
	time.Sleep(freezeTime)
	f.must(frozen.cmd.Process.Signal(syscall.SIGCONT))

	underWay("Temporal is restarted", frozen)
	f.server.kill()
	if status, _ := steady.get("/readyz"); status != http.StatusServiceUnavailable {
		t.Errorf("without Temporal, /readyz gives %d", status)
	}
	f.startServer()

	underWay("the store is stopped", steady)
	bucket.Stop()
	steady.until("a worker misses the store", func() bool { return steady.metric(`reprise_faults_total{kind="store"}`) > 0 })
	time.Sleep(outageTime)
	bucket.Resume()

	underWay("a worker joins", steady)
	f.worker("--concurrency 32")
	run.exits(0)
	expiring.says("expired")
	got, passes := f.outcomes(bucket.Location("rough")), 0
	for key, outcome := range want {
		if got[key] != outcome {
			t.Errorf("%v: %q, and in the calm run %q", key, got[key], outcome)
		}
		passes += strings.Count(outcome, "pass")
	}
	if total := tasks * (sampled + attempts); len(got) != total || passes != total*2/3 {
		t.Errorf("%d of %d episodes, and %d passes", len(got), total, passes)
	}
}
