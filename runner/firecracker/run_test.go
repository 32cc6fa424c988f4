package firecracker_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

// samplesEach is how many samples that pass, and how many that fail, the run has.
const samplesEach = 10

// The samples that are known to pass are one policy and those known to fail another, so that the
// report's two means tell every verdict.
func TestRunGivesHumanEvalSamplesTheirKnownVerdicts(t *testing.T) {
	needKVM(t)
	program := os.Getenv("REPRISE_BIN")
	if program == "" {
		t.Skip("REPRISE_BIN does not name the reprise program; `make test-firecracker` sets it")
	}
	dir := t.TempDir()
	reprise := func(args ...string) []byte {
		cmd := exec.CommandContext(t.Context(), program, args...)
		var progress bytes.Buffer
		cmd.Dir, cmd.Stderr = dir, &progress
		cmd.Env = append(os.Environ(), "REPRISE_CACHE="+testenv.Cache(t), "REPRISE_GUEST="+testenv.Guest(t))
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("reprise %s: %v\n%s%s", args[0], err, progress.Bytes(), out)
		}
		return out
	}
	splitSamples(t, dir)
	args := []string{
		"run", testenv.Shared(t, "data/humaneval/HumanEval.jsonl.gz"), "--policy", "samples:pass.jsonl", "--policy", "samples:fail.jsonl",
		"--backend", "firecracker", "--image", testenv.Image(t), "--memory", "128M", "--partial", "--out", "run",
	}
	if kernel := os.Getenv("REPRISE_KERNEL"); kernel != "" {
		args = append(args, "--kernel", kernel)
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
