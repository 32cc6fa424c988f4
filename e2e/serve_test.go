package e2e

import (
	"bufio"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/internal/blob/blobtest"
	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/results/export"
)

// served is a running service, and a client of it.
type served struct {
	*process
	url    string
	client *http.Client
}

func (u *user) serve(arguments string) *served {
	u.Helper()
	p := u.start("serve --listen 127.0.0.1:0 --out served " + arguments)
	p.until("it listens", func() bool { return strings.HasSuffix(p.stdout.String(), "\n") })
	return &served{p, strings.TrimSpace(p.stdout.String()), &http.Client{Timeout: waitLimit}}
}

// open sends a request, whose answer must have the status, and returns the answer's body.
func (s *served) open(status int, route, body string) io.Reader {
	s.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequest(method, s.url+path, strings.NewReader(body))
	s.must(err)
	request.Header.Set("Content-Type", "application/json")
	response, err := s.client.Do(request)
	s.must(err)
	s.Cleanup(func() { _ = response.Body.Close() })
	if response.StatusCode != status {
		text, _ := io.ReadAll(response.Body)
		s.Fatalf("%s: %s %s\n%s", route, response.Status, text, &s.stderr)
	}
	return response.Body
}

type rolloutStatus struct {
	ID, State, Error string
	Done, Errors     int
}

func (s *served) rollout(route, body string) (status rolloutStatus) {
	s.Helper()
	s.must(json.NewDecoder(s.open(200, route, body)).Decode(&status))
	return status
}

type streamed struct {
	episodes.Row
	Cursor    int
	GroupSize int `json:"group_size"`
	Sequences []export.Sequence
}

// stream reads a rollout from a cursor, and calls each with the number read so far. Half a line is dropped.
func (s *served) stream(id string, cursor int, each func(int)) (lines []streamed, clean bool) {
	s.Helper()
	for body := bufio.NewReader(s.open(200, fmt.Sprintf("GET /v1/rollouts/%s/episodes?cursor=%d", id, cursor), "")); ; {
		text, err := body.ReadBytes('\n')
		if err != nil {
			return lines, err == io.EOF
		}
		var line streamed
		s.must(json.Unmarshal(text, &line))
		if lines = append(lines, line); each != nil {
			each(len(lines))
		}
	}
}

func (s *served) stop() {
	s.Helper()
	s.must(s.cmd.Process.Signal(syscall.SIGTERM))
	s.exits(0)
}

const ourKey = "our-key-0123456789"

// trainerModel solves the tasks of writeTasks, but holds all replies after the first five until
// it is released, and always fails for one attempt. asked counts requests by their seeds.
type trainerModel struct {
	*modeltest.Server
	release func()
	mu      sync.Mutex
	asked   map[string]int
}

func (u *user) trainerModel() *trainerModel {
	held, doomed := make(chan struct{}), ""
	m := &trainerModel{asked: map[string]int{}, release: sync.OnceFunc(func() { close(held) })}
	m.Server = u.model(func(r modeltest.Request) modeltest.Reply {
		if r.Key != "" {
			u.Errorf("the trainer's server was sent a key")
		}
		seed := string(r.Fields["seed"])
		m.mu.Lock()
		if m.asked[seed]++; r.Number == 0 {
			doomed = seed
		}
		fails := seed == doomed
		m.mu.Unlock()
		if fails {
			return modeltest.Reply{Status: 500}
		} else if r.Number > 5 {
			<-held
		}
		return solve(r)
	})
	u.Cleanup(m.release)
	return m
}

