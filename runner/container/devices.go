package container

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// newDevices returns a detached mount with new files for the host's wire.Devices. A lock on one of the host's own
// files would hold against every other sandbox. Only the host's root can make them, and for others it returns nil.
func newDevices() *os.File {
	system, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil
	}
	defer func() { _ = unix.Close(system) }()
	if errors.Join(unix.FsconfigSetString(system, "mode", "755"), unix.FsconfigSetString(system, "size", "65536"), unix.FsconfigCreate(system)) != nil {
		return nil
	}
	dir, err := unix.Fsmount(system, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID)
	if err != nil {
		return nil
	}
	for _, name := range wire.Devices {
		var stat unix.Stat_t
		if unix.Stat("/dev/"+name, &stat) == nil {
			err = errors.Join(err, unix.Mknodat(dir, name, stat.Mode, int(stat.Rdev)), unix.Fchmodat(dir, name, stat.Mode&0o777, 0))
		}
	}
	if err != nil {
		_ = unix.Close(dir)
		return nil
	}
	return os.NewFile(uintptr(dir), "devices")
}
