package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/internal/testenv"
)

// faultCase is one thing that a policy can do, the task in which it does it, and the outcome that
// every way of grading must give.
type faultCase struct {
	// commands are the policy's steps. The right work is to create the file "done".
	commands []string
	// want is the verdict and the stop reason. If it is empty, any outcome but an error will do for
	// run, and the other routes must give the same.
	want string
	// shared replaces want for a shared verifier.
	shared string
	// test replaces pythonVerifier as the task's test.sh.
	test string
	// config ends the task's task.toml, and goes on from its [verifier] table.
	config string
}

const (
	// pythonVerifier gives no reward if Python is gone, or if "done" is not a file that it can read.
	pythonVerifier = `python3 -I -S -c '
import os
reward = int(os.path.exists("done") and open("done").read() == "")
print(reward, file=open("/logs/verifier/reward.txt", "w"))'`

	serviceConfig = `[metadata.reprise]
setup = ["echo 'sleep 600 >/dev/null 2>&1 &' >/workspace/service.sh"]
start = ["sh /workspace/service.sh"]`

	nest200Folders = `mkdir -p $(printf 'd/%.0s' {1..200})`
	// makeLongPath stays shallow: 25 names of 200 bytes each.
	makeLongPath = `python3 -I -S -c '
import os
for _ in range(25):
    os.mkdir("n" * 200)
    os.chdir("n" * 200)
open("file", "w").close()'`
)

// faultCases are each played with a shared verifier and with a separate one.
var faultCases = map[string]faultCase{
	"right-work": {commands: []string{"touch done"}, want: "pass done"},
	"wrong-work": {commands: []string{"touch other"}, want: "fail done"},

	"breaks-service-script": {commands: []string{"echo 'exit 1' >service.sh"}, config: serviceConfig, want: "fail done"},

	"nested-folders":            {commands: []string{nest200Folders}, want: "fail done"},
	"nested-folders-right-work": {commands: []string{nest200Folders, "touch done"}},
	"long-path":                 {commands: []string{makeLongPath}, want: "fail done"},

	"out-of-memory": {commands: []string{"touch done", `python3 -I -S -c 'b"x" * (8 << 30)'`}, want: "fail out_of_memory"},
	"full-disk": {
		commands: []string{"touch done", "head -c 64M /dev/zero >ballast"},
		config:   "[environment]\nstorage_mb = 16",
		want:     "fail disk_full",
	},

	"removes-interpreter": {commands: []string{"rm /usr/bin/python3*"}, want: "fail done", shared: "fail violation"},
	"crashes-verifier":    {commands: []string{"mkdir done"}, want: "fail done"},
	"broken-verifier":     {commands: []string{"touch done"}, test: "exit 1", want: "error error"},

	"step-times-out": {commands: []string{"sleep 600", "touch done"}, want: "pass done"},
	"out-of-time":    {commands: []string{"sleep 600", "touch done"}, config: "[agent]\ntimeout_sec = 1", want: "fail timeout"},

	// No mount can keep the policy from creating a locked path that does not exist yet.
	"changes-locked-path": {
		commands: []string{"touch done locked"},
		config:   "[metadata.reprise]\nlocked = [\"/workspace/locked\"]",
		want:     "fail violation",
	},
}

// faultTasks holds the case of each task in the folder "tasks", by the task's id.
type faultTasks map[string]faultCase

// writeFaultTasks writes a task for each case and kind of verifier. Every episode begins with a
// harmless step, so that a branch from that step plays the whole fault itself.
func (u *user) writeFaultTasks() faultTasks {
	tasks := faultTasks{}
	for name, c := range faultCases {
		c.commands = append([]string{"true"}, c.commands...)
		for _, mode := range []string{"shared", "separate"} {
			id := name + "." + mode
			u.writeAgentTask(id, cmp.Or(c.test, pythonVerifier), "")
			u.write("tasks/"+id+"/task.toml", fmt.Sprintf("[verifier]\nenvironment_mode = %q\n%s\n", mode, c.config))
			own := c
			if mode == "shared" {
				own.want = cmp.Or(c.shared, c.want)
			}
			tasks[id] = own
		}
	}
	return tasks
}

