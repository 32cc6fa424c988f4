package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/internal/testenv"
)

// recordParent runs one episode whose state after step 1 no replay could bring back, and returns
// its row and the random word that it wrote.
func (u *user) recordParent(out, flags string) (episodes.Row, string) {
	u.Helper()
	u.writeAgentTask("t", rewardIfDone, "")
	u.write("parent.jsonl", `{"task_id": "t", "actions": ["sleep 600 & export JOB=$!; mkdir sub; cd sub", "echo $RANDOM$RANDOM | tee word", "rm word; touch ../late"]}`)
	u.run(0, "run tasks --policy samples:parent.jsonl --memory 128MiB --out "+out+" "+flags)
	row := u.rows(out)[attempt{"samples:parent.jsonl", "", "t", 0}]
	return row, strings.TrimSpace(u.steps(out, row)[1].Output)
}

func TestNoBranchStartsAfterTheStepThatBrokeItsSandbox(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("t", rewardIfDone, "")
	u.write("parent.jsonl", `{"task_id": "t", "actions": ["touch done", "rm done; for s in SEGV BUS ILL SYS; do kill -$s 1; done; sleep 600"]}`)
	u.run(0, "run tasks --policy samples:parent.jsonl --out run")
	id := u.rows("run")[attempt{"samples:parent.jsonl", "", "t", 0}].EpisodeID
	u.run(2, "branch run --step 1 --policy nop --replay --out next", id).says("broke the episode's sandbox")
}

func TestBranchesGoOnFromTheStateAfterAStep(t *testing.T) {
	t.Parallel()
	for backend, job := range map[string]string{"container": "gone", "gvisor": "running"} {
		t.Run(backend, func(t *testing.T) {
			if backend == "gvisor" {
				testenv.Tool(t, "runsc")
			}
			u := newUser(t)
			u.env = append(u.env, "REPRISE_BACKEND=")
			parent, word := u.recordParent("run", "--checkpoints steps --backend "+backend)
			server := modeltest.New(func(request modeltest.Request) modeltest.Reply {
				if request.Turn == 2 && strings.Contains(request.Last(), word) {
					return modeltest.Bash(`echo $(<word) $(ls ..) $(grep -qsx sleep /proc/$JOB/comm && echo running || echo gone); echo $RANDOM$RANDOM >word; cat word; touch ../done`)
				}
				return modeltest.Reply{Text: "done"}
			})
			defer server.Close()
			const branches = 8
			u.run(0, fmt.Sprintf("branch run %s --step 1 --policy openai:m --no-key --attempts %d --out next --base-url", parent.EpisodeID, branches), server.URL)
			own := map[string]bool{}
			for _, row := range u.allPass("next", branches) {
				steps := u.steps("next", row)
				seen, made, _ := strings.Cut(steps[2].Output, "\n")
				own[made] = true
				if seen != word+" sub "+job || len(steps) != 4 || row.ParentEpisodeID != parent.EpisodeID || *row.ParentStep != 1 || row.InputTokens != 20 {
					t.Errorf("a branch saw %q in %d steps: %+v", seen, len(steps), row)
				}
			}
			if len(own) != branches {
				t.Errorf("the branches wrote %v", own)
			}
			u.run(2, "branch next --step 3 --policy nop", u.rows("next")[attempt{"openai:m", "", "t", 0}].EpisodeID).says("final reply")
			u.converse("shell run "+parent.EpisodeID+" --step 1", "echo $(<word) $(stty size) $((6*7)); exit\n", word+" 31 97 42")
		})
	}
}

// converse runs a command on a terminal, types at its prompt, and checks what it then shows.
func (u *user) converse(line, typed, want string) {
	u.Helper()
	cmd := exec.CommandContext(u.Context(), u.binary, strings.Fields(line)...)
	cmd.Dir, cmd.Env = u.dir, u.env
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 31, Cols: 97})
	u.must(err)
	defer func() { _ = terminal.Close() }()
	var screen output
	shown := make(chan struct{})
	go func() {
		_, _ = terminal.WriteTo(&screen)
		close(shown)
	}()
	u.eventually("there is a prompt", func() bool {
		return strings.Contains(screen.String(), "# ") || strings.Contains(screen.String(), "reprise: ")
	})
	_, _ = terminal.WriteString(typed)
	err = cmd.Wait()
	if <-shown; err != nil || !strings.Contains(screen.String(), want) {
		u.Errorf("%s: %v, want %q on the screen:\n%s", line, err, want, &screen)
	}
}

