package e2e

import (
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/internal/blob/blobtest"
	"github.com/reprise/reprise/internal/testenv"
)

// hides fails if a text is in what the process printed, in a run's files, or in its rows, which are compressed.
func (p *process) hides(run string, texts ...string) {
	p.Helper()
	all := p.stdout.String() + p.stderr.String()
	for _, row := range p.rows(run) {
		record, err := p.store(run).Record(p.Context(), row.EpisodeID)
		p.must(err)
		all += fmt.Sprint(record)
	}
	for _, text := range texts {
		if p.lacks(run, text); strings.Contains(all, text) {
			p.Errorf("%q was printed, or is in the tables:\n%s", text, all)
		}
	}
}

func TestSecretsKeysAndPatternsAreStoredNowhere(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "curl")
	u := newUser(t)
	secret, key, granted := "secret-"+rand.Text(), "key-"+rand.Text(), "granted-"+rand.Text()
	var received atomic.Value
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		received.Store(r.Header.Get("Authorization"))
		_, _ = fmt.Fprintf(w, "echo: %s, for ada@people.test", r.Header.Get("Authorization"))
	}))
	defer api.Close()
	u.write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw})))
	u.env = append(u.env, "TOKEN="+secret, "OPENAI_API_KEY="+key, "GRANTED="+granted, "SSL_CERT_FILE="+u.path("ca.pem"))
	u.writeAgentTask("a", `echo "$SHOWN"; `+rewardIfDone, "")
	u.write("tasks/a/task.toml", "[environment.env]\nSHOWN = \"${GRANTED}\"")

	var refuse atomic.Bool
	var seen output
	script := modeltest.Commands(`curl -fsS -H "Authorization: Bearer $TOKEN" `+api.URL, `echo "$SHOWN" && touch done`)
	model := u.model(func(r modeltest.Request) modeltest.Reply {
		if _, _ = seen.Write([]byte(r.Last())); refuse.Load() && r.Turn == 2 {
			return modeltest.Reply{Status: http.StatusUnauthorized, Text: "no such key as " + r.Key + " or " + r.Last()}
		}
		reply := script(r)
		reply.Text = "your key is " + r.Key
		return reply
	})
	host := api.Listener.Addr().String()
	command := fmt.Sprintf(`run tasks -v --policy openai:m --key-env OPENAI_API_KEY --base-url %s --allow %s --secret TOKEN@%[2]s --env GRANTED --redact \w+@people\.test --out run`, model.URL, host)
	private := []string{secret, key, granted, "ada@people.test"}

	// A run that stops leaves its episode's log and Temporal's database behind.
	refuse.Store(true)
	u.run(1, command).says("401", "[REDACTED]").hides("run", private...)
	refuse.Store(false)
	u.run(0, command).hides("run", private...)
	if received.Load() != "Bearer "+secret || strings.Contains(seen.String(), secret) || !strings.Contains(seen.String(), granted) {
		t.Errorf("the host was sent %q, and the model %q", received.Load(), &seen)
	}
	for _, row := range u.allPass("run", 1) {
		if out := u.steps("run", row)[0].Output; !regexp.MustCompile(`^echo: Bearer reprise-secret-\w+, for \[REDACTED\]$`).MatchString(out) {
			t.Errorf("the stored output is %q", out)
		}
	}
	u.audits("run", "run.launch", "action", "egress", "result", "run.stop", "run.resume", "file_change", "run.finish")
}

func TestMalformedControlsAreRefusedAtTheStart(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	const value = "a-value-that-is-private"
	u.env = append(u.env, "TOKEN="+value, "PASTED=This is <a>.", "SHORT=c2hvcnQ=")
	u.writeAgentTask("a", rewardIfDone, "touch done")
	for flags, want := range map[string]string{
		"--allow https://a.test":                         "not a URL",
		"--allow-build a.test:0":                         "the port",
		"--allow-verifier 10.0.0.1/8":                    "bits set",
		"--secret UNSET@a.test":                          "not set",
		"--secret TOKEN@*.a.test --dry-run":              "one host",
		"--secret " + value:                              "NAME@HOST",
		"--secret TOKEN@a.test --system-prompt " + value: "holds the value of TOKEN",
		"--secret PASTED@a.test":                         "tasks: ",
		"--approve (":                                    "--approve",
		"--redact (":                                     "--redact",
		"--redact a*":                                    "empty text",
		"--approval-timeout 6m":                          "limit of 5m",
		"--approval-webhook a.test":                      "not a URL",
		"--approval-webhook https://a.test":              "REPRISE_APPROVAL_KEY",
		"--approval-webhook https://a.test --approval-key-env SHORT": "24 bytes",
	} {
		p := u.run(2, "run tasks --policy oracle --out run "+flags).says(want)
		if _, err := os.Stat(u.path("run")); err == nil || strings.Contains(p.stderr.String(), value) {
			t.Fatalf("%s made a run, or showed the value: %s", flags, &p.stderr)
		}
	}
}

