package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/results/export"
)

// writeDesk writes the files of the manual's walk-through, and returns a model that solves its tasks.
func (u *user) writeDesk() *modeltest.Server {
	page, err := os.ReadFile(filepath.Join(testenv.Root(), "docs/environments.md"))
	u.must(err)
	for _, block := range regexp.MustCompile("(?s)```\\w+ title=(\\S+)\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		u.write(block[1], block[2])
	}
	return u.model(func(r modeltest.Request) modeltest.Reply {
		switch r.Turn {
		case 0:
			return modeltest.Reply{Text: "Which order?"}
		case 1:
			return modeltest.Reply{Calls: []modeltest.Call{{Name: "cancel", Arguments: `{"order": ` + strings.Trim(r.Last(), "It isorde.") + "}"}}}
		}
		return modeltest.Reply{Text: "Done."}
	})
}

// masksThreeTurns checks that an episode of the desk's model is one sequence, in which just its three replies count.
func (u *user) masksThreeTurns(sequences []export.Sequence) {
	u.Helper()
	if len(sequences) != 1 || !slices.Equal(sequences[0].Turns, []int{0, 1, 2}) || strings.Count(fmt.Sprint(sequences[0].LossMask), "1") != 15 {
		u.Errorf("the sequences are %+v", sequences)
	}
}

func TestTheManualsEnvironmentIsValidatedRunAndBranched(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	model := u.writeDesk()
	u.run(0, "validate desk.yaml --attempts 1").says("2 of 2 tasks are sound")
	flags := "--image env/ --toolset tools.py --user user.py --grader grade.py --policy openai:m --base-url " + model.URL
	u.run(0, "run rows.jsonl --checkpoints steps --out run "+flags)
	rows := u.allPass("run", 2)
	first, second := rows[attempt{"openai:m", "", "0", 0}], rows[attempt{"openai:m", "", "1", 0}]
	if first.Snapshot != second.Snapshot || !strings.Contains(first.Settings, `"toolset":["tools.py@sha256:`) {
		t.Errorf("got %+v and %+v", first, second)
	}
	var tokens struct{ Sequences []export.Sequence }
	u.must(json.NewDecoder(strings.NewReader(u.run(0, "export run --format tokens").stdout.String())).Decode(&tokens))
	u.masksThreeTurns(tokens.Sequences)
	if chat := u.run(0, "export run --format chat").stdout.String(); !strings.Contains(chat, `{"role":"user","content":"It is order 17."}`) ||
		!strings.Contains(chat, "Cancel an order by its number.") || strings.Contains(chat, "read_file") {
		t.Errorf("the chat is %s", chat)
	}

	u.write("other.jsonl", `{"task_id": "0", "actions": [{"tool": "cancel", "arguments": {"order": 5}}], "completion": "Done."}`)
	u.run(0, "branch run "+first.EpisodeID+" --step 0 --policy openai:m --policy samples:other.jsonl --out branches --base-url "+model.URL)
	for key, row := range u.rows("branches") {
		if want := map[bool]float64{true: 1, false: 0.25}[key.policy == "openai:m"]; row.Reward == nil || *row.Reward != want {
			t.Errorf("the branch of %s is %+v", key.policy, row)
		}
	}

	u.write("env/grade.py", strings.ReplaceAll(u.read("grade.py"), "\n", "\r\n"))
	u.write("env/Dockerfile", "FROM host\nCOPY . /desk\n")
	u.run(2, "run rows.jsonl "+flags).says("Dockerfile:2", "puts grade.py in the image")
	u.write("env/.dockerignore", "grade.py\n")
	u.write("env/copy.jsonl", u.read("rows.jsonl"))
	u.run(2, "run rows.jsonl "+flags).says("puts copy.jsonl in the image")
}

func (u *user) read(name string) string {
	text, err := os.ReadFile(u.path(name))
	u.must(err)
	return string(text)
}

// observe sends a step, and returns its answer as "content done stop_reason".
func (s *served) observe(id, body string) string {
	s.Helper()
	var seen map[string]any
	s.must(json.NewDecoder(s.open(200, "POST /v1/episodes/"+id+"/steps", body)).Decode(&seen))
	return strings.TrimSuffix(fmt.Sprintf("%v %v %v", seen["content"], seen["done"], seen["stop_reason"]), " <nil>")
}

