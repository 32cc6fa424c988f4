package guest

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// layer is one overlay of the root. Its folders stay open after the guest has left the old root.
type layer struct {
	// at is where the overlay is mounted, relative to the root: "." or a name such as "usr".
	at     string
	upper  *os.Root
	lowers []*os.Root
	// lowerDirs are the paths that the lowers had in the old root.
	lowerDirs []string
}

// enterRoot assembles the sandbox's root and moves this mount namespace into it. A pristine root
// is read-only, and has no /proc or /sys.
func enterRoot(boot wire.Boot, pristine bool) ([]layer, error) {
	options := fmt.Sprintf("mode=755,size=%d", boot.Disk)
	if boot.Kernel != wire.KernelGVisor {
		options += fmt.Sprintf(",nr_inodes=%d", 4096+boot.Disk/4096)
	}
	if err := mount("tmpfs", boot.Stage, "tmpfs", 0, options); err != nil {
		return nil, err
	}
	root, scratch := boot.Stage+"/root", boot.Scratch
	if scratch == "" || pristine {
		scratch = boot.Stage
	}
	if err := os.Mkdir(root, 0o755); err != nil {
		return nil, err
	}
	var layers []layer
	for i, at := range append([]string{"."}, slices.Sorted(maps.Keys(boot.Root.Under))...) {
		l, err := mountLayer(boot, at, root, scratch+"/"+strconv.Itoa(i))
		if err != nil {
			return nil, err
		}
		layers = append(layers, l)
	}
	for _, name := range boot.Root.FIFOs {
		if err := remakeFIFO(root + "/" + name); err != nil {
			return nil, fmt.Errorf("making the FIFO /%s: %w", name, err)
		}
	}
	if err := mountDevices(boot, root+"/dev", pristine); err != nil {
		return nil, err
	}
	if pristine {
		for _, l := range layers {
			if err := makeReadOnly(mount, root+"/"+l.at); err != nil {
				return nil, err
			}
		}
	} else if err := mountReadOnlyProc(boot, root+"/proc"); err != nil {
		return nil, err
	} else if err := mountSys(boot, root); err != nil {
		return nil, err
	} else if err := mountImage(boot, layers, root); err != nil {
		return nil, err
	} else if err := mountAgent(boot, root); err != nil {
		return nil, err
	}
	return layers, pivot(root)
}

// mountImage mounts the image without the sandbox's writes, for a verifier. All other cells cover it
// with their own folder. A sandbox with a warm interpreter has no verifier, and is spared the cost.
func mountImage(boot wire.Boot, layers []layer, root string) error {
	if boot.Warm != "" || boot.SharedWarm {
		return nil
	}
	empty := boot.Stage + "/empty" // An overlay without an upper folder needs two lower ones.
	if err := errors.Join(os.Mkdir(empty, 0o755), os.MkdirAll(root+wire.ImageDir, 0o755)); err != nil {
		return err
	}
	for _, l := range layers {
		options := "lowerdir=" + strings.Join(l.lowerDirs, ":") + ":" + empty
		if boot.Kernel == wire.KernelHost {
			options += ",userxattr"
		}
		if err := mount("overlay", root+wire.ImageDir+"/"+l.at, "overlay", unix.MS_NODEV|unix.MS_RDONLY, options); err != nil {
			return err
		}
	}
	return nil
}

// mountAgent mounts the agent's files, if there are any, and makes the folder for its home.
func mountAgent(boot wire.Boot, root string) error {
	if boot.Root.Agent == "" {
		return nil
	}
	if err := mount("tmpfs", root+wire.AgentDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755,size=65536"); err != nil {
		return err
	}
	return errors.Join(os.Mkdir(root+wire.AgentFiles, 0o755), os.Mkdir(root+wire.AgentHome, 0o755),
		bindReadOnly(mount, boot.Root.Agent, root+wire.AgentFiles), makeReadOnly(mount, root+wire.AgentDir))
}

// isRoot reports whether the overlay at that place is some process's root, and not a folder in one.
func isRoot(at string) bool { return at == "." || strings.HasSuffix(at, "/root") }

func mountLayer(boot wire.Boot, at, root, upper string) (layer, error) {
	lowers := append([]string{boot.Root.Top + "/" + at}, boot.Root.Under[at]...)
	if isRoot(at) {
		// Beside the upper folder it adds no file system to the overlay, which would cost files their one device number.
		base := upper + ".base"
		if err := makeBaseLayer(base, lowers[0]); err != nil {
			return layer{}, err
		}
		if at == "." && boot.Root.Agent != "" {
			if err := os.Mkdir(base+wire.AgentDir, 0o755); err != nil {
				return layer{}, err
			}
		}
		lowers = append([]string{base}, lowers...)
	}
	work := upper + ".work"
	if err := errors.Join(os.Mkdir(upper, 0o755), os.Mkdir(work, 0o755)); err != nil {
		return layer{}, err
	}
	options := "lowerdir=" + strings.Join(lowers, ":") + ",upperdir=" + upper + ",workdir=" + work
	switch boot.Kernel {
	case wire.KernelHost:
		options += ",userxattr,volatile"
	case wire.KernelOwn: // The upper layer must hold every change whole, for packLayer.
		options += ",redirect_dir=off,metacopy=off"
	}
	if err := mount("overlay", root+"/"+at, "overlay", unix.MS_NODEV, options); err != nil {
		return layer{}, err
	}
	opened := make([]*os.Root, 0, 1+len(lowers))
	for _, dir := range append([]string{upper}, lowers...) {
		folder, err := os.OpenRoot(dir)
		if err != nil {
			return layer{}, err
		}
		opened = append(opened, folder)
	}
	return layer{at: at, upper: opened[0], lowers: opened[1:], lowerDirs: lowers}, nil
}

// remakeFIFO replaces one of the image's with an equal one in the upper layer.
func remakeFIFO(name string) error {
	var stat unix.Stat_t
	if err := unix.Lstat(name, &stat); err != nil {
		return err
	}
	return errors.Join(unix.Unlink(name), unix.Mkfifo(name, 0), unix.Chown(name, int(stat.Uid), int(stat.Gid)),
		unix.Chmod(name, stat.Mode&0o7777), unix.UtimesNano(name, []unix.Timespec{stat.Atim, stat.Mtim}))
}
