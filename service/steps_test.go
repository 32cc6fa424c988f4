package service

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/plan"
)

// smallSandboxes lets many episodes be open on a host of any size.
var smallSandboxes = plan.Values{"memory": []byte("268435456")}

func (f *fixture) openNote() string {
	f.Helper()
	return call[Opened](f, "POST /v1/episodes", object{"dataset": "shell", "task_id": "note"}).EpisodeID
}

func post(id, what string) string { return "POST /v1/episodes/" + id + "/" + what }

func (f *fixture) says(id string, step int, command, want string) {
	f.Helper()
	if seen := call[Observation](f, post(id, "steps"), object{"step": step, "command": command}); strings.TrimSpace(seen.Output) != want {
		f.Errorf("step %d, %s: got %+v, want %q", step, command, seen, want)
	}
}

func (f *fixture) graded(id string, body any, want string) {
	f.Helper()
	if got := call[Outcome](f, post(id, "grade"), body); got.Verdict+" "+got.StopReason != want {
		f.Errorf("got %+v, want %s", got, want)
	}
}

func (f *fixture) untilStepping(id string) {
	e, _ := f.sessions.find(id)
	f.eventually("a step is running", e.stepping.Load)
}

func TestAStepRunsOnce(t *testing.T) {
	f := start(t, options{})
	id := f.openNote()
	const count = "sleep 1; echo x >> count; wc -l < count"

	// The first client gives up while the step runs.
	giveUp := f.sendAndLeave(post(id, "steps"), `{"step": 0, "command": "`+count+`"}`)
	var clients sync.WaitGroup
	f.untilStepping(id)
	giveUp()
	for range 4 {
		clients.Go(func() { f.says(id, 0, count, "1") })
	}
	clients.Wait()

	f.expect(409, "the next is 1", post(id, "steps"), object{"step": 2, "command": "true"})
	f.expect(409, "another action", post(id, "steps"), object{"step": 0, "command": "true"})
	f.expect(422, "either command or completion", post(id, "steps"), object{"step": 1})
	f.says(id, 1, "wc -l < count", "1")
	f.says(id, 0, count, "1")
	f.expect(200, `"exit_code":3`, post(id, "steps"), object{"step": 2, "command": "(exit 3)"})
}

func TestGradingLeavesTheEpisodeAsItWas(t *testing.T) {
	f := start(t, options{})
	id := f.openNote()
	f.graded(id, nil, "fail done")
	f.says(id, 0, "echo yes > note; kept=1", "")
	f.graded(id, object{}, "pass done")
	f.says(id, 1, "ls; find /tests /logs/verifier -type f 2>/dev/null; echo $kept", "note\n1")
	for range 2 {
		f.graded(id, object{"final": true}, "pass done")
	}
	f.expect(404, "is closed", post(id, "steps"), object{"step": 2, "command": "true"})
	if record := f.recorded(id); len(record.Steps) != 2 || record.Episode.Snapshot == "" || *record.Episode.Reward != 1 {
		t.Errorf("recorded %+v", record)
	}
}

func TestEightForksStartAlikeAndDiverge(t *testing.T) {
	for _, backend := range []string{"container", "gvisor"} {
		t.Run(backend, func(t *testing.T) {
			// A process in the background is in memory alone. Without it, its pid may be another's.
			keepsMemory, memory := backend == "gvisor", "42 gone"
			if keepsMemory {
				testenv.Tool(t, "runsc")
				memory = "42 running"
			}
			f := start(t, options{backend: backend, settings: smallSandboxes})
			parent := f.openNote()
			const look = `echo $(cat note) ${secret:-unset} $(grep -qs sleep /proc/$job/comm && echo running || echo gone)`
			f.says(parent, 0, "echo start > note; secret=42; sleep 999 & job=$!", "")
			forks := call[Forks](f, post(parent, "fork"), object{"n": 8})
			if len(forks.EpisodeIDs) != 8 || forks.NextStep != 1 || forks.KeepsMemory != keepsMemory {
				t.Fatalf("forked %+v", forks)
			}
			for i, id := range forks.EpisodeIDs {
				f.says(id, 1, look, "start "+memory)
				f.says(id, 2, fmt.Sprintf("echo %s > note; secret=%d; grep -qs sleep /proc/$job/comm && kill $job; true", []string{"yes", "no"}[i%2], i), "")
			}
			f.says(parent, 1, look, "start 42 running")
			f.expect(204, "", "DELETE /v1/episodes/"+parent, nil)
			grandchild := call[Forks](f, post(forks.EpisodeIDs[0], "fork"), object{"n": 1}).EpisodeIDs[0]
			for i, id := range forks.EpisodeIDs {
				f.says(id, 3, "echo $secret", fmt.Sprint(i))
				f.graded(id, object{"final": true}, []string{"pass done", "fail done"}[i%2])
			}
			f.graded(grandchild, nil, "pass done")
			root, fork := f.recorded(parent), f.recorded(forks.EpisodeIDs[7])
			if row := fork.Episode; row.ParentEpisodeID != parent || *row.ParentStep != 0 || row.GroupID != root.Episode.GroupID || len(fork.Steps) != 4 {
				t.Errorf("recorded %+v", fork)
			}
			if root.Episode.StopReason != "closed" || len(root.Steps) != 2 {
				t.Errorf("recorded %+v", root)
			}
		})
	}
}

