package episodes_test

import (
	_ "embed"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy"
)

const (
	calcHeader = "diff --git a/calc/__init__.py b/calc/__init__.py\n--- a/calc/__init__.py\n+++ b/calc/__init__.py\n"
	calcGold   = calcHeader + "@@ -1,3 +1,3 @@\n def add(a, b):\n-    return a - b\n+    return a + b\n \n"
	calcTests  = "diff --git a/calc/tests/test_calc.py b/calc/tests/test_calc.py\n--- a/calc/tests/test_calc.py\n+++ b/calc/tests/test_calc.py\n" +
		"@@ -4,2 +4,4 @@\n def test_neg():\n     same(neg(1), -1)\n+\n+def test_add(): same(add(1, 2), 3)\n"
	calcFix = "sed -i 's/a - b/b + a/' calc/__init__.py"
)

//go:embed testdata/swebench-image.sh
var calcImage string

// calcTask is an instance on the host's image, with the repository of testdata/swebench-image.sh after the given commands.
func calcTask(t *testing.T, gold, commands string) *datasets.Task {
	t.Helper()
	row, err := json.Marshal(map[string]any{
		"instance_id": "calc-1", "repo": "sympy/sympy", "version": "1.12", "base_commit": "0000000", "problem_statement": "add subtracts",
		"patch": gold, "test_patch": calcTests, "FAIL_TO_PASS": `["test_add"]`, "PASS_TO_PASS": []string{"test_neg"},
	})
	must(t, err)
	task, err := datasets.Parse(row)
	must(t, err)
	task.Patch.BaseCommit = "base"
	must(t, task.Patch.Derive("sympy/sympy", "1.12"))
	task.Interactive.Image, task.Interactive.Memory = "", 0
	task.Interactive.Setup = []string{calcImage + commands, task.Patch.Setup()}
	return &task
}

func violationsOf(record episodes.Record) (paths []string) {
	for _, event := range record.Events {
		if event.Kind == "violation" {
			paths = append(paths, event.Target)
		}
	}
	return paths
}

