package datasets

import (
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/internal/testenv"
)

var someFiles = []string{"a", "a.py", "b.py", "d/a", "d/b.py", "d/e/a.py", "e/b", "e/d/a", "e/d/b.py"}

// printedFiles runs a command, and returns those of someFiles that it names.
func printedFiles(t testing.TB, dir string, argv ...string) []string {
	command := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	command.Dir = dir
	output, err := command.Output()
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for name := range strings.FieldsSeq(string(output)) {
		if name = strings.TrimPrefix(name, "./"); slices.Contains(someFiles, name) {
			names = append(names, name)
		}
	}
	return slices.Sorted(slices.Values(names))
}

const somePattern = `(a|d|e|\*|\*\*|\*\.py|[ab]\.p\?|\[!a\]\*)`

func TestHarborignoreLeavesOutWhatGitWould(t *testing.T) {
	git := testenv.Tool(t, "git")
	repository := t.TempDir()
	printedFiles(t, repository, git, "init")
	rule := rapid.StringMatching(`!?/?` + somePattern + `(/` + somePattern + `)?/?`)
	rapid.Check(t, func(r *rapid.T) {
		rules := func(label string) string { return strings.Join(rapid.SliceOfN(rule, 0, 3).Draw(r, label), "\n") }
		files := map[string]string{
			"task.toml": "", "instruction.md": "", "tests/test.sh": "",
			"solution/" + ignoreFile: "# a\n" + rules("top"), "solution/d/" + ignoreFile: rules("inner"),
		}
		for _, name := range someFiles {
			files["solution/"+name] = ""
		}
		dir := write(t, files)
		var got []string
		_ = fs.WalkDir(load(t, dir).Tasks[0].Files(), "solution", func(name string, entry fs.DirEntry, _ error) error {
			if !entry.IsDir() {
				got = append(got, strings.TrimPrefix(name, "solution/"))
			}
			return nil
		})
		want := printedFiles(t, filepath.Join(dir, "solution"), git, "--git-dir", repository+"/.git", "--work-tree", ".", "ls-files", "--others", "--exclude-per-directory", ignoreFile)
		if slices.Sort(got); !slices.Equal(got, want) {
			r.Fatalf("got %v, want %v", got, want)
		}
	})
	_, err := Load(t.Context(), write(t, map[string]string{"task.toml": "", "instruction.md": "", "tests/test.sh": "", "tests/" + ignoreFile: "*.sh"}))
	wantError(t, err, ".harborignore leaves out test.sh")
}

func TestAnArtifactsExcludeLeavesOutWhatTarWould(t *testing.T) {
	files := map[string]string{}
	for _, name := range someFiles {
		files[name] = ""
	}
	dir := write(t, files)
	rapid.Check(t, func(r *rapid.T) {
		pattern := rapid.StringMatching(`(\./)?`+somePattern+`(/`+somePattern+`)?`).Draw(r, "pattern")
		c := &config{Artifacts: []any{map[string]any{"source": "/out", "exclude": []any{pattern}}}}
		got := slices.DeleteFunc(slices.Clone(someFiles), c.exclusions()["/out"].Matches)
		if want := printedFiles(t, dir, "tar", "-cvf", "/dev/null", "--exclude="+pattern, "."); !slices.Equal(got, want) {
			r.Fatalf("got %v, want %v", got, want)
		}
	})
}
