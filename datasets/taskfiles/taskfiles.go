// Package taskfiles writes a task's files as tar archives: its tests or solution for a sandbox, and all
// of it for a run's copy of its inputs.
package taskfiles

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/internal/textfile"
)

// Dir is the files of a task's folder on this host. Unlike os.DirFS, it opens a file whose name is not
// valid UTF-8, which a task about such names has.
type Dir string

func (d Dir) path(name string) string { return filepath.Join(string(d), path.Clean("/"+name)) }

// Open implements fs.FS.
func (d Dir) Open(name string) (fs.File, error) { return os.Open(d.path(name)) }

// ReadLink implements fs.ReadLinkFS.
func (d Dir) ReadLink(name string) (string, error) { return os.Readlink(d.path(name)) }

// Lstat implements fs.ReadLinkFS.
func (d Dir) Lstat(name string) (fs.FileInfo, error) { return os.Lstat(d.path(name)) }

// Pack streams what the folder dir of files holds as a tar, for a sandbox. Links stay links, and every
// user may read everything. Shell scripts are made runnable: they gain the run bit, and lose a byte order
// mark and Windows line ends. A failure to read the files is the stream's error, an *fs.PathError.
// The caller must close the stream.
func Pack(files fs.FS, dir string) io.ReadCloser {
	r, w := io.Pipe()
	go func() {
		archive := tar.NewWriter(w)
		err := walk(files, dir, func(header *tar.Header, content io.Reader) error {
			if header.Name == dir {
				return nil
			}
			header.Name = strings.TrimPrefix(header.Name, dir+"/")
			return addForSandbox(archive, header, content)
		})
		if err == nil {
			err = archive.Close()
		}
		_ = w.CloseWithError(err)
	}()
	return r
}

// Archive adds all of files but a top-level .git to archive, under the folder name. It leaves out times
// and owners, so that a fresh checkout gives the same bytes. Runs store the digest of those bytes and
// compare it on a resume, so they must never change.
func Archive(archive *tar.Writer, files fs.FS, name string) error {
	return walk(files, ".", func(header *tar.Header, content io.Reader) error {
		if header.Name == ".git" && header.Typeflag == tar.TypeDir {
			return fs.SkipDir
		}
		header.Name, header.ModTime = path.Join(name, header.Name), time.Time{}
		return add(archive, header, content)
	})
}

// Folders returns a tar of empty folders that any user can write to.
func Folders(names ...string) io.Reader {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, name := range names {
		_ = archive.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o777}) // A buffer takes all.
	}
	_ = archive.Close()
	return &packed
}

// Flat returns a tar of files in one folder, byte for byte, each with the mode and the time of like.
func Flat(like tar.Header, files map[string][]byte) io.Reader {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for name, content := range files { // A buffer takes all.
		like.Name, like.Size = name, int64(len(content))
		_ = archive.WriteHeader(&like)
		_, _ = archive.Write(content)
	}
	_ = archive.Close()
	return &packed
}

// Shared returns a tar of files, by their relative names, and of their folders. Any user can write to all of them.
func Shared(files map[string][]byte) io.Reader {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, name := range slices.Sorted(maps.Keys(files)) { // A buffer takes all.
		for i, c := range name {
			if c == '/' {
				_ = archive.WriteHeader(&tar.Header{Name: name[:i], Typeflag: tar.TypeDir, Mode: 0o777})
			}
		}
		_ = add(archive, &tar.Header{Name: name, Mode: 0o666, Size: int64(len(files[name]))}, bytes.NewReader(files[name]))
	}
	_ = archive.Close()
	return &packed
}

// walk calls visit with a header, and the content, of dir and of everything in it. It stands in for
// tar.Writer.AddFS, which writes the host's owners, modes and times and lets no caller change them.
func walk(files fs.FS, dir string, visit func(*tar.Header, io.Reader) error) error {
	return fs.WalkDir(files, dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		header := &tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
		var content io.Reader = strings.NewReader("")
		switch {
		case info.Mode().IsRegular():
			file, err := files.Open(name)
			if err != nil {
				return err
			}
			defer func() { _ = file.Close() }()
			header.Typeflag, header.Size, content = tar.TypeReg, info.Size(), file
		case info.Mode()&fs.ModeSymlink != 0:
			header.Typeflag = tar.TypeSymlink
			if header.Linkname, err = fs.ReadLink(files, name); err != nil {
				return err
			}
		case !info.IsDir():
			return &fs.PathError{Op: "pack", Path: name, Err: errors.New("it is not a file, a folder or a link")}
		}
		return visit(header, content)
	})
}

func add(archive *tar.Writer, header *tar.Header, content io.Reader) error {
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err := io.Copy(archive, content)
	return err
}

func addForSandbox(archive *tar.Writer, header *tar.Header, content io.Reader) error {
	isFile, runnable := header.Typeflag == tar.TypeReg, header.Mode&0o111 != 0
	header.Mode = 0o755
	if isFile && strings.HasSuffix(header.Name, ".sh") {
		script, err := io.ReadAll(content)
		if err != nil {
			return err
		}
		script = unixText(script)
		content, header.Size = bytes.NewReader(script), int64(len(script))
	} else if isFile && !runnable {
		header.Mode = 0o644
	}
	return add(archive, header, content)
}

// unixText changes line ends only if the first line has a Windows one, since a script may hold data.
func unixText(script []byte) []byte {
	script = textfile.Decode(script)
	if first, _, _ := bytes.Cut(script, []byte("\n")); bytes.HasSuffix(first, []byte("\r")) {
		return bytes.ReplaceAll(script, []byte("\r\n"), []byte("\n"))
	}
	return script
}
