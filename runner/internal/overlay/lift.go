// Package overlay makes the folders of an overlay file system ready to be renamed.
//
// The kernel answers EXDEV for a folder that a lower layer has a part of. Its own cure, redirect_dir,
// is not for user namespaces, and would leave the upper layer without the files that were moved.
package overlay

import (
	"crypto/rand"
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/xattr"
)

// Lift puts all of a folder into the upper layer, under the name and with the attributes that it has. It
// reports whether there was anything to do. The folder is then a new one, but its files are the same.
// After an error it holds what it held before. name is an entry of the open folder parent, and no link
// or mount point is followed from there.
func Lift(parent int, name string) (lifted bool, err error) {
	source, err := openFolder(parent, name)
	if err != nil {
		return false, err
	}
	defer func() { _ = source.Close() }()
	draft := ".reprise-" + rand.Text()
	if err := unix.Renameat(parent, name, parent, draft); err == nil {
		return false, unix.Renameat(parent, draft, parent, name)
	} else if err != unix.EXDEV {
		return false, err
	}
	if err := unix.Mkdirat(parent, draft, 0o700); err != nil {
		return false, err
	}
	if err = replace(parent, name, draft, source); err != nil {
		_ = unix.Unlinkat(parent, draft, unix.AT_REMOVEDIR)
	}
	return err == nil, err
}

// replace moves the entries of source into the empty folder draft, and renames that to name.
func replace(parent int, name, draft string, source *os.File) error {
	target, err := openFolder(parent, draft)
	if err != nil {
		return err
	}
	defer func() { _ = target.Close() }()
	var stat unix.Stat_t
	if err := unix.Fstat(int(source.Fd()), &stat); err != nil {
		return err
	}
	if err = moveEntries(source, target); err == nil {
		err = copyAttributes(source, target, &stat)
	}
	if err == nil {
		err = unix.Renameat(parent, draft, parent, name)
	}
	if err != nil {
		return errors.Join(err, moveEntries(target, source))
	}
	return nil
}

func openFolder(parent int, name string) (*os.File, error) {
	fd, err := unix.Openat2(parent, name, &unix.OpenHow{
		Flags: unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// moveEntries renames each entry of one folder into another. The kernel copies a file up as it does so.
func moveEntries(from, to *os.File) error {
	if _, err := from.Seek(0, 0); err != nil {
		return err
	}
	names, err := from.Readdirnames(-1)
	if err != nil {
		return err
	}
	source, target := int(from.Fd()), int(to.Fd())
	for _, name := range names {
		err := unix.Renameat(source, name, target, name)
		if err == unix.EXDEV {
			if _, err = Lift(source, name); err == nil {
				err = unix.Renameat(source, name, target, name)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func copyAttributes(source, target *os.File, stat *unix.Stat_t) error {
	fd := int(target.Fd())
	_ = unix.Fchown(fd, int(stat.Uid), int(stat.Gid)) // A sandbox may have only one user.
	xattr.Read(pathOf(source)).Replace(pathOf(target))
	return errors.Join(unix.Fchmod(fd, stat.Mode&0o7777), unix.UtimesNano(pathOf(target), []unix.Timespec{stat.Atim, stat.Mtim}))
}

func pathOf(file *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(file.Fd())) }

// SameMount reports whether two open folders are on one mount. If they are not, a rename gives EXDEV anyway.
func SameMount(a, b int) bool {
	var first, second unix.Statx_t
	return unix.Statx(a, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &first) == nil &&
		unix.Statx(b, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &second) == nil && first.Mnt_id == second.Mnt_id
}
