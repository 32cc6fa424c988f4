package guest

import (
	"bytes"
	"cmp"
	_ "embed"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

var (
	//go:embed shell.bash
	bashPrelude string
	//go:embed shell.sh
	posixPrelude string
)

const (
	// stopSignal has a shell leave its step. No script has a use for it.
	stopSignal = unix.Signal(63)
	// exitSignal has it report its state and exit, even where it runs no other trap.
	exitSignal = unix.SIGVTALRM
	// stopInterval is the time between rounds of stopping a step. A shell that has not left the step
	// after exitRounds is told to exit, and after killRounds it is killed.
	stopInterval           = 50 * time.Millisecond
	exitRounds, killRounds = 80, 160
	// stoppedCode is the exit code of a step that was stopped.
	stoppedCode = 128 + int(unix.SIGKILL)
)

// The traps that follow a step slow it down and show under `set -v`, so only a script that may need one gets it.
var (
	maySetErrexit = matcher(`\bset\s+(-\w+\s+)*-\w*e|\berrexit\b`, "set", "errexit")
	mayEndUnseen  = matcher(`\b(exec|p?kill|killall5?|trap)\b`, "exec", "kill", "trap")
)

// matcher returns a test for a pattern whose matches all contain one of the clues. It compiles the pattern
// only for a text that has one, since every cell is a new process.
func matcher(pattern string, clues ...string) func(string) bool {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
	return func(text string) bool {
		return slices.ContainsFunc(clues, func(clue string) bool { return strings.Contains(text, clue) }) && compiled().MatchString(text)
	}
}

// shellProcess is one life of the shell. It reads a line for each step from a pipe, and reports on another.
type shellProcess struct {
	*process
	isBash bool
	// watchAll is for steps that run files, any of which may replace the shell.
	watchAll bool
	// unsent goes before the next step's line.
	unsent  string
	scripts *scriptPipe
	status  *os.File
	reports chan shellReport
	// state is the last that it reported, if any, and code is the exit code of its last step.
	state *shellState
	code  int
	// initial is the state in which it began, if that is known and it has run only simple steps.
	initial *shellState
	// armed says that the last step has left the shell's own traps in place.
	armed bool
	// earlier, if set, lists the processes that there were when it started. It has had no step since, and so has no jobs.
	earlier pidSet
	ended   bool
}

// startShell starts the shell that command names, and has it run a script before its first step.
func startShell(c *cell, command *wire.Command, serial int, script string, null, output int) (*shellProcess, error) {
	// From a pipe, bash reads a byte at a time.
	prelude, err := memoryFile([]byte(bashPrelude + script))
	if err != nil {
		return nil, err
	}
	defer closeFDs(prelude)
	return startShellOn(c, command, serial, script, prelude, null, output)
}

// startShellOn is startShell with the file that bash reads first.
func startShellOn(c *cell, command *wire.Command, serial int, script string, prelude, null, output int) (p *shellProcess, err error) {
	p = &shellProcess{isBash: command.Argv[0] == "bash", unsent: posixPrelude + script + "\n", reports: make(chan shellReport)}
	if p.isBash {
		p.unsent = `IFS= read -rd '' __reprise_prelude <&4; eval "unset __reprise_prelude; $__reprise_prelude"` + "\n"
	}
	var scripts, status [2]int
	if err := unix.Pipe2(scripts[:], unix.O_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("pipe", err)
	}
	defer closeFDs(scripts[0])
	if err := unix.Pipe2(status[:], unix.O_CLOEXEC); err != nil {
		closeFDs(scripts[1])
		return nil, os.NewSyscallError("pipe", err)
	}
	if p.process, err = c.start(command, serial, []int{scripts[0], null, output, status[1], prelude}); err != nil {
		closeFDs(scripts[1], status[0], status[1])
		return nil, err
	}
	p.scripts, p.status = newScriptPipe(scripts[1]), os.NewFile(uintptr(status[1]), "status")
	go func() {
		reports := pollable(status[0])
		defer func() { _ = reports.Close() }()
		readReports(reports, p.reports)
	}()
	return p, nil
}

// step runs a script. The shell takes the step's mark, so stopping the step kills what it started, and
// leaves the jobs of earlier steps.
func (p *shellProcess) step(script string, serial int, output *capture, stop <-chan struct{}) wire.Response {
	// An earlier job that has lost its mark, as su makes it do, is still a child of the shell.
	earlier := p.earlier
	if p.earlier = nil; earlier == nil {
		earlier = listPIDs()
	}
	delete(earlier, p.pid)
	p.mark = commandMark(serial)
	if markChildren(p.pid, p.mark) != nil { // It is slower to have the shell do it.
		p.unsent += fmt.Sprintf("\\command ulimit -S -m %d\n", p.mark)
	}
	if p.state != nil && p.state.variablesTooLarge {
		p.unsent += "__reprise_skip_variables=1\n"
	}
	simple := p.isBash && !p.watchAll && cmp.Or(p.state, p.initial).isSimple(script)
	if !simple {
		p.initial = nil
	}
	text := p.unsent + p.line(script, serial, simple)
	p.unsent = ""
	p.scripts.send(text)
	finished := p.wait(serial, stop, nil)
	printed := output.take(0) // This leaves out what the shell has to say of the processes that are killed.
	if p.armed = simple && finished; !finished {
		p.stop(serial, earlier)
	}
	response := wire.Response{ExitCode: p.code, Stdout: printed}
	// Bash 5.2 corrupts its heap over a $( that is never closed, and would crash in some later step.
	if p.code == 2 && strings.Contains(script, "$(") && bytes.Contains(slices.Concat(printed.Head, printed.Tail), []byte("unexpected EOF while looking for")) {
		p.kill()
	}
	return response
}

// kill ends the shell, and leaves its jobs running.
func (p *shellProcess) kill() {
	if !p.ended {
		_ = unix.Kill(p.pid, unix.SIGKILL)
		p.wait(0, nil, nil)
	}
}

// line returns the input that runs a step. It starts with a new line: after a script that ends in
// the middle of a word, bash knows no keyword before one.
func (p *shellProcess) line(script string, serial int, simple bool) string {
	if !p.isBash {
		return fmt.Sprintf("\\__reprise_begin %d; \\command eval %s <&7 >&8 2>&1; \\__reprise_end \"$?\" %d\n", p.code, quote(script), serial)
	}
	if simple { // Bash reads this a byte at a time, so it is short.
		begin := `\__reprise_begin 0 -;`
		if p.armed {
			begin = ""
		}
		return "\nfor _ in 1;do " + begin + `\builtin eval -- ` + quote(script) + ` <&"$((LINENO=1,60))" >&61 2>&1;done;\__reprise_done ` + strconv.Itoa(serial) + "\n"
	}
	traps := "-"
	if maySetErrexit(script) {
		traps += "e"
	}
	if p.watchAll || mayEndUnseen(script) {
		traps += "d"
		if !strings.Contains(script, "RETURN") { // Under -T, every function would run that trap.
			traps += "T"
		}
	}
	// LINENO has bash's messages count lines from the step's first. No function can remove the ERR trap.
	return fmt.Sprintf("\nfor _ in 1;do \\__reprise_begin %d %s;\\builtin eval -- %s <&\"$((LINENO=1,60))\" >&61 2>&1;__reprise_status=$?;done;\\__reprise_end %d;\\builtin trap - ERR\n",
		p.code, traps, quote(script), serial)
}

// wait reports whether the step, or the shell, ended before either of the channels was ready.
func (p *shellProcess) wait(serial int, stop <-chan struct{}, tick <-chan time.Time) bool {
	for reports := p.reports; ; {
		select {
		case report, open := <-reports:
			if !open {
				reports = nil
			} else if report.state != nil {
				p.state = report.state
			} else if report.serial == serial {
				p.code = report.code
				return true
			}
		case status := <-p.exited:
			p.code = exitCode(status)
			p.collect()
			return true
		case <-stop:
			return false
		case <-tick:
			return false
		}
	}
}

// stop ends a step, and keeps the shell if that will leave the step. The shell is told first, as it would
// otherwise go on to the next command.
func (p *shellProcess) stop(serial int, earlier pidSet) {
	for round := 0; ; round++ {
		signal := stopSignal
		if round >= killRounds {
			signal = unix.SIGKILL
		} else if round >= exitRounds {
			signal = exitSignal
		}
		_ = unix.Kill(p.pid, signal)
		_ = unix.Kill(p.pid, unix.SIGCONT)
		if round > 0 {
			p.killStep(earlier)
		}
		if p.wait(serial, nil, time.After(stopInterval)) {
			break
		}
	}
	killed := p.killStep(earlier)
	p.code = stoppedCode
	// The shell would announce the death of the step's jobs in the next step, unless `jobs` has listed them.
	for round := 0; round < exitRounds && slices.ContainsFunc(killed, func(pid int) bool { return readStat(pid).parent == p.pid }); round++ {
		time.Sleep(stopInterval)
	}
	p.unsent += "\njobs\n"
}

// killStep kills what the present step has started, and not the shell. It returns the shell's children among them.
func (p *shellProcess) killStep(earlier pidSet) (children []int) {
	signalAll(unix.SIGKILL, earlier, func(table processTable, pid int) bool {
		if table[pid].parent == p.pid {
			children = append(children, pid)
		}
		if pid == p.pid || table[pid] == (processStat{}) { // One that is gone may have left a child.
			return pid != p.pid
		}
		for range table.depth(pid) {
			stat := table[pid]
			if pid == p.pid || stat.mark > pythonMark && stat.mark < markCeiling {
				return pid == p.pid || stat.mark == p.mark
			}
			pid = stat.parent
		}
		return false
	})
	return children
}

// collect takes the last reports of a shell that is gone.
func (p *shellProcess) collect() {
	p.scripts.close()
	// Background processes hold the status pipe open, so its end is marked from this side.
	go func() {
		_, _ = p.status.WriteString("\x00e\x00")
		_ = p.status.Close()
	}()
	for report := range p.reports {
		if report.state != nil {
			p.state = report.state
		}
	}
	p.ended = true
}
