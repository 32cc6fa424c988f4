package guest

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/xattr"
	"github.com/reprise/reprise/runner/internal/wire"
)

// unpack carries out a Put.
func unpack(r io.Reader, put *wire.Put) error {
	err := clearPath(put.Clear)
	if err == nil {
		err = os.MkdirAll(put.Dir, 0o755)
	}
	// links has the archive's symbolic links, and files the regular files that it has written.
	archive, links, files := tar.NewReader(r), map[string]bool{}, map[string]bool{}
	folderTimes := map[string]time.Time{}
	// checked is the last entry's folder, with a final slash. No link of the archive's leads to it.
	for checked := "/"; err == nil; {
		var header *tar.Header
		if header, err = archive.Next(); err == io.EOF {
			restoreTimes(folderTimes)
			return nil
		} else if err != nil {
			break
		}
		name := path.Clean("/" + header.Name)
		for above := path.Dir(name); above != "/" && !strings.HasPrefix(checked, above+"/"); above = path.Dir(above) {
			if links[above] {
				return fmt.Errorf("%s: the archive leads through its own link", header.Name)
			}
		}
		checked = path.Dir(name) + "/"
		links[name] = header.Typeflag == tar.TypeSymlink
		if target := path.Join(put.Dir, name); put.Layer && isMarker(header) {
			err = whiteOut(target)
		} else {
			if header.Typeflag == tar.TypeLink {
				header.Linkname = path.Join(put.Dir, path.Clean("/"+header.Linkname))
				if !files[header.Linkname] { // It is not the archive's.
					continue
				}
			}
			files[target] = header.Typeflag == tar.TypeReg
			if header.Typeflag == tar.TypeDir && put.Layer {
				folderTimes[target] = header.ModTime
			}
			err = withShortPath(target, func(short string) error { return unpackEntry(short, header, archive, put) })
		}
	}
	return err
}

// restoreTimes gives folders their times again, which their entries have changed.
func restoreTimes(folders map[string]time.Time) {
	for name, modified := range folders {
		// Without root, the host's folders refuse this.
		_ = withShortPath(name, func(short string) error { return setTime(short, modified) })
	}
}

// setTime does not follow a link.
func setTime(name string, to time.Time) error {
	stamp := unix.Timespec{Sec: to.Unix(), Nsec: int64(to.Nanosecond())}
	return unix.UtimesNanoAt(unix.AT_FDCWD, name, []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW)
}

// clearPath removes a file, or all that a folder holds.
func clearPath(name string) error {
	if info, err := os.Lstat(name); err != nil || !info.IsDir() {
		return os.RemoveAll(name) // An empty path is no error.
	}
	children, err := os.ReadDir(name)
	for _, child := range children {
		err = errors.Join(err, withShortPath(path.Join(name, child.Name()), os.RemoveAll))
	}
	return err
}

// isMarker tells a deletion that packLayer wrote from a task's own file with such a name.
func isMarker(header *tar.Header) bool {
	return strings.HasPrefix(path.Base(header.Name), whiteoutPrefix) && header.Mode == 0 && header.ModTime.Unix() == 0
}

func whiteOut(marker string) error {
	switch dir, base := path.Split(marker); base {
	case opaqueMarker:
		return clearPath(path.Clean(dir))
	case whiteoutPrefix, whiteoutPrefix + ".", whiteoutPrefix + "..":
		return nil
	default:
		return withShortPath(dir+strings.TrimPrefix(base, whiteoutPrefix), os.RemoveAll)
	}
}

func unpackEntry(target string, header *tar.Header, content io.Reader, put *wire.Put) error {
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
	case tar.TypeLink:
		return withShortPath(header.Linkname, func(first string) error { return os.Link(first, target) })
	case tar.TypeFifo:
		err = syscall.Mkfifo(target, 0o600)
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
		if put.Layer {
			return setTime(target, header.ModTime)
		}
		return nil
	}
	if attributes := xattr.FromHeader(header); put.Layer || put.Clear != "" { // It is to be an exact copy.
		attributes.Replace(target)
	} else {
		attributes.Write(target)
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
	return errors.Join(copyAll(file, content), file.Close())
}
