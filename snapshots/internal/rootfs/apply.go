package rootfs

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/reprise/reprise/internal/xattr"
)

const (
	whiteout = ".wh."
	opaque   = ".wh..wh..opq"
)

// Apply adds a layer: a tar written by Normalize, which must stay in place while the FS is used.
func (s *FS) Apply(layer string) error {
	// Whiteouts go first because they hide lower layers only, wherever they stand in their own.
	err := eachHeader(layer, func(h *tar.Header, _ int64) error {
		if dir, base := path.Split(h.Name); strings.HasPrefix(base, whiteout) {
			s.hide(dir, base)
		}
		return nil
	})
	if err != nil {
		return err
	}
	defer func() { s.layers++ }()
	return eachHeader(layer, func(h *tar.Header, offset int64) error {
		if strings.Contains("/"+h.Name, "/"+whiteout) {
			return nil
		}
		f := &File{Type: h.Typeflag, Mode: h.Mode, UID: h.Uid, GID: h.Gid, ModTime: h.ModTime, Xattrs: xattr.FromHeader(h)}
		switch h.Typeflag {
		case tar.TypeReg:
			f.Size, f.source, f.offset = h.Size, layer, offset
		case tar.TypeSymlink:
			f.Target = h.Linkname
		case tar.TypeLink:
			_, dir, _ := s.Resolve(path.Dir(h.Linkname))
			if !dir.IsDir() {
				dir = newFolder()
			}
			if f = dir.children[path.Base(h.Linkname)].file; f == nil || f.IsDir() {
				return fmt.Errorf("a hard link to %.200q, which is not a file of the image", h.Linkname)
			}
		}
		return s.put(h.Name, f)
	})
}

func eachHeader(layer string, fn func(h *tar.Header, offset int64) error) error {
	f, err := os.Open(layer)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	for r := tar.NewReader(f); ; {
		h, err := r.Next()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s: %w", layer, err)
		}
		offset, err := f.Seek(0, io.SeekCurrent)
		if err == nil {
			err = fn(h, offset)
		}
		if err != nil {
			return fmt.Errorf("%.200s: %w", h.Name, err)
		}
	}
}

// hide carries out a whiteout. It follows no link: the layer may be about to put a folder there.
func (s *FS) hide(dir, base string) {
	folder := s.root
	for part := range strings.FieldsFuncSeq(dir, isSlash) {
		child := folder.Child(part)
		if !child.IsDir() {
			return
		}
		folder.children[part] = entry{child, s.layers}
		folder = child
	}
	if base == opaque {
		folder.empty()
		return
	}
	name := strings.TrimPrefix(base, whiteout)
	delete(folder.children, name)
	if folder.host != "" && name != "" && name != "." && name != ".." {
		if _, err := os.Lstat(path.Join(folder.host, name)); err == nil {
			folder.children[name] = entry{}
		}
	}
}

func isSlash(r rune) bool { return r == '/' }

// empty removes a folder's entries, and hides each of the host's.
func (f *File) empty() {
	f.children = map[string]entry{}
	for _, name := range hostNames(f.host) {
		f.children[name] = entry{}
	}
}

// put gives f a clean, relative name, making the folders that lead to it.
func (s *FS) put(name string, f *File) error {
	if name == "." {
		if !f.IsDir() {
			return errors.New("the root must be a folder")
		}
		return nil
	}
	dir, _, err := s.Resolve(path.Dir(name))
	if err != nil {
		return err
	}
	if name = path.Join(dir, path.Base(name)); len(name) > maxName {
		return fmt.Errorf("a name may have %d bytes", maxName)
	}
	folder := s.root
	for part := range strings.FieldsFuncSeq(dir, isSlash) {
		child := folder.Child(part)
		if child == nil {
			child = folder.fresh(part, newFolder())
		} else if !child.IsDir() {
			return fmt.Errorf("%s is not a folder", dir)
		}
		folder.children[part] = entry{child, s.layers}
		folder = child
	}
	base := path.Base(name)
	if old := folder.Child(base); f.IsDir() && old.IsDir() {
		f.children, f.host, f.hidden = old.children, old.host, old.hidden
	} else if f.IsDir() {
		folder.fresh(base, f)
	}
	folder.children[base] = entry{f, s.layers}
	return nil
}

// fresh prepares child to be a new folder in f, through which nothing of the host shows.
func (f *File) fresh(name string, child *File) *File {
	if source := path.Join(f.host, name); f.host != "" && !f.hidden[source] {
		if info, err := os.Lstat(source); err == nil && info.IsDir() {
			child.host, child.hidden = source, f.hidden
		}
	}
	child.empty()
	return child
}
