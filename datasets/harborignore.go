package datasets

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets/taskfiles"
	"github.com/reprise/reprise/internal/textfile"
)

// ignoreFile lists, as a .gitignore does, what stays out of a sandbox of the tests or the solution beside it.
const ignoreFile = ".harborignore"

// ignoreRule is one line of an ignoreFile.
type ignoreRule struct {
	// parts are the elements of the pattern, from the task's folder on.
	parts                []string
	negated, onlyFolders bool
}

// readIgnored returns the paths from a task's folder that are left out, with all below them. It is nil if there are none.
func readIgnored(files taskfiles.Linked, dir string, steps []stepConfig) (ignored map[string]bool, err error) {
	parents := []string{"."}
	for _, step := range steps {
		parents = append(parents, path.Join(stagesDir, step.Name))
	}
	var walk func(folder string, rules []ignoreRule) error
	walk = func(folder string, rules []ignoreRule) error {
		entries, _ := fs.ReadDir(files, folder) // Whoever needs the folder reports it.
		if slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == ignoreFile }) {
			text, err := textfile.ReadAll(filepath.Join(dir, folder, ignoreFile))
			if err != nil {
				return err
			}
			rules = slices.Concat(rules, parseIgnoreRules(folder, string(text)))
		}
		for _, entry := range entries {
			name := path.Join(folder, entry.Name())
			if entry.Name() == ignoreFile || isIgnored(rules, name, entry.IsDir()) {
				if ignored == nil {
					ignored = map[string]bool{}
				}
				ignored[name] = true
			} else if entry.IsDir() {
				if err := walk(name, rules); err != nil {
					return err
				}
			}
		}
		return nil
	}
	for _, parent := range parents {
		err = errors.Join(err, walk(path.Join(parent, "tests"), nil), walk(path.Join(parent, "solution"), nil))
	}
	if ignored["tests/test.sh"] && len(steps) == 0 {
		err = errors.Join(err, fmt.Errorf("%s: its %s leaves out test.sh", filepath.Join(dir, "tests"), ignoreFile))
	}
	return ignored, err
}

func parseIgnoreRules(folder, text string) (rules []ignoreRule) {
	var above []string
	for part := range strings.SplitSeq(folder, "/") {
		above = append(above, strings.NewReplacer("[", `\[`, "*", `\*`, "?", `\?`).Replace(part))
	}
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\r' || r == '\n' }) {
		if !strings.HasSuffix(line, `\ `) {
			line = strings.TrimRight(line, " \t")
		}
		if line == "" || line[0] == '#' {
			continue
		}
		var rule ignoreRule
		line, rule.negated = strings.CutPrefix(line, "!")
		line, rule.onlyFolders = strings.CutSuffix(line, "/")
		if !strings.Contains(line, "/") {
			line = "**/" + line
		}
		if strings.HasSuffix(line, "/**") { // It matches what the folder holds, and not the folder.
			line += "/*"
		}
		rule.parts = slices.Concat(above, strings.Split(strings.ReplaceAll(strings.TrimPrefix(line, "/"), "[!", "[^"), "/"))
		rules = append(rules, rule)
	}
	return rules
}

// isIgnored goes by the last rule that matches.
func isIgnored(rules []ignoreRule, name string, isFolder bool) bool {
	for _, rule := range slices.Backward(rules) {
		if (isFolder || !rule.onlyFolders) && matchParts(rule.parts, strings.Split(name, "/")) {
			return !rule.negated
		}
	}
	return false
}

// matchParts matches a path element by element. The pattern ** stands for any number of them.
func matchParts(patterns, elements []string) bool {
	// reached[n] says that the patterns so far match the first n elements.
	reached := make([]bool, len(elements)+1)
	reached[0] = true
	for _, pattern := range patterns {
		next := make([]bool, len(reached))
		for n := range next {
			if pattern == "**" {
				next[n] = reached[n] || n > 0 && next[n-1]
			} else if n > 0 && reached[n-1] {
				next[n], _ = path.Match(pattern, elements[n-1]) // A malformed pattern matches nothing, as in Git.
			}
		}
		reached = next
	}
	return reached[len(elements)]
}
