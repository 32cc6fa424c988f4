package guest

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// mounter is mount, or else a plan's, which mounts later and in another namespace.
type mounter func(source, target, kind string, flags uintptr, options string) error

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mounting %s on %s: %w", source, target, err)
	}
	return nil
}

// mountNew mounts a new file system of the given kind, making its folder if need be.
func mountNew(mount mounter, kind, target string, flags uintptr, options string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	return mount(kind, target, kind, flags, options)
}

func bind(mount mounter, source, target string) error {
	return mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
}

// makeReadOnly changes one mount. It repeats the mount's other flags, which a user namespace may not clear.
func makeReadOnly(mount mounter, target string) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(target, &stat); err != nil {
		return &os.PathError{Op: "statfs", Path: target, Err: err}
	}
	flags := uintptr(stat.Flags) & (unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC)
	return mount(target, target, "", flags|unix.MS_RDONLY|unix.MS_BIND|unix.MS_REMOUNT, "")
}

func bindReadOnly(mount mounter, source, target string) error {
	if err := bind(mount, source, target); err != nil {
		return err
	}
	return makeReadOnly(mount, target)
}

// pivot makes dir the root, and lets go of the old one.
func pivot(dir string) error {
	if err := os.Chdir(dir); err != nil {
		return err
	}
	switch err := unix.PivotRoot(".", "."); err {
	case nil:
		if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
			return fmt.Errorf("detaching the old root: %w", err)
		}
	case unix.EINVAL: // An initrd cannot be unmounted, only covered.
		if err := mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
			return err
		}
		if err := unix.Chroot("."); err != nil {
			return os.NewSyscallError("chroot", err)
		}
	default:
		return os.NewSyscallError("pivot_root", err)
	}
	return os.Chdir("/")
}
