package swebench

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const testPatch = `diff --git a/tests/a/test_x.py b/tests/a/test_x.py
--- a/tests/a/test_x.py
+++ b/tests/a/test_x.py
@@ -1 +1 @@
-a
+b
diff --git a/tests/data.json b/tests/data.json
new file mode 100644
--- /dev/null
+++ b/tests/data.json
@@ -0,0 +1 @@
+{}
diff --git a/tests/old.py b/tests/new.py
similarity index 100%
rename from tests/old.py
rename to tests/new.py
diff --git a/tests/gone.txt b/tests/gone.txt
deleted file mode 100644
--- a/tests/gone.txt
+++ /dev/null
@@ -1 +0,0 @@
-a
`

var distinctParsers = strings.Fields(`parse_log_pytest parse_log_pytest_options parse_log_pytest_v2 parse_log_matplotlib
	parse_log_seaborn parse_log_sympy parse_log_django`)

func framed(log string) string {
	return "+ : '" + startMark + "'\n" + log + "\n+ : '" + endMark + "'\n"
}

// drawRun makes a log of pieces that the parsers look for, and lists that name some of its tests.
func drawRun(t *rapid.T) (Instance, string) {
	names := []string{"test_a", "t.py::b", "t.py::c[x y]", "t.py::c[x z]", "t.py::c[x", "t.py::d[/p/q]", "t.py::d[/q]", "e[MouseButton.LEFT]", "test_f (m.C)", "[2]"}
	marks := slices.Concat(statusWords, []string{"ok", "E", "F", "FAIL", "FAIL:", "ERROR:", "... ok", "... FAIL", "... ERROR", "... skipped 'x'", "...  OK", "..."})
	oddities := []string{
		"", " ", "\t", "\r", "\n", "\x1c", "\u00a0", "\u2028", "-", " - ", "\x1b[32m", "[0m", "[1[1mm", "[", "]", "*", "//", "___", "x.py:y", "[100%]", "S", "\nok",
		"Testing against Django installed in x\n(0 silenced).", "Internal Server Error: /a/", "System check identified no issues (0 silenced)",
		"--version is equivalent to version", "Applying sites.0002_alter_domain_unique...test_no_migrations", startMark, endMark,
	}
	name, mark := rapid.SampledFrom(names), rapid.SampledFrom(marks)
	piece := rapid.OneOf(name, mark, rapid.SampledFrom(oddities))
	line := rapid.Custom(func(t *rapid.T) string {
		parts := []string{name.Draw(t, "name"), mark.Draw(t, "mark")}
		if rapid.Bool().Draw(t, "mark first") {
			slices.Reverse(parts)
		}
		parts = slices.Insert(parts, rapid.IntRange(0, 2).Draw(t, "at"), rapid.SliceOfN(piece, 0, 3).Draw(t, "more")...)
		return strings.Join(parts, rapid.SampledFrom([]string{" ", " ", " ", ""}).Draw(t, "separator"))
	})
	log := framed(strings.Join(rapid.SliceOfN(line, 0, 30).Draw(t, "lines"), "\n"))
	log += rapid.SampledFrom([]string{"", exitMark + ": 0", exitMark + ": 1", "PASSED test_a", "", "", harnessFaults[0]}).Draw(t, "after")
	return Instance{
		Parser:     rapid.SampledFrom(slices.Sorted(maps.Keys(parsers))).Draw(t, "parser"),
		FailToPass: rapid.SliceOfN(name, 1, 1).Draw(t, "fail to pass"), PassToPass: rapid.SliceOfN(name, 0, 1).Draw(t, "pass to pass"),
	}, log
}

func TestALogResolvesOnlyIfItPassesEveryTestOfFailToPass(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in, log := drawRun(t)
		in.Derived = rapid.Bool().Draw(t, "release 4")
		if in.Read(log).Resolved() && (!slices.Contains(in.Passes(log), in.FailToPass[0]) || len(in.Failures(log)) > 0) {
			t.Fatalf("resolved with the passes %q and the failures %q", in.Passes(log), in.Failures(log))
		}
	})
}

func TestLogsAreReadByTheirParsers(t *testing.T) {
	for _, c := range []struct {
		parser, log, test string
		old, current      bool
	}{
		{"pytest", "PASSED t.py::a", "t.py::a", true, true},
		{"pytest", "XFAIL t.py::a - why", "t.py::a", true, true},
		{"pytest", "PASSED t.py::a\nERROR t.py::a - teardown", "t.py::a", false, false},
		{"pytest", "PASSED t.py::b\nSKIPPED [1] t.py:3: why", "t.py::a", false, false},
		{"pytest", "PASSED t.py::a\n" + endMark + "\n" + exitMark + ": 1", "t.py::a", true, false},
		{"requests", "PASSED t.py::a[/tmp/x/y]", "t.py::a[/y]", true, true},
		{"matplotlib", "PASSED t.py::a[MouseButton.RIGHT]", "t.py::a[3]", true, true},
		{"astropy", "\x1b[32mPASSED\x1b[0m t.py::a[x y]", "t.py::a[x", true, true},
		{"astropy", "PASSED t.py::a[x y]", "t.py::a[x y]", false, true},
		{"sphinx", "FAILED t.py::a[x z] - no\nt.py::a[x PASSED", "t.py::a[x", true, true},
		{"sphinx", "FAILED t.py::a[x z] - no\nPASSED t.py::a[x y]", "t.py::a[x", true, false},
		{"seaborn", "t.py::a PASSED [ 50%]", "t.py::a", true, true},
		{"sympy", "test_a ok\r\ntest_b F", "test_a", true, true},
		{"sympy", "test_a E", "test_a", false, false},
		{"django", "test_a (m.C) ... noise\nmore\nok", "test_a (m.C)", true, true},
		{"django", "test_a (m.C)\nIt works. ... ok", "It works.", true, true},
		{"django", "test_a (m.C) ... skipped 'no'", "test_a (m.C)", false, false},
	} {
		for derived, want := range map[bool]bool{true: c.old, false: c.current} {
			in := Instance{Parser: "parse_log_" + c.parser, FailToPass: []string{c.test}, Derived: derived}
			if report := in.Read(framed(c.log)); report.Resolved() != want {
				t.Errorf("%s, derived %v, of %q: %s", c.parser, derived, c.log, report)
			}
		}
	}
	in := Instance{Parser: "parse_log_django", FailToPass: []string{"a"}, PassToPass: []string{"b", "c"}}
	if got := in.Read(framed("a ... ok\nb ... skipped 'no'")); got.PassToPass.Share() != 0.5 || got.FailToPass.Share() != 1 {
		t.Error(got)
	}
}

func TestAnOldRowsScriptResetsAndRunsItsTestFiles(t *testing.T) {
	in := Instance{BaseCommit: "abcdef0", TestPatch: testPatch}
	if err := in.Derive("django/django", "4.2"); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"\nrm -f -- tests/data.json tests/new.py\n", "\ngit checkout abcdef0 tests/a/test_x.py tests/old.py tests/gone.txt\n", " --parallel 1 a.test_x new\n",
	} {
		if !strings.Contains(in.Script, want) {
			t.Errorf("%q is not in\n%s", want, in.Script)
		}
	}
}
