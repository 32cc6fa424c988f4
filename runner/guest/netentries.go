package guest

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// netEntries lists what /proc/net has in a new network namespace. A cell's root can change their modes and owners,
// which last as long as the namespace and which no counter shows. No task can add an entry, or remove one.
type netEntries []netEntry

type netEntry struct {
	name              string
	mode, user, group uint32
}

const procNet = "/proc/self/net"

// readNetEntries returns an empty list if it cannot read them all, or if one takes writes, as those of some kernel
// modules do. Nothing then shows what a cell has done.
func readNetEntries() (entries netEntries) {
	err := fs.WalkDir(os.DirFS(procNet), ".", func(name string, _ fs.DirEntry, err error) error {
		if err == nil && name != "." {
			var stat unix.Stat_t
			err = unix.Lstat(procNet+"/"+name, &stat)
			if stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Mode&0o222 != 0 {
				return fs.ErrPermission
			}
			entries = append(entries, netEntry{name, stat.Mode, stat.Uid, stat.Gid})
		}
		return err
	})
	if err != nil {
		return netEntries{}
	}
	return entries
}

// areIntact reports whether the main thread's namespace has the entries as they are listed.
func (entries netEntries) areIntact() bool {
	dir, err := unix.Open(procNet, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer closeFDs(dir)
	for _, want := range entries {
		var stat unix.Stat_t
		if unix.Fstatat(dir, want.name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || want != (netEntry{want.name, stat.Mode, stat.Uid, stat.Gid}) {
			return false
		}
	}
	return len(entries) > 0
}
