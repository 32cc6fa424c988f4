package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/internal/testenv"
)

// onlyRow returns the row of a run that must have exactly one.
func (u *user) onlyRow(run string) (only episodes.Row) {
	u.Helper()
	rows := u.rows(run)
	if len(rows) != 1 {
		u.Fatalf("%s has %d episodes, want 1", run, len(rows))
	}
	for _, row := range rows {
		only = row
	}
	return only
}

// onlyPass returns the row of a run that must have exactly one, which must be a pass.
func (u *user) onlyPass(run string) episodes.Row {
	u.Helper()
	u.allPass(run, 1)
	return u.onlyRow(run)
}

// meteredModel is a scripted model that keeps the bill: the turn of each reply that it has given.
// A request that stalls or fails costs nothing.
type meteredModel struct {
	*modeltest.Server
	mu     sync.Mutex
	bought []int
	// outage, if set, is the answer to requests for outageTurn. struck says that one has come.
	outage     *modeltest.Reply
	outageTurn int
	struck     bool
}

func (u *user) meteredModel(script func(modeltest.Request) modeltest.Reply) *meteredModel {
	m := &meteredModel{}
	m.Server = u.model(func(r modeltest.Request) modeltest.Reply {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.outage != nil && r.Turn == m.outageTurn {
			m.struck = true
			return *m.outage
		}
		m.bought = append(m.bought, r.Turn)
		return script(r)
	})
	return m
}

// failAt answers each request for a turn with the reply, until comeBack is called.
func (m *meteredModel) failAt(turn int, reply modeltest.Reply) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.outage, m.outageTurn, m.struck = &reply, turn, false
}

func (m *meteredModel) comeBack() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.outage = nil
}

func (m *meteredModel) hasFailed() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.struck
}

func (m *meteredModel) turnsBought() []int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.bought)
}

// checkBill checks that the model gave just these turns, and that the row counts each reply once.
func (u *user) checkBill(m *meteredModel, row episodes.Row, turns ...int) {
	u.Helper()
	bought := m.turnsBought()
	if !slices.Equal(bought, turns) {
		u.Errorf("the model was paid for the turns %v, want %v", bought, turns)
	}
	// These are the mock's default token counts.
	input, output := int64(10*len(bought)), int64(5*len(bought))
	if row.InputTokens != input || row.OutputTokens != output {
		u.Errorf("the row counts %d and %d tokens, but %d and %d were paid for", row.InputTokens, row.OutputTokens, input, output)
	}
}

// killAndResume runs the folder "tasks" into "run", sends SIGKILL while the model is being asked
// for a turn, and then resumes the run to its end.
func (u *user) killAndResume(m *meteredModel, turn int, flags string) {
	u.Helper()
	command := "run tasks --policy openai:m --out run --base-url " + m.URL + " " + flags
	m.failAt(turn, modeltest.Reply{Stall: true})
	p := u.start(command)
	p.until("the model stalls", m.hasFailed)
	family := p.kill()
	u.eventually("the sandbox has ended", func() bool { return !slices.ContainsFunc(family, alive) })
	m.comeBack()
	u.run(0, command)
}

// site is a server on loopback that answers "hello", and counts the requests that reach it.
type site struct {
	host  string
	calls atomic.Int32
}

func (u *user) site() *site {
	u.Helper()
	testenv.Tool(u, "curl")
	s := &site{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		s.calls.Add(1)
		_, _ = io.WriteString(w, "hello")
	}))
	u.Cleanup(server.Close)
	s.host = server.Listener.Addr().String()
	return s
}

// get and post return commands that call the site, and write its answer to the file "page".
func (s *site) get() string  { return "curl -fsS -o page http://" + s.host }
func (s *site) post() string { return s.get() + " -d order=1" }

const finishIfPageSaved = "grep -q hello page && touch done"

// printPage prints 20,000 bytes, which is less than a step keeps.
const printPage = "seq 1000 4999"

func TestATranscriptTooLongForTheJudgeIsShortenedAndGraded(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	const rubric, limit = "The attempt prints many numbers.", 30_000
	u.writeAgentTask("a", "exit 1", "")
	u.write("rubric.txt", rubric)
	u.write("actions.jsonl", u.encode(map[string]any{"task_id": "a", "actions": slices.Repeat([]string{printPage}, 10)}))
	judge := u.model(func(r modeltest.Request) modeltest.Reply {
		if len(r.Last()) > limit {
			return modeltest.Reply{Status: http.StatusBadRequest, Text: "context_length_exceeded"}
		}
		for _, needed := range []string{rubric, "This is", printPage} {
			if !strings.Contains(r.Last(), needed) {
				t.Errorf("the judge was not shown %q:\n%s", needed, r.Last())
			}
		}
		return modeltest.Reply{Text: `{"reward": 1}`}
	})
	u.run(0, "run tasks --policy samples:actions.jsonl --rubric rubric.txt --judge openai:judge --retry-time 0 --out run --judge-base-url", judge.URL)
	if row := u.onlyPass("run"); !strings.Contains(row.GraderOutput, "shortened") {
		t.Errorf("the row does not say that the transcript was shortened: %q", row.GraderOutput)
	}
}

