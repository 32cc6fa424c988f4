package agents

import (
	"encoding/json"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v3"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/testenv"
)

// awkward is text that breaks whatever quotes it badly or expands it twice.
const awkward = "it's \"a\"  $(echo b) `echo c` * \\n {{key}}\n<é>\x7f"

func define(t *testing.T, definition string) *Agent {
	t.Helper()
	agent, err := New(load(t, write(t, definition, nil)), "")
	testenv.Must(t, err)
	return agent
}

func launch(t *testing.T, definition string, brief Brief) Launch {
	t.Helper()
	l, err := define(t, definition).Launch(brief)
	testenv.Must(t, err)
	return l
}

func TestPlaceholdersAreFilledOnce(t *testing.T) {
	l := launch(t, `
command: ["{{files}}/a", "--task={{ prompt }}", "{{prompt_file}}", '\{{task}}']
stdin: "{{prompt}}"
env: {OPENAI_API_KEY: own, HOME: "{{home}}", RETRIES: 0}
`, Brief{Prompt: awkward, URL: "http://proxy"})
	want := Launch{
		Argv: []string{FilesDir + "/a", "--task=" + awkward, HomeDir + "/" + promptFile, "{{task}}"},
		Env: []string{
			"ANTHROPIC_API_KEY=" + dummyKey, "ANTHROPIC_BASE_URL=http://proxy", "HOME=" + HomeDir,
			"OPENAI_API_KEY=own", "OPENAI_BASE_URL=http://proxy/v1", "RETRIES=0",
		},
		Stdin: []byte(awkward), Files: map[string][]byte{promptFile: []byte(awkward)},
	}
	if !reflect.DeepEqual(l, want) {
		t.Errorf("got %q\nwant %q", l, want)
	}
}

func TestAScriptGetsValuesAsTextHoweverTheyAreQuoted(t *testing.T) {
	for script, want := range map[string]string{
		`printf [%s] {{prompt}} {{model}}`:                  "[" + awkward + "][]",
		`printf [%s] "a {{prompt}}"`:                        "[a " + awkward + "]",
		`printf [%s] 'a {{prompt}} b'`:                      "[a " + awkward + " b]",
		`printf [%s] "it's $(printf %s '{{prompt}}')" "$#"`: "[it's " + awkward + "][0]",
		`f() { printf %s {{prompt}}; }; f other`:            awkward,
		"# don't\n  cat <<E\n  it's {{prompt}}\n  E":        "it's " + awkward + "\n",
		`echo {{key}}; env | grep -c ^reprise_ || true`:     dummyKey + "\n0\n",
	} {
		argv := launch(t, "command: |\n  "+script+"\n", Brief{Prompt: awkward}).Argv
		if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil || string(out) != want {
			t.Errorf("%s: got %q (%v), want %q", script, out, err, want)
		}
	}
}

func TestAValueBetweenQuotesCannotBreakAConfiguration(t *testing.T) {
	l := launch(t, `
command: [a, 'model="{{model}}"', 'Say "{{model}}"']
env: {A: '{"model": "{{model}}"}'}
config:
  a.json: '{"url": "{{url}}", "model": "{{model}}"}'
  a.toml: model = "{{model}}"
  a.yaml: 'model: "{{model}}"'
`, Brief{Model: awkward})
	var read [5]struct{ Model string }
	for i, err := range []error{
		json.Unmarshal(l.Files["a.json"], &read[0]), toml.Unmarshal(l.Files["a.toml"], &read[1]), yaml.Unmarshal(l.Files["a.yaml"], &read[2]),
		toml.Unmarshal([]byte(l.Argv[1]), &read[3]), json.Unmarshal([]byte(strings.TrimPrefix(l.Env[0], "A=")), &read[4]),
	} {
		if err != nil || read[i].Model != awkward {
			t.Errorf("text %d: got %q (%v)", i, read[i].Model, err)
		}
	}
	if l.Argv[2] != `Say "`+awkward+`"` {
		t.Errorf("prose was escaped: %s", l.Argv[2])
	}
}

func TestServersAreGivenInEachForm(t *testing.T) {
	const definition = "command: [a, '{{mcp_json}}', '{{mcp_opencode}}', 'servers = {{mcp_toml}}']"
	argv := launch(t, definition, Brief{Variables: []string{"A"}, Servers: []datasets.MCPServer{
		{Name: "a.b", Transport: datasets.MCPStdio, Command: "serve", Args: []string{`"x"`}},
		{Name: "web", Transport: datasets.MCPStreamableHTTP, URL: "http://web/mcp", Headers: map[string]string{"X-Id": "1"}},
	}}).Argv
	var table object
	testenv.Must(t, toml.Unmarshal([]byte(argv[3]), &table))
	want := []string{
		`{"mcpServers":{"a.b":{"args":["\"x\""],"command":"serve","type":"stdio"},"web":{"headers":{"X-Id":"1"},"type":"http","url":"http://web/mcp"}}}`,
		`{"a.b":{"command":["serve","\"x\""],"timeout":600000,"type":"local"},"web":{"headers":{"X-Id":"1"},"oauth":false,"timeout":600000,"type":"remote","url":"http://web/mcp"}}`,
		`{"servers":{"a.b":{"args":["\"x\""],"command":"serve","env_vars":["A"],"startup_timeout_sec":600,"tool_timeout_sec":600},` +
			`"web":{"http_headers":{"X-Id":"1"},"startup_timeout_sec":600,"tool_timeout_sec":600,"url":"http://web/mcp"}}}`,
	}
	if got := []string{argv[1], argv[2], encode(table)}; !slices.Equal(got, want) {
		t.Errorf("got %s\nwant %s", got, want)
	}
	sse := datasets.MCPServer{Transport: datasets.MCPSSE}
	if !define(t, definition).Takes(sse) || define(t, `command: [a, '\{{mcp_json}}', '{{mcp_toml}}']`).Takes(sse) {
		t.Error("Takes does not follow the placeholders")
	}
}

func TestAPromptThatNoArgumentCanHoldIsRefused(t *testing.T) {
	for _, prompt := range []string{strings.Repeat("a", maxArgument), "a\x00b"} {
		if _, err := define(t, "command: a {{prompt}}").Launch(Brief{Prompt: prompt}); err == nil || !strings.Contains(err.Error(), "{{prompt_file}}") {
			t.Errorf("a prompt of %d bytes: %v", len(prompt), err)
		}
	}
}

func TestStableTakesOutWhatIsVolatile(t *testing.T) {
	if got := define(t, `{command: a, volatile: ['id \w+\n', '\d+ ms']}`).Stable("id 3fa\ntook 12 ms."); got != "took ." {
		t.Errorf("got %q", got)
	}
}
