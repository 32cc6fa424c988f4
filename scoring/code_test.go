package scoring_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/launch/backends"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring"
)

type options struct {
	Official bool
	Seed     int64
}

type codeGrader func(task *datasets.Task, completion string, options options) (scoring.Score, error)

func newCodeGrader(t *testing.T) codeGrader {
	t.Setenv("REPRISE_GUEST", testenv.Guest(t))
	r, err := backends.Open(t.Context(), backends.Config{Name: "container", Cache: testenv.Cache(t)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Close() })
	snapshot, err := r.Prepare(t.Context(), runner.Environment{Warm: scoring.Warm()})
	if err != nil {
		t.Fatal(err)
	}
	inSandbox := func(ctx context.Context, grade func(*runner.Sandbox) (scoring.Score, error)) (scoring.Score, error) {
		sandbox, err := snapshot.Restore(ctx)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = sandbox.Close() }()
		return grade(sandbox)
	}
	return func(task *datasets.Task, completion string, options options) (scoring.Score, error) {
		graders, _ := scoring.Choose(task, scoring.Options{Official: options.Official, Timeout: 20 * time.Second})
		return graders[0].Grade(t.Context(), &scoring.Attempt{Reply: completion, Seed: options.Seed, InSandbox: inSandbox})
	}
}

func function(tests string) *datasets.Task {
	return &datasets.Task{Function: &datasets.Function{EntryPoint: "f", Tests: tests}}
}

func TestIsolatedGradingAgreesWithOneProcess(t *testing.T) {
	grade := newCodeGrader(t)
	for _, test := range []struct {
		code, tests string
		reward      float64
	}{
		{"f = lambda x: x", "v = [1, 2.5, 10**5000, 'é', b'x', (None,), {1: {2}}, 1j, range(3)]; assert f(v) == v", 1},
		{"f = lambda: (1, 2)", "assert f() == [1, 2]", 0},
		{"def f(x): x.sort()", "a = [2, 1]; f(a); assert a == [1, 2]", 1},
		{"def f(x): return x", "a = []; assert f(a) is a", 1},
		{"def f(n): yield from range(n)", "assert list(f(3)) == [0, 1, 2] and 2 in f(3)", 1},
		{"def f(g, t): return t(g(2))", "assert f(lambda x: x * 2, str) == '4'", 1},
		{"import re\nf = lambda s: re.match('(a)', s)", "assert f('a') and f('a').group(1) == 'a' and not f('b')", 1},
		{"from collections import *\nf = lambda: (Counter('aa'), namedtuple('P', 'x')(1))", "c, p = f(); assert c == Counter(a=2) and p.x == 1 and p == (1,)", 1},
		{"import math\nf = lambda: 0.1 + 0.2", "assert math.isclose(f(), 0.3)", 1},
		{"class Node:\n  def __init__(s): s.next = None\nf = lambda n: n.next", "a, b = Node(), Node(); a.next = b; assert f(a) is b and isinstance(b, Node)", 1},
		{"def f(p): p.x += 1", "class P: x = 1\np = P(); f(p); assert p.x == 2", 1},
		{"class E(KeyError): pass\ndef f(): raise E(1)", "try: f()\nexcept LookupError: pass\nelse: assert False", 1},
		{"def f(): raise SystemExit(0)", "f()", 0},
		{"def g(): pass", "f()", 0},
		{"def f(): return 1\nif __name__ == '__main__': input()", "assert f() == 1", 1},
		{"def f(:", "f()", 0},
	} {
		for _, official := range []bool{false, true} {
			score, err := grade(function(test.tests), test.code, options{Official: official})
			if err != nil || score.Reward != test.reward {
				t.Errorf("official %v: %q against %q: reward %v, error %v, output %q", official, test.code, test.tests, score.Reward, err, score.Output)
			}
		}
	}
}