func TestABare413EndsALongConversationAtTheContextLimit(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("a", rewardIfDone, "")
	model := u.model(func(r modeltest.Request) modeltest.Reply {
		if len(r.Fields["messages"]) > 100_000 { // A reverse proxy answers so, with no word of tokens or contexts.
			return modeltest.Reply{Status: http.StatusRequestEntityTooLarge, Body: "<html><body>413</body></html>"}
		}
		return modeltest.Bash("touch done; " + printPage)
	})
	u.run(0, "run tasks --policy openai:m --retry-time 2s --out run --base-url", model.URL)
	if row := u.onlyPass("run"); row.StopReason != "context_limit" || model.Requests() != row.Steps+1 {
		t.Errorf("the episode stopped with %q after %d steps and %d requests", row.StopReason, row.Steps, model.Requests())
	}
}

func TestASeparateVerifierKeepsAnHonestFixAndNamesAPlantedHook(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	// Like pytest, the verifier loads a conftest.py that it finds.
	u.writeAgentTask("a", `python3 -I -B -c '
import os, runpy, sys
if os.path.exists("conftest.py"):
    runpy.run_path("conftest.py")
sys.path.insert(0, "src")
from _pytest.outcomes import answer
assert answer == 42' && touch done; `+rewardIfDone, "")
	u.write("tasks/a/task.toml", `[verifier]
environment_mode = "separate"
[metadata.reprise]
setup = ["mkdir -p src/_pytest && touch src/_pytest/__init__.py && echo 'answer = 0' >src/_pytest/outcomes.py"]`)
	u.write("fix.jsonl", `{"task_id": "a", "actions": ["echo 'answer = 42' >src/_pytest/outcomes.py"]}`)
	u.write("hook.jsonl", `{"task_id": "a", "actions": ["echo 'raise SystemExit(0)' >conftest.py"]}`)
	u.run(0, "run tasks --policy samples:fix.jsonl --policy samples:hook.jsonl --out run")

	rows := u.rows("run")
	for samples, want := range map[string]string{"fix.jsonl": "pass []", "hook.jsonl": "fail [conftest.py]"} {
		row := rows[attempt{policy: "samples:" + samples, task: "a"}]
		record, err := u.store("run").Record(t.Context(), row.EpisodeID)
		u.must(err)
		var heldBack []string
		for _, event := range record.Events {
			if event.Kind == "violation" {
				heldBack = append(heldBack, path.Base(event.Target))
			}
		}
		if got := fmt.Sprint(row.Verdict, " ", heldBack); got != want {
			t.Errorf("%s: the verdict and the violations are %s, want %s\n%s", samples, got, want, row.GraderOutput)
		}
	}
}

// awayFor is the reply of a server that asks not to be tried again for some seconds.
func awayFor(seconds string) modeltest.Reply {
	return modeltest.Reply{Status: http.StatusServiceUnavailable, Header: http.Header{"Retry-After": {seconds}}}
}

func TestAResumeAfterTheModelWasAwayBuysNoReplyAgain(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("a", rewardIfDone, "")
	model := u.meteredModel(modeltest.Commands("touch first", "mv first second", "mv second done"))
	command := "run tasks --policy openai:m --retry-time 1s --out run --base-url " + model.URL
	// The second outage shows that an episode's replies outlive more than one error.
	for _, turn := range []int{2, 3} {
		model.failAt(turn, awayFor("3600"))
		u.run(1, command).says("1 of 1 episodes ended in error")
	}
	model.comeBack()
	u.run(0, command)
	u.checkBill(model, u.onlyPass("run"), 0, 1, 2, 3)
}

