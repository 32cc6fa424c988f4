package guest

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/moby/sys/symlink"
	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// member is a service, or under the name "" the sandbox itself.
type member struct {
	root, hostname string
	// network is the descriptor of its network namespace.
	network int
	// pins are the volumes that are mounted on themselves, only to keep them in place or read-only.
	pins []string
}

// arrange carries out an Arrange.
func (g *guest) arrange(request *wire.Arrange) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.dirty.Store(true) // A series could not take the interfaces back.
	if g.members == nil {
		g.members = map[string]member{}
	}
	return g.inside(func() error {
		for _, file := range request.Files {
			if err := writeFileIn(file); err != nil {
				return err
			}
		}
		if len(request.Members) == 0 {
			return nil
		}
		networks, err := g.connectMembers(request)
		if err != nil {
			return fmt.Errorf("connecting the services: %w", err)
		}
		// The sandbox's own mounts go last, since a service may write to what the policy only reads.
		for _, isSandbox := range []bool{false, true} {
			for _, m := range request.Members {
				if (m.Root == "/") != isSandbox {
					continue
				}
				pins, err := mountMember(g.boot, m)
				if err != nil {
					return fmt.Errorf("service %s: %w", m.Name, err)
				}
				name := m.Name
				if isSandbox {
					name = ""
				}
				g.members[name] = member{m.Root, m.Hostname, networks[m.Name], pins}
			}
		}
		return nil
	})
}

// resolveIn follows a path's links as a process with that root would. None leads the sandbox into its services.
func resolveIn(root, name string) (string, error) {
	resolved, err := symlink.FollowSymlinkInScope(path.Join(root, name), root)
	if err == nil && root == "/" && within(resolved, []string{wire.ServicesDir}) {
		return "", fmt.Errorf("%s leads into %s", name, wire.ServicesDir)
	}
	return resolved, err
}

func writeFileIn(file wire.Text) error {
	dir, err := resolveIn(file.Root, path.Dir(file.Path))
	if err != nil {
		return err
	}
	name, text := path.Join(dir, path.Base(file.Path)), []byte(file.Text)
	if info, err := os.Lstat(name); err == nil && !info.Mode().IsRegular() {
		_ = os.Remove(name) // If this fails, so does the write.
	} else if old, err := os.ReadFile(name); err == nil && file.Append {
		text = append(old, text...)
	}
	return errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(name, text, 0o644))
}

// mountMember makes a member's mounts in the guest's own namespace, of which each cell gets a copy.
// It returns the member's pins.
func mountMember(boot wire.Boot, m wire.Member) (pins []string, err error) {
	if m.Root != "/" {
		err = bind(mount, m.Root, m.Root) // Only a mount can become a root.
		for _, dir := range kernelDirs {
			err = errors.Join(err, os.MkdirAll(m.Root+dir, 0o755))
		}
		if err != nil {
			return nil, err
		}
	}
	var readOnly []string // These wait, since a later mount may need a folder made in one.
	for _, wanted := range m.Mounts {
		target, err := mountVolume(boot, m.Root, wanted)
		if err != nil {
			return nil, fmt.Errorf("the mount at %s: %w", wanted.Target, err)
		}
		if wanted.SourceRoot == m.Root && wanted.Source == wanted.Target {
			pins = append(pins, target)
		}
		if wanted.ReadOnly {
			readOnly = append(readOnly, target)
		}
	}
	if m.ReadOnly {
		readOnly = append(readOnly, m.Root)
		for at := range boot.Root.Under {
			if path.Dir("/"+at) == m.Root {
				readOnly = append(readOnly, "/"+at)
			}
		}
	}
	for _, target := range readOnly {
		err = errors.Join(err, makeReadOnly(mount, target))
	}
	return pins, err
}