func TestARolloutGoesOnAfterSIGKILLWithNoGapOrRepeat(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(6, 0)
	u.env = append(u.env, "OPENAI_API_KEY="+ourKey)
	model := u.trainerModel()
	arguments := "tasks.jsonl --retry-time 0 --allow-model-server " + model.URL
	request := `{"task_ids": ["add/1", "add/3", "add/4", "add/5"], "n": 4, "policy": "openai:m", "base_url": "` + model.URL +
		`", "policy_version": "step-7", "idempotency_key": "k"}`

	s := u.serve(arguments)
	id := s.rollout("POST /v1/rollouts", request).ID
	lines, clean := s.stream(id, 0, func(count int) {
		if count == 3 {
			s.kill()
		}
	})
	if clean || len(lines) > 6 {
		t.Fatalf("a killed stream gave %d episodes, and ended cleanly: %v", len(lines), clean)
	}
	model.release()
	s = u.serve(arguments)
	rest, clean := s.stream(id, len(lines), nil)
	if status := s.rollout("POST /v1/rollouts", request); !clean || status != (rolloutStatus{ID: id, State: "finished", Done: 16, Errors: 1}) {
		t.Fatalf("after the restart: %+v", status)
	}
	s.open(409, "POST /v1/rollouts", strings.Replace(request, `"n": 4`, `"n": 5`, 1))

	ids, groups := map[string]bool{}, map[string]int{}
	for i, line := range append(lines, rest...) {
		ids[line.EpisodeID], groups[line.GroupID] = true, groups[line.GroupID]+1
		if line.Cursor != i+1 || line.PolicyVersion != "step-7" || line.Verdict == "fail" {
			t.Errorf("line %d is %+v", i, line)
		}
		if line.Verdict == "pass" && (len(line.Sequences) != 1 || fmt.Sprint(line.Sequences[0].LossMask) != "[0 0 0 0 0 0 0 0 0 0 1 1 1 1 1]") {
			t.Errorf("line %d has the tokens %+v", i, line.Sequences)
		}
		if asked := model.asked[fmt.Sprint(line.Seed)]; i < len(lines) && asked != 1 {
			t.Errorf("a streamed episode asked the model %d times", asked)
		}
	}
	if len(ids) != 16 || len(groups) != 4 {
		t.Errorf("%d distinct episodes in the groups %v", len(ids), groups)
	}

	s.open(200, "POST /run_code", `{"language": "python", "code": "print(1)"}`)
	s.open(200, "POST /v1/score", `{"samples": [{"task_id": "add/0", "completion": "    return x"}]}`)
	arrow, err := io.ReadAll(s.open(200, "GET /v1/rollouts/"+id+"/episodes?format=arrow", ""))
	u.must(err)
	u.write("stream.arrow", string(arrow))
	s.stop()
	u.spawn(testenv.Python(t, "duckdb", "pyarrow"), "-c", `
import duckdb, pyarrow.ipc
rows = pyarrow.ipc.open_stream("stream.arrow").read_all().to_pylist()
print(rows[-1]["cursor"], sorted({str((r["group_size"], r["reward"], [sum(s["loss_mask"]) for s in r["sequences"]])) for r in rows}))
print(duckdb.sql("select count(*), count(distinct episode_id), count(reward) from 'served/episodes/*.parquet'").fetchall())`,
	).exits(0).says("16 ['(4, 1.0, [5])', '(4, None, [])']", "[(18, 18, 17)]")
	u.run(0, "report served").says("openai:m", "run_code", "client")
	u.run(1, "regrade served/rollouts/"+id+" --dataset tasks.jsonl --out again")
	if counts, err := u.store("again").Progress(u.Context()); err != nil || counts.Pass != 15 || counts.Error != 1 {
		t.Errorf("the regraded rollout has %+v, %v", counts, err)
	}
	u.run(0, "export served --format chat").says("Return x + 0", "Return x + 5")
	u.audits("served", "serve.start", "rollout.start", "serve.stop")
	u.lacks("served", ourKey)
}