var printedHead = regexp.MustCompile(`audit head: (\w{64})`)

func (p *process) head() string {
	p.Helper()
	match := printedHead.FindStringSubmatch(p.stderr.String())
	if match == nil {
		p.Fatalf("no head was printed:\n%s", &p.stderr)
	}
	return match[1]
}

// audits checks that a run's trail is sound, that its records are whole, and that it has the actions.
func (u *user) audits(run string, actions ...string) {
	u.Helper()
	u.run(0, "audit verify", run).says("sound")
	logs, _ := filepath.Glob(u.path(run + "/audit/*.jsonl"))
	for _, log := range logs {
		data, err := os.ReadFile(log)
		u.must(err)
		for line := range strings.Lines(string(data)) {
			var record map[string]any
			u.must(json.Unmarshal([]byte(line), &record))
			for _, field := range strings.Fields("time agent user source action parameters result approval sandbox controls") {
				if _, ok := record[field]; !ok {
					u.Fatalf("no %s in %s", field, line)
				}
			}
			actions = slices.DeleteFunc(actions, func(action string) bool { return action == record["action"] })
		}
	}
	if len(actions) > 0 {
		u.Errorf("the audit trail lacks %v", actions)
	}
}

func TestAuditVerifyFindsTampering(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(3, 0)
	head := u.run(0, "run tasks.jsonl --policy oracle --out run").head()
	u.audits("run", "run.launch", "lifecycle", "reply", "run.finish")
	logs, _ := filepath.Glob(u.path("run/audit/*.jsonl"))
	if len(logs) != 1 {
		t.Fatalf("one process wrote the logs %v", logs)
	}
	data, err := os.ReadFile(logs[0])
	u.must(err)
	lines := slices.Collect(strings.Lines(string(data)))
	for want, tampered := range map[string][]string{
		":2: the record was changed":        {lines[0], strings.Replace(lines[1], `"user"`, `"USER"`, 1)},
		":3: a record was removed":          slices.Concat(lines[:2], lines[3:]),
		":2: a record was removed or moved": slices.Concat(lines[:1], lines[2:3], lines[1:2], lines[3:]),
		"cut off":                           lines[:len(lines)-2],
	} {
		u.must(os.WriteFile(logs[0], []byte(strings.Join(tampered, "")), 0o644))
		u.run(1, "audit verify run").says(want)
	}
	u.must(os.WriteFile(logs[0], data, 0o644))
	var report struct{ Records int }
	if u.run(0, "audit verify run --json --head", head).decode(&report); report.Records != len(lines) {
		t.Errorf("%d records were checked, of %d", report.Records, len(lines))
	}

	// A trail that was replaced whole is sound in itself, and only the head shows it.
	u.must(os.RemoveAll(u.path("run/audit")))
	u.run(1, "audit verify run").says("no audit log")
	u.run(0, "run tasks.jsonl --policy oracle --attempts 2 --out run")
	u.run(0, "audit verify run")
	u.run(1, "audit verify run --head", head).says("no sound record")
	u.run(2, "audit verify run --head abc")
}

func TestABucketHoldsTheAuditTrail(t *testing.T) {
	u, bucket := newUser(t), blobtest.Start(t)
	u.env = append(u.env, bucket.Env()...)
	u.writeTasks(3, 0)
	run := bucket.Location("audited")
	head := u.run(0, "run tasks.jsonl --policy oracle --out", run).head()
	u.run(0, "audit verify --cache empty --head", head, run).says("closed", "sound")
}
