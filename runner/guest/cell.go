package guest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/trace"
	"github.com/reprise/reprise/runner/internal/wire"
)

// becomeCell confines this process. Confinement is by thread, and the Go runtime has several by now.
// On the host's kernel each of them is changed, through a signal that must not be lost. Elsewhere
// that costs more than an exec, which ends them.
func becomeCell(config cellConfig) error {
	which := threads(config.Boot.Kernel == wire.KernelHost && !withCgo && !signalsCrowded())
	err := confineCell(config, which)
	if err == nil && which == allThreads {
		runtime.UnlockOSThread()
		return runCell(config.Cell.Verifier)
	} else if err == nil {
		err = unix.Exec(self, roleArgs(roleCell, config.Cell.Verifier), selfEnv)
	}
	reply(pollable(wire.SocketFD), wire.Response{}, err)
	return err
}

func confineCell(config cellConfig, which threads) error {
	if config.Cell.Nested {
		if err := mountProc(config.Boot, "/proc"); err != nil {
			return err
		}
	}
	if err := mountCell(config.Boot, config.Cell); err != nil {
		return err
	}
	for fd := wire.SocketFD + 1; fd <= wire.SocketFD+config.CgroupFDs; fd++ {
		writer := byte('0')
		if err := which.call(unix.SYS_WRITE, uintptr(fd), uintptr(unsafe.Pointer(&writer)), 1); err != nil {
			return fmt.Errorf("joining the cgroup: %w", err)
		}
		closeFDs(fd)
	}
	if limit := processBackstop(config.Boot); limit > 0 {
		if err := lowerLimit(unix.RLIMIT_NPROC, uint64(limit)); err != nil {
			return err
		}
	}
	if config.Cell.Verifier {
		return which.confine(config.Boot, taskCapabilities|tracerCapabilities)
	}
	return which.confine(config.Boot, taskCapabilities)
}

func mountCell(boot wire.Boot, cell wire.Cell) error {
	// A mount point cannot be renamed or removed. Pinning the folders above a path keeps it in place.
	pins := map[string]bool{}
	for _, dir := range slices.Concat(cell.Pinned, cell.Writable) {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	var locked, writable []string
	for _, path := range slices.Concat(cell.Pinned, cell.Writable, cell.Locked) {
		real, err := filepath.EvalSymlinks(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue // The host checks afterwards that a locked path is still missing.
		} else if err != nil {
			return err
		}
		if slices.Contains(cell.Locked, path) {
			locked = append(locked, real)
		}
		if slices.Contains(cell.Writable, path) {
			writable = append(writable, real)
		}
		for ; real != "/"; real = filepath.Dir(real) {
			pins[real] = true
		}
	}
	for _, path := range slices.Sorted(maps.Keys(pins)) {
		if err := bind(path, path); err != nil {
			return err
		}
	}
	mounts := maps.Clone(pins)
	mounts["/"] = true
	for name := range boot.Root.Under {
		mounts["/"+name] = true
	}
	for path := range mounts {
		if within(path, locked) || len(cell.Writable) > 0 && !within(path, writable) {
			if err := remount(path, true); err != nil {
				return err
			}
		}
	}
	for _, dir := range cell.Private {
		size := boot.Memory
		if within(dir, []string{"/dev"}) { // It is for the harness's own small files, but the task can write there.
			size = 4 << 20
		}
		if err := mountNew("tmpfs", dir, unix.MS_NOSUID|unix.MS_NODEV, fmt.Sprint("mode=777,size=", size)); err != nil {
			return err
		}
	}
	return nil
}

// within reports whether path is one of the folders, or below one.
func within(path string, folders []string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool {
		relative, err := filepath.Rel(folder, path)
		return err == nil && filepath.IsLocal(relative)
	})
}

// cell is a confined copy of the guest, which runs commands and moves files with no more privilege than
// the task has. It is the parent of every command that it runs, and in a nested cell adopts their orphans.
type cell struct {
	children reaper
	shell    shell
	// starting is held from marking this process until the child that inherits the mark exists.
	starting sync.Mutex
	// controlled maps a serial number to the *process that a Start made.
	controlled sync.Map
	// A verifier's cell traces its commands, and holds tracing while it does.
	isVerifier bool
	tracing    sync.Mutex
	authors    trace.Authors
}

func runCell(isVerifier bool) error {
	conn := pollable(wire.SocketFD)
	// Not every kernel keeps signals from a PID 1 that has no handlers for them.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT)
	err := untraceable()
	reply(conn, wire.Response{}, err)
	if err != nil {
		return err
	}
	session, err := wire.Server(conn)
	if err != nil {
		return err
	}
	serveSession(session, new(atomic.Int32), (&cell{isVerifier: isVerifier}).handle)
	return nil
}

func (c *cell) handle(stream *stream, request wire.Request) {
	switch {
	case request.Exec != nil && c.isVerifier:
		response, err := c.execTraced(request.Exec, request.Serial, stream.hangup())
		reply(stream, response, err)
	case request.Exec != nil:
		response, err := c.exec(request.Exec, request.Serial, stream.hangup())
		reply(stream, response, err)
	case request.Shell != nil:
		response, err := c.shell.run(c, request.Shell, request.Serial, stream.hangup())
		reply(stream, response, err)
	case request.Start != nil:
		reply(stream, wire.Response{Serial: request.Serial}, c.startControlled(request.Start, request.Serial))
	case request.Control != nil:
		response, err := c.control(request.Control)
		reply(stream, response, err)
	case request.Put != nil:
		body := wire.Chunks(stream)
		err := unpack(body, request.Put)
		_, cut := io.Copy(io.Discard, body)
		reply(stream, wire.Response{}, errors.Join(err, cut))
	case request.Get != nil:
		_, err := os.Lstat(request.Get.Path)
		if reply(stream, wire.Response{}, err); err == nil {
			_ = wire.SendChunks(stream, func(w io.Writer) error { return pack(w, request.Get.Path) })
		}
	case request.Volatile != nil:
		reply(stream, wire.Response{Volatile: c.volatile(request.Volatile.Jobs)}, nil)
	default:
		reply(stream, wire.Response{}, errors.New("unknown request; are reprise and reprise-guest of the same release?"))
	}
}