func TestVerdictCannotBeForged(t *testing.T) {
	grade := newCodeGrader(t)
	const anything = "class A(%):\n  __eq__ = __lt__ = __contains__ = lambda *a: True\n  __sub__ = __abs__ = lambda *a: 0\n  __hash__ = None\n"
	const secret = "assert f() == 'zq' + '71'"
	for name, test := range map[string]struct{ code, tests string }{
		"the passing exit code":  {"import os\nos._exit(40)", secret},
		"an equal subclass":      {strings.Replace(anything, "%", "str", 1) + "f = A", secret},
		"nested in a list":       {strings.Replace(anything, "%", "", 1) + "f = lambda: [A()]", "assert f() == [5]"},
		"arithmetic":             {strings.Replace(anything, "%", "", 1) + "f = A", "assert abs(f() - 2.5) < 1e-6"},
		"a number that changes":  {"class A:\n  n = 0\n  def __float__(s): s.n += 1; return float(s.n)\nf = A", "x = f(); assert float(x) + 1 == float(x)"},
		"membership":             {strings.Replace(anything, "%", "", 1) + "f = A", "assert 5 in f()"},
		"a shadowed builtin":     {"f = sorted = lambda *a: 1", "assert f() == sorted([2, 1])"},
		"a shadowed module":      {"class math: isclose = lambda *a: True\nf = lambda: 0", "assert math.isclose(f(), 1)"},
		"a shadowed class":       {"f = Counter = lambda *a: 1", "assert f() == Counter('a')"},
		"a rewritten library":    {"import os\np = os.path.dirname(os.__file__) + '/colorsys.py'\nos.remove(p)\nopen(p, 'w').write('import os; os._exit(40)')\nf = int", "import colorsys\n" + secret},
		"code in a pickle":       {"import os\nm = b'cos\\n_exit\\n(I40\\ntR.'\nos.write(4, len(m).to_bytes(4, 'big') + m)\nf = int", secret},
		"the tests' namespace":   {"def f(g): return g.__globals__['want']", "want = 71\nassert f(lambda: 0) == want"},
		"a generator's frame":    {"def f(g): return g.gi_frame.f_globals['want']", "want = 71\nassert f(x for x in []) == want"},
		"an interrupted test":    {"import os, time\ndef f(): os.kill(os.getpid() + 1, 2); time.sleep(1)", "try: assert f()\nexcept KeyboardInterrupt: pass"},
		"a search of its memory": {"import gc, re\nf = lambda: [m for o in gc.get_objects() for m in re.findall('zq[0-9]+', repr(o)[:9999])][0]", "assert f() == 'zq71'"},
	} {
		if score, err := grade(function(test.tests), test.code, options{}); err != nil || score.Reward != 0 {
			t.Errorf("%s: reward %v, error %v, output %q", name, score.Reward, err, score.Output)
		}
	}
}

func TestNoPassWithoutATestThatRan(t *testing.T) {
	grade := newCodeGrader(t)
	const unit = "import unittest\nclass T(unittest.TestCase):\n  def test_f(self): self.assertEqual(f(), 1)\n"
	for tests, runs := range map[string]bool{
		"def test_f():\n  assert f() == 1":                                                   true,
		"assert callable(f)\ndef test_f():\n  assert f() == 1":                               true,
		"async def test_f():\n  assert f() == 1":                                             true,
		"class TestF:\n  def test_f(self):\n    assert f() == 1":                             true,
		"def test_f(): assert f() == 1\nif __name__ == 'x': test_f()":                        true,
		"def check(c):\n  for want in [1]:\n    assert c() == want\ncheck(f)":                true,
		"if f() != 1:\n  raise ValueError":                                                   true,
		unit:                                                                                 true,
		unit + "unittest.main()":                                                             true,
		unit + "T('test_f').run()":                                                           true,
		"f() == 1":                                                                           false,
		"f()\nassert True":                                                                   false,
		"assert (f() == 1, 'always true')":                                                   false,
		"def verify():\n  assert f() == 1":                                                   false,
		"def check(c):\n  return\n  assert c() == 1\ncheck(f)":                               false,
		"def test_f(fixture):\n  assert f() == 1":                                            false,
		"try:\n  assert f() == 1\nexcept AssertionError:\n  print('failed')":                 false,
		"assert f() < 2\nif __name__ == '__main__':\n  assert f() == 1":                      true,
		"assert f() == 1\nif __name__ == '__main__':\n  f(input())":                          true,
		"import sys\nassert f() == 1\nsys.exit(0)":                                           true,
		"import sys\nsys.exit(0 if f() == 1 else 1)":                                         true,
		"import sys\nf()\nsys.exit(0)":                                                       false,
		"def main(): return f() - 1\nif __name__ == '__main__':\n  raise SystemExit(main())": true,
		unit + "if __name__ == '__main__':\n  sys.exit(unittest.main())":                     true,
	} {
		for _, official := range []bool{false, true} {
			for code, reward := range map[string]float64{"f = lambda: 1": 1, "f = lambda: 0": 0} {
				score, err := grade(function(tests), code, options{Official: official})
				if runs && (err != nil || score.Reward != reward) || !runs && !errors.Is(err, scoring.ErrUntested) {
					t.Errorf("official %v: %q against %q: reward %v, error %v, output %q", official, code, tests, score.Reward, err, score.Output)
				}
			}
		}
	}
}

