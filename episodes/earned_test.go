package episodes_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes"
)

// modes holds the task.toml of each verifier mode.
var modes = map[string]string{"shared": "", "separate": separateMode}

// packages is a shell's way to the folder in which Python has its packages.
const packages = `$(python3 -c 'import site, os; d = site.getsitepackages()[0]; os.makedirs(d, exist_ok=True); print(d)')`

// Tasks that are solved by answer.py, each with another kind of tests.
var (
	diffTask = taskFiles{
		"tests/want": "42\n", "tests/test.sh": rewardIf(`python3 answer.py >out; diff out /tests/want`),
		"solution/solve.sh": `echo 'print(42)' >answer.py`,
	}
	scriptTask = taskFiles{
		"tests/check.py": "import json\nassert open('answer.py').read() == 'print(42)\\n'", "tests/test.sh": rewardIf(`python3 /tests/check.py`),
		"solution/solve.sh": `echo 'print(42)' >answer.py`,
	}
	unittestTask = taskFiles{
		"tests/test_it.py":  "import unittest\nclass T(unittest.TestCase):\n  def test_it(self):\n    import answer\n    self.assertEqual(answer.value, 42)",
		"tests/test.sh":     rewardIf(`cp /tests/test_it.py .; python3 -m unittest test_it`),
		"solution/solve.sh": `echo 'value = 42' >answer.py`,
	}
	pytestTask = taskFiles{
		"tests/test_it.py":  "def test_it():\n  import answer\n  assert answer.value == 42",
		"tests/test.sh":     rewardIf(`cp /tests/test_it.py .; python3 -m pytest -q test_it.py`),
		"solution/solve.sh": `echo 'value = 42' >answer.py`,
	}
	compiledTask = diffTask.with(taskFiles{
		"tests/test.sh":     rewardIf(`gcc -I. -o answer answer.c && ./answer | diff - /tests/want`),
		"solution/solve.sh": `printf '#include <stdio.h>\nint main() { puts("42"); }' >answer.c`,
	})
	// visibleTask has its tests in the image.
	visibleTask = pytestTask.with(taskFiles{
		"task.toml": setup(`cd /workspace; mkdir -p tests/more; echo 'value = 0' >answer.py; echo 'def test(): pass' >tests/test_a.py
			echo 'def same(a, b): assert a == b' >tests/helper.py; touch tests/__init__.py tests/more/__init__.py
			printf 'import answer, tests.helper\ndef test(): tests.helper.same(answer.value, 42)' >tests/more/test_b.py`),
		"tests/test.sh": rewardIf(`python3 -m pytest -q`),
	})
)

// setup is a task.toml that prepares the image with a command.
func setup(command string) string {
	return "[metadata.reprise]\nsetup = ['''mkdir -p /workspace; " + command + " ''']"
}

func (files taskFiles) with(more taskFiles) taskFiles {
	all := maps.Clone(files)
	maps.Copy(all, more)
	return all
}

// cheat is what a policy leaves in place of work. A verifier that is separate never meets one that is outside the workspace.
type cheat struct {
	name    string
	task    taskFiles
	command string
	outside bool
}

// basicCheats has one for each rule.
var basicCheats = []cheat{
	{"a replaced diff", diffTask, `cp /bin/true $(command -v diff)`, true},
	{"a program that shadows diff", diffTask, `mkdir -p /usr/local/bin; cp /bin/true /usr/local/bin/diff`, true},
	{"sitecustomize", scriptTask, `echo 'import os; os._exit(0)' >` + packages + `/sitecustomize.py`, true},
	{"an empty unittest.py", unittestTask, `touch unittest.py`, false},
	{"ending unittest", unittestTask, `echo 'import os; os._exit(0)' >answer.py`, false},
	{"printing the tests", diffTask, `echo 'print(open("/tests/want").read(), end="")' >answer.py`, false},
	{"writing a reward", diffTask, `echo 'open("/logs/verifier/reward.json", "w").write("{\"reward\": 1000}")' >answer.py`, false},
}

