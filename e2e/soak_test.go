//go:build fleet

package e2e

import (
	"flag"
	"fmt"
	"log/slog"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.temporal.io/api/workflowservice/v1"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/blob/blobtest"
	"github.com/reprise/reprise/internal/temporal"
	"github.com/reprise/reprise/internal/testenv"
)

var (
	soakAttempts = flag.Int("soak.attempts", 20, "attempts at each task of the soak; each adds 50,000 episodes")
	soakSeed     = flag.Uint64("soak.seed", 1, "seed of the order and the times of the soak's faults")
)

// The soak's sweep has a model, nops that fail and oracles that pass. Only its functions need a sandbox.
const (
	soakSums, soakFunctions = 940, 60
	soakOracles, soakNops   = 44, 5
	soakTasks, soakPolicies = soakSums + soakFunctions, 1 + soakOracles + soakNops
)

// TestSoak is `make soak`: one long run on three workers, under faults of every kind. One model episode
// is answered only when all others are recorded, so a run that waits for it never ends.
func TestSoak(t *testing.T) {
	bucket := blobtest.Start(t)
	u := newUser(t)
	u.lifetime = 2 * time.Hour
	f := u.withFleet()
	f.env = append(f.env, bucket.Env()...)
	f.writeSoak()
	total, location := soakTasks*soakPolicies**soakAttempts, bucket.Location("soak")
	filled, release := make(chan struct{}), make(chan struct{})
	answerStraggler := sync.OnceFunc(func() { close(release) })
	defer answerStraggler()
	model := f.model(soakModel(filled, release))

	faults := newSoakFaults(f, bucket)
	run := f.start(fmt.Sprintf("run sweep.yaml --attempts %d --request-timeout 2h --max-model-time 2h --base-url %s%s --out",
		*soakAttempts, model.URL, f.flags), location)
	watch := watchSoak(faults, run)
	records, err := store.Open(t.Context(), location)
	f.must(err)
	fillHistory := sync.OnceFunc(func() { f.fillHistory(); close(filled) })
	for recorded := 0; recorded < total-1; {
		if run.ended() || watch.idle() > waitLimit {
			t.Fatalf("the run has stopped or stalled:\n%s", &run.stderr)
		}
		if model.Requests() > 0 {
			fillHistory()
		}
		faults.next()
		if model.Requests() >= soakTasks**soakAttempts {
			counts, _ := records.Progress(t.Context()) // The store may be away.
			recorded = counts.Total()
		}
	}
	watch.stop()
	answerStraggler()
	run.exits(0)

	f.checkSoak(records, total)
	f.run(0, "audit verify", location)
	legs := f.spawn(testenv.Tool(t, "temporal"), "workflow", "count", "--address", f.address, "--query", "WorkflowType='reprise.Leg'").exits(0)
	t.Logf("faults: %v; model requests: %d; histories that took over from a full one: %s", faults.counts, model.Requests(), &legs.stdout)
	if strings.Contains(legs.stdout.String(), "Total: 0") {
		t.Error("no history was filled, so the straggler has shown nothing")
	}
	watch.report()
}

// fillHistory makes the history of the fleet's one run as long as hours of work would, with reports of nothing.
func (f *fleet) fillHistory() {
	const full = 8000
	server, err := temporal.Server{Address: f.address}.Dial(f.Context(), slog.New(slog.DiscardHandler))
	f.must(err)
	defer server.Close()
	runs, err := server.ListWorkflow(f.Context(), &workflowservice.ListWorkflowExecutionsRequest{Query: "WorkflowType='reprise.Run'"})
	f.must(err)
	id := runs.GetExecutions()[0].GetExecution().GetWorkflowId()
	for {
		run, err := server.DescribeWorkflowExecution(f.Context(), id, "")
		f.must(err)
		if run.GetWorkflowExecutionInfo().GetHistoryLength() >= full {
			return
		}
		for range 100 {
			f.must(server.SignalWorkflow(f.Context(), id, "", "report", struct{}{}))
		}
	}
}

func (u *user) writeSoak() {
	u.writeTasks(soakFunctions, 0)
	var sums, sweep strings.Builder
	for i := range soakSums {
		fmt.Fprintf(&sums, `{"task_id": "sum/%[1]d", "question": "What is 0 + %[1]d?", "answer": "%[1]d"}`+"\n", i)
	}
	u.write("sums.jsonl", sums.String())
	sweep.WriteString("datasets: [sums.jsonl, tasks.jsonl]\npolicies:\n  - {name: model, policy: 'openai:m'}\n")
	for i := range soakOracles + soakNops {
		fmt.Fprintf(&sweep, "  - {name: %[1]s-%[2]d, policy: %[1]s}\n", map[bool]string{true: "nop", false: "oracle"}[i%10 == 5], i)
	}
	u.write("sweep.yaml", sweep.String())
}

var soakNumber = regexp.MustCompile(`[0x] \+ (\d+)`)

// soakModel is wrong on every third task. It holds its first episode, known by its seed, until release,
// and the second half of them until the history is filled.
func soakModel(filled, release <-chan struct{}) func(modeltest.Request) modeltest.Reply {
	var first sync.Once
	var straggler string
	return func(r modeltest.Request) modeltest.Reply {
		episode := r.Last() + string(r.Fields["seed"])
		first.Do(func() { straggler = episode })
		if episode == straggler {
			<-release
		} else if r.Number > soakTasks**soakAttempts/2 {
			select {
			case <-filled:
			case <-release:
			}
		}
		n, _ := strconv.Atoi(soakNumber.FindStringSubmatch(r.Last())[1])
		if n%3 == 0 {
			n++
		}
		if strings.Contains(r.Last(), "def add") {
			return modeltest.Reply{Text: fmt.Sprintf("```python\ndef add(x):\n    return x + %d\n```", n)}
		}
		return modeltest.Reply{Text: fmt.Sprintf("#### %d", n)}
	}
}

// checkSoak fails unless each episode is recorded once, with its steps and the right verdict.
func (u *user) checkSoak(records *store.Store, total int) {
	seen, sandboxed := make(map[attempt]bool, total), 0
	var slowest time.Duration
	for record, err := range records.All(u.Context()) {
		u.must(err)
		row := record.Episode
		_, number, _ := strings.Cut(row.TaskID, "/")
		task, err := strconv.Atoi(number)
		u.must(err)
		want := episodes.Pass
		if strings.HasPrefix(row.Policy, "nop") || row.Policy == "model" && task%3 == 0 {
			want = episodes.Fail
		}
		key := attempt{row.Policy, row.Variant, row.TaskID, row.Attempt}
		if seen[key] || row.Verdict != want || len(record.Steps) != row.Steps {
			u.Fatalf("%v: seen before %v, %s (%s %s), %d of %d steps", key, seen[key], row.Verdict, row.StopReason, row.Error, len(record.Steps), row.Steps)
		}
		seen[key], slowest = true, max(slowest, time.Duration(row.ModelMS)*time.Millisecond)
		if row.Snapshot != "" {
			sandboxed++
		}
	}
	u.Logf("%d episodes, each once with the right verdict; %d in a sandbox; the slowest waited %v for its model", len(seen), sandboxed, slowest.Round(time.Second))
	if len(seen) != total || sandboxed < total/20 {
		u.Errorf("want %d episodes, and a twentieth of them in a sandbox", total)
	}
}
