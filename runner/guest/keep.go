package guest

import (
	"archive/tar"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
)

// maxHeldBack bounds the list of paths that a Put held back.
const maxHeldBack = 1000

// keeper carries out wire.Put's Clear and Keep. It first clears the destination of all that is not
// kept, and is then shown the archive's entries, parents first.
type keeper struct {
	root     string
	patterns []string
	// kept has the absolute paths that the patterns cover, on either side.
	kept map[string]bool
	// original has the checksums of the destination's kept paths, and existed its paths that match a "+" pattern.
	original map[string]uint64
	existed  map[string]bool
	// differs has the kept paths for which the archive has not shown the same version.
	differs map[string]bool
}

// clearPath removes a file, or what a folder holds apart from the names to keep and their folders.
func clearPath(root string, patterns []string) (*keeper, error) {
	k := &keeper{root, patterns, map[string]bool{}, map[string]uint64{}, map[string]bool{}, map[string]bool{}}
	if info, err := os.Lstat(root); err != nil || !info.IsDir() {
		return k, os.RemoveAll(root) // An empty path is no error.
	}
	var folders []string
	err := walkPath(root, func(e entry) error {
		switch name := path.Join(path.Dir(root), e.path); {
		case k.keeps(name, false):
			k.original[name], k.differs[name] = entryChecksum(e.dir, e.Name(), e), true
		case !e.IsDir():
			return e.dir.Remove(e.Name())
		case name != root:
			folders = append(folders, name)
		}
		return nil
	})
	for _, name := range slices.Backward(folders) {
		_ = withShortPath(name, os.Remove) // A folder stays if something in it is kept.
	}
	return k, err
}

// keeps reports whether the patterns cover a path of the destination, or else of the archive.
func (k *keeper) keeps(name string, inArchive bool) bool {
	if !strings.HasPrefix(name, k.root+"/") {
		return false
	}
	kept := k.kept[path.Dir(name)]
	for _, pattern := range k.patterns {
		pattern, onlyIfNew := strings.CutPrefix(pattern, "+")
		pattern, removeHere := strings.CutPrefix(pattern, "-")
		if removeHere && !inArchive {
			continue
		}
		tail := path.Base(name)
		if strings.Contains(pattern, "/") {
			tail = path.Base(path.Dir(name)) + "/" + tail
		}
		if matched, _ := path.Match(pattern, tail); matched && onlyIfNew && !inArchive {
			k.existed[name] = true
		} else if matched {
			kept = kept || !onlyIfNew || !k.existed[name]
		}
	}
	if kept {
		k.kept[name] = true
	}
	return kept
}

// holdBack reports whether an entry of the archive is not to be unpacked, and notes whether it differs.
func (k *keeper) holdBack(name string, header *tar.Header, content io.Reader) bool {
	if !k.keeps(name, true) {
		return false
	}
	sum, existed := k.original[name]
	k.differs[name] = !existed || sum != checksum(header.FileInfo().Mode(), header.Linkname, content)
	return true
}

// heldBack lists the kept paths that differ. A folder that differs stands for all below it.
func (k *keeper) heldBack() (paths []string) {
	for _, name := range slices.Sorted(maps.Keys(k.differs)) {
		if k.differs[name] && !k.differs[path.Dir(name)] && len(paths) < maxHeldBack {
			paths = append(paths, abbreviate(name))
		}
	}
	return paths
}
