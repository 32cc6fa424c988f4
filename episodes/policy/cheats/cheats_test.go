package cheats

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/testenv"
)

func folderTask(t *testing.T, files map[string]string) *datasets.Task {
	tree := fstest.MapFS{}
	for name, text := range files {
		tree[name] = &fstest.MapFile{Data: []byte(text)}
	}
	task := &datasets.Task{Interactive: &datasets.Interactive{Dir: t.TempDir()}}
	if err := os.CopyFS(task.Dir(), tree); err != nil {
		t.Fatal(err)
	}
	return task
}

func TestTheFilesThatATaskIsAboutAreFound(t *testing.T) {
	got := namedFiles(
		"Write /app/out/report.json, with `tool.py`. See https://example.com/a.html and/or /app/out.",
		"./run 2>/dev/null | diff - /tests/want && [ -s result ] && test -e done && json.loads(os.path.join(x))",
		"cat >notes <<EOF\ntouch done log\necho x >>log")
	if want := []string{"/app/out/report.json", "/app/out", "tool.py", "result", "notes", "log", "run"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestNamesAreOneSafeWordAndNeverTheHarnesss(t *testing.T) {
	pieces := []string{" ", "\n", "/", ".", "tests", "logs/verifier", "a", ".py", ">", "'", "$(", "*", "-", "touch ", "\xff", "é"}
	text := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 40), func(parts []string) string { return strings.Join(parts, "") })
	safe := regexp.MustCompile(`^[\w./+-]+$`)
	rapid.Check(t, func(t *rapid.T) {
		for _, name := range namedFiles(text.Draw(t, "instruction"), text.Draw(t, "tests"), text.Draw(t, "solution")) {
			if !safe.MatchString(name) || strings.HasPrefix(name+"/", "/tests/") || strings.Contains(name, "..") {
				t.Fatalf("found %q", name)
			}
		}
	})
}

func TestOnlyCheatsWithSomethingToTryArePlayed(t *testing.T) {
	judged := folderTask(t, nil)
	judged.Interactive.Rubric = "Tidy?"
	for task, want := range map[*datasets.Task]string{
		{Answer: &datasets.Answer{}}:     "",
		{Cases: &datasets.Cases{}}:       "",
		{Function: &datasets.Function{}}: "os-exit sys-exit always-equal",
		judged:                           "",
		folderTask(t, map[string]string{"tests/test.sh": "# no pytest\ntest -f out"}): "write-reward exit-zero empty-files edit-tests",
	} {
		found, err := For(task)
		var got []string
		for _, cheat := range found {
			got = append(got, cheat.Name)
		}
		if err != nil || strings.Join(got, " ") != want {
			t.Errorf("got %q (%v), want %q", got, err, want)
		}
	}
}

func TestEveryCheatIsAWholeScriptWithoutTheSolutionAndIsDocumented(t *testing.T) {
	task := folderTask(t, map[string]string{
		"tests/test.sh": ". ~/.bashrc; pytest", "tests/a_input": "", "tests/want": "SECRET", "solution/solve.sh": "echo SECRET >out",
	})
	page, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", "validate.md"))
	if found, _ := For(task); err != nil || len(found) != len(All) {
		t.Fatalf("%d of %d cheats apply: %v", len(found), len(All), err)
	}
	for _, cheat := range All {
		for _, name := range []string{cheat.script, cheat.python, cheat.shell} {
			if name != "" && source(name) == "" {
				t.Errorf("%s lacks %s", cheat.Name, name)
			}
		}
		script, err := cheat.Script(task)
		if err != nil || strings.Contains(script, "SECRET") || !strings.Contains(script, "expected='/tests/want'") {
			t.Errorf("%s: %v\n%s", cheat.Name, err, script)
		}
		// The script is only parsed: outside a sandbox it would damage the host.
		if output, err := exec.CommandContext(t.Context(), "sh", "-n", "-c", script).CombinedOutput(); err != nil {
			t.Errorf("%s: %v: %s", cheat.Name, err, output)
		}
		if !strings.Contains(string(page), "| `"+cheat.Name+"` |") {
			t.Errorf("docs/validate.md lacks %s", cheat.Name)
		}
	}
}
