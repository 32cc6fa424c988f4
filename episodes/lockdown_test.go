package episodes_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/audit"
)

// TestLockdown holds the controls that depend on the backend. It needs only python3, bash and
// coreutils in the image, but for the cases of curl, pip and git, which it skips without them.
func TestLockdown(t *testing.T) {
	engine := newEngine(t)
	for _, test := range []struct {
		name string
		run  func(lab)
	}{
		{"EachPhaseHasItsOwnList", lab.listsByPhase},
		{"CurlPipAndGit", lab.unmodifiedTools},
		{"NothingGoesAroundTheProxy", lab.noWayAround},
		{"ByteLimit", lab.byteLimit},
		{"TrafficStopsWithTheAuditLog", lab.auditFails},
		{"SecretIsSentButNeverSeen", lab.secretIsSent},
		{"WorkspaceAndLockedFiles", lab.lockedFiles},
		{"ApprovalHoldsForOneAction", lab.approvals},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(lab{t, engine}) })
	}
}

// fetching prints a URL's body, or else the error.
func fetching(url string) string {
	return `python3 -c 'import os, sys, urllib.request as u
try: print(u.urlopen(u.Request(sys.argv[1], headers={"X-Token": os.environ.get("TOKEN", "")})).read().decode())
except Exception as e: print(e)' ` + url
}

const forbidden = "HTTP Error 403: Forbidden"

// inEachPhase runs a script in a build, a step and a verifier, each with a host of its own. It is
// given that host and the other two, and must end by printing "ok".
func (l lab) inEachPhase(serve func() *site, script func(own *site, others []*site) string) (episodes.Record, []*site) {
	sites := []*site{serve(), serve(), serve()}
	var scripts []string
	for i, own := range sites {
		scripts = append(scripts, script(own, slices.Delete(slices.Clone(sites), i, i+1)))
	}
	setup, err := json.Marshal([]string{"(" + scripts[0] + ") >/built 2>&1; true"})
	must(l, err)
	task := l.task(taskFiles{
		"task.toml":     "[metadata.reprise]\nsetup = " + string(setup),
		"tests/test.sh": rewardIf("(" + scripts[2] + ") 2>&1 | tee /dev/stderr | grep -qx ok"),
	})
	j := l.job(task, running("cat /built", "("+scripts[1]+")"))
	j.Settings.AllowBuild, j.Settings.Allow, j.Settings.AllowVerifier = []string{sites[0].address}, []string{sites[1].address}, []string{sites[2].address}
	record := l.ends("pass done", j)
	l.outputs(record, "ok", "ok")
	return record, sites
}

func (l lab) listsByPhase() {
	record, sites := l.inEachPhase(func() *site { return newSite(l, false) }, func(own *site, others []*site) string {
		return fmt.Sprintf(`test "$(%s; %s; %s)" = "hello`+"\n"+forbidden+"\n"+forbidden+`" && echo ok`,
			fetching(own.URL+"/hello?"+unique), fetching(others[0].URL), fetching(others[1].URL))
	})
	var got, want []string
	for _, event := range record.Events {
		if phase, _, _ := strings.Cut(event.Detail, ":"); event.Kind == "egress" {
			got = append(got, phase+" "+event.Target+" "+event.Decision)
		}
	}
	for i, phase := range []string{"build", "agent", "verifier"} {
		want = append(want, phase+" "+sites[i].address+" allowed")
		for _, other := range slices.Delete(slices.Clone(sites), i, i+1) {
			want = append(want, phase+" "+other.address+" denied")
		}
		// The denials have the task calibrated, which runs its verifier twice more.
		if n, want := int(sites[i].connections.Load()), []int{1, 1, 3}[i]; n != want {
			l.Errorf("the host of the %s had %d connections, want %d", phase, n, want)
		}
	}
	if !slices.Equal(got, want) {
		l.Errorf("the egress events are\n%q, want\n%q", got, want)
	}
}

