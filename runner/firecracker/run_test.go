package firecracker_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/testenv"
)

// samplesEach is how many samples that pass, and how many that fail, the run has.
const samplesEach = 10

// user returns a new folder, and a function that runs reprise in it. Its run is on Firecracker, with the test image.
func user(t *testing.T, cache string) (dir string, reprise func(args ...string) []byte) {
	needKVM(t)
	program := os.Getenv("REPRISE_BIN")
	if program == "" {
		t.Skip("REPRISE_BIN does not name the reprise program; `make test-firecracker` sets it")
	}
	dir = t.TempDir()
	return dir, func(args ...string) []byte {
		if args[0] == "run" {
			args = append(args, "--backend", "firecracker", "--image", testenv.Image(t), "--out", "run")
		}
		cmd := exec.CommandContext(t.Context(), program, args...)
		var progress bytes.Buffer
		cmd.Dir, cmd.Stderr = dir, &progress
		cmd.Env = append(os.Environ(), "REPRISE_CACHE="+cache, "REPRISE_GUEST="+testenv.Guest(t))
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("reprise %s: %v\n%s%s", args[0], err, progress.Bytes(), out)
		}
		return out
	}
}

func TestARealAgentSolvesATaskAndIsBranched(t *testing.T) {
	agent := os.Getenv("REPRISE_TEST_AGENT")
	if agent == "" {
		t.Skip("no agent is named; `make test-agents` names one")
	}
	dir, reprise := user(t, os.Getenv("REPRISE_TEST_AGENT_CACHE"))
	check(t, os.MkdirAll(filepath.Join(dir, "task", "tests"), 0o755))
	for name, text := range map[string]string{
		"task.toml": "", "instruction.md": "Make a file named done.",
		"tests/test.sh": "if test -s done; then echo 1; else echo 0; fi >/logs/verifier/reward.txt",
	} {
		check(t, os.WriteFile(filepath.Join(dir, "task", name), []byte(text), 0o644))
	}
	server := modeltest.New(modeltest.AgentCommands("echo $RANDOM$RANDOM | tee word", "cp word done")) // No replay would get past the first.
	defer server.Close()
	passes := func(run string) (record episodes.Record) {
		tables, err := store.Open(t.Context(), filepath.Join(dir, run))
		check(t, err)
		for record, err = range tables.All(t.Context()) {
			check(t, err)
		}
		if record.Episode.Verdict != episodes.Pass || slices.ContainsFunc(record.Events, func(e episodes.Event) bool { return e.Kind == "egress" }) {
			t.Fatalf("got %+v", record)
		}
		return record
	}
	reprise("run", "task", "--agent", agent, "--policy", "openai:m", "--base-url", server.URL, "--memory", "384M", "--disk", "64M",
		"--checkpoints", "steps", "--timeout-multiplier", "4")
	parent, before := passes("run"), server.Requests()
	reprise("branch", "run", parent.Episode.EpisodeID, "--step", "0", "--policy", "openai:m", "--out", "branch")
	if branch := passes("branch"); server.Requests()-before != len(branch.Steps)-1 {
		t.Errorf("the branch made %d requests for %d steps", server.Requests()-before, len(branch.Steps))
	}
}

// The samples that are known to pass are one policy and those known to fail another, so that the
// report's two means tell every verdict.
func TestRunGivesHumanEvalSamplesTheirKnownVerdicts(t *testing.T) {
	dir, reprise := user(t, testenv.Cache(t))
	splitSamples(t, dir)
	args := []string{
		"run", testenv.Shared(t, "data/humaneval/HumanEval.jsonl.gz"), "--policy", "samples:pass.jsonl", "--policy", "samples:fail.jsonl",
		"--memory", "128M", "--cpus", strconv.Itoa(guestCPUs), "--partial",
	}
	if slow {
		args = append(args, "--timeout", "60s", "--concurrency", "1")
	}
	t.Logf("%s", reprise(args...))
	var report struct {
		Groups []struct {
			Policy string
			Errors int
			Mean   struct{ Value float64 } `json:"mean_reward"`
			Stops  map[string]int          `json:"stop_reasons"`
		}
	}
	check(t, json.Unmarshal(reprise("report", "run", "--json"), &report))
	passed := 0.0
	for _, group := range report.Groups {
		passed += group.Mean.Value
		if want := strings.Contains(group.Policy, "pass"); group.Stops["done"] != samplesEach || group.Errors != 0 || (group.Mean.Value == 1) != want {
			t.Errorf("got %+v", group)
		}
	}
	if len(report.Groups) != 2 || passed != 1 {
		t.Errorf("got %+v, want one policy that always passes and one that never does", report.Groups)
	}
}

func TestDoctorBenchReportsOnFirecracker(t *testing.T) {
	_, reprise := user(t, testenv.Cache(t))
	report := string(reprise("doctor", "--bench", "--backend", "firecracker"))
	t.Log(report)
	for _, want := range []string{`restore +[1-9]`, `density +[1-9].*median of ([2-9]|1\d) at once`, `throughput +[\d.]*[1-9]`, `guest kernel [^/]*\n`} {
		if !regexp.MustCompile(want).MatchString(report) {
			t.Errorf("the report lacks %s", want)
		}
	}
}

// splitSamples writes pass.jsonl and fail.jsonl into dir.
func splitSamples(t *testing.T, dir string) {
	text, err := os.ReadFile(testenv.Shared(t, "data/humaneval/codellama34b.samples.jsonl"))
	check(t, err)
	lines := map[bool][][]byte{}
	for line := range bytes.Lines(text) {
		var sample struct {
			Pass bool `json:"expected_pass"`
		}
		check(t, json.Unmarshal(line, &sample))
		lines[sample.Pass] = append(lines[sample.Pass], line)
	}
	for name, pass := range map[string]bool{"pass.jsonl": true, "fail.jsonl": false} {
		check(t, os.WriteFile(filepath.Join(dir, name), bytes.Join(lines[pass][:samplesEach], nil), 0o644))
	}
}