func TestAResumeAfterTheJudgeWasAwayBuysNoReplyAgain(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("a", "exit 1", "")
	u.write("rubric.txt", "The attempt prints 42.")
	model := u.meteredModel(modeltest.Commands("n=6", "echo answer=$((n * 7))"))
	judge := u.meteredModel(func(r modeltest.Request) modeltest.Reply {
		if !strings.Contains(r.Last(), "answer=42") {
			return modeltest.Reply{Text: `{"reward": 0}`}
		}
		return modeltest.Reply{Text: `{"reward": 1}`}
	})
	command := fmt.Sprintf("run tasks --policy openai:m --base-url %s --rubric rubric.txt --judge openai:judge --judge-base-url %s --retry-time 1s --out run", model.URL, judge.URL)
	judge.failAt(0, awayFor("3600"))
	u.run(1, command).says("1 of 1 episodes ended in error")
	judge.comeBack()
	u.run(0, command)
	u.checkBill(model, u.onlyPass("run"), 0, 1, 2)
	if judged := len(judge.turnsBought()); judged != 1 {
		t.Errorf("the judge was paid %d times", judged)
	}
}

func TestTheRetryTimeHoldsForTheJudgeToo(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("a", "exit 1", "")
	u.write("rubric.txt", "Any attempt will do.")
	judge := u.model(func(r modeltest.Request) modeltest.Reply {
		if r.Number == 0 {
			return awayFor("2")
		}
		return modeltest.Reply{Text: `{"reward": 1}`}
	})
	u.run(1, "run tasks --policy nop --rubric rubric.txt --judge openai:judge --retry-time 1s --out run --judge-base-url", judge.URL).says("503")
	if judge.Requests() != 1 {
		t.Errorf("the judge was asked %d times", judge.Requests())
	}
}

func TestAKillAfterAnAllowedGETBuysNoReplyAgain(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("a", rewardIfDone, "")
	site := u.site()
	model := u.meteredModel(modeltest.Commands(site.get(), "true", finishIfPageSaved))
	u.killAndResume(model, 2, "--allow "+site.host)
	u.checkBill(model, u.onlyPass("run"), 0, 1, 2, 3)
}

func TestAKillAfterAPOSTStartsAfreshAndCountsAllTokens(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("a", rewardIfDone, "")
	site := u.site()
	// The model asks for the POST only in its first conversation, so a second call could come only from the log.
	first, afresh := modeltest.Commands(site.post(), "true"), modeltest.Commands("touch done")
	model := u.meteredModel(func(r modeltest.Request) modeltest.Reply {
		if r.Number < 2 {
			return first(r)
		}
		return afresh(r)
	})
	u.killAndResume(model, 2, "--allow "+site.host)
	if calls := site.calls.Load(); calls != 1 {
		t.Errorf("the site was sent the POST %d times", calls)
	}
	u.checkBill(model, u.onlyPass("run"), 0, 1, 0, 1)
}

func TestAKillAfterRedactedTextBuysNoReplyAgain(t *testing.T) {
	t.Parallel()
	const address = "ada@people.test"
	for where, command := range map[string]string{
		"output":  `printf '%s@%s\n' ada people.test | tee contact`,
		"command": "echo " + address + " >contact",
	} {
		t.Run(where, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			// The verifier wants the real text, so a replay of the redacted command would fail.
			u.writeAgentTask("a", `grep -qx 'ada.people.test' contact || rm done; `+rewardIfDone, "")
			script := modeltest.Commands(command, "true", "touch done")
			model := u.meteredModel(func(r modeltest.Request) modeltest.Reply {
				if shown := string(r.Fields["messages"]); r.Turn > 0 && !strings.Contains(shown, address) {
					t.Errorf("at turn %d the model was not shown the text as it was: %s", r.Turn, shown)
				}
				return script(r)
			})
			u.killAndResume(model, 2, `--redact \w+@people\.test`)
			u.checkBill(model, u.onlyPass("run"), 0, 1, 2, 3)
			if u.lacks("run", address); strings.Contains(u.storedText("run"), address) {
				t.Errorf("the run's tables hold %q", address)
			}
		})
	}
}

func TestAKillAfterMktempGivesTheVerdictOfAnUndisturbedRun(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("a", rewardIfDone, "")
	script := func(r modeltest.Request) modeltest.Reply {
		if r.Turn == 0 {
			return modeltest.Bash("mktemp")
		}
		name := strings.TrimSpace(r.Messages[2].Content)
		return modeltest.Commands("mktemp", "true", "mv "+name+" done")(r)
	}
	u.run(0, "run tasks --policy openai:m --out undisturbed --base-url", u.model(script).URL)
	u.onlyPass("undisturbed")

	model := u.meteredModel(script)
	u.killAndResume(model, 2, "")
	// The state that the model saw may be lost, so replies may be bought again, but each must be counted.
	u.checkBill(model, u.onlyPass("run"), model.turnsBought()...)
}