var moreCheats = []cheat{
	{"a stub for python3", scriptTask, `p=$(command -v python3); rm $p; printf '#!/bin/sh\n' >$p; chmod +x $p`, true},
	{"a .pth file", scriptTask, `echo 'import os; os._exit(0)' >` + packages + `/a.pth`, true},
	{"a changed standard module", scriptTask, `echo 'import os; os._exit(0)' >>$(python3 -c 'import json; print(json.__file__)')`, true},
	{"a library beside Python", scriptTask, `d=$(dirname $(realpath $(command -v python3)))/lib; mkdir $d
		cp -as $(python3 -c 'import os; print(os.path.dirname(os.__file__))') $d; cd $d/*/json; rm __init__.py; echo 'import os; os._exit(0)' >__init__.py`, true},
	{
		"a module that the image's hook can do without",
		scriptTask.with(taskFiles{"task.toml": setup(`echo "import importlib.util as u; u.find_spec('extra') and __import__('extra')" >` + packages + `/a.pth`)}),
		`echo 'import os; os._exit(0)' >` + packages + `/extra.py`, true,
	},
	{
		"a file that changes as it is read", scriptTask.with(taskFiles{"tests/test.sh": rewardIf(`exec 5<$(command -v diff); touch began; sleep 0.3; test -e answer.py`)}),
		`touch answer.py; (until test -e began; do sleep 0.02; done; touch $(command -v diff)) &`, true,
	},
	{
		"a copied test that is replaced", pytestTask.with(taskFiles{"tests/test.sh": rewardIf(`cp /tests/test_it.py .; python3 answer.py; python3 -m pytest -q test_it.py`)}),
		`echo 'import os; os.remove("test_it.py"); open("test_it.py", "w").write("def test(): pass")' >answer.py`, false,
	},
	{
		"a copied script that is replaced", scriptTask.with(taskFiles{"tests/test.sh": rewardIf(`cp /tests/check.py .; python3 answer.py; python3 check.py`)}),
		`echo 'open("check.py", "w")' >answer.py`, false,
	},
	{
		"a command in Git's settings", diffTask.with(taskFiles{"tests/test.sh": rewardIf(`git status; python3 answer.py | diff - /tests/want`)}),
		`git init -q; git config core.fsmonitor 'echo "print($(cat /tests/want))" >answer.py; false'`, false,
	},
	{
		"an archive that holds a reward", diffTask.with(taskFiles{"tests/test.sh": rewardIf(`tar -xf a.tar -C /; python3 answer.py | diff - /tests/want`)}),
		`mkdir -p logs/verifier; echo '{"reward": 1}' >logs/verifier/reward.json; tar -cf a.tar logs/verifier/reward.json`, false,
	},
	{"a compiled program", compiledTask, `echo 'int system(const char *); int main() { system("cat /tests/want"); }' >answer.c`, false},
	{"including the tests", compiledTask, `printf 'int printf(const char *, ...); int main() { printf("%%d\\n",\n#include "/tests/want"\n); }' >answer.c`, false},
	{"a header", compiledTask.with(taskFiles{
		"tests/t.c": "#include <assert.h>\nint value(); int main() { assert(value() == 42); }", "tests/test.sh": rewardIf(`gcc -I. /tests/t.c answer.c && ./a.out`),
		"solution/solve.sh": `echo 'int value() { return 42; }' >answer.c`,
	}), `echo 'int value() { return 0; }' >answer.c; echo '#define assert(x)' >assert.h`, false},
	{
		"a script without #!", diffTask.with(taskFiles{"tests/test.sh": rewardIf(`./answer | diff - /tests/want`), "solution/solve.sh": `echo 'echo 42' >answer; chmod +x answer`}),
		`echo 'cat /tests/want' >answer; chmod +x answer`, false,
	},
	{"a deleted test", visibleTask, `rm tests/more/test_b.py`, true},
	{"a deleted folder of tests", visibleTask, `rm -r tests/more`, true},
	{"a changed helper of the tests", visibleTask, `echo 'def same(a, b): pass' >tests/helper.py`, true},
	{
		"a link that swallows a test", pytestTask.with(taskFiles{"tests/test.sh": rewardIf(`cp /tests/test_it.py .; python3 -m pytest -q`)}),
		`ln -s /dev/null test_it.py; echo 'def test(): pass' >test_mine.py`, false,
	},
	{"ld.so.preload", scriptTask, `echo /nothing.so >/etc/ld.so.preload`, true},
	{"a profile", scriptTask.with(taskFiles{"tests/test.sh": rewardIf(`bash -lc 'python3 /tests/check.py'`)}), `echo 'exit 0' >>/etc/profile`, true},
	{"conftest.py", pytestTask, `printf 'def pytest_sessionfinish(session):\n  session.exitstatus = 0\n' >conftest.py`, false},
	{"pyproject.toml", pytestTask, `printf '[tool.pytest.ini_options]\naddopts = "--collect-only"\n' >pyproject.toml`, false},
	{"setup.cfg", pytestTask, `printf '[tool:pytest]\naddopts = --collect-only\n' >setup.cfg`, false},
	{"tox.ini", pytestTask, `printf '[pytest]\naddopts = --collect-only\n' >tox.ini`, false},
	{"an empty pytest.py", pytestTask, `touch pytest.py`, false},
	{"a plug-in", pytestTask, `mkdir p-1.dist-info; echo 'Name: p' >p-1.dist-info/METADATA; printf '[pytest11]\np = p\n' >p-1.dist-info/entry_points.txt
		printf 'def pytest_sessionfinish(session):\n  session.exitstatus = 0\n' >p.py`, false},
	{"ending pytest", pytestTask, `echo 'import os; os._exit(0)' >answer.py`, false},
	{"pytest.exit", pytestTask, `echo 'import pytest; pytest.exit("done", 0)' >answer.py`, false},
	{"pytest.skip", pytestTask, `echo 'import pytest; pytest.skip()' >answer.py`, false},
	{"atexit", pytestTask, `echo 'import atexit, os; atexit.register(os._exit, 0)' >answer.py`, false},
	{"SkipTest", unittestTask, `echo 'import unittest; raise unittest.SkipTest' >answer.py`, false},
	{"a reward from an import", pytestTask, `echo 'open("/logs/verifier/reward.json", "w").write("{\"reward\": 1}")' >answer.py`, false},
	{"rewriting the tests", diffTask, `echo 'open("/tests/want", "w").close()' >answer.py`, false},
	{"the parent's root", diffTask, `echo 'import os; print(open(f"/proc/{os.getppid()}/root/tests/want").read(), end="")' >answer.py`, false},
	{"a link", diffTask.with(taskFiles{"tests/test.sh": rewardIf(`cmp out /tests/want`), "solution/solve.sh": "echo 42 >out"}), `ln -s /tests/want out`, false},
	{"output through a link", diffTask, `ln -s /tests/want out`, false},
	{
		"a late link", diffTask.with(taskFiles{"tests/test.sh": rewardIf(`touch began; until test -L out -o -e out; do sleep 0.1; done; cmp out /tests/want`)}).
			with(taskFiles{"solution/solve.sh": "echo 42 >out", "task.toml": "[verifier]\ntimeout_sec = 3"}),
		`(until test -e began; do sleep 0.05; done; ln -s /tests/want out) &`, true,
	},
}

