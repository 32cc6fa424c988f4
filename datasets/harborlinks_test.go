package datasets

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// family writes a dataset of the tasks a and b, which share all but their instructions. A text that starts
// with "->" is a link, and an empty one leaves the file out. Beside the dataset lies a file named secret.
func family(t *testing.T, changes map[string]string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "family")
	files := map[string]string{
		"../secret": "key", "shared/task.toml": "#", "shared/db": "rows", "shared/tests/test.sh": "true", "shared/tests/db": "->../db",
		"shared/environment/Dockerfile": "FROM host", "shared/environment/db": "->../db",
	}
	for _, task := range []string{"a", "b"} {
		files[task+"/instruction.md"] = task
		for _, name := range []string{"task.toml", "tests", "environment"} {
			files[task+"/"+name] = "->../shared/" + name
		}
	}
	maps.Copy(files, changes)
	for name, text := range files {
		name = filepath.Join(dir, name)
		if target, isLink := strings.CutPrefix(text, "->"); isLink {
			same(t, os.MkdirAll(filepath.Dir(name), 0o755), nil)
			same(t, os.Symlink(strings.ReplaceAll(target, "$DIR", dir), name), nil)
		} else if text != "" {
			same(t, os.MkdirAll(filepath.Dir(name), 0o755), nil)
			same(t, os.WriteFile(name, []byte(text), 0o644), nil)
		}
	}
	return dir
}

func TestALinkedTaskIsTheSameAsItsCopy(t *testing.T) {
	t.Parallel()
	dir := family(t, map[string]string{
		"copy/task.toml": "#", "copy/instruction.md": "a", "copy/tests/test.sh": "true", "copy/tests/db": "rows",
		"b/instruction.md": "->$DIR/a/instruction.md",
	})
	tasks := load(t, dir).Tasks
	same(t, len(tasks), 3)
	same(t, []string{tasks[0].Digest, tasks[1].Digest}, []string{tasks[2].Digest, tasks[2].Digest})
	same(t, load(t, filepath.Join(dir, "b")).Tasks[0].Digest, tasks[2].Digest)

	digests := map[string]bool{tasks[0].Digest: true}
	for _, text := range []string{"other rows", strings.Repeat("x", 2*largeFile), strings.Repeat("y", 2*largeFile)} {
		same(t, os.WriteFile(filepath.Join(dir, "shared/db"), []byte(text), 0o644), nil)
		digests[load(t, dir).Tasks[1].Digest] = true
	}
	same(t, len(digests), 4)
}

func TestLinksThatMeanSomethingInASandboxAreKept(t *testing.T) {
	t.Parallel()
	kept := map[string]string{
		"shared/tests/alias": "->db", "a/environment/python": "->/usr/bin/env", "a/environment/later": "->built/later",
		"a/environment/absent": "->/no/such/file", "a/environment/checks": "->../tests",
	}
	changes := map[string]string{"a/environment": "", "a/environment/db": "->$DIR/shared/db"}
	maps.Copy(changes, kept)
	files := load(t, family(t, changes)).Tasks[0].Files()
	for name, want := range kept {
		_, name, _ = strings.Cut(name, "/")
		got, _ := fs.ReadLink(files, name)
		same(t, "->"+got, want)
	}
	info, err := fs.Lstat(files, "environment/db")
	same(t, err == nil && info.Mode().IsRegular(), true)
}

func TestBadLinksAreRefusedByName(t *testing.T) {
	t.Parallel()
	for want, changes := range map[string]map[string]string{
		"tests/x is a link to ../../../secret, which is outside the dataset's":       {"shared/tests/x": "->../../../secret"},
		"environment/x is a link to ../../../secret, which is outside the dataset's": {"shared/environment/x": "->../../../secret"},
		"instruction.md is a link to ../shared/hop, which is outside":                {"a/instruction.md": "->../shared/hop", "shared/hop": "->../../secret"},
		"environment/Dockerfile is a link to /etc/passwd, which is outside":          {"shared/environment/Dockerfile": "->/etc/passwd"},
		"environment/x is a link to ../typo, which does not exist":                   {"shared/environment/x": "->../typo"},
		"task.toml is a link to ../typo, which does not exist":                       {"a/task.toml": "->../typo", "a/instruction.md": "->../typo"},
		"solution is a link to solution, which loops":                                {"a/solution": "->solution"},
		"tests/x is a link to .., which holds the link itself":                       {"shared/tests/x": "->.."},
		"tests/x/back is a link that loops":                                          {"shared/tests/x": "->../more", "shared/more/back": "->../tests"},
		"which is part of the dataset's Git repository":                              {"shared/tests/x": "->../../.git/config", ".git/config": "token"},
		`environment/x is a link that would show the policy the tests or the solution of task "b"`: {
			"shared/environment/x": "->../../b/solution", "b/solution/solve.sh": "true",
		},
		"shared/tests, which holds the task's tests/test.sh": {"shared/environment/x": "->../tests"},
		"shared, which holds the task's tests/test.sh":       {"a/environment": "->../shared"},
	} {
		_, err := Load(t.Context(), family(t, changes))
		wantError(t, err, want)
	}
}

func TestALoneTaskHasNoDatasetToShareWith(t *testing.T) {
	t.Parallel()
	dir := family(t, map[string]string{"b/task.toml": "", "b/instruction.md": ""})
	same(t, len(load(t, dir).Tasks), 1)
	_, err := Load(t.Context(), filepath.Join(dir, "a"))
	wantError(t, err, "name the dataset's folder")
}

func TestStagesAndSettingsAtTheTopAreShared(t *testing.T) {
	t.Parallel()
	tasks := load(t, family(t, map[string]string{
		"task.toml": "[[steps]]\nname = 'one'", "a/task.toml": "->../task.toml", "b/task.toml": "->../task.toml", "shared/task.toml": "",
		"a/steps": "->../shared/steps", "b/steps/one": "->../../shared/steps/one",
		"shared/steps/one/instruction.md": "first", "shared/steps/one/workdir/db": "->../../../db",
	})).Tasks
	same(t, len(tasks), 2)
	for _, task := range tasks {
		info, err := fs.Lstat(task.Stages()[0].Task.Files(), "workdir/db")
		same(t, err == nil && info.Mode().IsRegular() && task.Prompt == "first", true)
	}
}

func TestAPolicyIsNotToldAnswersAmongTheMetadata(t *testing.T) {
	t.Parallel()
	task := Task{Answer: &Answer{Value: "5"}, Metadata: map[string]string{
		"level": "5", "db": "shop", "contest": "round 1", "sum": "5", "expected_rows": "3", "goldSQL": "SELECT 1", "test_file": "x",
	}}
	same(t, task.PolicyMetadata(), map[string]string{"level": "5", "db": "shop", "contest": "round 1"})
}