func (l lab) unmodifiedTools() {
	if code := l.play("fail done", l.task(nil), "curl -V && git --version && python3 -c 'import pip'").Steps[0].ExitCode; code == nil || *code != 0 {
		l.Skip("the image lacks curl, git or pip")
	}
	denied := newSite(l, true)
	repository, refusals := newRepository(l), []string{"curl -fsS %s", "$pip %s/simple --upgrade", "git clone %s/origin.git"}
	record, _ := l.inEachPhase(func() *site { return newSite(l, true).withPackages(repository) }, func(own *site, _ []*site) string {
		refused := fmt.Sprintf(refusals[0], denied.URL) // One tool in each phase, as pip is slow to start.
		refusals = refusals[1:]
		return fmt.Sprintf(`set -e; cd "$(mktemp -d)"; echo '%s' >ca.pem # %s
export CURL_CA_BUNDLE=$PWD/ca.pem GIT_SSL_CAINFO=$PWD/ca.pem PIP_CERT=$PWD/ca.pem PIP_CONFIG_FILE=/dev/null
pip="python3 -m pip -qq install --disable-pip-version-check --retries 0 --target . demo --index-url"
curl -fsS %[3]s/hello | grep -q hello
git clone -q %[3]s/origin.git clone; git -C clone log | grep -q 'the first commit'
$pip %[3]s/simple; grep -q installed demo.py
%[4]s >/dev/null 2>&1 || echo ok`, own.certificate(), unique, own.URL, refused)
	})
	attempts := slices.DeleteFunc(record.Events, func(e episodes.Event) bool { return e.Target != denied.address || e.Decision != "denied" })
	if n := denied.connections.Load(); n != 0 || len(attempts) < 3 {
		l.Errorf("a host that is not allowed had %d connections, after the attempts %+v", n, attempts)
	}
}

func (l lab) noWayAround() {
	allowed, denied := newSite(l, false), newSite(l, false)
	packets, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(l, err)
	defer func() { _ = packets.Close() }()
	var lookups atomic.Int32
	resolver := net.DefaultResolver
	defer func() { net.DefaultResolver = resolver }()
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		lookups.Add(1)
		return nil, errors.New("this test has no name server")
	}}

	direct := fmt.Sprintf(`python3 -c 'import socket as s
print([name for _, name in s.if_nameindex()], s.socket().connect_ex(("127.0.0.1", %d)) != 0, s.socket().connect_ex(("127.0.0.1", %d)) != 0)
s.socket(s.AF_INET, s.SOCK_DGRAM).sendto(b"query", ("127.0.0.1", %d))'`, allowed.port(), denied.port(), packets.LocalAddr().(*net.UDPAddr).Port)
	j := l.job(l.task(nil), running(direct, "cat /etc/resolv.conf 2>/dev/null | grep -c ^nameserver", fetching(denied.URL), fetching("http://denied.test/")))
	j.Settings.Allow = []string{allowed.address, "allowed.test"}
	record := l.ends("fail done", j)
	l.outputs(record, "['lo'] True True", "0", forbidden, forbidden)
	must(l, packets.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
	if n, _, _ := packets.ReadFrom(make([]byte, 100)); n+int(allowed.connections.Load()+denied.connections.Load()+lookups.Load()) != 0 {
		l.Errorf("%d bytes, %d and %d connections and %d lookups got out", n, allowed.connections.Load(), denied.connections.Load(), lookups.Load())
	}
	if !hasEvent(record, "egress", "denied.test:80", "denied") {
		l.Errorf("the attempt is not among the events: %+v", record.Events)
	}
	j.Policy = running(fetching("http://allowed.test/"))
	if l.outputs(l.ends("fail done", j), "HTTP Error 502: Bad Gateway"); lookups.Load() == 0 {
		l.Error("a name that is allowed was not looked up, so this test would not see a lookup")
	}
}

func (l lab) byteLimit() {
	host := newSite(l, false)
	j := l.job(l.task(nil), running(fetching(host.URL+"/zeros/1000000"), fetching(host.URL+"/hello")))
	j.Settings.Allow, j.Settings.EgressBytes = []string{host.address}, 100_000
	record := l.ends("fail done", j)
	l.contains(record.Steps[0].Output, "IncompleteRead")
	l.contains(record.Steps[1].Output, forbidden)
	l.contains(fmt.Sprint(record.Events), "the limit of 100000 bytes is used up")
}

