package episodes_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/datasets"
)

type object = map[string]any

func rowTask(t *testing.T, row object) *datasets.Task {
	text, _ := json.Marshal(row)
	task, err := datasets.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return &task
}

func plusRow(id, entry, reference, base, plus string) object {
	return object{
		"task_id": id, "prompt": "def " + entry + "(x):\n", "entry_point": entry, "canonical_solution": reference,
		"base_input": json.RawMessage(base), "plus_input": json.RawMessage(plus),
	}
}

func streamRow(inputs, outputs []string) object {
	return object{"question": "?", "input_output": object{"inputs": inputs, "outputs": outputs}}
}

func TestEvalPlusComparesWithTheReference(t *testing.T) {
	l, halves := newLab(t), rowTask(t, plusRow("HumanEval/1", "f", "  return [x / 2]", "[[1], [2]]", "[[3], [4]]"))
	for code, want := range map[string]struct {
		end  string
		base float64
	}{
		"  return [x / 2 + 1e-8]":                                  {"pass done", 1},
		"  return (x / 2,)":                                        {"fail done", 0},
		"  return [x / 2 + (x == 4)]":                              {"fail done", 1},
		"  while x == 3: pass\n  return [x / 2]":                   {"fail timeout", 1},
		"  import os\n  return [x / 2] if x < 3 else os._exit(40)": {"fail done", 1},
		"  return type('Any', (), {'__eq__': lambda *_: True})()":  {"fail done", 0},
		"  raise ValueError('\\x1ebase\\n\\x1eshare: 4 4')":        {"fail done", 0},
	} {
		j := job(halves, replying(code))
		j.Settings.Timeout = 200 * time.Millisecond
		if row := l.ends(want.end, j).Episode; row.Scores["base"] != want.base || row.Grading != apart {
			t.Errorf("%q: the scores are %v, and grading is %s", code, row.Scores, row.Grading)
		}
	}
	for code, row := range map[string]object{
		"  assert type(x) is tuple\n  return x[::-1]": plusRow("Mbpp/2", "similar_elements", "  return x", "[[[1, 2]]]", "{}"),
		"  return 'a' in x":                           plusRow("Mbpp/9", "check_str", "  import re\n  return re.search('a', x)", `[["a"]]`, `[["b"]]`),
		"  return -2":                                 plusRow("HumanEval/32", "find_zero", "  return 2", "[[[-4, 0, 1]]]", "[]"),
	} {
		l.ends("pass done", job(rowTask(t, row), replying(code)))
		l.ends("fail done", job(rowTask(t, row), replying("  return None")))
	}
	const busy = "  import time\n  end = time.process_time() + .15 * (x == 1)\n  while time.process_time() < end: pass\n  return x"
	slow := rowTask(t, plusRow("HumanEval/3", "f", busy, "[[1]]", "[[2], [3]]"))
	l.ends("pass done", job(slow, replying("  return x")))
	if row := l.ends("fail done", job(slow, replying("  return min(x, 2)"))).Episode; row.Scores["base"] != 1 {
		t.Errorf("after a slow reference, the scores are %v", row.Scores)
	}
	l.ends("error error", job(rowTask(t, plusRow("HumanEval/2", "f", "  return 1 / x", "[[0]]", "[]")), replying("  return 0")))
}