func TestForksOfOneStateAreGradedAtOnce(t *testing.T) {
	f := start(t, options{settings: smallSandboxes})
	parent := f.openNote()
	f.says(parent, 0, "echo yes > note", "")
	var grading sync.WaitGroup
	for _, id := range call[Forks](f, post(parent, "fork"), object{"n": 6}).EpisodeIDs {
		grading.Go(func() {
			for range 3 {
				f.graded(id, nil, "pass done")
			}
		})
	}
	grading.Wait()
}

func TestASingleTurnTaskTakesOneCompletion(t *testing.T) {
	f := start(t, options{})
	opened := call[Opened](f, "POST /v1/episodes", object{"dataset": "sums", "task_id": 2})
	if !strings.Contains(opened.Instruction, "x + 2") || opened.Interactive {
		t.Errorf("opened %+v", opened)
	}
	id := opened.EpisodeID
	other := call[Forks](f, post(id, "fork"), object{"n": 1}).EpisodeIDs[0]
	f.expect(422, "give a completion", post(id, "steps"), object{"step": 0, "command": "ls"})
	f.expect(200, `"done":true`, post(id, "steps"), object{"step": 0, "completion": "    return x + 2"})
	f.expect(409, "is over", post(id, "steps"), object{"step": 1, "completion": ""})
	f.expect(200, `"done":true`, post(other, "steps"), object{"step": 0, "completion": "    return x"})
	f.graded(id, nil, "pass done")
	f.graded(other, object{"final": true}, "fail done")
}

func TestOpenEpisodesAreLimitedAndExpire(t *testing.T) {
	f := start(t, options{limits: Limits{Episodes: 2, N: 4, Idle: 3 * time.Second}})
	id := f.openNote()
	f.expect(422, "--max-n", post(id, "fork"), object{"n": 5})
	f.expect(429, "--max-episodes", post(id, "fork"), object{"n": 2})
	f.says(id, 0, "sleep 3.5; echo yes > note", "") // A long step is not idleness.
	f.says(id, 1, "cat note", "yes")
	if row := f.recorded(id).Episode; row.StopReason != "expired" || row.Verdict != "pass" {
		t.Errorf("recorded %+v", row)
	}
	f.expect(404, "expired", post(id, "steps"), object{"step": 2, "command": "true"})
	call[Forks](f, post(f.openNote(), "fork"), object{"n": 1})
}

func TestEveryWayOfEndingIsRecorded(t *testing.T) {
	f := start(t, options{settings: plan.Values{"max_steps": []byte("1"), "redact": []byte(`["hidden-[0-9]+"]`)}})
	spent, cut, left := f.openNote(), f.openNote(), f.openNote()
	f.expect(200, `"stop_reason":"max_steps"`, post(spent, "steps"), object{"step": 0, "command": "echo hidden-1"})
	f.graded(spent, object{"final": true}, "fail max_steps")

	var step sync.WaitGroup
	step.Go(func() {
		f.expect(409, "closed the episode", post(cut, "steps"), object{"step": 0, "command": "sleep 500"})
	})
	f.untilStepping(cut)
	f.expect(204, "", "DELETE /v1/episodes/"+cut, nil)
	step.Wait()
	f.stop()
	for id, want := range map[string]string{spent: "", cut: errClosedInStep.Error(), left: errStopping.Error()} {
		if record := f.recorded(id); record.Episode.Error != want || strings.Contains(fmt.Sprint(record.Steps), "hidden-1") {
			t.Errorf("recorded %+v, want the error %q", record, want)
		}
	}
}

// rows stops the service, and returns the verdict and stop reason of each row by its episode's id.
func (f *fixture) rows() map[string]string {
	f.stop()
	must(f.T, f.Store.RecoverOpen(f.Context())) // As the next start would.
	_, err := f.Store.Finish(f.Context())
	must(f.T, err)
	rows := map[string]string{}
	for row, err := range f.Store.Episodes(f.Context()) {
		must(f.T, err)
		rows[row.EpisodeID] = row.Verdict + " " + row.StopReason
	}
	return rows
}