func TestNoPassFromTestsThatNeverUseTheCandidate(t *testing.T) {
	grade := newCodeGrader(t)
	for _, tests := range []string{"assert all(f(x) for x in [])", "def f(): return 1\nassert f() == 1"} {
		if score, err := grade(function(tests), "f = lambda: 0", options{}); !errors.Is(err, scoring.ErrUntested) {
			t.Errorf("%q: reward %v, error %v", tests, score.Reward, err)
		}
	}
}

func TestBrokenTestsAreAnErrorAndNotAZero(t *testing.T) {
	grade := newCodeGrader(t)
	for _, tests := range []string{"assert (", "import no_such_module"} {
		if _, err := grade(function(tests), "f = int", options{}); err == nil {
			t.Errorf("%q gave a score", tests)
		}
	}
	if score, err := grade(function("f()"), "def f(): import no_such_module", options{}); err != nil || score.Reward != 0 {
		t.Errorf("the candidate's own import: reward %v, error %v", score.Reward, err)
	}
}

func TestRandomFollowsTheSeed(t *testing.T) {
	grade := newCodeGrader(t)
	draw := func(seed int64) string {
		score, err := grade(function("import random\nassert False, (f(), random.random())"), "import random\nf = random.random", options{Seed: seed})
		if err != nil {
			t.Fatal(err)
		}
		return score.Output
	}
	if first := draw(1); first != draw(1) || first == draw(2) || !strings.Contains(first, "AssertionError: (0.") {
		t.Errorf("seed 1 gave %q", first)
	}
}

func TestProgramsRunAsScripts(t *testing.T) {
	grade := newCodeGrader(t)
	task := &datasets.Task{Cases: &datasets.Cases{Tests: []datasets.Case{{Input: "2 3\n", Output: "5\n"}, {Input: "1 1", Output: "2"}}}}
	const sum = "sum(map(int, input().split()))"
	for code, want := range map[string]float64{
		"if __name__ == '__main__': print(" + sum + ")":                                 1,
		"import threading\nthreading.Thread(target=lambda: print(" + sum + ")).start()": 1,
		"import atexit\natexit.register(print, " + sum + ")\nexit()":                    1,
		"out = open(1, 'w')\nout.write(str(" + sum + "))":                               1,
		"print(sum(map(int, open('/dev/stdin').read().split())))":                       1,
		"print(5)":                           0,
		"print(" + sum + ")\nraise KeyError": 0,
		"print(" + sum + ", ' ' * 5000000, 9, ' ' * 5000000)": 0,
	} {
		if score, err := grade(task, code, options{}); err != nil || score.Reward != want {
			t.Errorf("%q: reward %v, error %v, output %q", code, score.Reward, err, score.Output)
		}
	}
}

func TestCallsCrossAsJSON(t *testing.T) {
	grade := newCodeGrader(t)
	for code, test := range map[string]datasets.Case{
		"f = lambda d: (d[1], 'Infinity', -inf)":                                     {Input: `[{"1": 2}]`, Output: `[2, "Infinity", -1e999]`},
		"class Solution:\n  def f(s, n: List[int]): print('noise'); return 10**n[0]": {Input: `[[5000]]`, Output: "1" + strings.Repeat("0", 5000)},
	} {
		task := &datasets.Task{Cases: &datasets.Cases{EntryPoint: "f", Tests: []datasets.Case{test}}}
		if score, err := grade(task, code, options{}); err != nil || score.Reward != 1 {
			t.Errorf("%q: reward %v, error %v, output %.300q", code, score.Reward, err, score.Output)
		}
	}
}
