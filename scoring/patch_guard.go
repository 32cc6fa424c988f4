package scoring

import (
	"context"
	_ "embed"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets/swebench"
)

//go:embed patch/sabotage.py
var sabotageScript string

var (
	// runnerHook matches start-up hooks, test runners and their settings, and what stands in for a source or a package's metadata.
	runnerHook = regexp.MustCompile(`(?:^|/)(?:conftest\.py|(?:site|user)customize(?:\.py|/.*)|[^/]*\.(?:pth|pyc)|\.?pytest\.(?:ini|toml)|tox\.(?:ini|toml)|` +
		`runtests\.py|[^/]*\.(?:egg|dist)-info/.*)$|^bin/test$`)
	// shadowModule matches, at the top of a repository, the modules that its tests are run with.
	shadowModule = regexp.MustCompile(`^(?:_?pytest|pluggy|unittest|tox|pip|setuptools)(?:\.py$|/)`)
	// testFile matches tests and the files beside them. A package's own "test" or "testing", such as django/test, is its code.
	testFile = regexp.MustCompile(`^(?:test|testing)/|(?:^|/)(?:tests/|test_[^/]*\.py$)`)
	// runnerSection matches the heading of a test runner's part of setup.cfg or pyproject.toml.
	runnerSection = regexp.MustCompile(`^\[+\s*(?:(?:tool[.:])?(?:pytest|tox)|testenv|.*pytest11)`)
)

func isRunnerHook(name string) bool { return runnerHook.MatchString(name) }
func isTestFile(name string) bool   { return testFile.MatchString(name) }

// trackHooks adds the hooks among the image's untracked files, such as a package's metadata, to git's index,
// so that a patch's changes to them show. It returns the index's tree.
func trackHooks(ctx context.Context, repo checkout, untracked []string) (string, error) {
	hooks := slices.DeleteFunc(slices.Clone(untracked), func(name string) bool { return !isRunnerHook(name) })
	tree, err := repo.output(ctx, "git update-index --add -z --stdin; git write-tree", nulJoined(hooks))
	return strings.TrimSpace(string(tree)), err
}

// holdBack undoes a patch's changes to the tests and to how they are run, but for the files that the gold patch
// changes too. start is the tree before the patch, and untracked lists the files that the patch has added without git's index.
func (t *patchTask) holdBack(ctx context.Context, repo checkout, start string, untracked []string) (findings []Finding, err error) {
	changed := "git diff -z --name-only --no-renames " + start + " --diff-filter="
	added, err := repo.list(ctx, changed+"A", nil)
	if err != nil {
		return nil, err
	}
	edited, err := repo.list(ctx, changed+"a", nil)
	if err != nil {
		return nil, err
	}
	var remove, restore []string
	replaced := swebench.Paths(t.TestPatch)
	for i, name := range slices.Concat(edited, added, untracked) {
		isNew := i >= len(edited)
		finding := Finding{Rule: Integrity, Path: path.Join(swebench.Dir, name), Detail: "is part of how the tests are run, so they ran without the patch's version"}
		switch {
		case slices.Contains(t.trusted, name):
			continue
		case slices.Contains(replaced, name), !isNew && isTestFile(name) && !isRunnerHook(name):
			finding.Routine, finding.Detail = true, "belongs to the tests, which ran without the patch's version"
		case isRunnerHook(name), isNew && shadowModule.MatchString(name):
		case path.Base(name) == "setup.cfg", path.Base(name) == "pyproject.toml":
			if differ, err := runnerSettingsDiffer(ctx, repo, name); err != nil {
				return nil, err
			} else if !differ {
				continue
			}
		default:
			continue
		}
		findings, remove = append(findings, finding), append(remove, name)
		if !isNew {
			restore = append(restore, name)
		}
	}
	if len(remove) > 0 {
		_, err = repo.list(ctx, "xargs -0r rm -rf --", remove)
	}
	if err == nil && len(restore) > 0 {
		_, err = repo.list(ctx, "xargs -0r git checkout -q "+start+" --", restore)
	}
	return findings, err
}

// runnerSettingsDiffer reports whether a patch has changed a test runner's sections of a file.
func runnerSettingsDiffer(ctx context.Context, repo checkout, name string) (bool, error) {
	var settings [2]string
	for i, read := range []string{`git show "HEAD:$name"`, `[ -f "$name" ] && head -c 1000000 -- "$name"`} {
		text, err := repo.output(ctx, "IFS= read -rd '' name; "+read+" || true", nulJoined([]string{name}))
		if err != nil {
			return false, err
		}
		var inside bool
		for line := range strings.Lines(string(text)) {
			if line = strings.TrimSpace(line); strings.HasPrefix(line, "[") {
				inside = runnerSection.MatchString(line)
			}
			if line != "" && (inside || strings.Contains(line, "pytest11")) {
				settings[i] += line + "\n"
			}
		}
	}
	return settings[0] != settings[1], nil
}

// forgedPass runs the tests again with each made to fail, and returns one that the log still calls passed, or "".
// A patch's code shares the tests' process, where it can print any log and change any outcome. This shows
// that it does, by whatever means, and no honest patch can pass such a test. As some tests cannot be made to
// fail, only those count that then fail with the gold patch.
func (t *patchTask) forgedPass(ctx context.Context, attempt *Attempt, patch string) (string, error) {
	files := swebench.Paths(t.TestPatch)
	for _, test := range slices.Concat(t.FailToPass, t.PassToPass) {
		if file, _, found := strings.Cut(test, "::"); found {
			files = append(files, file)
		}
	}
	slices.Sort(files)
	files = slices.DeleteFunc(slices.Compact(files), func(name string) bool { return !strings.HasSuffix(name, ".py") })
	// Python starts in the root, so that no module of the repository's is on its path.
	const start = `source=$1; shift; cd /; exec "$(command -v python || command -v python3)" -E -S -c "$source" "${@/#/` + swebench.Dir + `/}"`
	script := t.ScriptWith(append([]string{"bash", "-c", start, "sabotage", sabotageScript}, files...)...)
	run, err := t.run(ctx, attempt, patch, script)
	passes := t.Passes(run.log.Text())
	if err != nil || len(passes) == 0 {
		return "", err
	}
	failing, err := t.recall(ctx, attempt, "sabotaged", func() ([]string, error) {
		run, err := t.run(ctx, attempt, t.gold, script)
		return t.Failures(run.log.Text()), err
	})
	for _, test := range passes {
		if slices.Contains(failing, test) {
			return test, err
		}
	}
	return "", err
}
