package fence

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestBlocksAreReadAsModelsWriteThem(t *testing.T) {
	for name, test := range map[string]struct {
		text string
		want []Block
	}{
		"none":                  {"Use ```x``` here.", nil},
		"two, the last cut off": {"a\n```Py\n1\n```\nb\n~~~\n2", []Block{{"py", "1\n", true}, {"", "2", false}}},
		"indented":              {"  ```sh\r\n  a\r\n    b\r\n  ```\r\n", []Block{{"sh", "a\r\n  b\r\n", true}}},
		"on lines of their own": {"So: ```python\nx = 1```\nDone.", []Block{{"python", "x = 1", true}}},
		"a fence in a string":   {"```python\ns = '''\n    ```\n'''\n```", []Block{{"python", "s = '''\n    ```\n'''\n", true}}},
		"a fence in a comment":  {"```\n# strip ```\n```", []Block{{"", "# strip ```\n", true}}},
		"only shell nests":      {"```python\n```go\n```\nx", []Block{{"python", "```go\n", true}}},
		"a bare fence in a here-document": {
			"```sh\ncat <<-'A B' <<E\n```\nA B\n```\nE\n```\nx", []Block{{"sh", "cat <<-'A B' <<E\n```\nA B\n```\nE\n", true}},
		},
		"what only looks like one": {"```sh\necho $((1<<n)) <<<E\n```\nE", []Block{{"sh", "echo $((1<<n)) <<<E\n", true}}},
		"a here-document": {
			"```bash\ncat <<E\nUse ```\n```go\nx\n```\nE\n```\n```bash\nls```",
			[]Block{{"bash", "cat <<E\nUse ```\n```go\nx\n```\nE\n", true}, {"bash", "ls", true}},
		},
	} {
		if got := Blocks(test.text); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

func TestAnyWrappedTextIsReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		language := rapid.SampledFrom([]string{"", "bash", "python"}).Draw(t, "language")
		text := rapid.StringOf(rapid.RuneFrom([]rune("``~~ \n\r#<<sh"))).Draw(t, "text")
		if got := Blocks(Wrap(language, text)); !slices.Equal(got, []Block{{language, text + "\n", true}}) {
			t.Fatalf("got %+v", got)
		}
	})
}
