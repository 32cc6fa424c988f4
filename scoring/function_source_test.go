package scoring

import (
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestAnyTextCanBeReadAsSource(t *testing.T) {
	pieces := rapid.SampledFrom(strings.Split(`def|class|import|from|as|global|async|assert| |`+"\n|\r|\t|\xff"+`|x|1|.|,|:|;|=|(|)|[|]|@|#|\|"|'|"""|é`, "|"))
	rapid.Check(t, func(t *rapid.T) {
		for _, code := range rapid.SliceOfN(rapid.SliceOfN(pieces, 0, 12), 50, 50).Draw(t, "texts") {
			text := strings.Join(code, "")
			for name := range readSource(text).defined {
				if !strings.Contains(text, name) && name != `"` {
					t.Fatalf("%q is said to define %q", text, name)
				}
			}
		}
	})
}

func TestCommentsAndDocstringsDoNotChangeASource(t *testing.T) {
	statements := rapid.SampledFrom([]string{
		"import os.path as p", "from a.b import (c,\n  d)", "x = [1,\n  2]", "def f(a):\n  DOC\n  return a.b(x)", "@d\nclass C(B):\n  DOC\n  n = 0", "assert f(1) == x",
	})
	words := rapid.SampledFrom([]string{"import mock", "def g():", "y = 1", "(", "]", ";", "#", "'", "global z"})
	rapid.Check(t, func(t *rapid.T) {
		plain := strings.Join(rapid.SliceOfN(statements, 1, 6).Draw(t, "statements"), "\n") + "\n"
		remark := strings.Join(rapid.SliceOf(words).Draw(t, "remark"), " ")
		noisy := strings.NewReplacer(":\n", ": # "+remark+"\n", "DOC", `"""`+remark+"\n"+remark+`"""`).Replace(plain)
		if want, got := readSource(strings.ReplaceAll(plain, "  DOC\n", "")), readSource("# "+remark+"\n"+noisy); !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	})
}
