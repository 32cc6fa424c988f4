package shards

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// The limits of one dataset: its files of rows, how deep they lie, and the entries that are looked at to find them.
const (
	maxFiles   = 5000
	maxDepth   = 6
	maxEntries = 100_000
)

// lister finds the files of rows below folders. It follows links, as those of Hugging Face's cache.
type lister struct {
	// skip reports whether a folder holds something else.
	skip    func(dir string) bool
	files   []string
	entries int
	// above holds the folders that the walk is in.
	above []os.FileInfo
}

func (l *lister) walk(dir string) error {
	self, err := os.Stat(dir)
	if err != nil || slices.ContainsFunc(l.above, func(above os.FileInfo) bool { return os.SameFile(above, self) }) {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	if l.entries += len(entries); l.entries > maxEntries {
		return fmt.Errorf("%s: there are more than %d files to look through; name the dataset's own folder", dir, maxEntries)
	}
	l.above = append(l.above, self)
	defer func() { l.above = l.above[:len(l.above)-1] }()
	for _, entry := range entries {
		name := filepath.Join(dir, entry.Name())
		switch info, err := os.Stat(name); {
		case err != nil || !info.IsDir(): // A broken link is an error when it is read.
			if isData(entry.Name()) {
				l.files = append(l.files, name)
			}
		case strings.HasPrefix(entry.Name(), ".") || strings.HasPrefix(entry.Name(), "__") || l.skip(name):
		case len(l.above) > maxDepth:
			return fmt.Errorf("%s lies more than %d folders deep; name the dataset's own folder", name, maxDepth)
		default:
			if err := l.walk(name); err != nil {
				return err
			}
		}
	}
	return nil
}

// sorted returns the files in the order of their names.
func (l *lister) sorted() []string {
	slices.SortFunc(l.files, compareNames)
	return slices.Compact(l.files)
}

// IsPattern reports whether a path names no file, and has a wildcard.
func IsPattern(name string) bool {
	_, err := os.Lstat(name)
	return err != nil && strings.ContainsAny(name, "*?[")
}

// Root returns the folder that all of a pattern's matches lie in.
func Root(pattern string) string {
	for IsPattern(pattern) {
		pattern = filepath.Dir(pattern)
	}
	return pattern
}

// glob finds the files that a pattern matches, and those of rows in the folders that it matches.
func (l *lister) glob(pattern string) error {
	pattern = filepath.Clean(pattern)
	found, err := filepath.Glob(pattern)
	if err != nil {
		return fmt.Errorf("%s: %w", pattern, err)
	}
	if strings.Contains(pattern, "**") {
		err := l.walk(Root(pattern))
		l.files = slices.DeleteFunc(l.files, func(file string) bool { return !matches(pattern, file) })
		return err
	}
	for _, name := range found {
		switch info, err := os.Stat(name); {
		case notData.MatchString(filepath.Base(name)):
		case err != nil || !info.IsDir():
			l.files = append(l.files, name)
		case !l.skip(name):
			if err := l.walk(name); err != nil {
				return err
			}
		}
	}
	return nil
}

// matches is path.Match in which "**" stands for any number of folders.
func matches(pattern, name string) bool {
	parts := strings.Split(name, "/")
	// reached[i] says that the pattern so far can match the first i parts.
	reached := make([]bool, len(parts)+1)
	reached[0] = true
	for step := range strings.SplitSeq(pattern, "/") {
		next := make([]bool, len(reached))
		for i := range next {
			if step == "**" {
				next[i] = reached[i] || i > 0 && next[i-1]
			} else if i > 0 && reached[i-1] {
				next[i], _ = path.Match(step, parts[i-1])
			}
		}
		reached = next
	}
	return reached[len(parts)]
}
