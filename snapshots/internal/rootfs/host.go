package rootfs

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"
	"time"
)

// Public reports whether any user of the host may read an entry.
func Public(info fs.FileInfo) bool {
	if info.IsDir() {
		return info.Mode()&0o005 == 0o005
	}
	return info.Mode()&0o004 != 0
}

// Above lets a folder of the host show through the top-level folder name, except for the host's
// paths in hidden. Layers that are applied afterwards can delete and replace its entries.
func (s *FS) Above(name, host string, hidden map[string]bool) {
	if !s.root.Child(name).IsDir() {
		s.root.children[name] = entry{file: newFolder()}
	}
	folder := s.root.Child(name)
	folder.host, folder.hidden = host, hidden
}

// Shown lists the names given to Above through which the host still shows.
func (s *FS) Shown() (names []string) {
	for _, name := range s.root.Names() {
		if s.root.Child(name).host != "" {
			names = append(names, name)
		}
	}
	return names
}

func hostNames(dir string) (names []string) {
	if dir == "" {
		return nil
	}
	entries, _ := os.ReadDir(dir) // what cannot be listed does not show
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

// fromHost describes one of the host's entries. It returns nil for a device or a socket.
func fromHost(source string, info fs.FileInfo) (f *File, err error) {
	st := info.Sys().(*syscall.Stat_t)
	f = &File{Mode: int64(st.Mode & 0o7777), UID: int(st.Uid), GID: int(st.Gid), ModTime: info.ModTime()}
	f.Changed, f.Inode = time.Unix(st.Ctim.Unix()), [2]uint64{st.Dev, st.Ino}
	switch info.Mode().Type() {
	case 0:
		f.Type, f.Size, f.source = tar.TypeReg, info.Size(), source
	case fs.ModeDir:
		f.Type, f.children = tar.TypeDir, map[string]entry{}
	case fs.ModeSymlink:
		f.Type = tar.TypeSymlink
		f.Target, err = os.Readlink(source)
	case fs.ModeNamedPipe:
		f.Type = tar.TypeFifo
	default:
		return nil, nil
	}
	return f, err
}

// Filter decides whether an entry, named relative to the folder that is scanned, is kept.
// A folder that is not kept is not entered.
type Filter func(name string, info fs.FileInfo) bool

// Scan indexes a folder of the host. Links in it are not followed. keep may be nil.
func Scan(ctx context.Context, dir string, keep Filter) (*FS, error) {
	return ScanFollowing(ctx, dir, nil, keep)
}

// ScanFollowing is Scan, but takes each link that is a key of links for the file or folder that is its value.
// Both are paths of the host with no link above them, and they must not loop.
func ScanFollowing(ctx context.Context, dir string, links map[string]string, keep Filter) (*FS, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	s := New()
	sc := scanner{ctx: ctx, dir: dir, links: links, keep: keep, inodes: map[[2]uint64]*File{}}
	return s, sc.folder(s.root, "", dir)
}

type scanner struct {
	ctx    context.Context
	dir    string
	links  map[string]string
	keep   Filter
	inodes map[[2]uint64]*File
	count  int
}

// folder indexes what the host has at dir, under name.
func (sc *scanner) folder(parent *File, name, dir string) error {
	if err := sc.ctx.Err(); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		name, source := path.Join(name, e.Name()), path.Join(dir, e.Name())
		source = cmp.Or(sc.links[source], source)
		f, err := sc.file(name, source)
		if errors.Is(err, fs.ErrNotExist) || (f == nil && err == nil) {
			continue
		} else if err != nil {
			return err
		}
		if sc.count++; sc.count > maxEntries {
			return fmt.Errorf("%s holds more than %d files", sc.dir, maxEntries)
		}
		parent.children[e.Name()] = entry{file: f}
		if f.IsDir() {
			if err := sc.folder(f, name, source); err != nil {
				return err
			}
		}
	}
	return nil
}

func (sc *scanner) file(name, source string) (*File, error) {
	info, err := os.Lstat(source)
	if err != nil || (sc.keep != nil && !sc.keep(name, info)) {
		return nil, err
	}
	if source != path.Join(sc.dir, name) { // Each link gives a copy of its own.
		return fromHost(source, info)
	}
	st := info.Sys().(*syscall.Stat_t)
	inode := [2]uint64{st.Dev, st.Ino}
	if f := sc.inodes[inode]; f != nil {
		return f, nil
	}
	f, err := fromHost(source, info)
	if st.Nlink > 1 && info.Mode().IsRegular() {
		sc.inodes[inode] = f
	}
	return f, err
}

// Root returns the top folder.
func (s *FS) Root() *File { return s.root }

// Drop takes an entry out of a folder of an FS made by Scan.
func (f *File) Drop(name string) { delete(f.children, name) }

// Whiteout hides the entry of a lower layer at a path of an FS made by Scan. It does nothing unless
// the FS has the folder that the path lies in.
func (s *FS) Whiteout(name string) {
	if folder, _ := s.Stat(path.Dir(name)); folder.IsDir() {
		folder.children[path.Base(name)] = entry{}
	}
}
