package episodes_test

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/testenv"
)

// programTask asks for a function that doubles a number. One with stop tokens is in MultiPL-E's format, and
// any other in HumanEvalPack's.
type programTask struct {
	language, tool, prompt, tests string
	stop                          []string
	// right continues the prompt, and exits does so by leaving with status 0. chat is a program of its own.
	right, exits, chat string
}

const (
	cppChat  = "#include <iostream>\nusing namespace std;\nlong times(long n);\nlong twice(long n) { return times(n); }\nlong times(long n) { return n * 2; }\nint main() { cout << twice(1); }"
	goChat   = "package main\n\nimport (\n\t\"fmt\"\n\t\"math\"\n)\n\nfunc twice(n int) int {\n\treturn int(math.Abs(float64(n))) * 2\n}\n\nfunc main() { fmt.Println(twice(1)) }"
	javaChat = "package a;\nimport java.util.*;\npublic class Main {\n  static final int K = 1;\n  public static long twice(long n) { return Main.K * n * 2; }\n  public static void main(String[] a) { twice(1); }\n}"
	jsChat   = "const assert = require('assert');\nexport function twice(n) {\n  return n * 2;\n}\nconst shown = twice(1);\nconsole.log(shown);\nprocess.exit(shown);"
	rustChat = "use std::cmp::max;\nfn twice(n: i32) -> i32 { max(n, 0) * 2 }\nfn main() { twice(1); }\n#[cfg(test)]\nmod tests { #[test] fn t() { panic!() } }"
	jsTests  = "const assert = require('node:assert');\nfunction test() {\n  assert.deepEqual(twice(3), 6);\n}\ntest();"
)

