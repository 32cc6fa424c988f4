package guest

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/trace"
	"github.com/reprise/reprise/runner/internal/wire"
)

// tracerCapabilities are what a verifier's cell keeps beyond taskCapabilities: to read the processes
// of any user, and to give them a seccomp filter under which setuid programs still work.
const tracerCapabilities = 1<<unix.CAP_SYS_PTRACE | 1<<unix.CAP_SYS_ADMIN

// maxWritten bounds the bytes of the paths in wire.Trace's Written.
const maxWritten = 4 << 20

// written lists the files and links of the upper layers, and the deletions.
func (g *guest) written() (names []string) {
	size := 0
	_ = walkLayers(g.layers, func(l layer, e entry) error {
		name := path.Join("/", l.at, e.path)
		if !e.IsDir() && len(name) < unix.PathMax && size < maxWritten {
			names, size = append(names, name), size+len(name)
		}
		return nil
	})
	return names
}

// traceeVariable holds a traceeConfig. The child waits for its tracer on descriptor 3.
const traceeVariable = "TRACEE"

// traceeConfig is the command that a child of the verifier's cell is to become.
type traceeConfig struct {
	resolvedCommand
	Filtered bool
}

// execTraced is exec for a verifier's cell. Such commands run one at a time, and leave nothing running.
func (c *cell) execTraced(command *wire.Command, serial int, stop <-chan struct{}) (wire.Response, error) {
	c.tracing.Lock()
	defer c.tracing.Unlock()
	runtime.LockOSThread() // A tracer is a thread.
	defer runtime.UnlockOSThread()
	resolved, err := resolveCommand(command)
	if err != nil {
		return asResponse(err)
	}
	if err := clearPath(command.Trace.Clear); err != nil {
		return wire.Response{}, err
	}
	tracee, tracer := traceeConfig{resolved, !command.Trace.Off}, trace.New(command.Trace, command.Dir, resolved.Env, &c.authors)
	if guarded := tracer.Guarded(); command.Trace.Wary && len(guarded) > 0 {
		return wire.Response{Guarded: guarded}, nil
	}
	streams, err := openStreams(command.Stdin, command.MaxOutput, command.Split)
	if err != nil {
		return wire.Response{}, err
	}
	p, gate, err := startTracee(tracee, command.Dir, serial, streams.fds)
	streams.release()
	if err != nil {
		return asResponse(err)
	}
	finished := make(chan struct{})
	defer close(finished)
	go func() {
		select {
		case <-stop:
			p.signal(unix.SIGKILL, nil)
		case <-finished:
		}
	}()
	result, err := tracer.Run(p.pid, func() { _, _ = unix.Write(gate, []byte{1}) })
	closeFDs(gate)
	if err != nil {
		return wire.Response{}, fmt.Errorf("tracing the verifier: %w", err)
	}
	response := streams.response(exitCode(syscall.WaitStatus(result.Status)))
	response.Findings, response.Guarded, response.Imported = result.Findings, tracer.Guarded(), result.Imported
	return response, nil
}

// startTracee starts a child that becomes the command once a byte is written to gate.
func startTracee(config traceeConfig, dir string, serial int, stdio [3]int) (p *process, gate int, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, 0, os.NewSyscallError("pipe", err)
	}
	defer closeFDs(ends[0])
	p = &process{mark: commandMark(serial)}
	_ = markChildren(0, p.mark) // Without a mark, the children go by their parents.
	setSlack(usualSlack)
	p.pid, err = syscall.ForkExec(self, roleArgs(roleTracee, nil), &syscall.ProcAttr{
		Dir: dir, Env: append([]string{traceeVariable + "=" + encode(config)}, selfEnv...),
		Files: descriptors(stdio[0], stdio[1], stdio[2], ends[0]), Sys: &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		closeFDs(ends[1])
		return nil, 0, cannotRun{fmt.Errorf("%s: %w", dir, err)}
	}
	return p, ends[1], nil
}

// becomeTracee gives up what the cell holds beyond a task's privileges, and runs the command.
func becomeTracee(config traceeConfig) error {
	if n, _ := unix.Read(wire.SocketFD, make([]byte, 1)); n != 1 {
		return errors.New("the verifier could not be traced")
	}
	closeFDs(wire.SocketFD)
	var err error
	if config.Filtered {
		err = loadFilter(trace.Filter(), thisThread)
	}
	if err = cmp.Or(err, thisThread.limit(taskCapabilities)); err != nil {
		return err
	}
	if user := config.Credential; user != nil {
		err := cmp.Or(
			thisThread.call(unix.SYS_SETGROUPS, uintptr(len(user.Groups)), uintptr(unsafe.Pointer(unsafe.SliceData(user.Groups))), 0),
			thisThread.call(unix.SYS_SETGID, uintptr(user.Gid), 0, 0), thisThread.call(unix.SYS_SETUID, uintptr(user.Uid), 0, 0))
		if err != nil {
			return errOneUser(fmt.Sprint(user.Uid))
		}
	}
	fmt.Fprintf(os.Stderr, "%s: %v\n", config.Argv[0], unix.Exec(config.Program, config.Argv, config.Env))
	os.Exit(127)
	return nil
}
