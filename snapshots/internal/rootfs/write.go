package rootfs

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/xattr"
)

// Writer writes Files to a tar, and a File that it has seen before as a hard link.
type Writer struct {
	*tar.Writer
	// Edit, if set, may change the owner, mode and time in each header.
	Edit  func(*tar.Header)
	names map[*File]string
}

// NewWriter returns a Writer, which the caller must Close.
func NewWriter(w io.Writer) *Writer {
	return &Writer{Writer: tar.NewWriter(w), names: map[*File]string{}}
}

// Add writes f, but not what it contains, under a name.
func (w *Writer) Add(name string, f *File) error {
	h := &tar.Header{
		Typeflag: f.Type, Name: relative(name), Linkname: f.Target, Size: f.Size,
		Mode: f.Mode, Uid: f.UID, Gid: f.GID, ModTime: f.ModTime, Format: tar.FormatPAX, PAXRecords: f.Xattrs.Records(),
	}
	if first, ok := w.names[f]; ok && first != h.Name {
		h.Typeflag, h.Linkname, h.Size = tar.TypeLink, first, 0
	} else if f.Type == tar.TypeReg {
		w.names[f] = h.Name
	}
	if w.Edit != nil {
		w.Edit(h)
	}
	if err := w.WriteHeader(h); err != nil || h.Size == 0 {
		return err
	}
	return f.CopyTo(w)
}

// Text writes a file of root's with the given content.
func (w *Writer) Text(name, text string, mode int64) error {
	h := &tar.Header{Typeflag: tar.TypeReg, Name: relative(name), Size: int64(len(text)), Mode: mode, ModTime: Epoch}
	if w.Edit != nil {
		w.Edit(h)
	}
	if err := w.WriteHeader(h); err != nil {
		return err
	}
	_, err := io.WriteString(w, text)
	return err
}

// WriteTar writes the flattened layers, for tar2ext4. What hides an entry of the host's is an overlay
// whiteout, and extended attributes are as ext4 stores them.
func (s *FS) WriteTar(ctx context.Context, w io.Writer) error {
	out := NewWriter(w)
	out.Edit = func(h *tar.Header) { h.PAXRecords = onExt4(xattr.FromHeader(h)).Records() }
	err := s.root.walkOwn("", func(name string, e entry) error {
		if err := ctx.Err(); err != nil {
			return err
		} else if e.file == nil {
			return out.WriteHeader(&tar.Header{Typeflag: tar.TypeChar, Name: name, ModTime: Epoch})
		}
		return out.Add(name, e.file)
	})
	if err != nil {
		return err
	}
	return out.Close()
}

// Donor is a folder that Unpack filled from the first Layers layers of the same image.
type Donor struct {
	Dir    string
	Layers int
}

// Unpack writes the flattened layers into the empty folder dir. Files that the donor has are
// linked from there. Without root all files are the caller's, who can read and remove them.
func (s *FS) Unpack(ctx context.Context, dir string, donor Donor) error {
	type folder struct {
		path string
		file *File
	}
	folders := []folder{{dir, s.root}}
	made := map[*File]string{}
	err := s.root.walkOwn("", func(name string, e entry) error {
		path := filepath.Join(dir, name)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case e.file == nil:
			return failed("hiding", name, unix.Mknod(path, unix.S_IFCHR, 0))
		case e.file.IsDir():
			folders = append(folders, folder{path, e.file})
			return os.Mkdir(path, 0o700)
		case made[e.file] != "" && os.Link(made[e.file], path) == nil:
			return nil
		}
		made[e.file] = path
		if e.layer < donor.Layers && os.Link(filepath.Join(donor.Dir, name), path) == nil {
			return nil
		}
		return failed("writing", name, e.file.create(path))
	})
	if err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		xattr.Postpone(dir, s.capabilities())
	}
	for _, f := range slices.Backward(folders) {
		if err := f.file.setAttributes(f.path); err != nil {
			return failed("writing", f.path, err)
		}
	}
	return nil
}

func failed(doing, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %.200s: %w", doing, name, err)
}

func (f *File) create(path string) (err error) {
	switch f.Type {
	case tar.TypeSymlink:
		err = os.Symlink(f.Target, path)
	case tar.TypeFifo:
		err = unix.Mkfifo(path, 0o600)
	default:
		var out *os.File
		if out, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
			err = errors.Join(f.CopyTo(out), out.Close())
		}
	}
	if err != nil {
		return err
	}
	return f.setAttributes(path)
}

func (f *File) setAttributes(path string) error {
	mode := uint32(f.Mode)
	if os.Geteuid() == 0 {
		// Root of a user namespace cannot give files to users that the namespace lacks.
		if err := unix.Lchown(path, f.UID, f.GID); err != nil && !errors.Is(err, unix.EINVAL) {
			return err
		}
	} else if mode |= 0o400; f.IsDir() {
		mode |= 0o700
	}
	if f.Type != tar.TypeSymlink {
		onHost(f.Xattrs).Write(path)
		if err := unix.Chmod(path, mode); err != nil {
			return err
		}
	}
	t := unix.Timespec{Sec: f.ModTime.Unix(), Nsec: int64(f.ModTime.Nanosecond())}
	return unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{t, t}, unix.AT_SYMLINK_NOFOLLOW)
}
