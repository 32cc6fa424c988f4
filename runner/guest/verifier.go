package guest

import (
	"fmt"
	"os"
	"path"
	"runtime"
	"syscall"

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
	_ = g.walkOwn(func(l layer, e entry) error {
		name := path.Join("/", l.at, e.path)
		if !e.IsDir() && len(name) < unix.PathMax && size < maxWritten {
			names, size = append(names, name), size+len(name)
		}
		return nil
	})
	return names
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
	tracer := trace.New(command.Trace, command.Dir, resolved.Env, &c.authors)
	if guarded := tracer.Guarded(); command.Trace.Wary && len(guarded) > 0 {
		return wire.Response{Guarded: guarded}, nil
	}
	streams, err := openStreams(command.Stdin, command.MaxOutput, command.Split)
	if err != nil {
		return wire.Response{}, err
	}
	var gate [2]int
	if err := unix.Pipe2(gate[:], unix.O_CLOEXEC); err != nil {
		streams.release()
		return wire.Response{}, os.NewSyscallError("pipe", err)
	}
	defer closeFDs(gate[:]...)
	p := &process{mark: commandMark(serial)}
	_ = markChildren(0, p.mark) // Without a mark, the children go by their parents.
	var outcome func() error
	p.pid, outcome, err = c.planTracee(command, resolved, streams.fds, gate[0]).fork(0)
	streams.release()
	if err != nil {
		return asResponse(cannotRun{fmt.Errorf("%s: %w", command.Argv[0], err)})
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
	result, err := tracer.Run(p.pid, func() { _, _ = unix.Write(gate[1], []byte{1}) })
	if err != nil {
		p.signal(unix.SIGKILL, nil)
	}
	notStarted := outcome()
	if err != nil {
		return wire.Response{}, fmt.Errorf("tracing the verifier: %w", err)
	}
	response := streams.response(exitCode(syscall.WaitStatus(result.Status)))
	if notStarted != nil {
		response, _ = asResponse(cannotRun{notStarted})
	}
	response.Findings, response.Guarded, response.Imported = result.Findings, tracer.Guarded(), result.Imported
	return response, nil
}

// planTracee is for a child that waits for a byte from gate, gives up what the cell holds beyond a
// task's privileges, and becomes the command.
func (c *cell) planTracee(command *wire.Command, resolved resolvedCommand, stdio [3]int, gate int) *plan {
	p := new(plan)
	p.detach(c.sharesSession, stdio[:]...)
	p.setSlack(usualSlack)
	p.defaultSignals()
	if command.Dir != "" {
		p.add(command.Dir, unix.SYS_CHDIR, command.Dir)
	}
	p.add("waiting for the tracer", unix.SYS_READ, gate, new(byte), 1)
	if command.Trace.Setcap { // This cell can install no filter otherwise, and gVisor has no setuid programs.
		p.add("prctl", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
		p.filter(trace.SetcapFilter())
	} else if !command.Trace.Off {
		p.filter(trace.Filter())
	}
	p.limit(taskCapabilities)
	if user := resolved.Credential; user != nil {
		what := errOneUser(command.User).Error()
		p.add(what, unix.SYS_SETGROUPS, len(user.Groups), user.Groups)
		p.add(what, unix.SYS_SETGID, user.Gid)
		p.add(what, unix.SYS_SETUID, user.Uid)
	}
	p.add(command.Argv[0], unix.SYS_EXECVE, resolved.Program, resolved.Argv, resolved.Env)
	return p
}
