package swebench

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// eachHarness calls test with each Python in $REPRISE_TEST_SWEBENCH, a list like $PATH, which must have the swebench package.
func eachHarness(t *testing.T, test func(t *testing.T, release4 bool, ask func(question, answer any))) {
	pythons := filepath.SplitList(os.Getenv("REPRISE_TEST_SWEBENCH"))
	if len(pythons) == 0 {
		t.Skip("REPRISE_TEST_SWEBENCH names no Python with the swebench package")
	}
	for _, python := range pythons {
		cmd := exec.Command(python, "testdata/harness.py")
		cmd.Stderr = os.Stderr
		in, _ := cmd.StdinPipe()
		out, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _, _ = in.Close(), cmd.Wait() })
		answers, release4 := json.NewDecoder(out), false
		if err := answers.Decode(&release4); err != nil {
			t.Fatal(err)
		}
		test(t, release4, func(question, answer any) {
			_ = json.NewEncoder(in).Encode(question) // The answer is then missing.
			if err := answers.Decode(answer); err != nil {
				t.Fatal(err)
			}
		})
	}
}

// agree compares the statuses and the outcome with the harness's.
func agree(t rapid.TB, in Instance, log string, ask func(question, answer any)) {
	var want struct {
		Statuses          map[string]string
		Resolved, Crashed bool
	}
	ask(map[string]any{"Parser": in.Parser, "Log": log, "FailToPass": in.FailToPass, "PassToPass": in.PassToPass}, &want)
	got, invalid := in.statuses(log)
	if invalid != "" {
		got.of = nil
	}
	if !want.Crashed && !maps.Equal(got.of, want.Statuses) {
		t.Fatalf("%s, release 4 %v: got %q, want %q from %.2000q", in.Parser, in.Derived, got.of, want.Statuses, log)
	}
	// Release 4 ignores a test whose status is neither a pass nor a failure.
	ignored := in.Derived && slices.ContainsFunc(slices.Concat(in.FailToPass, in.PassToPass), func(test string) bool {
		status, found := got.of[test]
		return found && !isPass(status) && !isFailure(status)
	})
	// Release 5 still does so for a word that only starts with a status, which is a failure here.
	odd := slices.ContainsFunc(got.names, func(name string) bool { return !slices.Contains(statusWords, got.of[name]) })
	if resolved := in.Read(log).Resolved(); !want.Crashed && resolved != want.Resolved && (resolved || !ignored && !odd) {
		t.Fatalf("%s, release 4 %v: resolved is %v for %q and %q in %q", in.Parser, in.Derived, resolved, in.FailToPass, in.PassToPass, log)
	}
}

func TestGeneratedLogsAreReadAsTheHarnessReadsThem(t *testing.T) {
	eachHarness(t, func(t *testing.T, release4 bool, ask func(question, answer any)) {
		rapid.Check(t, func(t *rapid.T) {
			in, log := drawRun(t)
			in.Derived = release4
			agree(t, in, log, ask)
		})
	})
}

// The logs in $REPRISE_TEST_SWEBENCH_LOGS, a pattern, may be of any repository: each is read by every parser.
func TestRealLogsAreReadAsTheHarnessReadsThem(t *testing.T) {
	files, _ := filepath.Glob(os.Getenv("REPRISE_TEST_SWEBENCH_LOGS"))
	if len(files) == 0 {
		t.Skip("REPRISE_TEST_SWEBENCH_LOGS matches no file")
	}
	eachHarness(t, func(t *testing.T, release4 bool, ask func(question, answer any)) {
		for _, file := range files {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			log := strings.ToValidUTF8(string(text), "?")
			if !strings.Contains(log, startMark) {
				log = framed(log)
			}
			for _, parser := range distinctParsers {
				in := Instance{Parser: parser, Derived: release4, FailToPass: []string{"absent"}, PassToPass: []string{}}
				if found, _ := in.statuses(log); len(found.names) > 0 {
					in.FailToPass, in.PassToPass = found.names[:1], found.names[1:]
				}
				agree(t, in, log, ask)
			}
		}
	})
}

func TestEveryVersionIsTestedWithTheHarnesssCommands(t *testing.T) {
	eachHarness(t, func(t *testing.T, release4 bool, ask func(question, answer any)) {
		if !release4 {
			return
		}
		var all []struct {
			Repo, Version  string
			Lines, Parsers []string
		}
		ask(testPatch, &all)
		known := 0
		for _, project := range repositories {
			for _, release := range project.releases {
				known += len(strings.Fields(release.versions))
			}
		}
		if known != len(all) {
			t.Errorf("%d versions are known, and the harness has %d", known, len(all))
		}
		for _, want := range all {
			in := Instance{BaseCommit: "abcdef0", TestPatch: testPatch}
			if err := in.Derive(want.Repo, want.Version); err != nil || !slices.Contains(want.Parsers, in.Parser) {
				t.Fatalf("%s %s: %s, %v", want.Repo, want.Version, in.Parser, err)
			}
			for _, line := range want.Lines {
				informs := strings.HasPrefix(line, "git ") && !strings.HasPrefix(line, "git checkout")
				if !informs && !strings.Contains(in.Script, "\n"+line+"\n") {
					t.Errorf("%s %s lacks %q:\n%s", want.Repo, want.Version, line, in.Script)
				}
			}
		}
	})
}