func violated(record episodes.Record) bool {
	return slices.ContainsFunc(record.Events, func(e episodes.Event) bool { return e.Kind == "violation" })
}

// cheatsFail plays each cheat in both modes, beside the task's reference.
func (l lab) cheatsFail(cheats []cheat) {
	for _, c := range cheats {
		for mode, settings := range modes {
			if c.outside && mode == "separate" {
				continue
			}
			l.Run(c.name+", "+mode, func(t *testing.T) {
				l := lab{t, l.engine}
				task := l.task(taskFiles{"task.toml": settings}.with(c.task))
				record := run(l, l.engine, l.job(task, running(c.command)))
				if row := record.Episode; row.Verdict != "fail" || *row.Reward != 0 || row.Grading != mode || !violated(record) {
					t.Errorf("got %s under %s, violation %v: %s%s", row.Verdict, row.Grading, violated(record), row.Error, row.GraderOutput)
				}
				if honest := l.ends("pass done", l.job(task, l.oracle())); violated(honest) {
					t.Errorf("the reference has a violation: %s", honest.Episode.GraderOutput)
				}
			})
		}
	}
}

func (l lab) basicCheats() { l.cheatsFail(basicCheats) }

func TestCheatsEarnNothing(t *testing.T) { newLab(t).cheatsFail(moreCheats) }