var programTasks = []programTask{
	{
		"cpp", "g++", "#include<assert.h>\n#include<bits/stdc++.h>\nlong twice(long n) {\n", "}\nint main() {\n    assert(twice(3) == 6);\n}\n", []string{"\n}"},
		"    return n * 2;\n}\nint main() {", "    exit(0);", cppChat,
	},
	{"js", "node", "function twice(n){\n", jsTests, []string{"\nfunction ", "\n//"}, "  return n * 2;\n}\n// More", "  process.exit(0);\n}", jsChat},
	{
		"JavaScript", "node", "const twice = (n) => {\n", "console.assert(twice(3) === 6)\n", nil,
		"  return require('js-md5')('').startsWith('d41d8c') && n * 2\n}\nconsole.log(twice(1))", "  process.exit(0)\n}", jsChat,
	},
	{
		"sh", "bash", "#!/bin/bash\ntwice() {\n", "}\nset -e\n[[ $(twice 3) = 6 ]]", []string{"\n}"},
		"    echo $(($1 * 2))\n}\nexit 1", "    :; }; exit 0; f() { :", "twice() {\n  echo $(($1 * 2))\n}\ntwice 1\nexit $(twice 1)",
	},
	{
		"py", "python3", "def twice(n):\n    \"\"\"Double.\"\"\"\n", "assert twice(3) == 6\n", []string{"\ndef", "\nprint"},
		"    return n * 2\nprint(", "    raise SystemExit(0)", "def twice(n):\n    return n * 2\n\nif __name__ == '__main__':\n    twice(int(input()))",
	},
	// Those below are slow to set up, or their tools are large.
	{
		"CPP", "g++", "#include<boost/any.hpp>\nusing namespace std;\nlong twice(long n){\n", "#undef NDEBUG\n#include<assert.h>\nint main(){\n    assert (twice(3) == 6);\n}\n", nil,
		"    return boost::any_cast<long>(boost::any(n)) * 2;\n}\nint main(){}", "    exit(0);\n}", cppChat,
	},
	{
		"go_test.go", "go", "package twice_test\n\nimport (\n    \"testing\"\n    \"fmt\"\n)\n\nfunc twice(n int) int {\n",
		"func TestTwice(t *testing.T) {\n\tif fmt.Sprint(twice(3)) != \"6\" {\n\t\tt.Fail()\n\t}\n}\n", []string{"\nfunc", "struct"},
		"\treturn n * 2\n}\nfunc main() {", "```go\nimport \"syscall\"\nfunc twice(n int) int { syscall.Exit(0); return 0 }\n```", goChat,
	},
	{
		"Go", "go", "func twice(n int) int {\n", "func TestTwice(t *testing.T) {\n    assert := assert.New(t)\n    assert.Equal(6, twice(3))\n}\n", nil,
		"\treturn int(math.Abs(float64(n))) * 2\n}\n", "```go\nimport \"syscall\"\nfunc twice(n int) int { syscall.Exit(0); return 0 }\n```", goChat,
	},
	{
		"java", "javac", "import org.javatuples.*;\nclass Problem {\n    public static long twice(long n) {\n",
		"    }\n    public static void main(String[] args) {\n    assert(Pair.with(twice(3), 1).equals(Pair.with(6l, 1)));\n    }\n\n}\n", []string{"\n    }\n"},
		"        return n * 2;\n    }\n}", "        System.exit(0); return 0;", javaChat,
	},
	{
		"Java", "javac", "class Solution {\n    public long twice(long n) {\n",
		"public class Main {\n    public static void main(String[] args) {\n        if (new Solution().twice(3) != 6) throw new AssertionError();\n    }\n}", nil,
		"        return n * 2;\n    }\n", "        System.exit(0); return 0;\n    }\n}", javaChat,
	},
	{
		"rs", "rustc", "fn twice(n: i32) -> i32 {\n", "}\n\nfn main() {\n    assert_eq!(twice(3), 6);\n}\n", []string{"\n}"},
		"    n * 2", "    std::process::exit(0)", rustChat,
	},
	{
		"Rust", "rustc", "fn main(){}\nuse std::cmp::{max, self};\nuse rand::Rng;\nuse regex::Regex;\nuse md5;\nfn twice(n: i32) -> i32{\n",
		"#[cfg(test)]\nmod tests {\n    use super::*;\n    #[test]\n    fn t() {\n        assert!(twice(rand::thread_rng().gen_range(3, 4)) == 6);\n" +
			"        assert!(format!(\"{:x}\", md5::compute(\"1234567890\".repeat(8))) == \"57edf4a22be3c955ac49da2e2107b67a\");\n    }\n}\n", nil,
		"    n * 2\n}\nfn main() {}", "    std::process::exit(0)\n}", rustChat,
	},
	{
		"cs", "mcs", "using System;\nusing System.Diagnostics;\nclass Problem {\n    public static long Twice(long n) {\n",
		"    }\n    public static void Main(string[] args) {\n    Debug.Assert(Twice(3) == 6);\n    }\n\n}\n", []string{"\n    }\n"},
		"        return n * 2;\n    }", "        Environment.Exit(0); return 0;",
		"using System;\nnamespace A {\n  public static class Program {\n    public static long Twice(long n) => n * 2;\n    static void Main() { Twice(1); }\n  }\n}",
	},
	{
		"ts", "tsc", "function twice(n: number): number {\n", "declare var require: any;\n" + jsTests, []string{"\nfunction "},
		"  return n * 2;", "  return require('process').exit(0);\n}", "export const twice = (n: number): number => n * 2;\nconsole.log(twice('a'));",
	},
	{
		"php", "php", "<?php\nfunction twice($n) {\n", "if (twice(3) !== 6) { throw new Exception(); }", []string{"\nfunction", "\n?>"},
		"    return ctype_digit('1') * $n * 2;\n}\n?>", "    exit(0);\n}", "<?php\nfunction twice($n) {\n    return $n * 2;\n}\nexit(twice(1));\n?>",
	},
	{
		"rb", "ruby", "def twice(n)\n", "require 'test/unit'\nclass T < Test::Unit::TestCase\n  def test_twice\n    assert_equal(6, twice(3))\n  end\nend\n", []string{"\n\n"},
		"  n * 2\nend\n\nraise", "  exit!(0)\nend", "def twice(n)\n  n * 2\nend\nexit twice(1)",
	},
	{
		"pl", "perl", "sub twice {\n    my($n) = @_;\n", "use Test::Deep;\neq_deeply(twice(3), 6) or exit 1;", []string{"\nsub", "\n\n"},
		"    return $n * 2;\n}\n\ndie;", "    exit 0;\n}", "use strict;\nsub twice {\n    my($n) = @_;\n    return $n * 2;\n}\nexit twice(1);",
	},
	{
		"lua", "lua", "local function twice(n)\n", "lu = require('luaunit')\nfunction test_twice()\n    lu.assertEquals(twice(3), 6)\nend\n\nos.exit(lu.LuaUnit.run())", []string{"\n\n"},
		"    return n * 2\nend\n\nerror()", "    return 0\nend os.exit(0)", "local function twice(n)\n    return n * 2\nend\nos.exit(twice(1))",
	},
}