func TestOnlyAnEpisodeWithAStepOrAFinalGradeLeavesARow(t *testing.T) {
	f := start(t, options{settings: smallSandboxes})
	deleted, probed, asked, parent := f.openNote(), f.openNote(), f.openNote(), f.openNote()
	single := call[Opened](f, "POST /v1/episodes", object{"dataset": "sums", "task_id": 0}).EpisodeID
	f.graded(probed, nil, "fail done")
	f.graded(asked, object{"final": true}, "fail done")
	f.expect(409, "out of order", post(deleted, "steps"), object{"step": 1, "command": "true"})
	f.says(parent, 0, "true", "")
	forks := call[Forks](f, post(parent, "fork"), object{"n": 3}).EpisodeIDs
	f.says(forks[0], 1, "true", "")
	f.says(forks[1], 0, "true", "") // It only repeats the parent's step.
	f.graded(forks[2], object{"final": true}, "fail done")
	for _, id := range []string{deleted, deleted, probed, single, parent, forks[0], forks[1]} {
		f.expect(204, "", "DELETE /v1/episodes/"+id, nil)
	}
	f.expect(404, "is closed", post(deleted, "grade"), object{"final": true})

	conn := f.dial()
	for range 2 {
		conn.ask("reset", object{"dataset": "shell"}, "Write yes")
	}
	must(t, conn.CloseNow())
	f.untilOpen(0)

	want := map[string]string{asked: "fail done", parent: "fail closed", forks[0]: "fail closed", forks[2]: "fail done"}
	if got := f.rows(); !maps.Equal(got, want) {
		t.Errorf("recorded %v, want %v", got, want)
	}
}

func TestAnEpisodeThatExpiresUntouchedLeavesNoRow(t *testing.T) {
	f := start(t, options{limits: Limits{Idle: time.Second}})
	id := f.openNote()
	f.untilOpen(0)
	f.expect(404, "expired", post(id, "grade"), object{"final": true})
	if rows := f.rows(); len(rows) > 0 {
		t.Errorf("recorded %v", rows)
	}
}

func TestAnEpisodeWhoseClientLeftWhileItOpenedIsClosedAtOnce(t *testing.T) {
	f := start(t, options{limits: Limits{Idle: time.Hour}})
	gone, leave := context.WithCancel(t.Context())
	defer leave()
	// The client leaves once the episode has been admitted, and so is being opened.
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for gone.Err() == nil && f.Capacity.Usage().Working == 0 {
			runtime.Gosched()
		}
		leave()
	})
	_, err := f.OpenEpisode(gone, &OpenRequest{Dataset: "shell", TaskChoice: TaskChoice{TaskID: "note"}})
	leave()
	watcher.Wait()
	must(t, err)
	if open, rows := f.openEpisodes.Load(), f.rows(); open > 0 || len(rows) > 0 {
		t.Errorf("%d episodes are open, and %v were recorded", open, rows)
	}
}

// socketClient is a client of OpenEnv.
type socketClient struct {
	*websocket.Conn
	t *testing.T
}

func (f *fixture) dial() socketClient {
	conn, _, err := websocket.Dial(f.Context(), f.url+"/ws", nil)
	must(f.T, err)
	f.Cleanup(func() { _ = conn.CloseNow() })
	return socketClient{conn, f.T}
}

func (c socketClient) ask(kind string, data any, want string) {
	c.t.Helper()
	must(c.t, wsjson.Write(c.t.Context(), c.Conn, object{"type": kind, "data": data}))
	c.expect(want)
}

func (c socketClient) expect(want string) {
	c.t.Helper()
	_, reply, err := c.Read(c.t.Context())
	must(c.t, err)
	if !strings.Contains(string(reply), want) {
		c.t.Errorf("got %s, want %s", reply, want)
	}
}

func TestOpenEnvHasOneEpisodeAtATime(t *testing.T) {
	f := start(t, options{})
	conn := f.dial()
	ask := conn.ask
	ask("step", object{"command": "ls"}, "send reset first")
	ask("dance", nil, "UNKNOWN_TYPE")
	ask("reset", object{"task_id": true}, "VALIDATION_ERROR")
	ask("reset", object{"dataset": "sums", "seed": 4}, "x + 1")
	ask("step", object{"completion": "    return x + 1", "metadata": object{}}, `"reward":1}`)
	ask("reset", object{"dataset": "shell"}, "Write yes")
	ask("step", object{"command": "echo hello"}, `"output":"hello\n"`)
	ask("state", nil, `"step_count":1`)
	ask("reset", object{"dataset": "shell"}, "Write yes")
	if open := f.openEpisodes.Load(); open != 1 {
		t.Errorf("%d episodes are open", open)
	}
	must(t, conn.CloseNow())
	f.untilOpen(0)
	if got := slices.Sorted(maps.Values(f.rows())); fmt.Sprint(got) != "[fail closed pass done]" {
		t.Errorf("recorded %v", got)
	}
}