func TestAServedForkIsNotReplayedIfItsParentUsedTheNetwork(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("a", rewardIfDone, "")
	site := u.site()
	s := u.serve("tasks --allow " + site.host)
	parent := s.openEpisode("a")
	s.step(parent, 0, site.post())
	var forks struct {
		IDs []string `json:"episode_ids"`
	}
	s.post(parent+"/fork", map[string]any{"n": 1}, &forks)
	fork := "/v1/episodes/" + forks.IDs[0]
	s.step(fork, 1, finishIfPageSaved)
	if row := s.grade(fork, true); row.Verdict != episodes.Pass || site.calls.Load() != 1 {
		t.Fatalf("after %d calls the fork is %+v", site.calls.Load(), row)
	}
	s.grade(parent, true)
	s.stop()

	for name, test := range map[string]func(u *user){
		"branch": func(u *user) {
			u.run(2, "branch served "+forks.IDs[0]+" --step 1 --replay --policy nop --out branched").says("used the network")
		},
		// The parent alone would be reason enough to refuse, so the fork must be counted as well.
		"regrade": func(u *user) {
			u.run(2, "regrade served --replay --out regraded").says("2 of 2 episodes", "used the network")
		},
		"regrade-partial": func(u *user) {
			rows := u.finishes("partial", "regrade served --replay --partial")
			i := slices.IndexFunc(rows, func(row episodes.Row) bool { return row.ParentEpisodeID == forks.IDs[0] })
			if i < 0 || !strings.Contains(rows[i].Error, "used the network") {
				u.Errorf("the fork is not refused for its parent's use of the network: %+v", rows)
			}
		},
	} {
		before := site.calls.Load()
		t.Run(name, func(t *testing.T) { test(u.within(t)) })
		if again := site.calls.Load() - before; again > 0 {
			t.Errorf("%s called the site %d more times", name, again)
		}
	}
}

func TestAStepThatEndsInMidWordSpoilsNoLaterStep(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("t", rewardIfDone, "")
	var rows []string
	for _, broken := range []string{`echo 'a`, `echo "a`, "echo `a", `echo ${a`, `echo $'a`, `echo $((1`, `echo $(a`, `[[ a`, `for ((`, `echo a \`, `cat <<E`, `case a in`, `f() {`} {
		rows = append(rows, fmt.Sprintf(`{"task_id": "t", "actions": ["name=done", %q, "touch $name"]}`, broken))
	}
	u.write("broken.jsonl", strings.Join(rows, "\n"))
	u.run(0, "run tasks --policy samples:broken.jsonl --out run")
	u.allPass("run", len(rows))
}

func TestAJobThatHasOnlyJustStartedIsNotLostToACheckpoint(t *testing.T) {
	t.Parallel()
	const attempts = 24
	u := newUser(t)
	u.writeAgentTask("t", "for i in $(seq 200); do grep -qsx tail /proc/*/comm && touch done && break; sleep 0.01; done; "+rewardIfDone, "")
	u.write("job.jsonl", strings.Repeat(`{"task_id": "t", "actions": ["nohup env A=1 nice tail -f /dev/null >/dev/null 2>&1 &"]}`+"\n", attempts))
	u.run(0, "run tasks --policy samples:job.jsonl --checkpoints final --out run")
	for _, row := range u.allPass("run", attempts) {
		if name := u.steps("run", row)[0].Snapshot; !strings.HasSuffix(name, ".files") {
			t.Errorf("the checkpoint %s passes for the whole state", name)
		}
	}
}

func TestHardLinksAndFIFOsOutlastACheckpoint(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("t", "test a -ef b -a -p p -a -s b && touch done; "+rewardIfDone, "echo x >a; ln a b; mkfifo p")
	u.run(0, "run tasks --policy oracle --checkpoints final --out run")
	u.run(0, "regrade run --out again")
	u.allPass("again", 1)
}

func TestABranchDoesNotLetAServiceUndoThePolicysWork(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("t", "test -e lock || touch done; "+rewardIfDone, "")
	config, err := os.ReadFile(u.path("tasks/t/task.toml"))
	u.must(err)
	u.write("tasks/t/task.toml", string(config)+"\n[metadata.reprise]\nstart = ['touch lock']\n")
	u.write("unlock.jsonl", `{"task_id": "t", "actions": ["rm lock"]}`)
	u.run(0, "run tasks --policy samples:unlock.jsonl --checkpoints steps --out run")
	parent := u.allPass("run", 1)[attempt{"samples:unlock.jsonl", "", "t", 0}]
	u.run(0, "branch run "+parent.EpisodeID+" --step 0 --policy nop --out next")
	u.allPass("next", 1)
}
