// Package rootfs flattens image layers. Every name and link is resolved against an index in memory,
// never by the kernel, so no entry can land outside the root; the index is then written out as a
// folder or a tar.
package rootfs

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/reprise/reprise/internal/xattr"
)

const maxLinks = 40

// Epoch is the time of entries that have none of their own.
var Epoch = time.Unix(1_000_000_000, 0)

// File is an inode. Hard links share one.
type File struct {
	// Type is tar.TypeReg, TypeDir, TypeSymlink or TypeFifo.
	Type     byte
	Mode     int64
	UID, GID int
	ModTime  time.Time
	Target   string
	Size     int64
	Xattrs   xattr.Set
	// Changed is when the inode of a file of the host's last changed, and Inode tells that from the others.
	Changed time.Time
	Inode   [2]uint64

	// The content is Size bytes at offset in the host's file source.
	source string
	offset int64

	children map[string]entry
	// host is the host's folder whose entries show through this one, unless their paths are in hidden.
	host   string
	hidden map[string]bool
}

// entry is a name in a folder. One without a file hides the host's entry of that name.
type entry struct {
	file *File
	// layer counts the layers that were applied before the one that made it.
	layer int
}

// FS is the index of a root file system. It may be read, but not changed, concurrently.
type FS struct {
	root   *File
	layers int
}

// New returns an empty FS.
func New() *FS { return &FS{root: newFolder()} }

func newFolder() *File {
	return &File{Type: tar.TypeDir, Mode: 0o755, ModTime: Epoch, children: map[string]entry{}}
}

// IsDir reports whether f is a folder. f may be nil.
func (f *File) IsDir() bool { return f != nil && f.Type == tar.TypeDir }

// Open returns the content of a regular file.
func (f *File) Open() (io.ReadCloser, error) {
	if f.Type != tar.TypeReg {
		return nil, fmt.Errorf("not a regular file: %w", fs.ErrInvalid)
	}
	src, err := os.OpenFile(f.source, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(src, f.offset, f.Size), src}, nil
}

// CopyTo writes the content of a regular file to w.
func (f *File) CopyTo(w io.Writer) error {
	if f.Size == 0 {
		return nil
	}
	r, err := f.Open()
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }()
	n, err := io.Copy(w, r)
	if err == nil && n != f.Size {
		err = fmt.Errorf("%s shrank while it was read", f.source)
	}
	return err
}

// Child returns the entry of a folder, or nil.
func (f *File) Child(name string) *File {
	if e, ok := f.children[name]; ok || f.host == "" {
		return e.file
	}
	source := path.Join(f.host, name)
	info, err := os.Lstat(source)
	if err != nil || !Public(info) || f.hidden[source] {
		return nil
	}
	child, err := fromHost(source, info)
	if err != nil {
		return nil
	}
	if child.IsDir() {
		child.host, child.hidden = source, f.hidden
	}
	return child
}

// Names lists a folder in order.
func (f *File) Names() []string {
	names := slices.AppendSeq(hostNames(f.host), maps.Keys(f.children))
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return f.Child(name) == nil })
}

// Walk calls visit for f, under the given name, and for all below it, parents first.
func (f *File) Walk(name string, visit func(name string, f *File) error) error {
	if err := visit(name, f); err != nil {
		return err
	}
	for _, child := range f.Names() {
		if file := f.Child(child); file != nil {
			if err := file.Walk(path.Join(name, child), visit); err != nil {
				return err
			}
		}
	}
	return nil
}

// Resolve follows symbolic links as a process confined to the root would. It returns the absolute
// name that it comes to, and what is there or nil.
func (s *FS) Resolve(name string) (string, *File, error) {
	var names []string
	files := []*File{s.root}
	rest := strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		part, parent := rest[0], files[len(files)-1]
		rest = rest[1:]
		if part == "" || part == "." {
			continue
		} else if part == ".." {
			n := max(len(names)-1, 0)
			names, files = names[:n], files[:n+1]
			continue
		}
		var f *File
		if parent.IsDir() {
			f = parent.Child(part)
		} else if parent != nil {
			return "", nil, fmt.Errorf("/%s: %w", path.Join(names...), syscall.ENOTDIR)
		}
		if f == nil || f.Type != tar.TypeSymlink {
			names, files = append(names, part), append(files, f)
			continue
		}
		if links++; links > maxLinks {
			return "", nil, fmt.Errorf("%s: %w", name, syscall.ELOOP)
		}
		if path.IsAbs(f.Target) {
			names, files = names[:0], files[:1]
		}
		rest = append(strings.Split(f.Target, "/"), rest...)
	}
	return "/" + path.Join(names...), files[len(files)-1], nil
}

// Stat is Resolve for a name that must exist.
func (s *FS) Stat(name string) (*File, error) {
	_, f, err := s.Resolve(name)
	if err == nil && f == nil {
		err = fmt.Errorf("%s: %w", name, fs.ErrNotExist)
	}
	return f, err
}

// Open returns the content of the regular file that a name leads to.
func (s *FS) Open(name string) (io.ReadCloser, error) {
	f, err := s.Stat(name)
	if err != nil {
		return nil, err
	}
	return f.Open()
}

// ReadFile returns a file of settings, which may hold up to 16 MiB.
func (s *FS) ReadFile(name string) ([]byte, error) {
	const limit = 16 << 20
	r, err := s.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if len(data) > limit {
		return nil, fmt.Errorf("%s is larger than 16 MiB", name)
	}
	return data, err
}

// walkOwn visits all that the layers made, parents first: whiteouts, but nothing of the host's.
// Names are relative to the root.
func (f *File) walkOwn(name string, fn func(name string, e entry) error) error {
	for _, child := range slices.Sorted(maps.Keys(f.children)) {
		e, name := f.children[child], path.Join(name, child)
		if err := fn(name, e); err != nil {
			return err
		}
		if e.file.IsDir() {
			if err := e.file.walkOwn(name, fn); err != nil {
				return err
			}
		}
	}
	return nil
}
