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
