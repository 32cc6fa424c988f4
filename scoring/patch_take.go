package scoring

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/reprise/reprise/runner"
)

// takePatch returns how the repository's files in a policy's sandbox differ from those in a pristine one, which
// it changes. Only the pristine one's git is used, so it does not matter what the policy has done to its own .git.
// New files that git ignores are left out.
func takePatch(ctx context.Context, work, pristine *runner.Sandbox) (string, error) {
	var from, to checkout
	var err error
	if from.Cell, err = work.Inspector(ctx); err != nil {
		return "", err
	}
	if to.Cell, err = pristine.Inspector(ctx); err != nil {
		return "", err
	}
	was, now, err := listFiles(ctx, from, to)
	written := slices.DeleteFunc(slices.Sorted(maps.Keys(now)), func(name string) bool { return now[name] == was[name] })
	deleted := slices.DeleteFunc(slices.Sorted(maps.Keys(was)), func(name string) bool { return now[name] != "" })
	if err != nil || len(written)+len(deleted) == 0 {
		return "", err
	}
	// The image's untracked files are part of the start, so that a change to one is not taken for a new file.
	// So are the ignored ones that the patch must remove or change if it is to apply.
	if _, err := to.list(ctx, "{ cat; git ls-files -oz --exclude-standard; } | git update-index --add -z --stdin", inTheWay(deleted, written)); err != nil {
		return "", err
	}
	if _, err := to.list(ctx, "xargs -0r rm -f --", deleted); err != nil {
		return "", err
	}
	if written, err = withoutIgnored(ctx, from, to, written); err != nil {
		return "", err
	}
	// withoutIgnored has replaced the .gitignore files already.
	edited := slices.DeleteFunc(slices.Clone(written), func(name string) bool { return was[name] == "" || isIgnoreFile(name) })
	start, err := to.output(ctx, "git update-index --add -z --stdin; git write-tree", nulJoined(edited))
	if err != nil {
		return "", err
	}
	if err := copyFiles(ctx, from, to, written); err != nil {
		return "", err
	}
	if _, err := to.list(ctx, "git update-index --force-remove -z --stdin", deleted); err != nil {
		return "", err
	}
	if _, err := to.list(ctx, "git update-index --add --remove --replace -z --stdin", written); err != nil {
		return "", err
	}
	return stagedPatch(ctx, to, strings.TrimSpace(string(start)))
}

// listFiles returns the size, mode and times of each file but git's own and Python's caches, in both sandboxes.
// They may differ for a file that is as it was.
func listFiles(ctx context.Context, from, to checkout) (was, now map[string]string, err error) {
	// find also fails for a file that a background job deletes meanwhile.
	const list = `find . \( -name .git -o -name __pycache__ -o -name .pytest_cache \) -prune -o \( -type f -o -type l \) ! -name '*.pyc' ` +
		`-printf '%y,%s,%m,%T@,%C@ %P\0' || [ $? = 1 ]`
	var stamps [2]map[string]string
	for i, repo := range []checkout{to, from} {
		entries, err := repo.list(ctx, list, nil)
		if err != nil {
			return nil, nil, err
		}
		stamps[i] = map[string]string{}
		for _, entry := range entries {
			stamp, name, _ := strings.Cut(entry, " ")
			stamps[i][name] = stamp
		}
	}
	return stamps[0], stamps[1], nil
}

// inTheWay returns the deleted files that a folder has replaced, or whose folder a file or link has.
func inTheWay(deleted, written []string) []string {
	files, folders := map[string]bool{}, map[string]bool{}
	for _, name := range written {
		files[name] = true
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			folders[dir] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(deleted), func(name string) bool {
		dir := path.Dir(name)
		for dir != "." && !files[dir] {
			dir = path.Dir(dir)
		}
		return dir == "." && !folders[name]
	})
}

func isIgnoreFile(name string) bool { return path.Base(name) == ".gitignore" }

// withoutIgnored drops the untracked files that the policy's .gitignore files match, which it copies first.
func withoutIgnored(ctx context.Context, from, to checkout, names []string) ([]string, error) {
	rules := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !isIgnoreFile(name) })
	if err := copyFiles(ctx, from, to, rules); err != nil {
		return nil, err
	}
	tracked, err := to.list(ctx, "git ls-files -z", nil)
	if err != nil {
		return nil, err
	}
	// The "./" keeps a name from being read as a pathspec's magic.
	ignored, err := to.list(ctx, "unset GIT_LITERAL_PATHSPECS; sed -z 's|^|./|' | git check-ignore --no-index -z --stdin || [ $? = 1 ]", names)
	drop := map[string]bool{}
	for _, name := range ignored {
		drop[strings.TrimPrefix(name, "./")] = true
	}
	for _, name := range tracked {
		delete(drop, name)
	}
	// A tracked name that is a folder of others is a submodule, which a patch cannot reach into.
	submodules, listErr := to.list(ctx, `git ls-files -sz | sed -zn 's/^160000 [^\t]*\t\(.*\)/\1\//p'`, nil)
	if err == nil {
		err = listErr
	}
	return slices.DeleteFunc(names, func(name string) bool {
		return drop[name] || slices.ContainsFunc(submodules, func(dir string) bool { return strings.HasPrefix(name, dir) })
	}), err
}

func copyFiles(ctx context.Context, from, to checkout, names []string) error {
	if len(names) == 0 {
		return nil
	}
	// tar's status 1 is for a file that changed while it was read.
	archive, err := from.output(ctx, "tar -c --ignore-failed-read --hard-dereference --no-recursion --null -T - | gzip -1 || [ $? = 1 ]", nulJoined(names))
	if err == nil {
		_, err = to.list(ctx, "xargs -0r rm -rf --", names)
	}
	if err == nil {
		_, err = to.output(ctx, "tar -xz --no-same-owner", archive)
	}
	return err
}

// stagedPatch returns how the index differs from a tree. A file whose changes are not UTF-8 is given
// as binary, so that the patch can be written as JSON.
func stagedPatch(ctx context.Context, repo checkout, tree string) (string, error) {
	const separator = "\ndiff --git "
	diff := "git -c core.quotePath=true diff-index --cached --binary --no-renames " + tree
	text, err := repo.output(ctx, diff, nil)
	if err != nil || utf8.Valid(text) {
		return string(text), err
	}
	packed, err := repo.output(ctx, "echo '* -diff' >.git/info/attributes; "+diff, nil)
	files, binaries := strings.Split(string(text), separator), strings.Split(string(packed), separator)
	if err != nil {
		return "", err
	} else if len(files) != len(binaries) {
		return "", fmt.Errorf("git listed %d changed files, and then %d", len(files), len(binaries))
	}
	for i, file := range files {
		if !utf8.ValidString(file) {
			files[i] = binaries[i]
		}
	}
	return strings.Join(files, separator), nil
}
