// Package e2e tests the built reprise program as a user would run it.
package e2e

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/testenv"
)

// waitLimit bounds every wait. It is long because the host may be busy, and is no measure of speed.
const waitLimit = 5 * time.Minute

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("REPRISE_BIN"); path != "" {
		return filepath.Abs(path)
	}
	return testenv.Build("reprise")
})

// user is someone at a shell, in a folder of their own.
type user struct {
	*testing.T
	dir, binary string
	env         []string
	credential  *syscall.Credential
	// lifetime, if set, replaces the usual limit on how long a process may run.
	lifetime time.Duration
}

func newUser(t *testing.T) *user {
	t.Helper()
	path, err := binary()
	if err != nil {
		t.Fatal(err)
	}
	return &user{T: t, dir: t.TempDir(), binary: path, env: []string{
		"PATH=" + os.Getenv("PATH"), "REPRISE_BACKEND=container",
		"REPRISE_CACHE=" + testenv.Cache(t), "REPRISE_GUEST=" + testenv.Guest(t),
	}}
}

// within returns the same user, in the same folder, reporting to a subtest.
func (u *user) within(t *testing.T) *user {
	same := *u
	same.T = t
	return &same
}

func (u *user) must(err error) {
	u.Helper()
	if err != nil {
		u.Fatal(err)
	}
}

func (u *user) path(name string) string { return filepath.Join(u.dir, name) }

func (u *user) write(name, content string) {
	u.Helper()
	u.must(os.MkdirAll(filepath.Dir(u.path(name)), 0o755))
	u.must(os.WriteFile(u.path(name), []byte(content), 0o644))
}

// encode returns a value as JSON, on one line.
func (u *user) encode(value any) string {
	u.Helper()
	data, err := json.Marshal(value)
	u.must(err)
	return string(data)
}

// writeTasks writes tasks.jsonl, whose task i asks for x + i and whose reference takes pause seconds.
func (u *user) writeTasks(count int, pause float64) {
	var rows bytes.Buffer
	for i := range count {
		u.must(json.NewEncoder(&rows).Encode(map[string]string{
			"task_id":            fmt.Sprintf("add/%d", i),
			"prompt":             fmt.Sprintf("def add(x):\n    \"\"\"Return x + %d.\"\"\"\n", i),
			"entry_point":        "add",
			"canonical_solution": fmt.Sprintf("    import time\n    time.sleep(%g)\n    return x + %d\n", pause, i),
			"test":               fmt.Sprintf("def check(candidate):\n    assert candidate(1) == %d\n", i+1),
		}))
	}
	u.write("tasks.jsonl", rows.String())
}

type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// process is a program that a test has started, in a process group of its own as a shell would.
type process struct {
	*user
	cmd            *exec.Cmd
	stdout, stderr output
	done           chan struct{}
}

func (u *user) spawn(program string, args ...string) *process {
	u.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(u.lifetime, 2*waitLimit))
	p := &process{user: u, cmd: exec.CommandContext(ctx, program, args...), done: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = u.dir, u.env, &p.stdout, &p.stderr
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL, Credential: u.credential}
	p.cmd.WaitDelay = time.Second
	u.Cleanup(cancel)
	u.must(p.cmd.Start())
	go func() {
		_ = p.cmd.Wait()
		close(p.done)
	}()
	u.Cleanup(func() {
		cancel()
		<-p.done
	})
	return p
}

// start runs reprise with the words of a command line, and then any further arguments.
func (u *user) start(line string, more ...string) *process {
	u.Helper()
	return u.spawn(u.binary, append(strings.Fields(line), more...)...)
}

func (u *user) run(status int, line string, more ...string) *process {
	u.Helper()
	return u.start(line, more...).exits(status)
}

func (p *process) exits(status int) *process {
	p.Helper()
	<-p.done
	if got := p.cmd.ProcessState.ExitCode(); got != status {
		p.Fatalf("%v: exit status %d, want %d\n%s%s", p.cmd.Args[1:], got, status, &p.stdout, &p.stderr)
	}
	return p
}

func (p *process) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *process) says(phrases ...string) *process {
	p.Helper()
	for _, phrase := range phrases {
		if all := p.stdout.String() + p.stderr.String(); !strings.Contains(all, phrase) {
			p.Errorf("%v does not say %q:\n%s", p.cmd.Args[1:], phrase, all)
		}
	}
	return p
}

func (p *process) decode(into any) {
	p.Helper()
	if err := json.Unmarshal([]byte(p.stdout.String()), into); err != nil {
		p.Fatalf("stdout is not JSON: %v\n%s", err, &p.stdout)
	}
}

// until waits for a condition that must come true while the process lives.
func (p *process) until(what string, condition func() bool) {
	p.Helper()
	p.eventually(what, func() bool {
		met := condition()
		if !met && p.ended() {
			p.Fatalf("%v ended before %s:\n%s", p.cmd.Args[1:], what, &p.stderr)
		}
		return met
	})
}

func (u *user) eventually(what string, condition func() bool) {
	u.Helper()
	for deadline := time.Now().Add(waitLimit); !condition(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			u.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (u *user) store(run string) *store.Store {
	u.Helper()
	s, err := store.Open(u.Context(), u.path(run))
	u.must(err)
	return s
}

// committed counts a run's episodes, in the tables or not.
func (u *user) committed(run string) int {
	u.Helper()
	counts, err := u.store(run).Progress(u.Context())
	u.must(err)
	return counts.Total()
}

func (p *process) untilCommitted(run string, count int) {
	p.Helper()
	p.until(fmt.Sprintf("%d episodes are committed", count), func() bool { return p.committed(run) >= count })
}

type attempt struct {
	policy, variant, task string
	number                int
}

// rows reads a run's episodes table, and fails if any attempt or id is in it twice.
func (u *user) rows(run string) map[attempt]episodes.Row {
	u.Helper()
	rows, ids := map[attempt]episodes.Row{}, map[string]bool{}
	for row, err := range u.store(run).Episodes(u.Context()) {
		u.must(err)
		key := attempt{row.Policy, row.Variant, row.TaskID, row.Attempt}
		if _, twice := rows[key]; twice || ids[row.EpisodeID] {
			u.Fatalf("%v is recorded twice", key)
		}
		rows[key], ids[row.EpisodeID] = row, true
	}
	return rows
}

// allPass checks that a run holds exactly count episodes, and that each has passed.
func (u *user) allPass(run string, count int) map[attempt]episodes.Row {
	u.Helper()
	rows := u.rows(run)
	if len(rows) != count {
		u.Errorf("%s has %d episodes, want %d", run, len(rows), count)
	}
	for key, row := range rows {
		if row.Verdict != episodes.Pass {
			u.Fatalf("%v: %s (%s) %s%s", key, row.Verdict, row.StopReason, row.Error, row.GraderOutput)
		}
	}
	return rows
}

type status struct {
	State                 string
	Episodes, Done, Error int
	Launches, Workers     int
}

func (u *user) status(command, run string) (s status) {
	u.Helper()
	u.run(0, command+" --json", run).decode(&s)
	return s
}
