package agents

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

// write makes files in a new folder, and returns the path of its agent.yaml.
func write(t *testing.T, definition string, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	testenv.Must(t, os.WriteFile(filepath.Join(dir, "agent.yaml"), []byte(definition), 0o600))
	for name, text := range files {
		testenv.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		testenv.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return filepath.Join(dir, "agent.yaml")
}

func load(t *testing.T, ref string) Definition {
	t.Helper()
	d, err := Load(ref)
	testenv.Must(t, err)
	return d
}

func TestBadDefinitionsNameTheLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing":                                     "agent.yaml is empty",
		"name: a":                                       "agent.yaml has no command",
		"command: a\n---\ncommand: b":                   "more than one",
		"command: a\ncomand: b":                         `agent.yaml:2: unknown key "comand"`,
		"command: a\ncommand: b":                        "agent.yaml:2: the key \"command\" appears twice",
		"command:\n  - a\n  - '{{promt}}'":              "agent.yaml:3: command: unknown placeholder {{promt}}",
		"command: a\nconfig:\n  f: |\n    x\n    {{y}}": "agent.yaml:5: f: unknown placeholder {{y}}",
		"command: [a, {{prompt}}]":                      "agent.yaml:1: command: put quotes",
		"command: {{files}}/a":                          "needs quotes",
		"command: a 'b":                                 "agent.yaml:1: command: the script is not valid",
		"command: \"cat <<'E'\\n{{prompt}}\\nE\"":       "delimiter is quoted",
		"command: a\nenv: {A=B: c}":                     "agent.yaml:2: \"A=B\" is not the name",
		"command: a\nenv:\n  A:":                        "agent.yaml:3: A needs text",
		"command: a\nconfig: {../x: c}":                 "agent.yaml:2: \"../x\" is not a path below",
		"command: a\nvolatile: '('":                     "agent.yaml:2: volatile: error parsing regexp",
		"command: a\nname: ../a":                        "agent.yaml:2: name: use",
		"command: a\nnpm: a@{{version}}":                "agent.yaml:2: npm uses {{version}}",
		"command: a\nnpm: someone/repository":           "not a package of the registry",
		"command: a\nnpm: --ignore-scripts=false":       "not a package of the registry",
		"command: a\npypi: ./source":                    "not a package of the registry",
		"command: a\npypi: source.tar.gz":               "not a package of the registry",
		"command: a\nfiles: absent":                     "agent.yaml:2: files:",
		"command: a\nruntime: ruby":                     "use python or node",
		"command: a\nprograms: {a: /bin/a}":             "below the agent's files",
	} {
		if _, err := Load(write(t, text, nil)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestBuiltInAgentsTakeOnlyExactVersions(t *testing.T) {
	for _, name := range BuiltIn() {
		d := load(t, name+"@9.8.7")
		if packages := strings.Join(slices.Concat(d.NPM, d.PyPI), " "); d.Label() != name+"@9.8.7" || !strings.Contains(packages, "9.8.7") {
			t.Errorf("%s installs %s", d.Label(), packages)
		}
		if usual := load(t, name); usual.ID() != load(t, usual.Label()).ID() {
			t.Errorf("%s is not %s", name, usual.Label())
		}
	}
	for _, ref := range []string{"codex@latest", "codex@", "codex@1", "codex@^1.0.0", "kodex"} {
		if _, err := Load(ref); err == nil {
			t.Errorf("%s was taken", ref)
		}
	}
}

func TestAnIDFollowsTheContentAndNotThePlace(t *testing.T) {
	const text = "files: src\ncommand: run"
	first := load(t, write(t, text, map[string]string{"src/run": "1"}))
	moved := load(t, write(t, "\ufeff# The same.\r\n"+text, map[string]string{"src/run": "1", "src/.env": "KEY=1", "src/.git/HEAD": "x"}))
	edited := load(t, write(t, text, map[string]string{"src/run": "2"}))
	if first.Name != "agent" || first.ID() != moved.ID() || first.Label() == edited.Label() {
		t.Errorf("first %s, moved %s, edited %s", first.ID(), moved.ID(), edited.ID())
	}
}
