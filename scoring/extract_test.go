package scoring

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestCodeIsTakenOutOfChatAnswers(t *testing.T) {
	const f, g = "def f():\n    return 1\n", "def f():\n    return 2\n"
	block := func(code string) string { return "```python\n" + code + "```\n" }
	for name, test := range map[string]struct{ completion, want string }{
		"a body":                       {"    return 1\n", "    return 1\n"},
		"a fence in a docstring":       {"def f():\n    '''\n```\nx\n```\n'''\n", "def f():\n    '''\n```\nx\n```\n'''\n"},
		"the last that defines it":     {"First:\n" + block(f) + "Better:\n" + block(g) + "Use:\n" + block("print(f())\n"), g},
		"else the first":               {block("    return 3\n") + block("print(1)\n"), "    return 3\n"},
		"a longer name is another":     {block(f) + block("def f2():\n    pass\n"), f},
		"cut off":                      {"Here:\n```python\n" + f, f},
		"indented prose":               {"  Sure! Here it is:\n" + block("print(1)\n"), "print(1)\n"},
		"bare after reasoning":         {"<think>hm</think>\n" + f, "\n" + f},
		"closed on its last line":      {"```python\ndef f(): return 1```\nDone.", "def f(): return 1"},
		"a body, then prose":           {"    return 1\n```\nThat is all.", "    return 1\n"},
		"in a list":                    {"1. Code:\n   ```py\n   def f():\n       return 1\n   ```\n", f},
		"Windows line ends":            {"Ok\r\n```python\r\ndef f(): pass\r\n```\r\n", "def f(): pass\r\n"},
		"after prose on the same line": {"Sure: ```python\n" + f + "```", f},
		"not from the reasoning":       {"<think>\n" + block(g) + "</think>\n" + block("    return 3\n"), "    return 3\n"},
		"reasoning that was cut off":   {"<think>\n" + block(f), ""},
		"reasoning, and no code after": {"<think>\n" + block(f) + "</think>Done.", "Done."},
		"a tag in the code":            {block("def f(s):\n    return s.split('</think>')\n"), "def f(s):\n    return s.split('</think>')\n"},
		"a tag in a docstring":         {"def f():\n    '''\n<think>\n</think>\n'''\n", "def f():\n    '''\n<think>\n</think>\n'''\n"},
		"tags in the explanation":      {block(f) + "It drops <think>...</think> and the </think> tag.", f},
		"a tag after the fence":        {"<answer>```python\n" + f + "```</answer>", f},
		"a sentence after the fence":   {"```python\n" + f + "``` This is `f`.", f},
		"its signature after it":       {block(f) + block("def f():\n    ...\n") + block("def f():\n"), f},
		"the prompt, then a body":      {block("def f():\n    'Do.'\n") + block("    return 3\n"), "    return 3\n"},
		"a longer fence":               {"````\n" + f + "```\n````\n", f + "```\n"},
	} {
		if got := (wanted{entryPoint: "f"}).extract(test.completion); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestAnyCodeSurvivesItsFence(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lines := rapid.SliceOf(rapid.StringMatching(`[ a-z#'"():=]{0,12}`)).Draw(t, "lines")
		code := "def f():\n" + strings.Join(lines, "\n") + "\n"
		prose := rapid.StringMatching(`[A-Z][a-z .:]{0,20}`).Draw(t, "prose")
		if got := (wanted{entryPoint: "f"}).extract(prose + "\n```python\n" + code + "```\n" + prose); got != code {
			t.Fatalf("got %q", got)
		}
		(wanted{entryPoint: "f"}).extract(rapid.StringOf(rapid.RuneFrom([]rune("`~ \n\tdef("))).Draw(t, "noise"))
	})
}

func TestWholeProgramsAreToldFromBodies(t *testing.T) {
	for code, want := range map[string]bool{
		"    return 1\n": false, "\n  # c\n    return 1\ndef f(): pass": false, "def g(): pass": false,
		"import os\ndef f (x): pass": true, "# c\n\ndef f(): pass": true,
	} {
		if isWhole(code, "f") != want {
			t.Errorf("%q: want %v", code, want)
		}
	}
}

func TestAReplysBlocksMakeOneProgram(t *testing.T) {
	const f, helper, program = "def f(x):\n    return g(x) + LIMIT\n", "@cache\ndef g(x):\n    return math.isqrt(x)\n", "print(int(input()) + 1)\n"
	reply := func(blocks ...string) string {
		return "So:\n```python\n" + strings.Join(blocks, "```\nand\n```python\n") + "```\n"
	}
	function, script := wanted{entryPoint: "f"}, wanted{}
	for name, test := range map[string]struct {
		wanted
		reply, want string
	}{
		"helpers before and after":  {function, reply("import math, os\nimport sys\n", helper+"print(g(1))\n", f, "LIMIT = 3\n"), "import math, os\n" + helper + "LIMIT = 3\n" + f},
		"a helper of a draft":       {function, reply("def g(x): pass\ndef f(x): pass\nassert f(1)\n", f), "def g(x): pass\n" + f},
		"an explanation's names":    {function, reply("x = y + 1\nmax = 0\n", "def f(x): return max(x)\n"), "def f(x): return max(x)\n"},
		"the prompt's own helper":   {wanted{entryPoint: "f", prefix: helper}, reply("def g(x): ...\n", f), f},
		"examples of use":           {wanted{entryPoint: "f", sanitize: true}, reply(f + "a = 1\nLIMIT = a\nx = f(1)\nprint(x)\n"), f + "a = 1\nLIMIT = a\n"},
		"a table that a loop fills": {wanted{entryPoint: "f", sanitize: true}, reply(f + "LIMIT = []\nfor i in 1, 2: LIMIT.append(i)\nf(LIMIT)\n"), f + "LIMIT = []\nfor i in 1, 2: LIMIT.append(i)\n"},
		"a line of it after it":     {script, reply("for _ in range(int(input())):\n  "+program, program), "for _ in range(int(input())):\n  " + program},
		"the final program":         {script, reply("print(input())\n", program), program},
		"a remark after it":         {script, reply(program, "n = int(input())\n", "print(n)\n") + "```\n9\n```\n```bash\necho print input\n```", program},
		"a demonstration after it":  {script, reply(program, "sys.stdin = io.StringIO('1')\n"+program), program},
		"a program in two blocks":   {script, reply("def main():\n    "+program, "main()\n"), "def main():\n    " + program + "main()\n"},
		"prose around it, unfenced": {function, "Here is the function:\n\n" + f + "\nThis works because it adds.", f},
		"in tags":                   {script, "<think>?</think>\n<answer>\n" + program + "</answer>", program},
	} {
		if got := strings.ReplaceAll(test.extract(test.reply), "\n\n", "\n"); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestPartsMakeUpTheirCode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SampledFrom(strings.Split("def f|class |import |from |@|else|for | in |lambda|g|(|)|:|=|,|.|*|'|#|;|\n|\n  ", "|"))
		code := "x" + strings.Join(rapid.SliceOf(pieces).Draw(t, "pieces"), "")
		var joined strings.Builder
		for _, p := range splitParts(code) {
			joined.WriteString(p.text)
		}
		if joined.String() != code {
			t.Fatalf("got %q", joined.String())
		}
		withoutExamples(wanted{}.withHelpers([]string{code, code + "\ng()"}, 1), "f")
	})
}
