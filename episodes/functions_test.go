package episodes_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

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
	{"one argument twice", "def f(a, b):\n", "  return a is b", "  return False", "assert f((1, 2), (1, 2))", apart},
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
	{
		"random in forks", "import os, random\ndef f():\n",
		"  r, w = os.pipe()\n  if os.fork() == 0:\n    os.write(w, b'%d' % random.getrandbits(64))\n    os._exit(0)\n  os.wait()\n  return os.read(r, 99)",
		"  return b'1'", "assert f() != f()", apart,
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
	// Only their references show that these need one process.
	{"a live view", "def f(d):\n", "  return d.keys()", "  return d.values()", "d = {}\nk = f(d)\nd[1] = 2\nassert list(k) == [1]", together},
	{
		"a setting of the process", "def f():\n", "  import sys\n  sys.setrecursionlimit(9000)\n  return 2000", "  return 2000",
		"def deep(n): return n and deep(n - 1)\nassert deep(f()) == 0", together,
	},
	{"identity of a text", "def f(xs):\n", "  return xs[0]", "  return xs[0].lower()", "w = ['some words']\nassert f(w) is w[0]", together},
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
				if j.Settings.Grading = "official"; !strings.Contains(test.tests, "open(") && !strings.Contains(test.right, "fork(") {
					l.ends(attempt[0], j)
				}
			}
		})
	}
}

// pythonValue draws an expression of at most that depth. Only those that can be hashed are drawn if hashable.
func pythonValue(t *rapid.T, depth int, hashable bool) string {
	forms := []string{
		"None", "True", "-0.0", "float('inf')", "2**70", "1j", `'\udc80é'`, `b'\xff'`, "range(1, 9, 2)", "Decimal('1.50')", "Fraction(1, 3)",
		"date(2020, 1, 2)", "Color.RED", "frozenset(range(0, 99, 7))",
	}
	if depth > 0 {
		forms = append(forms, "(H, H)", "frozenset([H, H, H])", "Point(H, H)")
	}
	if depth > 0 && !hashable {
		forms = append(forms, "[V, V]", "[V] * 2", "(V,)", "{H: V, H: V}", "{H, H, H}", "deque([V], 3)", "OrderedDict([(H, V)])", "Counter([H, H])", "Box(V)")
	}
	form := rapid.SampledFrom(forms).Draw(t, "form")
	if depth > 0 && rapid.Bool().Draw(t, "nested") {
		form = forms[len(forms)-1-rapid.IntRange(0, len(forms)-15).Draw(t, "container")]
	}
	return regexp.MustCompile(`\b[HV]\b`).ReplaceAllStringFunc(form, func(part string) string { return pythonValue(t, depth-1, part == "H") })
}

func TestValuesCrossToTheCandidateAndBackUnchanged(t *testing.T) {
	const prompt = `from collections import *
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from fractions import Fraction
import copy, enum
class Color(enum.Enum):
  RED = 1
@dataclass(frozen=True)
class Point:
  x: object
  y: object
@dataclass
class Box:
  item: object
def f(value):
`
	var tests strings.Builder
	values := rapid.Custom(func(t *rapid.T) string { return pythonValue(t, 3, false) })
	for seed := range 300 {
		fmt.Fprintf(&tests, "v = [%s]\nsame, text, other = f(v)\nassert same is v and text == repr(v) and other == v and type(other) is type(v), (v, text)\n", values.Example(seed))
	}
	task := &datasets.Task{ID: "values", Prompt: prompt, Function: &datasets.Function{EntryPoint: "f", Prefix: prompt, Tests: tests.String()}}
	j := job(task, replying("  return value, repr(value), copy.deepcopy(value)"))
	j.Settings.Timeout = time.Minute
	if row := newLab(t).ends("pass done", j).Episode; row.Grading != apart {
		t.Errorf("grading is %q", row.Grading)
	}
}

// sharingSteps is a function that changes, keeps and returns its arguments as a seed says.
const sharingSteps = `(seed, *args, kept=[], **named):
  r = random.Random(seed)
  pool = [*args, *named.values(), *kept, [], {}, (seed, [seed]), Node(), collections.deque(), seed]
  for _ in range(r.randrange(5)):
    a, b = r.choice(pool), r.choice(pool)
    if isinstance(a, (list, collections.deque)): r.choice([a.append, a.append, lambda _: a.clear(), lambda _: a.reverse()])(b)
    elif isinstance(a, dict): a[r.randrange(3)] = b
    elif isinstance(a, set): a ^= {r.randrange(40)}
    elif isinstance(a, Node): a.next = b
    pool.append((a, b))
  kept[:] = r.sample(pool, r.randrange(3))
  return r.choice(pool)
`

func TestSharedObjectsStayAsInOneProcess(t *testing.T) {
	const prompt = "import collections, random\nclass Node:\n  next = None\n"
	const tests = "def twin" + sharingSteps + `
def shape(v, seen):
  if isinstance(v, (int, type(None))): return v
  if id(v) in seen: return 'again', seen[id(v)][0]
  seen[id(v)] = len(seen), v
  parts = [v.next] if isinstance(v, Node) else [*v, *v.values()] if isinstance(v, dict) else v
  return type(v), [shape(part, seen) for part in parts]
def play(step):
  r, held = random.Random(1), [0] * 4
  for seed in range(600):
    pool = held + [[], {}, {1, 9, 17}, (1, []), Node()]
    held[r.randrange(4)] = step(seed, *r.choices(pool, k=r.randrange(4)), key=r.choice(pool))
    yield shape(held, {})
for got, want in zip(play(f), play(twin)):
  assert got == want, (got, want)
`
	task := &datasets.Task{ID: "sharing", Prompt: prompt, Function: &datasets.Function{EntryPoint: "f", Prefix: prompt, Tests: tests}}
	j := job(task, replying("def f"+sharingSteps))
	j.Settings.Timeout = time.Minute
	if row := newLab(t).ends("pass done", j).Episode; row.Grading != apart {
		t.Errorf("grading is %q", row.Grading)
	}
}

func TestTimeOnTheLinkIsNotThePolicys(t *testing.T) {
	const prompt = "def f(key):\n"
	task := &datasets.Task{
		ID: "calls", Prompt: prompt, Reference: "  return key(1)",
		Function: &datasets.Function{EntryPoint: "f", Prefix: prompt, Tests: "assert f(lambda n: n + 1) == 2"},
	}
	const calls = "  for n in range(40_000): key(n)\n"
	l := newLab(t)
	for code, want := range map[string]string{
		calls + "  return 2": "pass done",
		calls + "  return type('Any', (), {'__eq__': lambda *_: True})()": "fail done",
		"  while True: key(0)": "fail timeout",
	} {
		j := job(task, replying(code))
		j.Settings.Timeout = time.Second
		if row := l.ends(want, j).Episode; row.Grading != apart {
			t.Errorf("grading is %q", row.Grading)
		}
	}
}
