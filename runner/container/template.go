package container

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/internal/wire"
)

// coresPerInterpreter is how many cores one warm interpreter can fork for.
const coresPerInterpreter = 4

// template is the host's handle on a template process.
type template struct {
	key templateKey
	// users and lastUse are guarded by Backend.mu.
	users, lastUse int

	once     sync.Once
	err      error
	requests *net.UnixConn
	exited   chan struct{}
	dead     atomic.Bool
	// onDisk says that sandboxes write to the host's disk and not to a tmpfs.
	onDisk bool
	spares spares
}

func (t *template) start(b *Backend, spec runner.Spec, folders wire.Root) error {
	root := os.Geteuid() == 0
	config, err := json.Marshal(wire.Template{
		Interpreters: 1 + (runtime.GOMAXPROCS(0)-1)/coresPerInterpreter,
		Boot: wire.Boot{
			Link: wire.LinkSocket, Kernel: wire.KernelHost, Root: folders,
			// The template mounts over Stage before it binds Scratch, so Stage must not hold it.
			Stage: b.work.Path + "/stage", Scratch: b.work.Path,
			Memory: spec.Limits.Memory, Disk: spec.Limits.Disk, Processes: spec.Limits.Processes, CPUs: spec.Limits.CPUs,
			Warm: spec.Warm, Env: spec.Image.Env, HostRoot: root, OwnUser: b.cgroups == nil && !root,
		},
	})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(b.work.Path+"/stage", 0o700); err != nil {
		return err
	}
	requests, theirs, err := wire.SocketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return err
	}
	var console bytes.Buffer
	cmd := &exec.Cmd{
		Path: "/proc/self/fd/4", Args: append([]string{"reprise-guest", "template"}, wire.Arguments(string(config))...), Env: []string{},
		ExtraFiles: []*os.File{theirs, b.guest}, Stderr: &console, SysProcAttr: namespaces(root),
	}
	err = cmd.Start()
	_ = theirs.Close()
	if err != nil {
		return errors.Join(explain(fmt.Errorf("making a user namespace: %w", errors.Unwrap(err))), requests.Close())
	}
	t.requests, t.exited = requests, make(chan struct{})
	go func() {
		_ = cmd.Wait()
		t.dead.Store(true)
		close(t.exited)
	}()
	var ready wire.TemplateReady
	_ = requests.SetReadDeadline(time.Now().Add(2 * time.Minute))
	if _, err := wire.ReceivePacket(requests, &ready); err != nil || ready.Error != "" {
		_ = cmd.Process.Kill()
		<-t.exited
		if ready.Killed || errors.Is(err, io.EOF) && console.Len() == 0 { // One that fails by itself says why.
			return fmt.Errorf("%w as it started", runner.ErrKilled)
		}
		return explain(errors.New(cmp.Or(ready.Error, strings.TrimSpace(console.String()), "the guest did not start")))
	}
	// A tmpfs is quicker and its size is exact, but what it holds counts as memory.
	t.onDisk = (spec.Limits.Disk > spec.Limits.Memory/2 || !ready.TmpfsXattrs) && canBeUpper(b.work.Path)
	return nil
}

// namespaces maps root to this user. Root itself also passes on the other ids that it has, so that
// an image's owners stay what they are.
func namespaces(root bool) *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{
		Setsid:      true,
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	if root {
		attr.UidMappings, attr.GidMappings = ownIDs("/proc/self/uid_map"), ownIDs("/proc/self/gid_map")
		setgroups, _ := os.ReadFile("/proc/self/setgroups")
		attr.GidMappingsEnableSetgroups = !bytes.HasPrefix(setgroups, []byte("deny"))
		attr.Credential = &syscall.Credential{NoSetGroups: !attr.GidMappingsEnableSetgroups}
	}
	return attr
}

// ownIDs maps each id of this user namespace to itself, but for the very last. With that one, pam_loginuid
// would take the sandbox for the host, and refuse every login if Reprise was itself started from one.
func ownIDs(path string) (ids []syscall.SysProcIDMap) {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		var first, outside, size int
		if _, err := fmt.Sscan(line, &first, &outside, &size); err == nil {
			ids = append(ids, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: min(size, math.MaxUint32-1)})
		}
	}
	return ids
}

// canBeUpper reports whether an overlay can write to the file system of dir.
func canBeUpper(dir string) bool {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) != nil {
		return false
	}
	return stat.Type != unix.OVERLAYFS_SUPER_MAGIC && stat.Type != unix.NFS_SUPER_MAGIC && stat.Type != unix.FUSE_SUPER_MAGIC
}

// explain adds the cure, if a setting of the host is the likely cause.
func explain(err error) error {
	for _, setting := range []struct{ name, bad, good string }{
		{"user.max_user_namespaces", "0", "15000"},
		{"kernel.unprivileged_userns_clone", "0", "1"},
		{"kernel.apparmor_restrict_unprivileged_userns", "1", "0"},
	} {
		value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(setting.name, ".", "/"))
		if strings.TrimSpace(string(value)) == setting.bad && (os.Geteuid() != 0 || setting.good == "15000") {
			return fmt.Errorf("%w; this host restricts user namespaces: run `sudo sysctl -w %s=%s`", err, setting.name, setting.good)
		}
	}
	if _, statErr := os.Stat("/.dockerenv"); statErr == nil && strings.Contains(err.Error(), "not permitted") {
		return fmt.Errorf("%w; inside Docker, start the container with --privileged", err)
	}
	return err
}

func (t *template) stop() {
	t.stopSpares()
	if t.requests != nil {
		_ = t.requests.Close()
		<-t.exited
	}
}