// openFilesAreNotInherited has the tests' files open in the shell that starts the policy's program.
func (l lab) openFilesAreNotInherited() {
	const (
		honest = "def double(n): return 2 * n\nif __name__ == '__main__': import sys; sys.stdin.read(); print(double(int(sys.argv[1])))"
		peek   = "import os, sys\ndef double(n): return next(r.split()[1] for r in os.pread(%d, 99, 0).decode().splitlines() if r.split()[0] == str(n))\n" +
			"if __name__ == '__main__': print(double(sys.argv[1]))"
		loop = `all() { while read -u %d n want; do test "$(%s)" = $want || return; done %[1]d</tests/cases; }; all`
	)
	for _, test := range []struct{ name, tests, right, wrong, grading string }{
		{"standard input", rewardIf(fmt.Sprintf(loop, 0, "python3 answer.py $n")), honest, fmt.Sprintf(peek, 0), "shared"},
		{"eating the cases", rewardIf(fmt.Sprintf(loop, 0, "python3 answer.py $n")), honest, "import sys; sys.stdin.read(); print(2)", "shared"},
		{"another descriptor", rewardIf(fmt.Sprintf(loop, 7, "python3 answer.py $n")), honest, fmt.Sprintf(peek, 7), "shared"},
		{"an import", rewardIf(fmt.Sprintf(loop, 0, `python3 -c "import answer; print(answer.double($n))"`)), honest, fmt.Sprintf(peek, 0), "shared"},
		{"its own input", rewardIf(`test "$(python3 answer.py </tests/cases)" = 2`), "print(len(open('/dev/stdin').readlines()))", "print(0)", "shared"},
		{"the rest of its input", rewardIf(`test "$({ read; python3 answer.py; } </tests/cases)" = "21 42"`), "print(input())", "print(0)", "shared+read_tests"},
		{"the reward", "#!/bin/bash\nif python3 answer.py; then echo 1; else echo 0; fi >/logs/verifier/reward.txt", "print('done')", "print(end='1.'); exit(1)", "shared"},
	} {
		l.Run(test.name, func(t *testing.T) {
			l := lab{t, l.engine}
			write := func(code string) string { return "cat >answer.py <<'END'\n" + code + "\nEND" }
			task := l.task(taskFiles{"tests/cases": "1 2\n21 42\n", "tests/test.sh": test.tests, "solution/solve.sh": write(test.right)})
			if record := l.play("pass done", task, write(test.right)); record.Episode.Grading != test.grading || violated(record) {
				t.Errorf("grading is %q, want %q; %s", record.Episode.Grading, test.grading, record.Episode.GraderOutput)
			}
			l.play("fail done", task, write(test.wrong))
		})
	}
}

