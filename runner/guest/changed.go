package guest

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reprise/reprise/runner/internal/wire"
)

// openViews opens a folder as the sandbox has it and as the image has it, and returns its path
// without links. A link counts unless the task has put it in the place of the image's folder.
func (c *collection) openViews(dir string) (string, error) {
	image, err := openBeneathRoot(wire.ImageDir)
	if err != nil {
		return "", err
	}
	if c.was = descend(image, dir); c.was == nil {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			dir = resolved
			c.was = descend(image, dir)
		}
	}
	root, err := os.OpenRoot("/")
	c.now = descend(root, dir)
	closeRoots(image, root)
	return path.Clean(dir), err
}

// descend opens the folder at a path beneath root, or returns nil if any element is not a folder.
func descend(root *os.Root, dir string) *os.Root {
	folder := subfolder(root, ".")
	for element := range strings.SplitSeq(path.Join(".", dir), "/") {
		parent := folder
		folder = subfolder(parent, element)
		closeRoots(parent)
	}
	return folder
}

// findChanges lists the files and links that differ between the two views of dir. The upper layers
// say where to look, so the cost is that of what was written, and not of what the image has.
func (c *collection) findChanges(layers []layer, dir string) {
	written, prefix := map[string]bool{}, strings.TrimSuffix(dir, "/")+"/"
	for _, l := range layers {
		if name, beneath := strings.CutPrefix(path.Join("/", l.at), prefix); beneath {
			written[name] = true
		}
	}
	_ = walkLayers(layers, func(l layer, e entry) error {
		if name, beneath := strings.CutPrefix(path.Join("/", l.at, e.path), prefix); beneath && len(name) <= maxCollectPath {
			written[name] = true
		}
		return nil
	})
	c.compare(c.was, c.now, ".", func(name string) (skipped, suspect bool) {
		return path.Base(name) == ".git" || slices.Contains(c.Skip, prefix+name), written[name]
	})
}

// compare lists the differences between two folders, either of which may be nil.
func (c *collection) compare(was, now *os.Root, dir string, classify func(name string) (skipped, written bool)) {
	names := slices.Concat(childNames(was), childNames(now))
	slices.Sort(names)
	for _, child := range slices.Compact(names) {
		name := path.Join(dir, child)
		skipped, written := classify(name)
		if skipped || c.entries > maxCollectEntries {
			continue
		}
		before, after := lstatIn(was, child), lstatIn(now, child)
		if !written && looksSame(before, after) || !c.admit(name) {
			continue
		}
		file := wire.File{Name: []byte(name), Was: versionOf(before), Now: versionOf(after)}
		if (file.Was == nil) != (file.Now == nil) || file.Was != nil &&
			(*file.Was != *file.Now || entryChecksum(was, child, before) != entryChecksum(now, child, after)) {
			c.files = append(c.files, file)
		}
		if was, now := subfolder(was, child), subfolder(now, child); was != nil || now != nil {
			c.compare(was, now, name, classify)
			closeRoots(was, now)
		}
	}
}

// looksSame tells an entry that was left alone from one that came along with a renamed folder.
func looksSame(a, b fs.FileInfo) bool {
	return a != nil && b != nil && a.Mode() == b.Mode() && (a.IsDir() || a.Size() == b.Size() && a.ModTime().Equal(b.ModTime()))
}
