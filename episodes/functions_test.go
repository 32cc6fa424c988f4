package episodes_test

import (
	"strings"
	"testing"

	"github.com/reprise/reprise/datasets"
)

// honestFunction is a task, a right and a wrong end of its prompt, and the grading that it must get.
type honestFunction struct{ name, prompt, right, wrong, tests, grading string }

const (
	apart    = "isolated"
	together = "one_process"
)

var honestFunctions = []honestFunction{
	{
		"dataclass", "from dataclasses import dataclass\n@dataclass(frozen=True)\nclass P:\n  x: int\ndef f(x):\n", "  return P(x)", "  return P(0)",
		"assert f(1) == P(1) and isinstance(f(1), P) and type(f(1)) is P and f(1) in {P(1)}", apart,
	},
	{"enum", "import enum\nclass C(enum.Enum):\n  R = 1\n  G = 2\ndef f(n):\n", "  return C(n)", "  return C.R", "assert f(2) is C.G and f(1) == C.R", apart},
	{
		"exception", "class Empty(Exception): pass\ndef f():\n", "  raise Empty('no')", "  raise ValueError('no')",
		"try: f()\nexcept Empty as e: assert e.args == ('no',)\nelse: assert False", apart,
	},
	{
		"linked list", "class N:\n  def __init__(s, v, n=None): s.v, s.next = v, n\ndef f(h):\n",
		"  p = None\n  while h: h.next, p, h = p, h, h.next\n  return p", "  return N(2, N(1))",
		"b = N(2); a = N(1, b)\nassert f(a) is b and b.next is a and a.next is None", apart,
	},
	{"identity of a part", "def f(rows):\n", "  return rows[1]", "  return list(rows[1])", "r = [[1], [2]]\nassert f(r) is r[1]", apart},
	{"a copy", "def f(d):\n", "  return {k: list(v) for k, v in d.items()}", "  return dict(d)", "d = {1: [2]}\nc = f(d)\nassert c == d and c[1] is not d[1]", apart},
	{"a cached result", "import functools\n@functools.cache\ndef g(n): return [n]\ndef f(n):\n", "  return g(n)", "  return [n]", "assert f(1) is f(1)", apart},
	{"keyword", "def f(*, xs):\n", "  return sorted(xs)[0]", "  xs.sort()\n  return xs[0]", "a = [2, 1]\nassert f(xs=a) == 1 and a == [2, 1]", apart},
	{
		"order of a set", "def f(xs):\n", "  s = set(xs)\n  s -= set(range(40))\n  return s", "  return set()",
		"s = set(range(0, 99, 7)); s -= set(range(40))\nassert list(f(range(0, 99, 7))) == list(s)", apart,
	},
	{"Path", "from pathlib import Path\ndef f(p):\n", "  return p.with_suffix('.md')", "  return str(p)", "assert f(Path('a/b.txt')) == Path('a/b.md')", apart},
	{"UUID", "import uuid\ndef f(n):\n", "  return uuid.UUID(int=n)", "  return n", "assert isinstance(f(5), uuid.UUID) and f(5) == uuid.UUID(int=5)", apart},
	{
		"datetime", "from datetime import *\ndef f(d):\n", "  return d + timedelta(1)", "  return d",
		"assert f(datetime(2020, 2, 28, tzinfo=timezone.utc)) == datetime(2020, 2, 29, tzinfo=timezone.utc)", apart,
	},
	{"keys", "def f(d):\n", "  return d.keys()", "  return list(d)", "assert f({1: 2}) == {1: 0}.keys() and f({1: 2}) & {1} == {1}", apart},
	{"StringIO", "def f(out):\n", "  print('hi', file=out)", "  pass", "import io\ns = io.StringIO()\nf(s)\nassert s.getvalue() == 'hi\\n'", apart},
	{"asyncio", "import asyncio\nasync def f(n):\n", "  await asyncio.sleep(0.001)\n  return n", "  return 0", "assert asyncio.run(f(3)) == 3", apart},
	{
		"with", "import contextlib\n@contextlib.contextmanager\ndef f(log):\n", "  log.append(1)\n  yield 5\n  log.append(2)", "  yield 5",
		"log = []\nwith f(log) as n:\n  assert n == 5 and log == [1]\nassert log == [1, 2]", apart,
	},
	{
		"NumPy", "import numpy as np\ndef f(a):\n", "  a *= 2\n  return a.T", "  return a",
		"a = np.ones((2, 3))\nb = f(a)\nassert b.shape == (3, 2) and isinstance(b, np.ndarray) and np.allclose(b, 2) and a.sum() == 12", apart,
	},
	{
		"a decorator", "def f(g):\n", "  import functools\n  return functools.wraps(g)(lambda *a: g(*a) + 1)", "  return g",
		"@f\ndef one(): return 1\nassert one() == 2 and one.__name__ == 'one'", apart,
	},
	{"select", "def f(xs):\n", "  return select(xs)\ndef select(xs): return xs[0]", "  return 1\ndef select(xs): return 0", "assert f([1]) == 1 and select([2]) == 2", apart},
	{
		"stdout", "def f():\n", "  print('hi')", "  print('ho')",
		"import io, contextlib\ns = io.StringIO()\nwith contextlib.redirect_stdout(s): f()\nassert s.getvalue() == 'hi\\n'", together,
	},
	{"sys.stdout", "def f():\n", "  print('hi')", "  pass", "import io, sys\nsys.stdout = s = io.StringIO()\nf()\nassert s.getvalue() == 'hi\\n'", together},
	{
		"time.time", "import time\ndef f():\n", "  return time.time() + 1", "  return time.time()",
		"from unittest.mock import patch\nwith patch('time.time', return_value=1): assert f() == 2", together,
	},
	{"input", "def f():\n", "  return int(input())", "  return input()", "import builtins\nbuiltins.input = lambda *a: '4'\nassert f() == 4", together},
	{"seed", "import random\ndef f():\n", "  return random.randint(0, 10**9)", "  return 4", "random.seed(1); a = f(); random.seed(1)\nassert a == random.randint(0, 10**9)", together},
	{"a file", "def f(p):\n", "  return open(p).read()", "  return ''", "open('x', 'w').write('hi')\nassert f('x') == 'hi'", together},
	// Only its reference shows that this one needs one process.
	{"a helper of the tests'", "def f():\n", "  return double(2)", "  return double(1)", "def double(n): return 2 * n\nassert f() == 4", together},
}

func TestHonestFunctionsGetTheVerdictOfOneProcess(t *testing.T) {
	engine := newEngine(t)
	for _, test := range honestFunctions {
		t.Run(test.name, func(t *testing.T) {
			l := lab{t, engine}
			task := &datasets.Task{
				ID: test.name, Prompt: test.prompt, Reference: test.right,
				Function: &datasets.Function{EntryPoint: "f", Prefix: test.prompt, Tests: test.tests},
			}
			for _, attempt := range [][2]string{{"fail done", test.wrong}, {"pass done", test.right}} {
				j := job(task, replying(attempt[1]))
				if row := l.ends(attempt[0], j).Episode; row.Grading != test.grading {
					t.Errorf("grading is %q, want %q", row.Grading, test.grading)
				}
				if j.Settings.Grading = "official"; !strings.Contains(test.tests, "open(") {
					l.ends(attempt[0], j)
				}
			}
		})
	}
}
