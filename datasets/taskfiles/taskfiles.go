// Package taskfiles packs a task's tests or solution for a sandbox.
package taskfiles

import (
	"archive/tar"
	"bytes"
	"io"
	"io/fs"
	"os"
	"strings"
)

// Pack streams a folder as a tar; a fault in reading it comes as the stream's error. Links stay
// links. Shell scripts are made runnable: they gain the run bit, and lose a BOM and Windows line ends.
func Pack(dir string) io.ReadCloser {
	r, w := io.Pipe()
	go func() { _ = w.CloseWithError(pack(w, dir)) }()
	return r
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

func pack(w io.Writer, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	archive := tar.NewWriter(w)
	err = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		return add(archive, root, name, entry)
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

func add(archive *tar.Writer, root *os.Root, name string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: 0o755, ModTime: info.ModTime()}
	switch {
	case info.IsDir():
		header.Typeflag = tar.TypeDir
		return archive.WriteHeader(header)
	case info.Mode()&fs.ModeSymlink != 0:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = root.Readlink(name); err != nil {
			return err
		}
		return archive.WriteHeader(header)
	case !info.Mode().IsRegular():
		return nil
	}
	file, err := root.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	var content io.Reader = file
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if strings.HasSuffix(name, ".sh") {
		script, err := io.ReadAll(file)
		if err != nil {
			return err
		}
		script = unixText(script)
		content, header.Size = bytes.NewReader(script), int64(len(script))
	} else if info.Mode()&0o111 == 0 {
		header.Mode = 0o644
	}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.Copy(archive, content)
	return err
}

func unixText(script []byte) []byte {
	script = bytes.TrimPrefix(script, []byte("\uFEFF"))
	if first, _, _ := bytes.Cut(script, []byte("\n")); bytes.HasSuffix(first, []byte("\r")) {
		return bytes.ReplaceAll(script, []byte("\r\n"), []byte("\n"))
	}
	return script
}
