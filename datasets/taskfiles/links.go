package taskfiles

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// Links holds the symbolic links that stand for what they lead to, and so are never seen as links. Each key is
// where one is on this host, and its value where it ends. Both are absolute, with no link above them.
type Links map[string]string

// Within reports whether a clean path is dir, or lies below it.
func Within(name, dir string) bool {
	rest, found := strings.CutPrefix(name, dir)
	return found && (rest == "" || rest[0] == '/' || dir == "/")
}

// Path returns where a file is on this host. name is its path from dir, which has no link in it.
func (l Links) Path(dir, name string) string {
	for part := range strings.SplitSeq(path.Clean("/" + name)[1:], "/") {
		if dir = filepath.Join(dir, part); l[dir] != "" {
			dir = l[dir]
		}
	}
	return dir
}

// Resolve returns a path from dir, which may be missing, without the links that are not among l. It reports false if that leaves dir.
func (l Links) Resolve(dir, name string) (resolved string, isInside bool) {
	const maxLinks = 40
	rest := strings.Split(name, "/")
	for followed := 0; len(rest) > 0; {
		next := path.Join(".", resolved, rest[0])
		if rest = rest[1:]; !filepath.IsLocal(next) {
			return "", false
		}
		text, err := os.Readlink(l.Path(dir, next))
		if err != nil {
			resolved = next
			continue
		}
		if followed++; followed > maxLinks || path.IsAbs(text) {
			return "", false
		}
		rest = append(strings.Split(text, "/"), rest...)
	}
	return resolved, true
}

// Below returns the links that are met on a walk from dir, or nil for none.
func (l Links) Below(dir string) (found Links) {
	rest := maps.Clone(l)
	for dirs := []string{dir}; len(dirs) > 0; dirs = dirs[1:] {
		for link, target := range rest {
			if Within(link, dirs[0]) {
				if found == nil {
					found = Links{}
				}
				found[link], dirs = target, append(dirs, target)
				delete(rest, link)
			}
		}
	}
	return found
}

// Linked is a task's folder in which each of the Links is the file or folder that it leads to.
type Linked struct {
	Dir   string
	Links Links
}

// Open implements fs.FS.
func (l Linked) Open(name string) (fs.File, error) { return os.Open(l.Links.Path(l.Dir, name)) }

// ReadLink implements fs.ReadLinkFS.
func (l Linked) ReadLink(name string) (string, error) { return os.Readlink(l.Links.Path(l.Dir, name)) }

// Lstat implements fs.ReadLinkFS.
func (l Linked) Lstat(name string) (fs.FileInfo, error) {
	info, err := os.Lstat(l.Links.Path(l.Dir, name))
	if err != nil {
		return nil, err
	}
	return renamed{info, path.Base(name)}, nil
}

// ReadDir implements fs.ReadDirFS.
func (l Linked) ReadDir(name string) ([]fs.DirEntry, error) {
	dir := l.Links.Path(l.Dir, name)
	entries, err := os.ReadDir(dir)
	for i, entry := range entries {
		if entry.Type() == fs.ModeSymlink && l.Links[filepath.Join(dir, entry.Name())] != "" {
			info, err := l.Lstat(path.Join(name, entry.Name()))
			if err != nil {
				return nil, err
			}
			entries[i] = fs.FileInfoToDirEntry(info)
		}
	}
	return entries, err
}

// renamed is a file under the name of a link to it.
type renamed struct {
	fs.FileInfo
	name string
}

func (r renamed) Name() string { return r.name }
