package lease

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"
	"weak"

	"golang.org/x/sys/unix"
)

const (
	// Expiry is how long a file of another host counts as in use after its last heartbeat.
	Expiry = time.Hour
	// heartbeat is how often KeepAlive touches a file.
	heartbeat = 5 * time.Minute
)

const zfsMagic = 0x2fc12fc1

// localTypes are the file systems that one kernel has to itself. Any other is taken to be shared.
var localTypes = []uint32{
	unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC, zfsMagic,
	unix.TMPFS_MAGIC, unix.RAMFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC,
}

var markPattern = regexp.MustCompile(`_[0-9a-f]{8}$`)

var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if len(id) == 0 {
		name, _ := os.Hostname()
		return name
	}
	return string(id)
})

// nearest returns the type and the device of the file system that holds path, or would if it were made.
func nearest(path string) (fsType uint32, device uint64) {
	for ; ; path = filepath.Dir(path) {
		var system unix.Statfs_t
		var stat unix.Stat_t
		if unix.Statfs(path, &system) == nil && unix.Stat(path, &stat) == nil || path == filepath.Dir(path) {
			return uint32(system.Type), stat.Dev
		}
	}
}

// Mark returns the ending for the name of a file or folder that this process will lock in dir.
// Processes with the same mark are sure to see one another's locks. It is empty on a local file
// system. On a shared one it stands for one mount in one boot, as even two mounts on a host may
// each keep their own locks.
func Mark(dir string) string {
	fsType, device := nearest(dir)
	if slices.Contains(localTypes, fsType) {
		return ""
	}
	return fmt.Sprintf("_%.4x", sha256.Sum256(fmt.Append(nil, bootID(), device)))
}

// Elsewhere reports whether a file or folder may be in use although its lock is free: its name has
// another Mark than this process would give it, and it was modified within Expiry. The mark ends
// the name, or comes before its extension.
func Elsewhere(path string) bool {
	return isForeign(path) && time.Since(modified(path)) < Expiry
}

func isForeign(path string) bool {
	name := filepath.Base(path)
	mark := markPattern.FindString(name)
	if mark == "" {
		mark = markPattern.FindString(name[:len(name)-len(filepath.Ext(name))])
	}
	return mark != Mark(filepath.Dir(path))
}

// modified returns the time of a file's last heartbeat, or the zero time if the file is gone. It
// opens the file, which makes NFS ask its server. One that cannot be examined counts as just touched.
func modified(path string) time.Time {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err == nil {
		defer func() { _ = file.Close() }()
	}
	info, err := os.Lstat(path)
	switch {
	case err == nil:
		return info.ModTime()
	case os.IsNotExist(err):
		return time.Time{}
	}
	return time.Now()
}

// KeepAlive gives an open file or folder a heartbeat, so that Elsewhere stays true of it on other
// hosts. That ends when the file is closed, or is garbage.
func KeepAlive(file *os.File) { touchEvery(heartbeat, weak.Make(file)) }

func touchEvery(interval time.Duration, pointer weak.Pointer[os.File]) {
	time.AfterFunc(interval, func() {
		if file := pointer.Value(); file != nil && touch(file) {
			touchEvery(interval, pointer)
		}
	})
}

// touch sets a file's times to the present, and reports whether the file is still open.
func touch(file *os.File) (open bool) {
	raw, err := file.SyscallConn()
	// A failure to touch may pass, as when the server is away.
	return err == nil && raw.Control(func(fd uintptr) { _ = unix.Futimes(int(fd), nil) }) == nil
}