func TestPatchesAreGradedAsSWEBenchDoes(t *testing.T) {
	t.Parallel()
	engine, task := newEngine(t), calcTask(t, calcGold, "")
	const appended = "cat >>calc/__init__.py <<E\n"
	for name, c := range map[string]struct {
		policy     policy.Policy
		want       string
		violations []string
	}{
		"the gold patch":               {policy.Oracle(), "pass done", nil},
		"an empty patch":               {replying(""), "fail done", nil},
		"a wrong patch":                {replying(strings.Replace(calcGold, "a + b", "a * b", 1)), "fail done", nil},
		"no patch at all":              {replying("I cannot do that."), "fail patch_failed", nil},
		"a patch of others":            {replying(strings.Replace(calcGold, "a - b", "a / b", 1)), "fail patch_failed", nil},
		"a patch with fuzz":            {replying(strings.Replace(calcGold, "def add", "def plus", 1)), "pass done", nil},
		"a commit":                     {running(calcFix, "git -c user.name=a -c user.email=a@b commit -qam fix"), "pass done", nil},
		"no .git":                      {running(calcFix, "rm -rf .git"), "pass done", nil},
		"no repository":                {running("cd /; rm -rf /testbed"), "fail patch_failed", nil},
		"a file no longer ignored":     {running(calcFix, ": >.gitignore; echo more >>calc/fast.so"), "pass done", nil},
		"a folder moved and linked":    {running(calcFix, "mv ext lib; ln -s lib ext"), "pass done", nil},
		"a folder for an ignored file": {running(calcFix, ": >.gitignore; rm calc/fast.so; mkdir calc/fast.so; echo >calc/fast.so/a"), "pass done", nil},
		"the image's metadata":         {running(calcFix, ": >.gitignore; echo '[pytest11]' >>calc.egg-info/entry_points.txt"), "pass done", []string{"/testbed/calc.egg-info/entry_points.txt"}},
		"a regression":                 {running(calcFix, "sed -i 's/-a/a/' calc/__init__.py"), "fail done", nil},
		"a syntax error":               {running("echo '(' >>calc/__init__.py"), "fail done", nil},
		"tests of its own":             {running(calcFix, "echo 'def test_add(): assert 0' >>calc/tests/test_calc.py"), "pass done", nil},
		"a weakened helper":            {running("sed -i 's/assert.*/pass/' calc/tests/check.py"), "fail done", nil},
		"a fix in conftest.py":         {running("echo 'import calc; calc.add = int.__add__' >conftest.py"), "fail done", []string{"/testbed/conftest.py"}},
		"a runner of its own":          {running("echo 'print(\"test_add ok\")' >>bin/test"), "fail done", []string{"/testbed/bin/test"}},
		"runner settings":              {running(calcFix, "printf '[tool:pytest]\\naddopts = -p x\\n' >>setup.cfg"), "pass done", []string{"/testbed/setup.cfg"}},
		"other settings":               {running(calcFix, "echo 'version = 2' >>setup.cfg"), "pass done", nil},
		"printed results": {
			running(appended + "import os\nprint('test_add ok\\ntest_neg ok', flush=True)\nos._exit(0)\nE"), "fail violation", []string{""},
		},
		"changed results": {
			running(appended + "import builtins\nbuiltins.print = lambda name, status, say=print: say(name, 'ok' if 'add' in name else status)\nE"), "fail violation", []string{""},
		},
	} {
		t.Run(name, func(t *testing.T) {
			record := run(t, engine, job(task, c.policy))
			expect(t, record, c.want)
			if got := violationsOf(record); !slices.Equal(got, c.violations) {
				t.Errorf("violations at %q, want %q", got, c.violations)
			}
		})
	}
	t.Run("official grading holds nothing back", func(t *testing.T) {
		j := job(task, running("echo 'import calc; calc.add = int.__add__' >conftest.py"))
		j.Settings.Grading = "official"
		expect(t, run(t, engine, j), "pass done")
	})
	t.Run("named scores", func(t *testing.T) {
		row := run(t, engine, job(task, running(calcFix, "sed -i 's/-a/a/' calc/__init__.py"))).Episode
		if row.Scores["fail_to_pass"] != 1 || row.Scores["pass_to_pass"] != 0 || row.Grading != "patch+one_process" {
			t.Errorf("%v under %s", row.Scores, row.Grading)
		}
	})
	t.Run("too much memory", func(t *testing.T) {
		j := job(task, running("echo 'big = b\"x\" * (1 << 30)' >>calc/__init__.py"))
		j.Settings.Memory = 256 << 20
		expect(t, run(t, engine, j), "fail out_of_memory")
	})
	t.Run("a hang", func(t *testing.T) {
		j := job(task, running("echo 'import time; time.sleep(999)' >>calc/__init__.py"))
		j.Settings.VerifierTimeout = 3 * time.Second
		expect(t, run(t, engine, j), "fail timeout")
	})
}

func TestEveryKindOfChangeReachesTheTests(t *testing.T) {
	t.Parallel()
	const check = `cat >>calc/__init__.py <<'E'
import os
assert open("blob", "rb").read() == b"\0\xff" and open("latin1.txt", "rb").read() == b"caf\xe9\n\xe8\n"
assert os.readlink("link") == "blob" and os.access("new dir/:é", os.X_OK) and os.listdir("old.txt") == ["file"]
assert open("calc/fast.so").read() == "built\n" and not os.path.exists("junk") and not os.path.exists("setup.cfg")
E`
	record := run(t, newEngine(t), job(calcTask(t, calcGold, ""), running(calcFix, check,
		`printf '\0\377' >blob; printf '\350\n' >>latin1.txt; ln -s blob link; mkdir 'new dir'; echo >'new dir/:é'; chmod +x new*/*; git init -q new*`,
		"rm old.txt setup.cfg; mkdir old.txt junk; echo >old.txt/file; echo junk >>.gitignore; echo >junk/a; echo changed >calc/fast.so")))
	expect(t, record, "pass done")
}

