package e2e

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/testenv"
)

const gated = "echo gated-action >>done"

type approvalRequest struct {
	ID, Action string
	Step       int
}

// webhook receives requests for approval, and checks their signatures.
func (u *user) webhook() (url string, requests chan approvalRequest) {
	key, requests := []byte(rand.Text()), make(chan approvalRequest, 10)
	u.env = append(u.env, "REPRISE_APPROVAL_KEY=whsec_"+base64.StdEncoding.EncodeToString(key))
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mac := hmac.New(sha256.New, key)
		_, _ = fmt.Fprintf(mac, "%s.%s.%s", r.Header.Get("webhook-id"), r.Header.Get("webhook-timestamp"), body)
		var event struct{ Data approvalRequest }
		if json.Unmarshal(body, &event) != nil || r.Header.Get("webhook-signature") != "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)) {
			u.Errorf("the webhook was sent %v %s", r.Header, body)
		}
		requests <- event.Data
	}))
	u.Cleanup(server.Close)
	return server.URL, requests
}

// writeGatedTasks has task a take the gated action twice, and task b need no approval.
func (u *user) writeGatedTasks() {
	u.writeAgentTask("a", `test "$(wc -l <done)" = 1 || rm done; `+rewardIfDone, "")
	u.writeAgentTask("b", rewardIfDone, "")
	u.write("actions.jsonl", fmt.Sprintf(`{"task_id":"a","actions":[%q,%[1]q]}`+"\n"+`{"task_id":"b","actions":["touch done"]}`, gated))
}

const gatedRun = "run tasks --policy samples:actions.jsonl --approve gated --out run"

// answer approves the first request of a gated run, and denies the second.
func (p *process) answer(requests chan approvalRequest, whileWaiting func(id string)) {
	p.Helper()
	next := func() approvalRequest {
		p.until("the webhook is called", func() bool { return len(requests) > 0 })
		return <-requests
	}
	first := next()
	p.until("the request is on stderr", func() bool { return strings.Contains(p.stderr.String(), first.ID) })
	p.run(0, "approvals run").says(first.ID, gated)
	p.untilCommitted("run", 1) // There is one slot, and task b gets it.
	whileWaiting(first.ID)
	p.run(1, "approve run", strings.Repeat("a", len(first.ID))).says("no action waits")
	p.run(0, "approve run", first.ID)

	second := next()
	if first.Action != gated || second.ID == first.ID || second.Step != 1 {
		p.Fatalf("the requests are %+v and %+v", first, second)
	}
	p.run(1, "approve run", first.ID).says("no action waits")
	p.run(0, "deny run", second.ID, "--reason", "once is enough")
	p.exits(0)
	row := p.allPass("run", 2)[attempt{"samples:actions.jsonl", "", "a", 0}]
	if out := p.steps("run", row)[1].Output; !strings.Contains(out, "denied by") || !strings.HasSuffix(out, "once is enough") {
		p.Errorf("the policy was told %q", out)
	}
	p.run(1, "approve run", second.ID).says("no action waits")
	p.run(0, "audit verify run --head", p.head())
	p.audits("run", "approval")
}

func TestApprovalsOnTheEmbeddedServer(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeGatedTasks()
	url, requests := u.webhook()
	u.start(gatedRun+" --concurrency 1 --approval-webhook", url).answer(requests, func(id string) {
		u.run(2, "approve run ../other").says("not the id")
		u.lacks("run/temporal", "gated-action")
		if os.Geteuid() != 0 {
			return
		}
		u.spawn("cp", u.binary, "reprise").exits(0)
		u.must(os.Chmod(filepath.Dir(u.dir), 0o755))
		other := &user{T: t, dir: u.dir, binary: u.path("reprise"), env: []string{"HOME=" + u.dir}, credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		other.run(1, "approve run", id).says("only the user who started")
		other.run(1, "cancel run").says("only the user who started")
	})
}

func TestApprovalsOnAnOutsideServer(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeGatedTasks()
	url, requests := u.webhook()
	address := u.temporal("default")
	worker := u.start("worker --concurrency 1 --temporal", address)
	var approval string
	u.start(gatedRun+" --approval-webhook", url, "--temporal", address).answer(requests, func(id string) { approval = id })
	u.must(worker.cmd.Process.Signal(syscall.SIGTERM))
	worker.exits(0).says("closed an audit log")
	u.audits("run", "run.launch", "run.end", "run.finish")

	var run struct {
		RunID string `json:"run_id"`
	}
	u.run(0, "status run --json").decode(&run)
	history := u.spawn(testenv.Tool(t, "temporal"), "workflow", "show", "--detailed", "--address", address, "--workflow-id", "reprise-"+run.RunID+"/approval/"+approval)
	if history.exits(0).says("WorkflowExecutionSignaled", "allowed"); strings.Contains(history.stdout.String(), "gated") {
		t.Errorf("the history holds the action:\n%s", &history.stdout)
	}
}

func TestAnUnansweredActionIsDeniedAndItsWaitIsNotCharged(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	const budget = 6 * time.Second
	u.writeAgentTask("a", "test -e gated && rm done; "+rewardIfDone, "")
	u.write("tasks/a/task.toml", fmt.Sprintf("[agent]\ntimeout_sec = %g\n[metadata.reprise]\napprove = ['gated']", budget.Seconds()))
	u.write("actions.jsonl", `{"task_id":"a","actions":["true","touch gated","touch done"]}`)
	url, requests := u.webhook()
	u.run(0, "run tasks --policy samples:actions.jsonl --out run --approval-webhook", url, "--approval-timeout", (budget + time.Second).String())
	for _, row := range u.allPass("run", 1) {
		if out := u.steps("run", row)[1].Output; !strings.Contains(out, "denied: no one answered within 7s") {
			t.Errorf("the policy was told %q", out)
		}
	}
	if len(requests) != 1 {
		t.Fatalf("the webhook was called %d times", len(requests))
	}
	u.run(1, "approve run", (<-requests).ID).says("no action waits")
	u.run(0, "approvals run --json").says("[]")
}