func TestRolloutsAreCancelledFailAndRunAgents(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("odd[1]", "test -e done && echo 1 > /logs/verifier/reward.txt || echo 0 > /logs/verifier/reward.txt", "")
	u.writeAgentTask("odd1", "exit 1", "")
	u.env = append(u.env, "OPENAI_API_KEY="+ourKey)
	model := u.model(func(r modeltest.Request) modeltest.Reply {
		switch {
		case r.Model == "missing" || r.Key != ourKey:
			return modeltest.Reply{Status: 404}
		case r.Model == "stalls" && r.Number > 0:
			return modeltest.Reply{Stall: true}
		case r.Model == "stalls":
			return modeltest.Reply{Text: "4"}
		}
		return modeltest.Commands("touch done")(r)
	})
	s := u.serve("tasks --max-rollouts 1 --key-env OPENAI_API_KEY --base-url " + model.URL)
	const inline = `{"tasks": [{"question": "2 + 2?", "answer": "4"}], "n": 3, "policy": "openai:`

	id := s.rollout("POST /v1/rollouts", inline+`stalls"}`).ID
	s.open(429, "POST /v1/rollouts", inline+`stalls"}`)
	lines, clean := s.stream(id, 0, func(int) {
		if status := s.rollout("DELETE /v1/rollouts/"+id, ""); status.State != "cancelled" || status.Done != 1 {
			t.Errorf("after cancelling: %+v", status)
		}
	})
	if !clean || len(lines) != 1 || lines[0].Verdict != "pass" || lines[0].PolicyVersion == "" {
		t.Errorf("a cancelled rollout streamed %+v", lines)
	}

	id = s.rollout("POST /v1/rollouts", inline+`missing"}`).ID
	s.stream(id, 0, nil)
	if status := s.rollout("GET /v1/rollouts/"+id, ""); status.State != "failed" || !strings.Contains(status.Error, "404") {
		t.Errorf("with a missing model: %+v", status)
	}

	id = s.rollout("POST /v1/rollouts", `{"task_ids": ["odd[1]"], "policy": "openai:agent"}`).ID
	if lines, _ = s.stream(id, 0, nil); len(lines) != 1 || lines[0].Verdict != "pass" || lines[0].Steps != 2 {
		t.Errorf("an agent's rollout streamed %+v", lines)
	}
	s.stop()
}

func TestARolloutOnAnOutsideServerGoesOnWithoutTheService(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(2, 0)
	server := "--temporal-namespace evals --temporal " + u.temporal("evals")
	s := u.serve("tasks.jsonl " + server)
	id := s.rollout("POST /v1/rollouts", `{"task_ids": ["add/0", "add/1"], "n": 3, "policy": "oracle"}`).ID
	run := "served/rollouts/" + id
	// The service's lock makes the state "running" at once, but only Temporal can count workers.
	s.until("Temporal has the rollout", func() bool { return strings.Contains(u.run(0, "status --json", run).stdout.String(), `"workers"`) })
	s.stop()
	u.start("worker "+server).untilCommitted(run, 6)
	s = u.serve("tasks.jsonl " + server)
	if lines, clean := s.stream(id, 0, nil); !clean || len(lines) != 6 {
		t.Errorf("streamed %+v", lines)
	}
	s.stop()
	u.allPass("served", 6)
}

func TestTheServiceStartsOnlyWhereItIsSafe(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.run(2, "serve --listen 0.0.0.0:0").says("--tokens")
	u.run(2, "serve missing.jsonl").says("missing.jsonl")
	u.write("full/notes.txt", "")
	u.run(2, "serve --listen 127.0.0.1:0 --out full").says("not empty")

	// The standard library's test server has a certificate for loopback, and a client that trusts it.
	donor := httptest.NewTLSServer(nil)
	defer donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	u.must(err)
	u.write("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw})))
	u.write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	u.write("tokens", "run 0123456789abcdef\n")
	s := u.serve("--tokens tokens --tls-cert cert.pem --tls-key key.pem")
	const program = `{"language": "bash", "code": "true"}`
	s.client = donor.Client()
	s.open(401, "POST /run_code", program)
	s.url = strings.Replace(s.url, "https://", "https://trainer:0123456789abcdef@", 1)
	s.open(200, "POST /run_code", program)
	u.run(2, "serve --listen 127.0.0.1:0 --out served").says("in use")
	s.stop()
	u.allPass("served", 1)
}

func TestTheServiceRecordsIntoABucket(t *testing.T) {
	u, bucket := newUser(t), blobtest.Start(t)
	u.env = append(u.env, bucket.Env()...)
	u.writeTasks(1, 0)
	out := bucket.Location("served")
	s := u.serve("tasks.jsonl --out " + out)
	s.open(200, "POST /v1/score", `{"samples": [{"task_id": "add/0", "completion": "    return x"}]}`)
	id := s.rollout("POST /v1/rollouts", `{"task_ids": ["add/0"], "n": 3, "policy": "oracle"}`).ID
	if lines, clean := s.stream(id, 1, nil); !clean || len(lines) != 2 {
		t.Errorf("streamed %+v", lines)
	}
	s.stop()
	var got scores
	if u.run(0, "report --json", out).decode(&got); len(got.Groups) != 2 || got.Groups[0].Episodes+got.Groups[1].Episodes != 4 {
		t.Errorf("reported %+v", got)
	}
	u.run(0, "audit verify", out).says("sound")
}
