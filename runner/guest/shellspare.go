package guest

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// spareShell is a bash that was started before a snapshot, so that no clone has to. It has run nothing but
// our prelude, and knows only the image's variables. The first step takes it if a script can make it
// a shell that the step would have started, and otherwise kills it.
type spareShell struct {
	*shellProcess
	command resolvedCommand
	program unix.Stat_t
	output  int
	// more is the file that it has open as descriptor 59, at end. Once the spare is taken, that stays open
	// for the life of the cell: freeing it would take the kernel more pages than it has.
	more int
	end  int64
}

// shortScript is the most that a spare reads from its pipe, which bash does a byte at a time, and not from its file.
const shortScript = 512

// startUpVariable matches those that bash, its C library or its loader treat differently if they are there from the start.
var startUpVariable = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(BASH|LD_|LC_|LANG|GLIBC_|MALLOC_|GCONV_|LOCPATH|NLSPATH|HIST|HOST|MAIL|OPT|POSIX|COMP_|GLOB|SSH|` +
		`(HOME|TZ|TERM|TERMINFO|PS\d|IFS|OLDPWD|ENV|SHELL|OSTYPE|MACHTYPE|LINES|COLUMNS|FUNCNEST|IGNOREEOF|EXECIGNORE|CHILD_MAX|(INSIDE_)?EMACS)$)`)
})

// startAhead rehearses a step, so that clones find what it needs in memory, and then starts the spares.
func (s *shell) startAhead(c *cell, serial int, stop <-chan struct{}) {
	start := *s.first
	_ = unix.Access(start.Dir, unix.X_OK) // This only fills the kernel's caches: other tasks have other folders.
	s.first, start.Argv, start.Dir = nil, shellArgv(start.Env), "/"
	// With any of these, a new bash would run a file, or begin in a state that the spare cannot be put in.
	if start.Argv[0] != "bash" || s.spares != nil || slices.ContainsFunc(start.Env, func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return name == "BASH_ENV" || name == "OLDPWD" || isOwnVariable(name)
	}) {
		return
	}
	startUpVariable()
	startThreads(3)
	calmRuntime()
	logsIn, rehearsal := hasStartupFiles(&start), "echo"
	if logsIn { // These files are only read: what they do may depend on the episode. Most of them run id.
		for _, name := range startupFiles(&start) {
			readTable(name)
		}
		rehearsal = `echo "$(id -u)" /etc/profile.d/*`
	}
	if p, err := startShell(c, &start, serial, "", s.null, s.outputFD); err == nil {
		p.step(rehearsal, serial, s.output, stop)
		p.kill()
	}
	add := func(output int) {
		if spare, err := newSpareShell(c, &start, serial, s.null, output); err == nil { // The first step reports a failure.
			s.spares = append(s.spares, spare)
		}
	}
	if logsIn {
		start.Argv = loginArgv(start.Env)
		add(s.null)
	}
	start.Argv = shellArgv(start.Env)
	add(s.outputFD)
}

func newSpareShell(c *cell, command *wire.Command, serial, null, output int) (_ *spareShell, err error) {
	spare := &spareShell{output: output, end: int64(len(bashPrelude))}
	if spare.command, err = resolveCommand(command); err != nil {
		return nil, err
	}
	if err := unix.Stat(spare.command.Program, &spare.program); err != nil {
		return nil, err
	}
	if spare.more, err = memoryFile([]byte(bashPrelude)); err != nil {
		return nil, err
	}
	if spare.shellProcess, err = startShellOn(c, command, serial, "", spare.more, null, output); err != nil {
		closeFDs(spare.more)
		return nil, err
	}
	spare.earlier = listPIDs()
	spare.scripts.send("exec 59<&4;" + spare.unsent) // If it has exited, take sees that.
	return spare, nil
}

// start is startShell, but takes a spare if one will do. They are in the order of need, so it ends those that it passes over.
func (s *shell) start(c *cell, command *wire.Command, serial int, script string, output int) (*shellProcess, error) {
	for len(s.spares) > 0 && (output == s.outputFD || s.spares[0].output == output) {
		spare := s.spares[0]
		s.spares = s.spares[1:]
		if spare.output == output && spare.take(command, script) {
			return spare.shellProcess, nil
		}
		closeFDs(spare.more)
		if len(spare.exited) > 0 { // Its pid may be another's by now.
			spare.collect()
		}
		spare.kill()
	}
	return startShell(c, command, serial, script, s.null, output)
}

// take has the spare become what command would start and then run script, and reports whether it can.
func (p *spareShell) take(command *wire.Command, script string) bool {
	wanted, err := resolveCommand(command)
	if err != nil || len(p.exited) > 0 || !path.IsAbs(command.Dir) || !p.runs(wanted) {
		return false
	}
	exports, ok := exportsBetween(p.command.Env, wanted.Env)
	if !ok {
		return false
	}
	// The host seeds $RANDOM with the first step.
	script = "cd -P " + quote(command.Dir) + " || exit 127\nunset OLDPWD\nexport OLDPWD" + exports + "\nSECONDS=0\n" + script
	if len(script) <= shortScript {
		p.unsent = "exec 59<&-; eval " + quote(script) + "\n"
		return true
	}
	if n, _ := unix.Pwrite(p.more, []byte(script), p.end); n != len(script) {
		return false
	}
	p.unsent = `IFS= read -rd '' __reprise_prelude <&59; exec 59<&-; eval "unset __reprise_prelude; $__reprise_prelude"` + "\n"
	return true
}

// runs reports whether the spare is the wanted program, as that is now, and the wanted user's.
func (p *spareShell) runs(wanted resolvedCommand) bool {
	var now unix.Stat_t
	return wanted.Program == p.command.Program && sameCredential(wanted.Credential, p.command.Credential) &&
		unix.Stat(wanted.Program, &now) == nil && now.Ino == p.program.Ino && now.Ctim == p.program.Ctim
}

func sameCredential(a, b *syscall.Credential) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Uid == b.Uid && a.Gid == b.Gid && slices.Equal(a.Groups, b.Groups)
}

// exportsBetween returns the arguments of an export that turns one environment into another, if there is such a thing.
// The second must have the first one's names first, and in the same order.
func exportsBetween(from, to []string) (exports string, ok bool) {
	const longest = 64 << 10 // Beyond some length, starting a shell fails.
	for i, variable := range to {
		if i < len(from) && variable == from[i] {
			continue
		}
		name, _, assigns := strings.Cut(variable, "=")
		if !assigns || i < len(from) && !strings.HasPrefix(from[i], name+"=") || strings.Contains(variable, "\x00") ||
			strings.Contains(name, " ") || declaredName(name) == "" || isOwnVariable(name) || startUpVariable().MatchString(name) {
			return "", false
		}
		exports += " " + quote(variable)
	}
	return exports, len(to) >= len(from) && len(exports) <= longest
}
