package guest

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/overlay"
)

// prepareRename lifts a folder of the image that is about to be renamed. The call itself is then the
// kernel's, as are its errors: whatever fails here leaves it to give EXDEV.
func (s *supervisor) prepareRename(call *heldCall, number uint32) {
	a, here := call.arguments, uint64(unix.AT_FDCWD&(1<<32-1))
	if number != unix.SYS_RENAMEAT && number != unix.SYS_RENAMEAT2 {
		a = [6]uint64{here, a[0], here, a[1]}
	}
	from, fromName := call.openParent(a[0], a[1])
	defer closeFDs(from)
	exchanges := number == unix.SYS_RENAMEAT2 && a[4]&unix.RENAME_EXCHANGE != 0
	if !exchanges && !s.isImageFolder(from, fromName) {
		return
	}
	to, toName := call.openParent(a[2], a[3])
	defer closeFDs(to)
	if !overlay.SameMount(from, to) || !call.mayWrite(from) || !s.isWaiting(call) {
		return
	}
	if s.isImageFolder(from, fromName) {
		_, _ = overlay.Lift(from, fromName)
	}
	if exchanges && s.isImageFolder(to, toName) && call.mayWrite(to) {
		_, _ = overlay.Lift(to, toName)
	}
}

// openParent returns the folder that holds the last element of a path of the caller's, or -1, and that
// element. The folder is reached through the caller's own mounts, so what is read-only to it is so here.
func (call *heldCall) openParent(dirFD, address uint64) (fd int, base string) {
	name := strings.TrimRight(call.path(address), "/")
	if !path.IsAbs(name) {
		link := "cwd"
		if int32(dirFD) != unix.AT_FDCWD {
			link = "fd/" + strconv.Itoa(int(int32(dirFD)))
		}
		start, _ := os.Readlink(call.proc(link))
		name = start + "/" + name
	}
	dir, base := path.Split(name)
	root, err := unix.Open(call.proc("root"), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, ""
	}
	defer closeFDs(root)
	fd, err = unix.Openat2(root, dir, &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
	if err != nil {
		return -1, ""
	}
	return fd, base
}

// mayWrite keeps a user other than root from having folders lifted that it could not rename. It errs on
// the side of lifting, which changes nothing that a file's reader sees.
func (call *heldCall) mayWrite(dir int) bool {
	var stat unix.Stat_t
	ids := call.status("Uid")
	return unix.Fstat(dir, &stat) == nil && (stat.Mode&0o022 != 0 || slices.Contains(ids, "0") || slices.Contains(ids, strconv.Itoa(int(stat.Uid))))
}

// isImageFolder reports whether an entry is a folder at a path that the image of any root has.
func (s *supervisor) isImageFolder(parent int, base string) bool {
	var stat unix.Stat_t
	if base == "." || base == ".." || unix.Fstatat(parent, base, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return false
	}
	dir, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(parent))
	layers := s.guest.layers
	return slices.ContainsFunc(layers, func(root layer) bool {
		return isRoot(root.at) && slices.ContainsFunc(layers, func(l layer) bool {
			name, err := filepath.Rel(l.at, path.Join(root.at, dir, base))
			return err == nil && filepath.IsLocal(name) && l.inImage(name)
		})
	})
}
