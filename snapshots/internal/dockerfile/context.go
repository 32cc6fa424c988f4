package dockerfile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/reprise/reprise/snapshots/internal/rootfs"
)

// scanContext indexes the files that COPY may take. Links among them cannot lead out of dir, but for those of WithLinks.
func scanContext(ctx context.Context, dir, dockerfile string) (*rootfs.FS, error) {
	matcher, err := readIgnored(dir, dockerfile)
	if err != nil {
		return nil, err
	}
	// An ignored folder is entered for the sake of "!" patterns, and dropped if they find nothing.
	var doubtful []string
	var bad error
	files, err := scan(ctx, dir, func(name string, info fs.FileInfo) bool {
		ignored, err := matcher.MatchesOrParentMatches(name)
		if err != nil {
			bad = fmt.Errorf("%s: %w", filepath.Join(dir, ".dockerignore"), err)
		}
		if ignored && info.IsDir() && matcher.Exclusions() {
			doubtful = append(doubtful, name)
			return true
		}
		return !ignored
	})
	if err = errors.Join(err, bad); err != nil {
		return nil, err
	}
	for _, name := range slices.Backward(doubtful) {
		if parent, err := files.Stat(path.Dir(name)); err == nil && len(parent.Child(path.Base(name)).Names()) == 0 {
			parent.Drop(path.Base(name))
		}
	}
	return files, nil
}

func readIgnored(dir, dockerfile string) (*patternmatcher.PatternMatcher, error) {
	for _, name := range []string{dockerfile + ".dockerignore", filepath.Join(dir, ".dockerignore")} {
		text, err := readText(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		patterns, err := ignorefile.ReadAll(bytes.NewReader(text))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		matcher, err := patternmatcher.New(patterns)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		return matcher, nil
	}
	return patternmatcher.New(nil)
}

// takeContext makes the context the source of the copy, and digests what it takes from there.
func (c *Copy) takeContext(files *rootfs.FS) error {
	for _, source := range c.sources {
		if !filepath.IsLocal(path.Clean("./" + source)) {
			return fmt.Errorf("%s is outside the Dockerfile's folder", source)
		}
	}
	matches, err := c.match(files)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w in the Dockerfile's folder, or .dockerignore excludes it", err)
	} else if err != nil {
		return err
	}
	c.context = files
	c.content, c.modes, err = digestMatches(matches)
	return err
}

// match is a file or folder that a source names.
type match struct {
	name string
	file *rootfs.File
}

// match finds the sources. A pattern may match nothing, but a plain name must exist.
func (c *Copy) match(files *rootfs.FS) (matches []match, err error) {
	for _, source := range c.sources {
		names := []string{source}
		if _, err := files.Stat(source); err != nil && strings.ContainsAny(source, "*?[") {
			if names, err = glob(files, source); err != nil {
				return nil, fmt.Errorf("%s: %w", source, err)
			}
		}
		for _, name := range names {
			f, err := files.Stat(name)
			if err != nil {
				return nil, err
			}
			matches = append(matches, match{name, f})
		}
	}
	return matches, nil
}

func glob(files *rootfs.FS, pattern string) ([]string, error) {
	names := []string{"/"}
	for part := range strings.SplitSeq(path.Clean("/" + pattern)[1:], "/") {
		if _, err := path.Match(part, ""); err != nil {
			return nil, err
		}
		var found []string
		for _, dir := range names {
			folder, err := files.Stat(dir)
			if err != nil {
				continue
			}
			for _, name := range folder.Names() {
				if ok, _ := path.Match(part, name); ok {
					found = append(found, path.Join(dir, name))
				}
			}
		}
		names = found
	}
	return names, nil
}