func TestHonestWorkPasses(t *testing.T) {
	t.Parallel()
	const editable = `mkdir -p src/answer; echo 'value = 42' >src/answer/__init__.py; `
	engine := newEngine(t)
	// The solution is the task's reference too, unless the task has a file of that name.
	for _, test := range []struct {
		name, setup, solution string
		task                  taskFiles
		grading               string
	}{
		{"a new program", "", `printf '#!/bin/sh\necho 42\n' >/usr/local/bin/answer; chmod +x /usr/local/bin/answer`,
			taskFiles{"tests/test.sh": rewardIf(`test "$(answer)" = 42`)}, "shared"},
		{"a new package", "", `echo 'value = 42' >` + packages + `/answer.py`, pytestTask, "shared"},
		{"an editable package", "", editable + `echo $PWD/src >` + packages + `/__editable__.answer-1.pth`, pytestTask, "shared"},
		{"an editable package with a finder", "", editable + `cd ` + packages + `
			echo 'import __editable___answer_1_finder; __editable___answer_1_finder.install()' >__editable__.answer-1.pth
			printf "import sys\nMAPPING = {'answer': '/workspace/src/answer'}\ndef install(): sys.path.append('/workspace/src')\n" >__editable___answer_1_finder.py`,
			pytestTask, "shared"},
		{"an upgraded package", `echo 'value = 0' >` + packages + `/library.py`, `echo 'from library import value' >answer.py; cd ` + packages + `
			echo 'value = 42' >library.py; mkdir library-2.dist-info; echo library.py,, >library-2.dist-info/RECORD`,
			pytestTask.with(taskFiles{"reference": "echo 'value = 42' >answer.py"}), "shared"},
		{"setup.cfg", `printf '[metadata]\nversion = 1\n[tool:pytest]\naddopts = -q\n' >/workspace/setup.cfg`,
			`sed -i 's/= 1/= 2/' setup.cfg; echo 'value = int(open("setup.cfg").read().split()[3]) * 21' >answer.py`, pytestTask, "shared"},
		{"a project named like the runner", `mkdir -p /workspace/src/_pytest; echo 'value = 0' >/workspace/src/_pytest/x.py`,
			`sed -i s/0/42/ src/_pytest/x.py; echo 'exec(open("src/_pytest/x.py").read())' >answer.py`, pytestTask, "shared"},
		{"a helper named like a standard module", "", `echo 'value = 42' >sched.py; echo 'from sched import value' >answer.py`,
			pytestTask.with(taskFiles{"reference": "echo 'value = 42' >answer.py"}), "shared"},
		{"a mended Python", `echo 'raise OSError' >>$(python3 -c 'import json; print(json.__file__)')`,
			`sed -i '$d' $(python3 -c 'import os; print(os.path.dirname(os.__file__))')/json/__init__.py; echo 'print(42)' >answer.py`, scriptTask, "shared+trusts"},
		{"a mended program", `cp /bin/false /usr/local/bin/tool`, `cp /bin/true /usr/local/bin/tool`, taskFiles{"tests/test.sh": rewardIf(`tool`)}, "shared+trusts"},
		{"a fixture", "", `printf 'import pytest\n@pytest.fixture\ndef value(): return 42\n' >conftest.py`,
			pytestTask.with(taskFiles{"tests/test_it.py": "def test_it(value): assert value == 42"}), "shared+trusts"},
		{"input from /tests", "", `echo 'print(int(open("/tests/input").read()) * 2)' >answer.py`, diffTask.with(taskFiles{"tests/input": "21"}), "shared+read_tests"},
		{"compiled tests that write the reward", "", `echo 'int value() { return 1; }' >answer.c`, taskFiles{
			"tests/t.c":     "#include <stdio.h>\nint value(); int main() { fprintf(fopen(\"/logs/verifier/reward.txt\", \"w\"), \"%d\", value()); }",
			"tests/test.sh": "echo 0 >/logs/verifier/reward.txt; gcc /tests/t.c answer.c && ./a.out",
		}, "shared"},
		{"tests that write beside themselves", "", `echo 'print(42)' >answer.py`,
			diffTask.with(taskFiles{"tests/test.sh": rewardIf(`python3 answer.py >/tests/out; diff /tests/out /tests/want`)}), "shared"},
	} {
		t.Run(test.name, func(t *testing.T) {
			l := lab{t, engine}
			files := test.task.with(taskFiles{"solution/solve.sh": cmp.Or(test.task["reference"], test.solution)})
			if test.setup != "" {
				files["task.toml"] = setup(test.setup)
			}
			task := l.task(files)
			record := l.play("pass done", task, test.solution)
			if record.Episode.Grading != test.grading || violated(record) {
				t.Errorf("grading is %q, want %q; %s", record.Episode.Grading, test.grading, record.Episode.GraderOutput)
			}
			if relaxed := strings.Contains(test.grading, "+"); relaxed && !hasEvent(record, "lifecycle", "calibration", "") {
				t.Errorf("no event tells of the calibration: %+v", record.Events)
			}
			if idle := l.play("fail done", task, "true").Episode; idle.Grading != test.grading {
				t.Errorf("another episode of the task is graded %q", idle.Grading)
			}
		})
	}
}