// mountVolume returns the place of the mount.
func mountVolume(boot wire.Boot, root string, m wire.Mount) (string, error) {
	target, err := resolveIn(root, m.Target)
	if err != nil {
		return "", err
	}
	if m.SourceRoot == "" { // Of two options with one name, the later counts.
		options := fmt.Sprint("mode=1777,size=", boot.Memory)
		if m.Source != "" {
			options += "," + m.Source
		}
		return target, mountNew(mount, "tmpfs", target, unix.MS_NOSUID|unix.MS_NODEV, options)
	}
	source, err := resolveIn(m.SourceRoot, m.Source)
	if err != nil {
		return "", err
	}
	if info, missing := os.Stat(source); missing != nil || info.IsDir() {
		err = errors.Join(os.MkdirAll(source, 0o755), os.MkdirAll(target, 0o755))
	} else if _, missing := os.Stat(target); missing != nil {
		err = errors.Join(os.MkdirAll(path.Dir(target), 0o755), os.WriteFile(target, nil, 0o644))
	}
	if err != nil {
		return "", err
	}
	return target, bind(mount, source, target)
}

// kernelDirs are the folders that a service gets from the sandbox.
var kernelDirs = []string{"/dev", "/proc", "/sys"}

// placeCell moves a service's cell into its root and its network, and hides the services from any other.
// It follows the cell's other mounts.
func (g *guest) placeCell(p *plan, cell wire.Cell) error {
	m, found := g.members[cell.Service]
	if m.hostname != "" {
		p.add("making a UTS namespace", unix.SYS_UNSHARE, unix.CLONE_NEWUTS)
		p.add("setting the host's name", unix.SYS_SETHOSTNAME, m.hostname, len(m.hostname))
	}
	if !cell.Nested && !cell.Verifier { // It moves files, and must be able to replace these.
		for _, pin := range slices.Backward(m.pins) {
			p.add("", unix.SYS_UMOUNT2, pin, unix.MNT_DETACH)
		}
	}
	switch {
	case cell.Service != "" && !found:
		return fmt.Errorf("there is no service %q", cell.Service)
	case cell.Service != "":
		p.enterService(g.boot, m)
	case g.members != nil && !cell.SeesServices && unix.Access(wire.ServicesDir, unix.F_OK) == nil:
		covered := []string{wire.ServicesDir}
		if cell.Verifier {
			covered = append(covered, wire.ImageDir+wire.ServicesDir)
		}
		for _, dir := range covered {
			_ = p.mount("tmpfs", dir, "tmpfs", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, "mode=555")
		}
	}
	return nil
}

func (p *plan) enterService(boot wire.Boot, m member) {
	p.add("entering the service's network", unix.SYS_SETNS, m.network, unix.CLONE_NEWNET)
	p.add("making an IPC namespace", unix.SYS_UNSHARE, unix.CLONE_NEWIPC)
	for _, dir := range slices.DeleteFunc(slices.Clone(kernelDirs), func(dir string) bool { return unix.Access(dir, unix.F_OK) != nil }) {
		_ = bind(p.mount, dir, m.root+dir) // A plan reports its failures when it is followed.
	}
	p.add("entering the service's root", unix.SYS_CHDIR, m.root)
	p.add("pivot_root", unix.SYS_PIVOT_ROOT, ".", ".")
	p.add("detaching the old root", unix.SYS_UMOUNT2, ".", unix.MNT_DETACH)
	p.add("entering the service's root", unix.SYS_CHDIR, "/")
	_ = p.mount("tmpfs", "/dev/shm", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, fmt.Sprint("mode=1777,size=", boot.Memory))
	p.add("making "+wire.PrivateDir, unix.SYS_MKDIRAT, unix.AT_FDCWD, wire.PrivateDir, 0o755)
	if boot.Kernel != wire.KernelGVisor { // There a service shares the sandbox's.
		_ = p.mount("devpts", "/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620,max=64")
		p.add("", unix.SYS_MOUNT, "mqueue", "/dev/mqueue", "mqueue", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	}
}

// walkOwn is walkLayers without the services' files.
func (g *guest) walkOwn(visit func(layer, entry) error) error {
	if g.members == nil {
		return walkLayers(g.layers, visit)
	}
	hidden := []string{wire.ServicesDir}
	own := slices.DeleteFunc(slices.Clone(g.layers), func(l layer) bool { return within(path.Join("/", l.at), hidden) })
	return walkLayers(own, func(l layer, e entry) error {
		if within(path.Join("/", l.at, e.path), hidden) {
			return nil
		}
		return visit(l, e)
	})
}
