package service

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/capacity"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/launch/backends"
	"github.com/reprise/reprise/plan"
)

type object = map[string]any

// fixture is a service on loopback with two datasets. Task i of "sums" asks for x + i. The task
// "note" of "shell" asks for the word "yes" in a file.
type fixture struct {
	*testing.T
	*Service
	url, dir string
	stop     func()
}

type options struct {
	backend  string
	limits   Limits
	capacity capacity.Config
	access   Access
	settings plan.Values
	// datasets are served beside the usual two.
	datasets []string
}

// ProtocolsUnderTest is set by protocols_test.go.
var ProtocolsUnderTest []Protocol

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, name, content string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(name), 0o755))
	must(t, os.WriteFile(name, []byte(content), 0o644))
	return name
}

func sumRow(i int) object {
	return object{
		"prompt": fmt.Sprintf("def add(x):\n    \"\"\"Return x + %d.\"\"\"\n", i), "entry_point": "add",
		"test": fmt.Sprintf("def check(candidate):\n    assert candidate(1) == %d\n", i+1),
	}
}

func writeDatasets(t *testing.T, dir string) []string {
	var rows bytes.Buffer
	for i := range 3 {
		must(t, json.NewEncoder(&rows).Encode(sumRow(i)))
	}
	write(t, dir+"/shell/note/task.toml", "schema_version = \"1.4\"\n[metadata.reprise]\nsetup = [\"echo rule > /etc/rule\"]\n")
	write(t, dir+"/shell/note/instruction.md", "Write yes into note.")
	write(t, dir+"/shell/note/tests/test.sh", "touch /workspace/graded\ngrep -qx yes /workspace/note\necho $((1 - ($? > 0))) > /logs/verifier/reward.txt\n")
	return []string{write(t, dir+"/sums.jsonl", rows.String()), dir + "/shell"}
}

func start(t *testing.T, o options) *fixture {
	t.Helper()
	t.Setenv("REPRISE_GUEST", testenv.Guest(t))
	ctx, f := t.Context(), &fixture{T: t, dir: t.TempDir()}
	config := Config{Access: o.access, Limits: o.limits, RunID: "served", Log: slog.New(slog.NewTextHandler(t.Output(), nil))}
	config.Capacity, config.Protocols = capacity.New(o.capacity), ProtocolsUnderTest
	var err error
	config.Catalog, _, err = LoadCatalog(ctx, append(writeDatasets(t, f.dir), o.datasets...), plan.Request{Settings: o.settings}, testenv.Cache(t))
	must(t, err)
	config.Sandboxes, err = backends.Open(ctx, backends.Config{Name: cmp.Or(o.backend, "container"), Cache: testenv.Cache(t)})
	must(t, err)
	config.Engine = episodes.NewEngine(config.Sandboxes)
	config.Store, err = store.Open(ctx, f.dir+"/out")
	must(t, err)
	config.Audit, err = audit.Open(ctx, audit.Config{Dir: f.dir + "/out/audit", Redactor: config.Catalog.redactor})
	must(t, err)
	f.Service, err = New(ctx, config)
	must(t, err)
	server := httptest.NewServer(f.Service)
	f.url, f.stop = server.URL, sync.OnceFunc(func() {
		must(t, f.Close())
		server.Close()
		must(t, config.Sandboxes.Close())
	})
	t.Cleanup(f.stop)
	return f
}

// send is safe in any goroutine. header holds pairs of a name and a value.
func (f *fixture) send(route string, body any, header ...string) (status int, answer []byte) {
	method, path, _ := strings.Cut(route, " ")
	data, raw := body.([]byte)
	if !raw && body != nil {
		data, _ = json.Marshal(body)
	}
	request, _ := http.NewRequestWithContext(f.Context(), method, f.url+path, bytes.NewReader(data))
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, []byte(err.Error())
	}
	defer func() { _ = response.Body.Close() }()
	answer, _ = io.ReadAll(response.Body)
	return response.StatusCode, answer
}

func call[T any](f *fixture, route string, body any) (answer T) {
	f.Helper()
	if status, data := f.send(route, body); status != http.StatusOK || json.Unmarshal(data, &answer) != nil {
		f.Errorf("%s: %d %.500s", route, status, data)
	}
	return answer
}

func (f *fixture) expect(want int, phrase, route string, body any, header ...string) {
	f.Helper()
	if status, data := f.send(route, body, header...); status != want || !strings.Contains(string(data), phrase) {
		f.Errorf("%s %q: got %d %.500s, want %d with %q", route, header, status, data, want, phrase)
	}
}

func (f *fixture) eventually(what string, condition func() bool) {
	f.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatalf("gave up waiting until %s", what)
		}
	}
}

// recorded waits for an episode to reach the tables.
func (f *fixture) recorded(id string) (record episodes.Record) {
	f.Helper()
	f.eventually("episode "+id+" is in the tables", func() bool {
		var err error
		record, err = f.Store.Record(f.Context(), id)
		return err == nil
	})
	return record
}

