package guest

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/reprise/reprise/runner/internal/wire"
)

// The names that mark deletions in an OCI layer.
const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// maxDepth bounds a walk, in which each name is resolved from the top.
const maxDepth = 128

var errTooDeep = fmt.Errorf("folders are nested more than %d deep", maxDepth)

// walk visits name and all below it, parents first, without following links. It passes over what
// vanishes meanwhile, and over what is too deep, which it reports at the end.
func walk(root *os.Root, name string, visit func(name string, info fs.FileInfo) error) (deep error) {
	if strings.Count(name, "/") > maxDepth {
		return errTooDeep
	}
	info, err := root.Lstat(name)
	if err != nil {
		return nil
	}
	if err := visit(name, info); err != nil || !info.IsDir() {
		return err
	}
	entries, _ := fs.ReadDir(root.FS(), name)
	for _, entry := range entries {
		if err := walk(root, path.Join(name, entry.Name()), visit); err == errTooDeep {
			deep = err
		} else if err != nil {
			return err
		}
	}
	return deep
}

// pack writes the file or folder at target as a tar, under its last element.
func pack(w io.Writer, target string) error {
	target = path.Clean(target)
	root, err := os.OpenRoot(path.Dir(target))
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	archive := tar.NewWriter(w)
	err = walk(root, path.Base(target), func(name string, info fs.FileInfo) error {
		return writeEntry(archive, root, name, name, info)
	})
	return errors.Join(err, archive.Close())
}

// writeEntry adds a folder, link or regular file to the archive as the given name, and nothing
// else. A file that changes meanwhile is cut or padded to the size that it had.
func writeEntry(archive *tar.Writer, root *os.Root, name, as string, info fs.FileInfo) error {
	stat := info.Sys().(*syscall.Stat_t)
	header := &tar.Header{
		Name: as, Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid),
		ModTime: info.ModTime(), Format: tar.FormatPAX,
	}
	switch {
	case info.IsDir():
		header.Typeflag = tar.TypeDir
		return archive.WriteHeader(header)
	case info.Mode()&fs.ModeSymlink != 0:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, _ = root.Readlink(name); header.Linkname == "" {
			return nil
		}
		return archive.WriteHeader(header)
	case !info.Mode().IsRegular():
		return nil
	}
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	if now, err := file.Stat(); err != nil || !now.Mode().IsRegular() {
		return nil
	}
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyN(archive, io.MultiReader(file, zeros{}), header.Size)
	return err
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func unpack(r io.Reader, put *wire.Put) error {
	if put.Clear != "" {
		if err := empty(put.Clear, put.Keep); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(put.Dir, 0o755); err != nil {
		return err
	}
	archive := tar.NewReader(r)
	links := map[string]bool{}
	for {
		header, err := archive.Next()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		name := path.Clean("/" + header.Name)
		for above := path.Dir(name); above != "/"; above = path.Dir(above) {
			if links[above] {
				return fmt.Errorf("%s: the archive leads through its own link", header.Name)
			}
		}
		links[name] = header.Typeflag == tar.TypeSymlink
		target := path.Join(put.Dir, name)
		if below, ok := strings.CutPrefix(target, put.Clear+"/"); ok && matchesAny(below, put.Keep) {
			continue
		}
		if put.Layer && strings.HasPrefix(path.Base(target), whiteoutPrefix) {
			err = whiteOut(target)
		} else {
			err = unpackEntry(target, header, archive)
		}
		if err != nil {
			return err
		}
	}
}

// matchesAny reports whether any element of name matches any of the patterns.
func matchesAny(name string, patterns []string) bool {
	for _, pattern := range patterns {
		for element := range strings.SplitSeq(name, "/") {
			if matched, _ := path.Match(pattern, element); matched {
				return true
			}
		}
	}
	return false
}

// empty removes a file, or what a folder holds apart from the names to keep and their folders.
func empty(target string, keep []string) error {
	if info, err := os.Lstat(target); err != nil || !info.IsDir() {
		return os.RemoveAll(target)
	}
	entries, err := os.ReadDir(target)
	for _, entry := range entries {
		if child := path.Join(target, entry.Name()); !matchesAny(entry.Name(), keep) {
			err = errors.Join(err, empty(child, keep))
			_ = os.Remove(child) // A folder stays if something in it is kept.
		}
	}
	return err
}

func whiteOut(marker string) error {
	switch dir, base := path.Split(marker); base {
	case opaqueMarker:
		return empty(dir, nil)
	case whiteoutPrefix, whiteoutPrefix + ".", whiteoutPrefix + "..":
		return nil
	default:
		return os.RemoveAll(dir + strings.TrimPrefix(base, whiteoutPrefix))
	}
}

func unpackEntry(target string, header *tar.Header, content io.Reader) error {
	if info, err := os.Lstat(target); err == nil && (!info.IsDir() || header.Typeflag != tar.TypeDir) {
		if err := os.RemoveAll(target); err != nil {
			return err
		}
	}
	err := os.MkdirAll(path.Dir(target), 0o755)
	if err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		err = os.MkdirAll(target, 0o755)
	case tar.TypeSymlink:
		err = os.Symlink(header.Linkname, target)
	case tar.TypeReg:
		err = createFile(target, content)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	_ = os.Lchown(target, header.Uid, header.Gid) // A sandbox may have only one user.
	if header.Typeflag == tar.TypeSymlink {
		return nil
	}
	// Without root, the host's folders refuse a change of mode or time, and keep what they have.
	err = errors.Join(syscall.Chmod(target, uint32(header.Mode&0o7777)), os.Chtimes(target, header.ModTime, header.ModTime))
	if header.Typeflag == tar.TypeDir {
		return nil
	}
	return err
}

func createFile(target string, content io.Reader) error {
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}
