package guest

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

func mountDevices(boot wire.Boot, target string, pristine bool) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	var err error
	if boot.Kernel != wire.KernelOwn {
		err = bind(mount, "/dev", target) // shrinkRoot has made it.
	} else {
		err = makeDevices(target, bind)
	}
	if err != nil || pristine {
		return err
	}
	if err := mount("tmpfs", target+"/shm", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, fmt.Sprintf("mode=1777,size=%d", boot.Memory)); err != nil {
		return err
	}
	err = mount("mqueue", target+"/mqueue", "mqueue", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	if err != nil && !errors.Is(err, unix.ENODEV) { // A kernel may be built without message queues.
		return err
	}
	terminals := "newinstance,ptmxmode=0666"
	if boot.Kernel != wire.KernelGVisor {
		terminals += ",mode=0620,max=64"
	}
	return mount("devpts", target+"/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, terminals)
}

// makeDevices mounts a read-only /dev, and binds the harmless devices of the present one into it.
func makeDevices(target string, bind func(mount mounter, source, target string) error) error {
	if err := mountNew(mount, "tmpfs", target, unix.MS_NOSUID, "mode=755,size=65536"); err != nil {
		return err
	}
	for _, name := range wire.Devices {
		if _, err := os.Stat("/dev/" + name); err != nil {
			continue
		}
		if err := os.WriteFile(target+"/"+name, nil, 0o644); err != nil {
			return err
		}
		if err := bind(mount, "/dev/"+name, target+"/"+name); err != nil {
			return err
		}
	}
	return finishDevices(target)
}

// finishDevices adds the folders and links of a /dev, and makes it read-only.
func finishDevices(target string) error {
	err := errors.Join(os.Mkdir(target+"/shm", 0o755), os.Mkdir(target+"/pts", 0o755), os.Mkdir(target+"/mqueue", 0o755))
	for name, to := range map[string]string{
		"fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2", "ptmx": "pts/ptmx",
	} {
		err = errors.Join(err, os.Symlink(to, target+"/"+name))
	}
	if err != nil {
		return err
	}
	return makeReadOnly(mount, target)
}

// takeDevices makes /dev from a detached mount that has the devices.
func takeDevices(source int) error {
	defer closeFDs(source)
	err := unix.Unmount("/dev", unix.MNT_DETACH)
	if err == nil {
		err = unix.MoveMount(source, "", unix.AT_FDCWD, "/dev", unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err != nil {
		return fmt.Errorf("replacing /dev: %w", err)
	}
	return finishDevices("/dev")
}