func TestScoresComeInOrderAndAreRecorded(t *testing.T) {
	f := start(t, options{capacity: capacity.Config{Episodes: 3}})
	var samples []object
	for i := range 12 {
		samples = append(samples, object{"task_id": i % 3, "completion": fmt.Sprintf("    return x + %d", i%2), "note": "ignored"})
	}
	samples = append(samples,
		object{"task": sumRow(7), "completion": "```python\ndef add(x):\n    return x + 7\n```"},
		object{"task": object{"question": "2 + 2?", "answer": "4"}, "completion": "It is 5."},
		object{"task": object{"prompt": "def f():\n", "entry_point": "f", "test": "def check(:"}, "completion": "    pass"},
	)
	results := call[ScoreResults](f, "POST /v1/score", object{"dataset": "sums", "samples": samples, "policy_version": "v3"}).Results
	var got []string
	for _, result := range results {
		got = append(got, result.Verdict)
		if row := f.recorded(result.EpisodeID).Episode; row.Verdict != result.Verdict || row.PolicyVersion != "v3" || (result.Reward == nil) != (row.Verdict == "error") {
			t.Errorf("%+v is recorded as %+v", result, row)
		}
	}
	if want := "[pass pass fail fail fail fail pass pass fail fail fail fail pass fail error]"; fmt.Sprint(got) != want {
		t.Fatalf("got %v, want %s", got, want)
	}
	if first, later := f.recorded(results[0].EpisodeID).Episode, f.recorded(results[9].EpisodeID).Episode; later.GroupID != first.GroupID || later.Attempt != 3 {
		t.Errorf("a task's samples are not one group: %+v, %+v", first, later)
	}
	shell := call[ScoreResults](f, "POST /v1/score", object{"dataset": "shell", "samples": []object{
		{"task_id": "note", "actions": []string{"word=yes", "echo $word > note"}}, {"task_id": "note", "actions": []string{}},
	}}).Results
	if len(shell) != 2 || shell[0].Verdict != "pass" || shell[1].Verdict != "fail" {
		t.Errorf("actions scored %+v", shell)
	}
	f.expect(200, `reprise_serve_requests_total{code="200",method="post"} 2`, "GET /metrics", nil)
	if report, err := (audit.Run{Location: f.dir + "/out"}).Verify(t.Context()); err != nil || len(report.Problems) > 0 || report.Records < len(samples) {
		t.Errorf("the audit log: %+v, %v", report, err)
	}
}

func TestBadRequestsAreRefusedBeforeAnythingRuns(t *testing.T) {
	f := start(t, options{limits: Limits{Body: 4096}})
	good := object{"task_id": "0", "completion": ""}
	for _, c := range []struct {
		status        int
		phrase, route string
		body          any
	}{
		{404, "samples[1]: sums has no task", "POST /v1/score", object{"dataset": "sums", "samples": []object{good, {"task_id": "9", "completion": ""}}}},
		{404, "no dataset is served", "POST /v1/score", object{"dataset": f.dir + "/sums.jsonl", "samples": []object{good}}},
		{422, "dataset is missing", "POST /v1/score", object{"samples": []object{good}}},
		{422, "takes a completion", "POST /v1/score", object{"dataset": "sums", "samples": []object{{"task_id": "0"}}}},
		{422, "no known format", "POST /v1/score", object{"samples": []object{{"task": object{"dir": f.dir}, "completion": ""}}}},
		{422, "no tests and no answer", "POST /v1/episodes", object{"task": object{"prompt": "Hello"}}},
		{422, "samples", "POST /v1/score", object{}},
		{400, "", "POST /v1/score", []byte(`{"samples": [`)},
		{413, "--max-body", "POST /v1/score", bytes.Repeat([]byte(" "), 5000)},
		{422, "body.image", "POST /v1/episodes", object{"dataset": "shell", "task_id": "note", "image": f.dir}},
		{422, "body.allow", "POST /v1/episodes", object{"dataset": "shell", "task_id": "note", "allow": []string{"*"}}},
		{404, "no episode", "POST /v1/episodes/x/steps", object{"step": 0, "command": "true"}},
		{404, "no rollout", "GET /v1/rollouts/..%2F..%2Fx/episodes", nil},
		{422, "is not one of", "POST /run_code", object{"language": "cobol", "code": ""}},
		{422, "not the name of a file", "POST /run_code", object{"language": "bash", "code": "", "files": object{"..": ""}}},
		{422, "also the folder", "POST /run_code", object{"language": "bash", "code": "", "files": object{"a": "", "a/b/c": ""}}},
		{422, "base64", "POST /run_code", object{"language": "bash", "code": "", "files": object{"a": "!"}}},
		{200, `"/v1/rollouts/{id}/episodes"`, "GET /openapi.json", nil},
		{200, `"sums":3`, "GET /v1/datasets", nil},
		{200, `[{"task_id":"2"`, "GET /v1/datasets/sums/tasks?offset=2", nil},
	} {
		f.expect(c.status, c.phrase, c.route, c.body)
	}
	f.stop()
	if counts, err := f.Store.Progress(t.Context()); err != nil || counts.Total() != 0 {
		t.Errorf("%+v were recorded: %v", counts, err)
	}
}

func TestWhileTheStoreFailsNoScoreIsAnsweredAndHealthFails(t *testing.T) {
	f := start(t, options{})
	must(t, os.RemoveAll(f.dir+"/out/journal"))
	obstacle := write(t, f.dir+"/out/journal", "")
	request := object{"samples": []object{{"task": object{"question": "1?", "answer": "1"}, "completion": "1"}}}
	if status, answer := f.send("POST /v1/score", request); status != http.StatusInternalServerError || !bytes.Contains(answer, []byte("cannot be recorded")) {
		t.Errorf("got %d: %s", status, answer)
	}
	healthy := func() bool { status, _ := f.send("GET /healthz", nil); return status == http.StatusOK }
	f.eventually("the service is unhealthy", func() bool { return !healthy() })
	must(t, os.Remove(obstacle))
	f.recorded(call[ScoreResults](f, "POST /v1/score", request).Results[0].EpisodeID)
	f.eventually("it is healthy again", healthy)
}
