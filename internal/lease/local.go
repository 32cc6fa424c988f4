package lease

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Local returns dir if it is on a local file system. A shared one cannot be an overlay's upper
// layer, and is slow for scratch files, so then it returns a folder of the same name in TempDir.
func Local(dir string) string {
	if Mark(dir) == "" {
		return dir
	}
	if temp, err := TempDir("reprise"); err == nil {
		return filepath.Join(temp, filepath.Base(dir))
	}
	return dir
}

// TempDir returns the folder PREFIX-UID, which it makes if need be and which is this user's alone.
// That is in $TMPDIR, /tmp or /var/tmp: the first that is on a local disk, or else the first that works.
func TempDir(prefix string) (string, error) {
	var disks, others []string
	for _, parent := range []string{os.TempDir(), "/tmp", "/var/tmp"} {
		// What a tmpfs holds counts as the memory of whoever wrote it.
		if fsType, _ := nearest(parent); fsType != unix.TMPFS_MAGIC && Mark(parent) == "" {
			disks = append(disks, parent)
		} else {
			others = append(others, parent)
		}
	}
	name := fmt.Sprintf("%s-%d", prefix, os.Geteuid())
	for _, parent := range append(disks, others...) {
		dir := filepath.Join(parent, name)
		_ = os.Mkdir(dir, 0o700) // It may be there, and may be another user's.
		info, err := os.Lstat(dir)
		if err == nil && info.IsDir() && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() && os.Chmod(dir, 0o700) == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("cannot have a folder %s of this user's own in %s, /tmp or /var/tmp; set TMPDIR", name, os.TempDir())
}
