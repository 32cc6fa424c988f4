package guest

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/xattr"
	"github.com/reprise/reprise/runner/internal/trace"
	"github.com/reprise/reprise/runner/internal/wire"
)

// The names that mark deletions in an OCI layer.
const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// pack writes the file or folder at target as a tar, under its last element.
func pack(w io.Writer, target string) error {
	archive := newPacker(w)
	err := walkPath(path.Clean(target), func(e entry) error { return archive.writeEntry(e, e.path) })
	return errors.Join(err, archive.Close())
}

// packLayer writes how the sandbox differs from its image, as an OCI layer. That of a Dockerfile's
// step leaves out the nameFiles, and that of a checkpoint, which has a name, adds /dev/shm.
func (g *guest) packLayer(w io.Writer, request *wire.Layer) error {
	archive := newPacker(w)
	archive.hasStandIns = g.boot.Kernel == wire.KernelGVisor
	err := walkLayers(g.layers, func(l layer, e entry) error {
		name := path.Join(l.at, e.path)
		if request.Build && isNameFile(name) && !e.IsDir() {
			return nil
		}
		if isWhiteout(e) {
			return archive.WriteHeader(&tar.Header{Name: path.Join(path.Dir(name), whiteoutPrefix+e.Name())})
		}
		if err := archive.writeEntry(e, name); err != nil || !l.isOpaque(e, g.boot.Kernel) {
			return err
		}
		return archive.WriteHeader(&tar.Header{Name: path.Join(name, opaqueMarker)})
	})
	if err == nil && request.Name != "" {
		err = g.packSharedMemory(archive)
	}
	return errors.Join(err, archive.Close())
}

// packSharedMemory adds the task's files in /dev/shm.
func (g *guest) packSharedMemory(archive packer) error {
	dir, private := path.Split(wire.PrivateDir)
	var shared *os.Root
	if err := g.inside(func() (err error) {
		shared, err = openBeneathRoot(dir)
		return err
	}); err != nil {
		return err
	}
	defer closeRoots(shared)
	names, err := readNames(shared, ".")
	for _, name := range names {
		if name != private && err == nil {
			err = walk(shared, name, func(e entry) error { return archive.writeEntry(e, path.Join(".", dir, e.path)) })
		}
	}
	return err
}

// packer writes a tar. It remembers the first name of each file that has several, by device and inode.
type packer struct {
	*tar.Writer
	firstNames map[[2]uint64]string
	// hasStandIns says that file capabilities are under trace.CapabilityStandIn.
	hasStandIns bool
}

func newPacker(w io.Writer) packer {
	return packer{Writer: tar.NewWriter(w), firstNames: map[[2]uint64]string{}}
}

// writeEntry adds a folder, link, FIFO or regular file to the archive under the given name, and skips any
// other kind of file. A file that changes meanwhile is cut or padded to the size that it had.
func (archive packer) writeEntry(e entry, name string) error {
	var link string
	var content io.Reader = zeros{}
	switch e.Mode().Type() {
	case fs.ModeDir, fs.ModeNamedPipe:
	case fs.ModeSymlink:
		if link, _ = e.dir.Readlink(e.Name()); link == "" {
			return nil
		}
	default:
		file := openRegular(e.dir, e.Name(), e)
		if file == nil {
			return nil
		}
		defer func() { _ = file.Close() }()
		content = io.MultiReader(file, content)
	}
	header, err := tar.FileInfoHeader(e, link)
	if err != nil {
		return err
	}
	// PAX keeps the fractions of a second, which make and Python's caches compare.
	header.Name, header.Format, header.AccessTime, header.ChangeTime = name, tar.FormatPAX, time.Time{}, time.Time{}
	attributes := entryXattrs(e.dir, e.Name(), e)
	if value := attributes[trace.CapabilityStandIn]; value != "" && archive.hasStandIns {
		attributes[xattr.Capability] = value
		delete(attributes, trace.CapabilityStandIn)
	}
	header.PAXRecords = attributes.Records()
	if stat := e.Sys().(*syscall.Stat_t); e.Mode().IsRegular() && stat.Nlink > 1 {
		inode := [2]uint64{stat.Dev, stat.Ino}
		if first, ok := archive.firstNames[inode]; ok {
			header.Typeflag, header.Linkname, header.Size = tar.TypeLink, first, 0
		} else {
			archive.firstNames[inode] = name
		}
	}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyN(archive, content, header.Size)
	return err
}

// entryXattrs returns the extended attributes of the regular file or folder that info describes.
func entryXattrs(dir *os.Root, name string, info fs.FileInfo) xattr.Set {
	if !info.Mode().IsRegular() && !info.IsDir() {
		return nil
	}
	file, err := dir.OpenFile(name, unix.O_PATH, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	return xattr.Read(fmt.Sprint("/proc/self/fd/", file.Fd()))
}

// openRegular returns nil unless name was a regular file according to info, and still is one.
func openRegular(dir *os.Root, name string, info fs.FileInfo) *os.File {
	if !info.Mode().IsRegular() {
		return nil
	}
	file, err := dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	if now, err := file.Stat(); err != nil || !now.Mode().IsRegular() {
		_ = file.Close()
		return nil
	}
	return file
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}
