package splice

import (
	"go/ast"
	"go/format"
	"go/parser"
	"go/token"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func newTask(t rapid.TB, language, prefix, tests string, stop ...string) *Task {
	t.Helper()
	task, err := NewTask(Syntaxes()[language], prefix, tests, stop)
	if err != nil {
		t.Fatal(err)
	}
	return task
}

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

func TestReplies(t *testing.T) {
	const cppPrefix, cppRight = "#include <a>\n// Doc {\nint f(int n) {\n", "#include <a> // Doc { int f(int n) { return n; }"
	cpp := newTask(t, "cpp", cppPrefix, "}\nint main() {}", "\n}")
	pack := newTask(t, "cpp", "int given() { return 1; }\nint f(int n) {\n", "int main() {}")
	java := newTask(t, "java", "import a;\nclass Problem {\n    static int f() {\n", "    }\n    void main() {}\n}", "\n    }\n")
	js := newTask(t, "js", "function f(s){\n", "const assert = 1;\nfunction test() {}", "\nfunction ", "\n//")
	for name, c := range map[string]struct {
		task        *Task
		reply, want string
	}{
		"no closing brace":        {cpp, "  return n;", cppRight},
		"a brace on its line":     {cpp, "  return n; }", cppRight},
		"a stop token":            {cpp, "  return n;\n}\nint g() {", cppRight},
		"a fence that runs on":    {cpp, "  return n;\n}\n```\nOr:\n```cpp\nint f(int n) { return 0; }\n```", cppRight},
		"the prompt first":        {cpp, strings.TrimSpace(cppPrefix) + "\n  return n;<|endoftext|>x", cppRight},
		"a fenced body":           {cpp, "Use this:\n```cpp\n  return n;\n```", cppRight},
		"a fence after prose":     {cpp, "  Sure! Here:```cpp\nint f(int n) { return n; }\n```", "#include <a> int f(int n) { return n; }"},
		"an outline after it":     {cpp, "```\nint f(int n) { return n; }\n```\n```\nint f(int n) {\n// as above\n}\nint main() {}\n```</answer>", "#include <a> int f(int n) { return n; }"},
		"no fence":                {cpp, "Here is the code:\nint f(int n) { return '}'; }\nThat's all there is.", "#include <a> int f(int n) { return '}'; }"},
		"a helper after the end":  {pack, "  return g();\n}\nint g() { return 2; }\nint main() {}\nint h(", "int given() { return 1; } int f(int n) { return g(); } int g() { return 2; }"},
		"the function once more":  {pack, "  return 1;\n}\nint f(int n) { return 2; }", "int given() { return 1; } int f(int n) { return 1; }"},
		"the prompt's helper too": {pack, "```\nint given() { return 3; }\nint f(int n) { return 1; }\n```", "int given() { return 3; } int f(int n) { return 1; }"},
		"several blocks": {
			cpp, "```cpp\n#include <b>\nint g() { return 1; }\nint f(int n) { return 0; }\n```\nBetter:\n```cpp\nint f(int n) { return g(); }\n```\n" +
				"```cpp\nint f(int n);\nint main() { f(1); }\n```\n```bash\ng++ a.cpp\n```",
			"#include <a> #include <b> int g() { return 1; } int f(int n) { return g(); }",
		},
		"a closed class": {java, "\treturn 1;\n\t}\n}", "import a; class Problem { static int f() { return 1; }"},
		"a bare method": {
			java, "```java\nimport b;\nstatic class N {}\nstatic int f() { return 1; }\n```", "import a; import b; class Problem { static class N {} static int f() { return 1; }",
		},
		"its own classes": {
			java, "```java\npublic class A { static int f() { return A.g(); } static int g() { return 1; } }\npublic class B {}\nclass Demo { int n = A.f(); }\n```",
			"import a; class B {} class Problem { static int f() { return Problem.g(); } static int g() { return 1; }",
		},
		"a constructor":          {java, "```\nclass A { public A() {} int f() {} }\n```", "import a; class Problem { public Problem() {} int f() {}"},
		"a shell function twice": {newTask(t, "sh", "f() {\n", "}", "\n}"), "  echo 1\n}\nf() {\n  echo 2\n}", "f() { echo 1 }"},
		"braces in literals":     {js, "  return /[{']/.test(`{`) // {\n}", "function f(s){ return /[{']/.test(`{`) // { }"},
		"examples": {
			js, "```js\nconst memo = []\nmemo.push(1)\nfunction f(s) { return memo }\nf.cache = {}\nconst r = f(1)\nif (r) {\n  r.x()\n}\nelse {}\nfunction all() { test() }\nfunction test() {}\nall()\n```",
			"const memo = [] memo.push(1) function f(s) { return memo } f.cache = {}",
		},
	} {
		if code, _ := c.task.Code(c.reply); squeeze(code) != c.want {
			t.Errorf("%s: got %q, want %q", name, squeeze(code), c.want)
		}
	}
}

func TestGoImports(t *testing.T) {
	const code = "package a\nimport \"os\"\n// See \"x\" and sort.Ints.\nimport (\n\tr \"math/rand\"\n\t\"os\"\n)\nfunc f() { r.Int(); math.Abs(1) }\npackage b\nimport \"fmt\"\nvar _ = fmt.Sprint"
	for tidy, want := range map[bool]string{false: `"fmt" "math" "math/rand" "os"`, true: `"fmt" "math" "math/rand"`} {
		text, err := format.Source([]byte(GoFile(code, []string{"math", "sort"}, tidy)))
		if err != nil {
			t.Fatal(err)
		}
		file, _ := parser.ParseFile(token.NewFileSet(), "", text, 0)
		var paths []string
		for _, spec := range file.Decls[0].(*ast.GenDecl).Specs {
			paths = append(paths, spec.(*ast.ImportSpec).Path.Value)
		}
		if got := strings.Join(paths, " "); got != want || file.Name.Name != "a" {
			t.Errorf("package %s imports %s, want %s", file.Name, got, want)
		}
	}
}

var pieces = []string{
	"{", "}", "(", ")", "[", "]", ";", "\n", "\n", " ", "\t", `"`, "'", "`", `\`, "//", "/*", "*/", "#", "/", "=", "@", "é", "\xff", "```\n", "f", "f()",
	"int f() {", "class A {", "namespace n {", "function f() {", "func f() {", "fn f() {", "import ", "def f():", "static ",
}

func TestItemsLoseNoCode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		syntax := Syntaxes()[rapid.SampledFrom(slices.Sorted(maps.Keys(Syntaxes()))).Draw(t, "language")]
		text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 40).Draw(t, "pieces"), "")
		var joined string
		for _, it := range syntax.split(text) {
			joined += it.text
		}
		if rest := strings.TrimSpace(syntax.mask(text)[len(joined):]); !strings.HasPrefix(text, joined) || rest != "" && rest[0] != '}' {
			t.Fatalf("the items are %q", joined)
		}
	})
}

func TestAnyReplyKeepsThePromptsImports(t *testing.T) {
	tasks := []*Task{
		newTask(t, "java", "import marker;\nclass P {\nint f() {\n", "}}}", "\n}"), newTask(t, "go", "import \"marker\"\nfunc f() {\n", ""),
		newTask(t, "rs", "use marker;\nfn f() {\n", "mod t {}"), newTask(t, "py", "import marker\ndef f():\n", "", "\ndef"),
	}
	rapid.Check(t, func(t *rapid.T) {
		task := rapid.SampledFrom(tasks).Draw(t, "task")
		code, isWhole := task.Code(strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 40).Draw(t, "pieces"), ""))
		if GoFile(code, nil, isWhole); !strings.Contains(code, "marker") {
			t.Fatalf("the code is %q", code)
		}
	})
}