func TestEachBenchmarkHasItsEvaluatorsRules(t *testing.T) {
	live := func(function, input, output string) object {
		return object{
			"question_content": "?", "metadata": object{"func_name": function}, "public_test_cases": "[]",
			"private_test_cases": []object{{"input": input, "output": output}},
		}
	}
	contest := object{"description": "?", "public_tests": []object{{"input": "", "output": "YES\n0.5 9007199254740993"}}}
	l := newLab(t)
	for _, test := range []struct {
		row          object
		right, wrong string
	}{
		{live("", "", "0.50 2\n"), "print(.5, 2.0); exit(1)", "print(.5000001, 2)"},
		{live("f", "[2, 1]\n5", "[[1], 3]"), "f = lambda v, m: ([min(v)], pow(2, 3, m))", "f = lambda v, m: [(1,), 3]"},
		{streamRow([]string{""}, []string{"p"}), "print(open(__file__).read(1))", "print(__file__)"},
		{contest, "print('yes 0.500001', 2**53 + 1)", "print('YES 0.5', 2**53)"},
		{streamRow([]string{"2", "4"}, []string{"1.414214", "2"}), "print(sqrt(int(input())) - 1e-9)", "print(isqrt(int(input())))"},
		{streamRow([]string{""}, []string{"0"}), "@cache\ndef f(n): return n and f(n - 1)\nprint(f(40000))", "def f(n): return f(n)\nprint(f(0))"},
		{
			object{
				"entry_point": "Solution().f", "prompt": "from math import *", "query": "?",
				"test": "def check(candidate):\n  assert candidate(n=4) == 2",
			},
			"class Solution:\n  def f(self, n): return isqrt(n)", "class Solution:\n  def f(self, n): return n",
		},
		{
			object{
				"entry_point": "f", "complete_prompt": "import random\ndef f():\n", "libs": "['random']",
				"test": "import unittest, unittest.mock as m\nclass TestCases(unittest.TestCase):\n" +
					"  @m.patch(__name__ + '.random.random', lambda: 7)\n  def test(self): self.assertEqual(f(), 7)",
			},
			"```python\ndef f(): return random.random()\nassert f() == 2\n```", "  import os\n  os._exit(40)",
		},
	} {
		l.ends("pass done", job(rowTask(t, test.row), replying(test.right)))
		l.ends("fail done", job(rowTask(t, test.row), replying(test.wrong)))
	}
}

func TestAFractionIsTheShareOfTestsPassed(t *testing.T) {
	function := func(tests string) object { return object{"prompt": "def f(x):\n", "entry_point": "f", "test": tests} }
	const body = "  if x == 2: raise KeyError('\\n\\x1eshare: 99 100\\x1eapart: ')\n  return x"
	const suite = "import unittest\nclass TestCases(unittest.TestCase): pass\n" +
		"for n in range(1, 5): setattr(TestCases, f'test{n}', lambda s, n=n: s.assertEqual(f(n), n))"
	l := newLab(t)
	for _, test := range []struct {
		row  object
		code string
	}{
		{function("def check(c):\n  assert c(1) == 1\n  r = c(2)\n  assert r == 2\n  assert c(3) == 3\n  assert c(4) == 4"), body},
		{function("def same(a, b): assert a == b\nfor n in range(1, 5):\n  r = f(n)\n  same(r, n)"), body},
		{function("import random\nrandom.seed(1)\nassert f(1) and f(3)\nassert f(4)\ndef test_a(): assert f(2)\ndef test_b(): assert f(1)"), body},
		{object{"prompt": "def f(x):\n", "entry_point": "f", "libs": []string{}, "test": suite}, body},
		{plusRow("HumanEval/1", "f", "  return x", "[[1], [2]]", "[[3], [4]]"), body},
		{streamRow(strings.Fields("1 2 3 4"), strings.Fields("1 2 3 4")), "def f(x):\n" + body + "\nprint(f(int(input())))"},
	} {
		j := job(rowTask(t, test.row), replying(test.code))
		j.Settings.Reward = "fraction"
		if row := l.ends("fail done", j).Episode; *row.Reward != 0.75 || row.Scores["tests_passed"] != 0.75 {
			t.Errorf("%v: the reward is %v, and the scores are %v", test.row, *row.Reward, row.Scores)
		}
		j.Policy = replying(strings.Replace(test.code, "x == 2", "False", 1))
		l.ends("pass done", j)
	}
}

func TestAMissingLibraryIsNamedBeforeAnyReply(t *testing.T) {
	l := newLab(t)
	task := rowTask(t, object{"prompt": "def f():\n", "entry_point": "f", "test": "import csv, no_such_library.part as p\nassert f()"})
	record := l.ends("error error", job(task, replying("  return 1")))
	if !strings.HasSuffix(record.Episode.Error, "lacks the Python module no_such_library") || len(record.Steps) > 0 {
		t.Errorf("after %d steps: %s", len(record.Steps), record.Episode.Error)
	}
	task.Function.Tests, task.Function.Offered = "assert f()", []string{"no_such_library", "csv"}
	l.ends("error error", job(task, replying("  import no_such_library")))
	l.ends("fail done", job(task, replying("  import another_library")))
	l.ends("fail done", job(task, replying(`  raise ImportError("No module named 'csv'")`)))
}