func TestTheManualsEnvironmentIsServed(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	model := u.writeDesk()
	u.write("tools.py", u.read("tools.py")+"\ndef broken():\n    return 1 / 0\n")
	s := u.serve("desk.yaml --base-url " + model.URL)
	play := func(group string, steps ...string) (outcome struct{ Verdict, Error string }) {
		var opened struct {
			ID   string `json:"episode_id"`
			User bool
		}
		u.must(json.NewDecoder(s.open(200, "POST /v1/episodes", `{"task_id": "0", "group_id": "`+group+`"}`)).Decode(&opened))
		for i := 0; i < len(steps); i += 2 {
			body := fmt.Sprintf(`{"step": %d, %s}`, i/2, steps[i])
			if got, again := s.observe(opened.ID, body), s.observe(opened.ID, body); !strings.HasPrefix(got, steps[i+1]) || again != got || !opened.User {
				t.Errorf("%s gave %q and %q", body, got, again)
			}
		}
		u.must(json.NewDecoder(s.open(200, "POST /v1/episodes/"+opened.ID+"/grade", `{"final": true}`)).Decode(&outcome))
		return outcome
	}
	passed := play("g",
		`"completion": "Hello.", "user": "Well?", "prompt_token_ids": [1, 2], "completion_token_ids": [3]`, "Well? false",
		`"completion": "Which?", "prompt_token_ids": [1, 2, 3, 4], "completion_token_ids": [5, 6]`, "It is order 17. false",
		`"tool": "cancel", "arguments": "{\"order\": 1", "message": "So."`, "error: the arguments of cancel are not a JSON object",
		`"tool": "cancel", "arguments": {"order": 17}, "same_turn": true`, "cancelled false",
		`"completion": "Done."`, " true done")
	play("g", `"completion": "Which?", "finish_reason": "length"`, " true length")
	broken := play("h", `"tool": "broken"`, "[no output] true error")
	if passed.Verdict != episodes.Pass || broken.Verdict != episodes.Error || !strings.Contains(broken.Error, `"tools.py", line 8`) {
		t.Errorf("got %+v and %+v", passed, broken)
	}

	socket, response, err := websocket.Dial(t.Context(), s.url+"/ws", nil)
	u.must(err)
	defer func() { _ = socket.CloseNow() }()
	var answer struct{ Data struct{ Reward *float64 } }
	for _, message := range []string{
		`{"type": "reset", "data": {"task_id": "1"}}`, `{"type": "step", "data": {"completion": "Which?"}}`, `{"type": "step", "data": {"completion": "No."}}`,
	} {
		if answer.Data.Reward != nil || response.StatusCode != 101 {
			t.Errorf("there is a reward before %s", message)
		}
		u.must(wsjson.Write(t.Context(), socket, json.RawMessage(message)))
		u.must(wsjson.Read(t.Context(), socket, &answer))
	}
	if answer.Data.Reward == nil || *answer.Data.Reward != 0.25 {
		t.Errorf("OpenEnv gave %+v", answer)
	}

	s.open(200, "POST /v1/datasets/desk/tasks", `{"tasks": [{"id": "new", "prompt": "Cancel it.", "order": 5, "answer": ""}]}`)
	lines, _ := s.stream(s.rollout("POST /v1/rollouts", `{"task_ids": ["new"], "n": 2, "policy": "openai:m"}`).ID, 0, nil)
	for _, line := range lines {
		if u.masksThreeTurns(line.Sequences); line.Verdict != episodes.Pass || len(lines) != 2 {
			t.Errorf("got %+v", line)
		}
	}
	s.stop()
	var grouped []string
	for record, err := range u.store("served").Records(t.Context(), store.Cursor{}) {
		if u.must(err); record.Episode.GroupID == "g" {
			grouped = append(grouped, fmt.Sprint(record.Episode.Attempt, len(episodes.ByTurn(record.Steps)), export.Sequences(record.Steps)))
		}
	}
	if slices.Sort(grouped); !slices.Equal(grouped, []string{"0 4 [{[1 2 3 4 5 6] [0 0 1 0 1 1] [] [0 1] [ ]}]", "1 1 []"}) {
		t.Errorf("the group is %q", grouped)
	}
}

func TestTheExampleEnvironmentsAreSound(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	for _, name := range []string{"sql", "support-desk"} {
		u.run(0, "validate --attempts 1 --limit 3", filepath.Join(testenv.Root(), "examples/environments", name, "environment.yaml")).says("3 of 3 tasks are sound")
	}
}
