package viewer

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/access"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/results/export"
)

// markup would add an element of the class "injected" to a page that took it for HTML.
const markup = `"'></pre></title></textarea></option></select></svg><img class="injected" src=x onerror="window.injected=1">` +
	`<script class="injected">window.injected=1</script>&amp;`

// fixture is a run that a test writes as a worker would.
type fixture struct {
	testing.TB
	store *store.Store
}

func newFixture(t testing.TB, name string, planned int) fixture {
	f, dir := fixture{TB: t}, filepath.Join(t.TempDir(), name)
	blobs, err := blob.Open(t.Context(), dir)
	f.ok(err)
	f.ok((&plan.Manifest{FormatVersion: 1, RunID: name, Episodes: planned}).Write(t.Context(), blobs, true))
	f.store, err = store.Open(t.Context(), dir)
	f.ok(err)
	return f
}

func (f fixture) ok(err error) {
	if f.Helper(); err != nil {
		f.Fatalf("unexpected error: %v", err)
	}
}

// finish commits records, and stops the run, so that they are in a new part or among the errors.
func (f fixture) finish(records ...episodes.Record) fixture {
	f.ok(f.store.Commit(f.Context(), rand.Text(), records))
	_, err := f.store.Finish(f.Context())
	f.ok(err)
	return f
}

// view opens the runs afresh, as another process would.
func (f fixture) view(others ...fixture) *Viewer {
	var runs []*export.Run
	for _, each := range append([]fixture{f}, others...) {
		s, err := store.Open(f.Context(), each.store.Location())
		f.ok(err)
		run, err := export.NewRun(f.Context(), s, f.TempDir())
		f.ok(err)
		runs = append(runs, run)
	}
	v, err := Open(f.Context(), runs...)
	f.ok(err)
	return v
}

// serve answers a request that has a token.
func serve(v *Viewer, hosts Hosts, request *http.Request) *httptest.ResponseRecorder {
	token, tokens := access.NewReadToken()
	request.SetBasicAuth("", token)
	response := httptest.NewRecorder()
	v.Handler(hosts, tokens).ServeHTTP(response, request)
	return response
}

func get(t testing.TB, v *Viewer, path string, status int) string {
	t.Helper()
	response := serve(v, Hosts{}, httptest.NewRequest(http.MethodGet, "http://localhost"+path, nil))
	if response.Code != status {
		t.Fatalf("%s: status %d, want %d\n%s", path, response.Code, status, response.Body)
	}
	return response.Body.String()
}

// attempt makes an episode with the id POLICY-TASK-NUMBER. verdict is P, F or E.
func attempt(policy string, task, number int, verdict rune) episodes.Record {
	row := episodes.Row{
		EpisodeID: fmt.Sprintf("%s-%d-%d", policy, task, number), Dataset: "set", Policy: policy, TaskID: fmt.Sprint("task/", task),
		Attempt: number, Verdict: episodes.Fail, Reward: new(0.0), StopReason: "max_steps", Steps: 2,
		InputTokens: 1000, OutputTokens: 200, RestoreMS: 10, ModelMS: 900, ExecMS: 60, GradeMS: 30,
	}
	switch verdict {
	case 'P':
		row.Verdict, row.Reward, row.StopReason = episodes.Pass, new(1.0), "done"
	case 'E':
		row.Verdict, row.Reward, row.StopReason = episodes.Error, nil, "error"
	}
	return episodes.Record{Episode: row, Steps: []episodes.Step{
		{Prompt: `[{"role":"user","content":"Mend the build."}]`, Tool: "bash", Arguments: `{"command":"make"}`, Output: "no rule", ExitCode: new(2)},
		{Step: 1, Turn: 1, Message: "The end is " + row.Verdict},
	}}
}

// attempts makes a policy's episodes from a string of verdicts for each task.
func attempts(policy string, tasks ...string) (records []episodes.Record) {
	for task, verdicts := range tasks {
		for number, verdict := range verdicts {
			records = append(records, attempt(policy, task, number, verdict))
		}
	}
	return records
}

func branch(id, parent string, step int, verdict rune) episodes.Record {
	record := attempt("fork", 0, 0, verdict)
	record.Episode.EpisodeID, record.Episode.ParentEpisodeID, record.Episode.ParentStep = id, parent, &step
	return record
}

// marked is a branch with markup in every text that a model, a task or a user can choose.
func marked(id string) episodes.Record {
	record := branch(id, markup, 1, 'F')
	e := &record.Episode
	e.Policy, e.Variant, e.Dataset, e.TaskID, e.PolicyVersion, e.StopReason = markup, markup, "set", markup, markup, markup
	e.GraderOutput, e.Error, e.Metadata, e.Scores = markup, markup, map[string]string{markup: markup}, map[string]float64{markup: 0}
	prompt, _ := json.Marshal([]episodes.ChatMessage{{Role: "system", Content: markup}, {Role: "user", Content: markup}})
	record.Steps = []episodes.Step{
		{Prompt: string(prompt), Message: markup, Reasoning: markup, Tool: markup, Arguments: markup, Output: "\n" + markup + "\x1b[2J\u202e"},
		{Step: 1, Turn: 1, Message: markup + id},
	}
	for _, kind := range []string{"file_change", "egress", "violation"} {
		record.Events = append(record.Events, episodes.Event{Kind: kind, Target: markup, Detail: markup, Decision: "denied", Step: new(0)})
	}
	return record
}
