package guest

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// cannotRun is a command that failed to start because of the state of the sandbox, as when its
// program was deleted. It is reported as a shell would report it, and not as the guest's error.
type cannotRun struct{ error }

// asResponse turns a cannotRun into exit code 127, and passes any other error on.
func asResponse(err error) (wire.Response, error) {
	if !errors.As(err, new(cannotRun)) {
		return wire.Response{}, err
	}
	text := []byte(err.Error() + "\n")
	return wire.Response{ExitCode: 127, Stdout: wire.Output{Head: text, Bytes: int64(len(text))}}, nil
}

// process is a command that a cell has started: for Exec, for Start, or as its shell.
type process struct {
	pid    int
	mark   uint64
	exited <-chan syscall.WaitStatus
	// files are the cell's ends of the standard descriptors, if the host controls the process.
	files stdio
}

// exec starts a process and waits for it, in one request. What it leaves in the background lives on.
func (c *cell) exec(command *wire.Command, serial int, stop <-chan struct{}) (wire.Response, error) {
	if command.Trace.Setcap {
		// A child can be traced only if it inherits this, and a build's cell has nothing to keep from it.
		if err := unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0); err != nil {
			return wire.Response{}, os.NewSyscallError("prctl", err)
		}
		c.children.mu.Lock() // Only the tracer may wait for children meanwhile.
		defer c.children.mu.Unlock()
		return c.execTraced(command, serial, stop)
	}
	streams, err := openStreams(command.Stdin, command.MaxOutput, command.Split)
	if err != nil {
		return wire.Response{}, err
	}
	p, err := c.start(command, serial, streams.fds[:])
	streams.release()
	if err != nil {
		return asResponse(err)
	}
	select {
	case status := <-p.exited:
		return streams.response(exitCode(status)), nil
	case <-stop:
		p.signal(unix.SIGKILL, nil)
		return streams.response(exitCode(<-p.exited)), nil
	}
}

// resolvedCommand is a command as execve takes it.
type resolvedCommand struct {
	Program    string
	Argv, Env  []string
	Credential *syscall.Credential
}

// resolveCommand finds a command's program, user and environment, and makes its folder if need be.
func resolveCommand(command *wire.Command) (resolved resolvedCommand, err error) {
	if len(command.Argv) == 0 {
		return resolved, errors.New("the command is empty")
	}
	user, err := lookUpUser(command.User)
	if err != nil {
		return resolved, cannotRun{err}
	}
	resolved = resolvedCommand{Argv: command.Argv, Env: user.environment(command.Env), Credential: user.credential()}
	if resolved.Program, err = findProgram(command.Argv[0], resolved.Env); err != nil {
		return resolved, cannotRun{err}
	}
	if _, err := os.Stat(command.Dir); command.Dir != "" && err != nil {
		if err := os.MkdirAll(command.Dir, 0o755); err != nil {
			return resolved, cannotRun{err}
		}
		_ = os.Chown(command.Dir, user.Uid, user.Gid) // If this fails, so does the start.
	}
	return resolved, nil
}

// start starts a command in a session or process group of its own, with fds as its first descriptors.
func (c *cell) start(command *wire.Command, serial int, fds []int) (*process, error) {
	if c.isVerifier {
		return nil, errors.New("the verifier's cell runs only commands that it waits for")
	}
	resolved, err := resolveCommand(command)
	if err != nil {
		return nil, err
	}
	c.starting.Lock()
	defer c.starting.Unlock()
	p := &process{mark: commandMark(serial)}
	_ = markChildren(0, p.mark) // Without a mark, the children go by their parents.
	onlyGroup := c.sharesSession && !command.Terminal
	p.pid, p.exited, err = c.children.start(resolved.Program, resolved.Argv, &syscall.ProcAttr{
		Dir: command.Dir, Env: resolved.Env, Files: descriptors(fds...),
		Sys: &syscall.SysProcAttr{Setsid: !onlyGroup, Setpgid: onlyGroup, Setctty: command.Terminal, Credential: resolved.Credential},
	})
	if resolved.Credential != nil && (err == unix.EINVAL || err == unix.EPERM) {
		return nil, errOneUser(command.User)
	}
	if err != nil {
		return nil, cannotRun{fmt.Errorf("%s: %w", command.Argv[0], err)}
	}
	return p, nil
}

func errOneUser(user string) error {
	return fmt.Errorf("cannot become user %q: without root, the container backend has only one user; run as root, or use another backend", user)
}