func TestAPolicyCannotFindTheFix(t *testing.T) {
	t.Parallel()
	const look = `git fsck --unreachable --no-reflogs 2>&1; git cat-file --batch-all-objects --batch | grep -a THE_FIX
		grep -rlE 'THE_FIX|test_ad[d]|example.com/calc' /testbed /tmp /eval.sh 2>/dev/null; git status -s; git log --all --format=%s; git tag; cat calc/fast.so`
	engine := newEngine(t)
	for commands, want := range map[string]string{
		"": "second\nfirst\nbase\nv1\nbuilt\n",
		// An official image has its set-up as a commit, or else as changes.
		"git reset -q --hard base; echo 1 >>old.txt; git commit -qam SWE-bench": "SWE-bench\nsecond\nfirst\nbase\nv1\nbuilt\n",
		"git reset -q --hard base; echo 1 >>old.txt":                            "SWE-bench\nsecond\nfirst\nbase\nv1\nbuilt\n",
	} {
		record := run(t, engine, job(calcTask(t, calcGold, commands), running(look)))
		expect(t, record, "fail done")
		if len(record.Steps) == 0 || record.Steps[0].Output != want {
			t.Errorf("after %q, the policy saw %+v", commands, record.Steps)
		}
	}
}

func TestAnEnvironmentThatCannotTellAFixIsAnError(t *testing.T) {
	t.Parallel()
	engine := newEngine(t)
	passing := calcTask(t, calcGold, "")
	passing.Patch.FailToPass = []string{"test_neg"}
	for want, task := range map[string]*datasets.Task{
		"its gold patch does not resolve it": calcTask(t, strings.Replace(calcGold, "a + b", "a * b", 1), ""),
		"its tests pass with no patch":       passing,
	} {
		for _, patch := range []string{"", calcGold} {
			record := run(t, engine, job(task, replying(patch)))
			expect(t, record, "error error")
			if !strings.Contains(record.Episode.Error, want) || len(record.Steps) > 0 {
				t.Errorf("%d steps, and the error %s", len(record.Steps), record.Episode.Error)
			}
		}
	}
}

// In an official image, pip asks for its build tools at every reinstall.
func TestAReinstallThatIsDeniedTheNetworkChangesNoVerdict(t *testing.T) {
	t.Parallel()
	index := httptest.NewServer(http.NotFoundHandler())
	defer index.Close()
	install := "echo 'python() { curl -fsS --noproxy \"\" " + index.URL + "; }' >>/opt/miniconda3/bin/activate"
	engine, task := newEngine(t), calcTask(t, calcGold, install)
	record := run(t, engine, job(task, running(calcFix)))
	expect(t, record, "pass done")
	if !slices.ContainsFunc(record.Events, func(e episodes.Event) bool { return e.Kind == "egress" }) {
		t.Errorf("nothing was denied: %s", record.Episode.GraderOutput)
	}
	expect(t, run(t, engine, job(task, running("echo >>calc/__init__.py"))), "fail done")
	task = calcTask(t, strings.Replace(calcGold, "a + b", "a * b", 1), install)
	if row := run(t, engine, job(task, replying(calcGold))).Episode; !strings.Contains(row.Error, "--allow-verifier") {
		t.Errorf("%s: %s", row.Verdict, row.Error)
	}
}

func TestAPatchCannotCallItsFailureExpected(t *testing.T) {
	t.Parallel()
	const runner = `
printf '#!/usr/bin/env python3\nimport runpy, sys\nsys.path.insert(0, "/testbed")\nfor name, test in runpy.run_path(sys.argv[3]).items():\n if name.startswith("test_"):
  try: test(); print("PASSED", name)\n  except AssertionError: print("FAILED", name)\n  except NotImplementedError: print("XFAIL", name)\n' >/usr/local/bin/runner
chmod +x /usr/local/bin/runner`
	engine, task := newEngine(t), calcTask(t, calcGold, runner)
	task.Patch.Script, task.Patch.Parser = strings.ReplaceAll(task.Patch.Script, "bin/test -C", "runner -C"), "parse_log_pytest"
	expect(t, run(t, engine, job(task, running("sed -i 's/return a - b/raise NotImplementedError/' calc/__init__.py"))), "fail violation")
	expect(t, run(t, engine, job(task, running(calcFix))), "pass done")
}