func (tasks faultTasks) ids() []string { return slices.Sorted(maps.Keys(tasks)) }

// samples returns a row of a samples file for each task, in the order of ids.
func (tasks faultTasks) samples(u *user) (rows []string) {
	for _, id := range tasks.ids() {
		rows = append(rows, u.encode(map[string]any{"task_id": id, "actions": tasks[id].commands}))
	}
	return rows
}

// each runs a parallel subtest for each task.
func (tasks faultTasks) each(t *testing.T, test func(t *testing.T, id string, c faultCase)) {
	for _, id := range tasks.ids() {
		t.Run(id, func(t *testing.T) {
			t.Parallel()
			test(t, id, tasks[id])
		})
	}
}

// checkAll checks that there is one row for each task, and that it has the right outcome.
func (tasks faultTasks) checkAll(t *testing.T, rows []episodes.Row) {
	if len(rows) != len(tasks) {
		t.Errorf("%d rows for %d tasks", len(rows), len(tasks))
	}
	tasks.each(t, func(t *testing.T, id string, c faultCase) {
		i := slices.IndexFunc(rows, func(row episodes.Row) bool { return row.TaskID == id })
		if i < 0 {
			t.Fatal("the task has no row")
		}
		c.check(t, rows[i])
	})
}

// check compares a row's verdict and stop reason with the case's, and its reward with its verdict.
func (c faultCase) check(t *testing.T, row episodes.Row) {
	t.Helper()
	if got := row.Verdict + " " + row.StopReason; got != c.want {
		t.Fatalf("got %q, want %q\nerror: %.300s\ngrader: %.300s", got, c.want, row.Error, row.GraderOutput)
	}
	reward := "null"
	if row.Reward != nil {
		reward = fmt.Sprint(*row.Reward)
	}
	if want := map[string]string{episodes.Pass: "1", episodes.Fail: "0", episodes.Error: "null"}[row.Verdict]; reward != want {
		t.Errorf("the verdict %s has the reward %s, want %s", row.Verdict, reward, want)
	}
}

// finishes runs a command that makes the run out, and returns its rows. The exit status must be 1
// if one of them is an error, and otherwise 0.
func (u *user) finishes(out, line string) []episodes.Row {
	u.Helper()
	p := u.start(line, "--out", out)
	<-p.done
	if p.cmd.ProcessState.ExitCode() == 2 {
		u.Fatalf("%s is refused: %s", line, &p.stderr)
	}
	var rows []episodes.Row
	status := 0
	for row, err := range u.store(out).Episodes(u.Context()) {
		u.must(err)
		rows = append(rows, row)
		if row.Verdict == episodes.Error {
			status = 1
		}
	}
	p.exits(status)
	return rows
}

// post sends a request that must succeed, and decodes its answer.
func (s *served) post(path string, request, answer any) {
	s.Helper()
	s.must(json.NewDecoder(s.open(200, "POST "+path, s.encode(request))).Decode(answer))
}

// openEpisode opens a step-by-step episode, and returns its path.
func (s *served) openEpisode(task string) string {
	s.Helper()
	var opened episodes.Row
	s.post("/v1/episodes", map[string]any{"task_id": task}, &opened)
	return "/v1/episodes/" + opened.EpisodeID
}

// step runs a command in a step-by-step episode, and reports whether that ended the episode.
func (s *served) step(episode string, number int, command string) (done bool) {
	s.Helper()
	var seen struct{ Done bool }
	s.post(episode+"/steps", map[string]any{"step": number, "command": command}, &seen)
	return seen.Done
}

