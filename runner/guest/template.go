package guest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/xattr"
	"github.com/reprise/reprise/runner/internal/wire"
)

// template is PID 1 of the namespaces that hold all sandboxes of one image on the host's kernel.
type template struct {
	boot     wire.Boot
	children reaper
	// warm holds a socket to each interpreter; sandboxes take them in turn.
	warm []int
}

func runTemplate(config wire.Template) error {
	// No sandbox inherits this program's own binary, or what the host's caller left open.
	if err := unix.CloseRange(wire.SocketFD, ^uint(0), unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("this needs Linux 5.11 or later: close_range: %w", err)
	}
	requests, err := wire.Socket(wire.SocketFD)
	if err != nil {
		return err
	}
	t := &template{boot: config.Boot}
	if err := t.start(config.Interpreters); err != nil {
		text := err.Error()
		return wire.SendPacket(requests, wire.TemplateReady{Error: text[:min(len(text), 600)], Killed: errors.Is(err, errInterpreterGone)})
	}
	ready := wire.TemplateReady{TmpfsXattrs: unix.Setxattr("/stage", "user.probe", []byte("y"), 0) == nil}
	if err := wire.SendPacket(requests, ready); err != nil {
		return err
	}
	for turn := 1; ; turn++ {
		fds, err := wire.ReceivePacket(requests, &wire.Spawn{})
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		control, err := wire.Socket(fds[0])
		if err != nil {
			return err
		}
		go t.spawn(control, fds[1:], turn)
	}
}

func (t *template) start(interpreters int) error {
	if err := unix.Sethostname([]byte(hostname)); err != nil {
		return fmt.Errorf("the user namespace has no privileges: %w", err)
	}
	if err := shrinkRoot(&t.boot); err != nil {
		return err
	}
	xattr.WritePostponed(t.boot.Root.Top)
	if t.boot.Warm == "" {
		return nil
	}
	for range interpreters {
		warm, exited, err := startInterpreter(warmConfig{Boot: t.boot}, &t.children)
		if err != nil {
			return err
		}
		socket, err := warm.requests.SyscallConn()
		if err != nil {
			return err
		}
		_ = socket.Control(func(fd uintptr) { t.warm = append(t.warm, int(fd)) })
		go func() {
			<-exited
			_ = warm.requests.Close()
			os.Exit(1) // The host sees its sandboxes killed, and makes a new template.
		}()
	}
	t.boot.Warm, t.boot.Env, t.boot.SharedWarm = "", nil, true
	return nil
}

// shrinkRoot leaves the present mounts for the few that sandboxes are made of, and gives boot their new paths.
// Each sandbox starts with a copy of this namespace, so a small one is quicker as well as safer.
func shrinkRoot(boot *wire.Boot) error {
	if err := mount("none", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	root, count := boot.Stage, 0
	if err := mount("tmpfs", root, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	var err error
	bring := func(dir *string) {
		count++
		inside := "/" + strconv.Itoa(count)
		err = errors.Join(err, os.Mkdir(root+inside, 0o755), bind(mount, *dir, root+inside))
		*dir = inside
	}
	bring(&boot.Root.Top)
	for _, dirs := range boot.Root.Under {
		for i := range dirs {
			bring(&dirs[i])
		}
	}
	if boot.Root.Agent != "" {
		bring(&boot.Root.Agent)
	}
	if boot.Scratch != "" {
		bring(&boot.Scratch)
	}
	boot.Stage = "/stage"
	// All sandboxes share the devices, until takeDevices. On Linux they work read-only too, and then keep their modes and owners.
	bindDevice := bindReadOnly
	if boot.Kernel == wire.KernelGVisor {
		bindDevice = bind
	}
	if err := errors.Join(err, os.Mkdir(root+boot.Stage, 0o755), makeDevices(root+"/dev", bindDevice),
		mountNew(mount, "proc", root+"/proc", kernelFlags("/proc"), "")); err != nil {
		return err
	}
	// A guest can mount a /sys only while it sees a whole one. See mountSys for a failure.
	_ = mountNew(mount, "sysfs", root+"/sys", unix.MS_RDONLY|kernelFlags("/sys"), "")
	return pivot(root)
}

// spawn starts a guest from its orders, console and cgroup folders, and reports on it until it exits.
func (t *template) spawn(control *net.UnixConn, fds []int, turn int) {
	defer func() { _ = control.Close() }()
	orders, console, cgroups := fds[0], fds[1], fds[2:]
	boot := t.boot
	boot.Cgroups = len(cgroups)
	warm := -1
	if boot.SharedWarm {
		warm = t.warm[turn%len(t.warm)]
	}
	pidfd := -1
	attr := &syscall.ProcAttr{
		Env:   selfEnv,
		Files: descriptors(append([]int{0, console, console, orders, warm}, cgroups...)...),
		Sys: &syscall.SysProcAttr{
			Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET,
			Setsid:     true, PidFD: &pidfd,
		},
	}
	if boot.OwnUser {
		only := []syscall.SysProcIDMap{{Size: 1}}
		attr.Sys.Cloneflags |= unix.CLONE_NEWUSER
		attr.Sys.UidMappings, attr.Sys.GidMappings = only, only
	}
	_, exited, err := t.children.start(self, roleArgs(roleInit, boot), attr)
	closeFDs(fds...)
	if err != nil {
		_ = wire.SendPacket(control, wire.Spawned{Error: err.Error()})
		return
	}
	_ = wire.SendPacket(control, wire.Spawned{}, pidfd)
	closeFDs(pidfd)
	_ = wire.SendPacket(control, wire.Exited{Signaled: (<-exited).Signaled()})
}
