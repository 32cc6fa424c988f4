package bundle

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// epoch is the time of every file in an archive.
var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// skippedLocally are left out of a user's folder. Each changes without the agent changing, or holds keys.
var skippedLocally = []string{".git", "__pycache__", ".venv", ".env"}

// Pack writes a tree as a tar that depends only on names, bytes and which files are executable. Anyone may read all of it.
func Pack(ctx context.Context, w io.Writer, root string) error {
	archive := tar.NewWriter(w)
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err = errors.Join(err, context.Cause(ctx)); err != nil {
			return err
		}
		return packFile(archive, name, filepath.Join(root, name), entry)
	})
	return errors.Join(err, archive.Close())
}

func packFile(archive *tar.Writer, name, path string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: 0o755, ModTime: epoch, Format: tar.FormatPAX}
	switch {
	case entry.IsDir():
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
	case entry.Type() == fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = os.Readlink(path)
	case entry.Type().IsRegular():
		header.Typeflag, header.Size, header.Mode = tar.TypeReg, info.Size(), int64(publicMode(info))
	default:
		err = fmt.Errorf("%s is not a file, a folder or a link", path)
	}
	if err == nil {
		err = archive.WriteHeader(header)
	}
	if err != nil || header.Typeflag != tar.TypeReg {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	_, err = io.Copy(archive, file)
	return err
}

func publicMode(info fs.FileInfo) fs.FileMode {
	if info.Mode()&0o111 != 0 {
		return 0o755
	}
	return 0o644
}

// walkLocal visits a user's file, under its own name, or what is in a user's folder.
func walkLocal(source string, visit func(name, path string, entry fs.DirEntry) error) error {
	root, err := filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || path == root && entry.IsDir():
			return err
		case path == root:
			return visit(filepath.Base(source), path, entry)
		case !slices.Contains(skippedLocally, entry.Name()):
			return visit(path[len(root)+1:], path, entry)
		case entry.IsDir():
			return fs.SkipDir
		}
		return nil
	})
}

// LocalDigest identifies what a bundle would take from a file or a folder.
func LocalDigest(source string) (string, error) {
	hash := sha256.New()
	archive := tar.NewWriter(hash)
	err := walkLocal(source, func(name, path string, entry fs.DirEntry) error { return packFile(archive, name, path, entry) })
	return fmt.Sprintf("%x", hash.Sum(nil)), err
}

func (t *tree) addLocal(source, digest string) error {
	if source == "" {
		return nil
	}
	err := walkLocal(source, func(name, path string, entry fs.DirEntry) error {
		switch {
		case name == runtimeDir:
			return fmt.Errorf("%s has a name that Reprise needs; rename it", path)
		case entry.IsDir():
			return os.MkdirAll(t.path(name), 0o755)
		case entry.Type().IsRegular():
			return copyFile(t.path(name), path)
		}
		target, err := os.Readlink(path)
		if err != nil {
			return err
		}
		if !filepath.IsLocal(filepath.Join(filepath.Dir(name), target)) || filepath.IsAbs(target) {
			return fmt.Errorf("%s is a link out of the agent's folder; copy the file there", path)
		}
		return os.Symlink(target, t.path(name))
	})
	if err != nil {
		return err
	}
	if now, err := LocalDigest(source); err != nil || now != digest {
		return errors.Join(fmt.Errorf("%s has changed since the agent's definition was read", source), err)
	}
	return nil
}

// addHostFile copies a file of an interpreter, or a library, and notes where it is from.
func (t *tree) addHostFile(name, source string) error {
	t.origins[name] = source
	if err := os.MkdirAll(filepath.Dir(t.path(name)), 0o755); err != nil {
		return err
	}
	return copyFile(t.path(name), source)
}

// copyFile follows links in source, and fails if target exists.
func copyFile(target, source string) error {
	in, err := os.Open(source)
	if err != nil {
		return err
	}
	defer func() { _ = in.Close() }()
	info, err := in.Stat()
	if err != nil {
		return err
	}
	out, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, publicMode(info))
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}