func TestWithoutACheckpointOnlyAReplayBranches(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	parent, _ := u.recordParent("run", "")
	u.write("more.jsonl", `{"task_id": "t", "actions": ["test -e word && touch ../done"]}`)
	branch := "branch run " + parent.EpisodeID + " --policy samples:more.jsonl --out next --step "
	u.run(2, branch+"1").says("no checkpoint", "--replay")
	u.run(2, branch+"3").says("has 3 steps")
	u.run(0, "run tasks --policy samples:parent.jsonl --out plain")
	u.run(2, "regrade plain --out next").says("no checkpoints", "--replay")
	u.run(2, "shell run nobody").says(`no episode "nobody"`)
	if _, err := os.Stat(u.path("next")); err == nil {
		t.Error("a refused branch made its folder")
	}
	u.run(2, branch+"1 --replay").says("step 1 printed something else") // It printed a random number.

	u.write("parent.jsonl", `{"task_id": "t", "actions": ["mkdir sub; cd sub", "echo fixed | tee word", "rm word"]}`)
	u.run(0, "run tasks --policy samples:parent.jsonl --out fixed")
	branch = "branch fixed " + u.rows("fixed")[attempt{"samples:parent.jsonl", "", "t", 0}].EpisodeID + " --policy samples:more.jsonl --out next --step "
	u.run(0, branch+"1 --replay")
	child := u.allPass("next", 1)[attempt{"samples:more.jsonl", "", "t", 0}]
	u.run(2, branch+"0 --replay").says("holds another run")

	// A branch of a branch replays its grandparent's steps as well as its parent's.
	u.write("last.jsonl", `{"task_id": "t", "actions": ["test -e word || rm ../done"]}`)
	u.run(0, "branch next "+child.EpisodeID+" --policy samples:last.jsonl --out last --step 2 --replay")
	if row := u.allPass("last", 1)[attempt{"samples:last.jsonl", "", "t", 0}]; row.ParentEpisodeID != child.EpisodeID || row.Steps != 4 {
		t.Errorf("got %+v", row)
	}
}

func TestRegradingUsesTheChangedTestsOnTheKeptState(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("t", "exit 1", "")
	u.write("parent.jsonl", `{"task_id": "t", "actions": ["echo $RANDOM$RANDOM | tee word"]}`)
	u.run(1, "run tasks --policy samples:parent.jsonl --checkpoints final --out run")
	key := attempt{"samples:parent.jsonl", "", "t", 0}
	parent := u.rows("run")[key]
	u.writeAgentTask("t", "grep -qx "+strings.TrimSpace(u.steps("run", parent)[0].Output)+" word && touch done; "+rewardIfDone, "")
	u.must(os.Remove(u.path("parent.jsonl")))
	u.run(0, "regrade run --out again")
	if row := u.allPass("again", 1)[key]; row.ParentEpisodeID != parent.EpisodeID || row.Seed != parent.Seed || row.StopReason != "done" {
		t.Errorf("got %+v", row)
	}
}

func TestRegradingCompletionsAsksNoModel(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(2, 0)
	server := modeltest.New(func(modeltest.Request) modeltest.Reply {
		return modeltest.Reply{Text: "```python\ndef add(x): return 1\n```"}
	})
	u.run(0, "run tasks.jsonl --policy openai:m --no-key --attempts 2 --out run --base-url", server.URL)
	server.Close()
	tasks, err := os.ReadFile(u.path("tasks.jsonl"))
	u.must(err)
	u.write("other.jsonl", strings.NewReplacer("== 1", "== 2", "== 2", "== 1").Replace(string(tasks)))
	u.run(0, "regrade run --dataset other.jsonl --out again")
	before, after := u.rows("run"), u.rows("again")
	for key, row := range before {
		if now := after[key]; now.Reward == nil || *now.Reward != 1-*row.Reward || now.InputTokens != 0 || len(after) != 4 {
			t.Errorf("%v was %s, and is now %+v", key, row.Verdict, now)
		}
	}
	u.run(0, "compare run again")
}