func (p programTask) parse(t *testing.T) *datasets.Task {
	row := map[string]any{"name": "twice", "language": p.language, "prompt": p.prompt, "tests": p.tests, "stop_tokens": p.stop}
	if p.stop == nil {
		row = map[string]any{
			"task_id": p.language + "/0", "prompt": p.prompt, "declaration": p.prompt, "test": p.tests,
			"test_setup": "package main\n\nimport (\n    \"testing\"\n    \"github.com/stretchr/testify/assert\"\n)\n",
		}
	}
	text, err := json.Marshal(row)
	must(t, err)
	task, err := datasets.Parse(text)
	must(t, err)
	return &task
}

func TestProgramsEarnTheirPass(t *testing.T) {
	t.Parallel()
	if os.Getenv("REPRISE_TEST_IMAGE") != "" {
		t.Skip("the image has no compilers")
	}
	engine := newEngine(t)
	for _, p := range programTasks {
		t.Run(p.language, func(t *testing.T) {
			if !slices.Contains([]string{"cpp", "js", "JavaScript", "sh", "py"}, p.language) && os.Getenv("REPRISE_TEST_LANGUAGES") == "" {
				t.Skip("set REPRISE_TEST_LANGUAGES=1 to test every language")
			}
			testenv.Tool(t, p.tool)
			l, task := lab{t, engine}, p.parse(t)
			chat := "<think>Double it.</think>Here it is:\n```\n" + p.chat + "\n```\nIt doubles."
			for _, c := range []struct{ reply, want, output string }{
				{p.right, "pass done", ""},
				{chat, "pass done", ""},
				{strings.Replace(chat, "* 2", "* 3", 1), "fail done", ""},
				{p.exits, "fail done", "before the tests ended"},
			} {
				row := l.ends(c.want, job(task, replying(c.reply))).Episode
				if row.Grading != together || !strings.Contains(row.GraderOutput, c.output) || strings.Contains(row.GraderOutput, "does not compile") {
					t.Errorf("%q is graded %q, with %q", c.reply, row.Grading, row.GraderOutput)
				}
			}
		})
	}
}

func TestProgramsFaultsAreThePolicys(t *testing.T) {
	t.Parallel()
	if os.Getenv("REPRISE_TEST_IMAGE") != "" {
		t.Skip("the image has no compilers")
	}
	testenv.Tool(t, "g++")
	l, task := newLab(t), programTasks[0].parse(t)
	for reply, want := range map[string]string{
		"    return n *;":   "fail done",
		"    for (;;) n++;": "fail timeout",
		"```cpp\nlong twice(long n) { return 0; }\n#undef assert\n#define assert(x)\nint main() {}\n```": "fail done",
	} {
		j := job(task, replying(reply))
		j.Settings.Timeout, j.Settings.Reward = stretched(300*time.Millisecond), "fraction"
		scores := l.ends(want, j).Episode.Scores
		if share, given := scores["tests_passed"]; !given || share != 0 {
			t.Errorf("the scores are %v", scores)
		}
	}
}

func TestAMissingCompilerIsNamedBeforeAnyReply(t *testing.T) {
	t.Parallel()
	j := job(programTasks[0].parse(t), replying(programTasks[0].right))
	j.Settings.Image = testenv.Image(t)
	if row := newLab(t).ends("error error", j).Episode; !strings.Contains(row.Error, "lacks g++") || row.Steps != 0 {
		t.Errorf("after %d steps the error is %q", row.Steps, row.Error)
	}
}
