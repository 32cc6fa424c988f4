package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// Mount returns a new mount of dir, which stands for another host's mount of a network file system:
// no lock that is taken through it shows through any other.
func Mount(t testing.TB, dir string) string {
	t.Helper()
	bindfs := Tool(t, "bindfs")
	if os.Geteuid() != 0 || unix.Access("/dev/fuse", unix.W_OK) != nil {
		t.Skip("mounting needs root and /dev/fuse")
	}
	mount := filepath.Join(t.TempDir(), "mount")
	Must(t, os.Mkdir(mount, 0o755))
	if out, err := exec.Command(bindfs, "-o", "attr_timeout=0,entry_timeout=0", dir, mount).CombinedOutput(); err != nil {
		t.Fatalf("bindfs: %v\n%s", err, out)
	}
	t.Cleanup(func() { Must(t, unix.Unmount(mount, unix.MNT_DETACH)) })
	return mount
}