func (s *served) grade(episode string, final bool) (row episodes.Row) {
	s.Helper()
	s.post(episode+"/grade", map[string]any{"final": final}, &row)
	return row
}

// within returns a client of the same service that reports to a subtest.
func (s *served) within(t *testing.T) *served {
	return &served{&process{user: s.user.within(t)}, s.url, s.client}
}

func TestEveryRouteGivesAFaultTheSameVerdict(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	// Checkpoints are never evicted, so these stay out of the cache that the tests share.
	u.env = append(u.env, "REPRISE_CACHE="+u.path("cache"))
	tasks := u.writeFaultTasks()
	u.write("actions.jsonl", strings.Join(tasks.samples(u), "\n"))
	settings := " --memory 128MiB --timeout 2s --fail-on-violation --concurrency 4 --image " + testenv.Image(t)

	recorded := u.finishes("run", "run tasks --policy samples:actions.jsonl --checkpoints steps"+settings)
	for _, row := range recorded {
		if c := tasks[row.TaskID]; c.want == "" && row.Verdict != episodes.Error {
			c.want = row.Verdict + " " + row.StopReason
			tasks[row.TaskID] = c
		}
	}
	t.Run("run", func(t *testing.T) { tasks.checkAll(t, recorded) })

	t.Run("branch", func(t *testing.T) {
		parents := map[string]string{}
		for _, row := range recorded {
			parents[row.TaskID] = row.EpisodeID
		}
		tasks.each(t, func(t *testing.T, id string, c faultCase) {
			u := u.within(t)
			u.write(id+".jsonl", u.encode(map[string]any{"task_id": id, "actions": c.commands[1:]}))
			rows := u.finishes("branches/"+id, fmt.Sprintf("branch run %s --step 0 --policy samples:%s.jsonl", parents[id], id))
			if len(rows) != 1 {
				t.Fatalf("the branch has %d rows", len(rows))
			}
			c.check(t, rows[0])
		})
	})

	// With --partial, an episode that regrade refuses is an error in its own row, and hides no other.
	t.Run("regrade", func(t *testing.T) {
		tasks.checkAll(t, u.within(t).finishes("regraded", "regrade run --partial"))
	})
	t.Run("regrade-with-replay", func(t *testing.T) {
		tasks.checkAll(t, u.within(t).finishes("replayed", "regrade run --partial --replay"))
	})

	model := u.model(func(r modeltest.Request) modeltest.Reply {
		id := taskName.FindStringSubmatch(r.Messages[0].Content)[1]
		return modeltest.Commands(tasks[id].commands...)(r)
	})
	s := u.serve("tasks --base-url " + model.URL + settings)

	t.Run("score", func(t *testing.T) {
		rows := s.within(t).score(tasks.samples(u)...)
		if len(rows) != len(tasks) {
			t.Fatalf("%d results for %d samples", len(rows), len(tasks))
		}
		for i, id := range tasks.ids() {
			rows[i].TaskID = id
		}
		tasks.checkAll(t, rows)
	})

	t.Run("steps", func(t *testing.T) {
		tasks.each(t, func(t *testing.T, id string, c faultCase) {
			client := s.within(t)
			episode := client.openEpisode(id)
			for number, command := range c.commands {
				if client.step(episode, number, command) {
					break
				}
			}
			t.Run("fork", func(t *testing.T) { c.check(t, s.within(t).grade(episode, false)) })
			t.Run("final", func(t *testing.T) { c.check(t, s.within(t).grade(episode, true)) })
		})
	})

	t.Run("rollout", func(t *testing.T) {
		client := s.within(t)
		id := client.rollout("POST /v1/rollouts", client.encode(map[string]any{"task_ids": tasks.ids(), "policy": "openai:m"})).ID
		lines, _ := client.stream(id, 0, nil)
		var rows []episodes.Row
		for _, line := range lines {
			rows = append(rows, line.Row)
		}
		tasks.checkAll(t, rows)
	})
	s.stop()
}