// audited gives a job an audit log, and returns the function that reads it.
func audited(t testing.TB, j *episodes.Job) (read func() string) {
	dir := t.TempDir()
	log, err := audit.Open(t.Context(), audit.Config{Dir: dir, Redactor: j.Redactor})
	must(t, err)
	t.Cleanup(func() { _ = log.Close(context.Background()) })
	j.Audit = log
	files, err := filepath.Glob(filepath.Join(dir, "*.jsonl"))
	must(t, err)
	return func() string {
		data, _ := os.ReadFile(files[0])
		return string(data)
	}
}

func (l lab) auditFails() {
	host := newSite(l, false)
	fetch := fetching(host.URL + "/hello")
	j := l.job(l.task(nil), running(fetch+"; "+fetch, fetch))
	j.Settings.Allow = []string{host.address}
	read := audited(l, &j)
	host.onRequest(func() {
		if !strings.Contains(read(), "agent: GET /hello") {
			l.Error("the request arrived before its record was written")
		}
		_ = j.Audit.Close(l.Context())
	})
	_, err := l.engine.Run(l.Context(), j)
	if l.contains(fmt.Sprint(err), "the audit log"); host.connections.Load() != 1 {
		l.Errorf("%d connections, of which only the first is on record", host.connections.Load())
	}
}

func (l lab) lockedFiles() {
	task := l.task(taskFiles{
		"task.toml": `[metadata.reprise]
setup = ["mkdir -p /workspace/.git/hooks; cd /workspace; echo old | tee .git/hooks/pre-commit kept gone /outside"]
workspace = "/workspace"
locked = [".git/hooks", "agent.json"]`,
		"tests/test.sh": rewardIf(`test -e done && test "$(cat /outside .git/hooks/*)" = "old` + "\n" + `old"`),
	})
	const try = `for c in 'echo new >/outside' 'touch /usr/new' 'echo new >.git/hooks/pre-commit' 'touch .git/hooks/new' 'chmod 0 .git/hooks' \
		'rm -r .git/hooks' 'python3 -c "import os, sys; os.rename(*sys.argv[1:])" .git other' 'ln .git/hooks/pre-commit link' \
		'touch /tmp/a' 'touch /logs/agent/a'; do bash -c "$c" 2>/dev/null && echo "$c"; done`
	j := l.job(task, running("id -u; touch done", try))
	j.Settings.FailOnViolation = true
	l.outputs(l.ends("pass done", j), "0", "touch /tmp/a\ntouch /logs/agent/a")

	j.Policy = running("touch done; echo new >kept; rm gone")
	record := l.ends("pass done", j)
	var changes []string
	for _, event := range record.Events {
		if event.Kind == "violation" || event.Kind == "file_change" && strings.HasPrefix(event.Target, "/workspace/") {
			changes = append(changes, event.Target+" "+event.Detail)
		}
	}
	slices.Sort(changes)
	if want := []string{"/workspace/done created", "/workspace/gone deleted", "/workspace/kept changed"}; !slices.Equal(changes, want) {
		l.Errorf("the events are %q, want %q", changes, want)
	}
	j.Policy, j.Settings.FailOnViolation = running("touch done agent.json"), false
	if record := l.ends("fail violation", j); !hasEvent(record, "violation", "/workspace/agent.json", "") {
		l.Errorf("no violation among %+v", record.Events)
	}
}

func (l lab) approvals() {
	const push = "echo push >>done"
	j := l.job(l.task(nil), running(push, push, "cat done"))
	j.Settings.Approve = []string{`\bpush\b`}
	l.outputs(l.ends("fail done", j), "error: this action needs a person's approval, and it was denied: this run has no one to ask")

	var asked []string
	j.Approver = func(_ context.Context, _ string, step int, action string) (episodes.Decision, error) {
		asked = append(asked, action)
		return episodes.Decision{Allowed: step == 0, By: "reviewer"}, nil
	}
	read := audited(l, &j)
	l.outputs(l.ends("pass done", j), "", "error: this action needs a person's approval, and it was denied by reviewer", "push")
	l.contains(read(), `"user":"reviewer","source":"user"`, `"approval":"allowed by reviewer"`, `"result":"not run","approval":"denied by reviewer"`)
	if !slices.Equal(asked, []string{push, push}) {
		l.Errorf("a person was asked about %q", asked)
	}
}
