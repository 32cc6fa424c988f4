package guest

import (
	"cmp"
	_ "embed"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

//go:embed shelllogin.sh
var loginScript string

// statusComment begins the description of a shell whose last step failed, and carries its $?.
const statusComment = "# status %d\n"

// shell runs one step after another in a single process, which outlives a step that is stopped or that
// fails under errexit. When a step does end the process, the next one starts in the state that it last
// reported: at its exit, before a command that replaced or killed it, or else after the step before.
type shell struct {
	mu sync.Mutex
	// first is the command of the first request; every process starts with its user, folder and variables.
	first *wire.Command
	// firstSerial is the serial number of the first step, or 0 before there has been one.
	firstSerial    int
	output         *capture
	outputFD, null int
	// last is nil until a process has reported. A process then starts with the script restored.
	last     *shellState
	restored string
	process  *shellProcess
	// spares are those that were started ahead: one for steps, and one for start-up files if there are any.
	spares []*spareShell
}

// interactive returns the command line of an interactive shell that begins in this one's folder, with
// its exported variables.
func (s *shell) interactive(command *wire.Command) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var script string
	if s.last != nil {
		script = s.last.exportScript()
	}
	shell := shellArgv(command.Env)[0]
	return []string{shell, "-c", script + "TERM=$0 exec " + shell + " -i", command.Script}
}

// withExports returns a command's line, made to begin as interactive does, but with the variables in own as they are.
func (s *shell) withExports(command *wire.Command, own []string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last == nil {
		return command.Argv
	}
	script := s.last.exportScript() + `while [ "$1" != -- ]; do export "$1"; shift; done; shift; exec "$@"`
	return slices.Concat([]string{shellArgv(command.Env)[0], "-c", script, "sh"}, own, []string{"--"}, command.Argv)
}

func shellArgv(env []string) []string {
	if _, err := findProgram("bash", env); err != nil {
		return []string{"sh"}
	}
	return []string{"bash", "--noprofile", "--norc"}
}

func loginArgv(env []string) []string {
	if shellArgv(env)[0] == "sh" {
		return []string{"sh", "-i"}
	}
	return []string{"bash", "--noprofile", "--norc", "--noediting", "+H", "+o", "history", "-i"}
}

// run carries out a Shell request.
func (s *shell) run(c *cell, command *wire.Command, serial int, stop <-chan struct{}) (response wire.Response, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.output == nil {
		if err := s.open(); err != nil {
			return response, err
		}
	}
	if s.first == nil {
		s.first = &wire.Command{Env: command.Env, Dir: command.Dir, User: command.User}
	}
	if p := s.process; p != nil && len(p.exited) > 0 {
		p.collect()
		s.update()
	}
	switch operation := strings.Join(command.Argv, " "); operation {
	case "":
		return s.step(c, command, serial, stop)
	case wire.ShellLogin:
		s.login(c, serial, stop)
	case wire.ShellAhead:
		s.startAhead(c, serial, stop)
	case wire.ShellRestore:
		s.restored = string(command.Stdin)
	case wire.ShellDescribe:
		script := s.script()
		if script == "" && s.firstSerial != 0 { // Given none, the next shell would read start-up files that a step has written.
			script = ":\n"
		}
		if s.process != nil && s.process.code != 0 {
			script = fmt.Sprintf(statusComment, s.process.code) + script
		}
		response.Stdout = wire.Output{Head: []byte(script), Bytes: int64(len(script))}
	case wire.ShellEnd:
		if s.process != nil {
			s.process.kill()
		}
		s.first, s.last, s.restored, s.process = nil, nil, "", nil
	default:
		err = fmt.Errorf("the shell has no operation %q", operation)
	}
	return response, err
}

func (s *shell) open() (err error) {
	if s.null, err = unix.Open("/dev/null", unix.O_RDWR|unix.O_CLOEXEC, 0); err != nil {
		return os.NewSyscallError("open /dev/null", err)
	}
	if s.output, s.outputFD, err = newCapture(0); err != nil {
		closeFDs(s.null)
	}
	return err
}

func (s *shell) step(c *cell, command *wire.Command, serial int, stop <-chan struct{}) (_ wire.Response, err error) {
	if s.firstSerial == 0 {
		s.firstSerial = serial
	}
	s.output.take(command.MaxOutput)
	if s.process == nil {
		start, script := *s.first, s.script()
		start.Argv = shellArgv(start.Env)
		if script != "" { // What that file set up is in the script.
			start.Env = slices.DeleteFunc(slices.Clone(start.Env), isBashEnv)
		}
		if s.process, err = s.start(c, &start, serial, script, s.outputFD); err != nil {
			return asResponse(err)
		}
		_, _ = fmt.Sscanf(script, statusComment, &s.process.code) // Without one, it is 0.
		// Until a step has run, all that the shell has is from the start-up files or else from its variables.
		if s.firstSerial == serial && s.restored == "" && !slices.ContainsFunc(start.Env, setsUpBash) {
			s.process.initial = cmp.Or(s.last, new(shellState))
		}
	}
	if command.Random != 0 {
		s.process.unsent += "RANDOM=" + strconv.Itoa(int(command.Random)) + "\n"
	}
	defer s.update()
	return s.process.step(command.Script, serial, s.output, stop), nil
}

// update takes the process's state, and forgets a process that has ended.
func (s *shell) update() {
	if s.process.state != nil {
		s.last = s.process.state
	}
	if s.process.ended {
		s.process = nil
	}
}

// script gives a new process the shell's state.
func (s *shell) script() string {
	if s.last == nil {
		return s.restored
	}
	return s.last.script(s.first.Env)
}

// login reads the image's start-up files in a process that is then thrown away, so that they may print,
// read, hang, exit or exec. If it cannot be started, neither can the first step, which then says why.
func (s *shell) login(c *cell, serial int, stop <-chan struct{}) {
	if s.last != nil { // The host has restored a sandbox whose shell is running.
		return
	}
	start := *s.first
	if !hasStartupFiles(&start) {
		return
	}
	start.Argv = loginArgv(start.Env)
	p, err := s.start(c, &start, serial, "", s.null)
	if err != nil {
		return
	}
	p.watchAll = true
	p.step(loginScript, serial, s.output, stop)
	p.kill()
	if s.last = p.state; s.last != nil {
		s.last.forScripts()
	}
}

// hasStartupFiles reports whether loginScript would find anything to read.
func hasStartupFiles(command *wire.Command) bool {
	files := startupFiles(command)
	return files != nil && slices.ContainsFunc(command.Env, isBashEnv) || slices.ContainsFunc(files, func(name string) bool { return unix.Stat(name, new(unix.Stat_t)) == nil })
}

// startupFiles returns where loginScript looks, or nil if there is no such user.
func startupFiles(command *wire.Command) []string {
	user, err := lookUpUser(command.User)
	if err != nil {
		return nil
	}
	home := strings.TrimPrefix(user.environment(command.Env)[0], "HOME=")
	return []string{"/etc/profile", "/etc/profile.d", "/etc/bash.bashrc", home + "/.bash_profile", home + "/.bash_login", home + "/.profile", home + "/.bashrc"}
}

// setsUpBash reports whether a variable gives a new bash options, functions or commands to run.
func setsUpBash(variable string) bool {
	return strings.HasPrefix(variable, "BASH") || strings.HasPrefix(variable, "SHELLOPTS=") || strings.HasPrefix(variable, "POSIX")
}

func isBashEnv(variable string) bool { return strings.HasPrefix(variable, "BASH_ENV=") }
