package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/internal/testenv"
)

func example(name string) string { return filepath.Join(testenv.Root(), "examples", name) }

const rewardIfDone = "if test -e done; then echo 1; else echo 0; fi >/logs/verifier/reward.txt"

// writeAgentTask writes a task whose instruction holds its name. An empty solution is left out.
func (u *user) writeAgentTask(name, test, solution string) {
	u.write("tasks/"+name+"/task.toml", "")
	u.write("tasks/"+name+"/instruction.md", "This is <"+name+">.")
	u.write("tasks/"+name+"/tests/test.sh", test)
	if solution != "" {
		u.write("tasks/"+name+"/solution/solve.sh", solution)
	}
}

var taskName = regexp.MustCompile(`<(.*)>`)

func (u *user) steps(run string, row episodes.Row) []episodes.Step {
	u.Helper()
	record, err := u.store(run).Record(u.Context(), row.EpisodeID)
	u.must(err)
	return record.Steps
}

func TestAModelsFaultsNeverBecomeZeros(t *testing.T) {
	u := newUser(t)
	faults := map[string]struct {
		reply modeltest.Reply
		// lasting faults come at every request for the second turn, and the others only once.
		lasting bool
		want    string
	}{
		"busy":     {modeltest.Reply{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"1"}}}, false, "pass done"},
		"stall":    {modeltest.Reply{Stall: true}, false, "pass done"},
		"cut-off":  {modeltest.Reply{Text: "done", CutOff: true}, false, "pass done"},
		"overflow": {modeltest.Reply{Status: http.StatusBadRequest, Text: "context_length_exceeded"}, true, "pass context_limit"},
		"down":     {modeltest.Reply{Status: http.StatusInternalServerError}, true, "error error"},
	}
	for name := range faults {
		u.writeAgentTask(name, rewardIfDone, "")
	}
	var struck sync.Map
	server := u.model(func(r modeltest.Request) modeltest.Reply {
		if name := taskName.FindStringSubmatch(r.Messages[0].Content)[1]; r.Turn == 1 {
			if _, again := struck.LoadOrStore(name, true); !again || faults[name].lasting {
				return faults[name].reply
			}
		}
		return modeltest.Commands("touch done")(r)
	})
	var printed scores
	u.run(1, "run tasks --policy openai:m --retry-time 5s --request-timeout 3s --json --out run --base-url", server.URL).decode(&printed)
	if g := printed.Groups[0]; g.Errors != 1 || g.MeanReward.Range != [2]float64{0.8, 1} {
		t.Errorf("report: %+v", g)
	}
	rows := u.rows("run")
	for name, fault := range faults {
		row := rows[attempt{policy: "openai:m", task: name}]
		if row.Verdict+" "+row.StopReason != fault.want || (row.Reward == nil) != (name == "down") || !fault.lasting && row.Retries == 0 {
			t.Errorf("%s: want %s, got %+v", name, fault.want, row)
		}
	}
}

func TestAWrongKeyStopsAnAgentRunAtOnce(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("a", rewardIfDone, "")
	server := u.model(func(modeltest.Request) modeltest.Reply { return modeltest.Reply{Status: http.StatusUnauthorized} })
	u.run(1, "run tasks --policy anthropic:m --attempts 50 --concurrency 2 --out run --base-url", server.URL).says("401", "No key was sent", "--key-env")
	if rows := len(u.rows("run")); server.Requests() > 4 || rows != 0 {
		t.Errorf("%d requests and %d rows", server.Requests(), rows)
	}
}

func TestASweepOfModelsAndAProgram(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("a", rewardIfDone, "")
	native := u.model(func(r modeltest.Request) modeltest.Reply {
		if r.API != "anthropic" || string(r.Fields["temperature"]) != "0.25" {
			t.Errorf("the first server got %+v", r)
		}
		return modeltest.Commands("true", "touch done")(r)
	})
	fenced := u.model(func(r modeltest.Request) modeltest.Reply {
		if len(r.Tools) > 0 || r.Fields["temperature"] != nil {
			t.Errorf("the second server got %+v", r)
		}
		return modeltest.Reply{Text: []string{"```bash\ntouch done\n```", "Done."}[r.Turn]}
	})
	u.write("sweep.yaml", fmt.Sprintf(`datasets: [tasks]
policies:
  - {name: native, policy: "anthropic:m", base_url: %q, temperature: 0.25}
  - {name: fenced, policy: "openai:m", base_url: %q, tools: fenced}
  - {name: program, policy: "exec:python3 '%s'"}
settings:
  max_steps: [1, 5]
`, native.URL, fenced.URL, example("agents/minimal.py")))
	u.run(0, "run sweep.yaml --out run")
	rows := u.rows("run")
	for name, want := range map[string]string{
		"native":  "fail max_steps, pass done",
		"fenced":  "pass max_steps, pass done",
		"program": "fail max_steps, fail done",
	} {
		short, long := rows[attempt{name, "max_steps=1", "a", 0}], rows[attempt{name, "max_steps=5", "a", 0}]
		if got := short.Verdict + " " + short.StopReason + ", " + long.Verdict + " " + long.StopReason; got != want {
			t.Errorf("%s: got %s, want %s\n%s", name, got, want, long.Error)
		}
	}
	if steps := u.steps("run", rows[attempt{"program", "max_steps=5", "a", 0}]); len(steps) != 3 || steps[2].Message != "/workspace holds: " {
		t.Errorf("the program's steps are %+v", steps)
	}
}

func TestAnEpisodeKilledTwiceAsksForNoReplyAgain(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("a", rewardIfDone, "")
	script := modeltest.Commands("cd /tmp; n=1", "echo a >>f", "echo b >>f", "echo $n $(cat f); touch /workspace/done")
	var mu sync.Mutex
	var answered []int
	// The first request for each of these turns stalls, and then the run is killed.
	stalls := []int{2, 4}
	server := u.model(func(r modeltest.Request) modeltest.Reply {
		mu.Lock()
		defer mu.Unlock()
		if len(stalls) > 0 && stalls[0] == r.Turn {
			stalls = stalls[1:]
			return modeltest.Reply{Stall: true}
		}
		answered = append(answered, r.Turn)
		return script(r)
	})
	const command = "run tasks --policy openai:m --out run --base-url"
	for _, left := range []int{1, 0} {
		p := u.start(command, server.URL)
		p.until("the model stalls", func() bool {
			mu.Lock()
			defer mu.Unlock()
			return len(stalls) == left
		})
		family := p.kill()
		u.eventually("the sandbox has ended", func() bool { return !slices.ContainsFunc(family, alive) })
	}
	u.run(0, command, server.URL)
	row := u.allPass("run", 1)[attempt{policy: "openai:m", task: "a"}]
	mu.Lock()
	defer mu.Unlock()
	if !row.Resumed || row.Retries != 0 || row.InputTokens != 50 || row.OutputTokens != 25 || !slices.Equal(answered, []int{0, 1, 2, 3, 4}) {
		t.Errorf("the model gave the turns %v, and the row is %+v", answered, row)
	}
	if steps := u.steps("run", row); len(steps) != 5 || steps[3].Output != "1 a b\n" {
		t.Errorf("the steps are %+v", steps)
	}
}

func TestTheExampleActionsCoverTheExampleTasks(t *testing.T) {
	t.Parallel()
	newUser(t).run(0, "run --dry-run", example("sweep.yaml")).says("recorded")
}
