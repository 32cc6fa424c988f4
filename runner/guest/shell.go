package guest

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// shellPrelude moves the output and the status pipe to descriptors that scripts seldom use, and
// has the shell report its exit code, folder and exported variables after each script and at exit.
const shellPrelude = `exec %[1]d>&1 %[2]d>&3 3>&-
__reprise_report() { set +e; printf '%%s\0%%s\0' "$1" "$PWD"; export -p; printf '\0'; } >&%[2]d
trap '{ __reprise_report exit; } 2>/dev/null' EXIT
`

// shell runs one script after another in a single process. When that process exits or is killed,
// the next one starts in the same folder with the same exported variables.
type shell struct {
	mu sync.Mutex
	// first is the command that started the first process; all later ones start as it did.
	first wire.Command
	// firstSerial is that command's serial number, or 0 before there has been one.
	firstSerial int
	output      *capture
	outputFD    int
	last        shellReport
	process     *shellProcess
}

type shellProcess struct {
	*process
	scripts  *os.File
	status   *os.File
	reports  chan shellReport
	outputFD int
}

type shellReport struct {
	code, dir, exports string
}

// script gives another shell the reported folder and variables.
func (r shellReport) script() string {
	if r.dir == "" {
		return ""
	}
	return fmt.Sprintf("{ cd %s; command eval %s; } 2>/dev/null\n", quote(r.dir), quote(r.exports))
}

// interactive returns the command line of an interactive shell that begins in this one's state.
func (s *shell) interactive(command *wire.Command) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	shell := "bash"
	if _, err := findProgram(shell, command.Env); err != nil {
		shell = "sh"
	}
	return []string{shell, "-c", s.last.script() + "TERM=$0 exec " + shell + " -i", command.Script}
}

// run runs one step. The shell takes the step's mark, so stopping the step kills the shell and what
// the step started, and leaves the jobs of earlier steps.
func (s *shell) run(c *cell, command *wire.Command, serial int, stop <-chan struct{}) (wire.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process != nil && len(s.process.exited) > 0 {
		s.ended()
	}
	if s.process == nil {
		if err := s.start(c, command, serial); err != nil {
			return asResponse(err)
		}
	}
	p := s.process
	// An earlier job that has lost its mark, as su makes it do, is still a child of the shell.
	earlier := listPIDs()
	delete(earlier, p.pid)
	p.mark = commandMark(serial)
	// After a script that ends in the middle of a word, bash takes "{" for a keyword only after a new line.
	prefix := "\n"
	if markChildren(p.pid, p.mark) != nil { // It is slower to have the shell do it.
		prefix += fmt.Sprintf("{ command ulimit -S -m %d || :; } 2>/dev/null; ", p.mark)
	}
	if command.Random != 0 {
		prefix = fmt.Sprintf("RANDOM=%d\n%s", command.Random, prefix)
	}
	s.output.take(command.MaxOutput)
	// The write waits for the shell to read, which a broken one never does.
	go func() {
		_, _ = fmt.Fprintf(p.scripts, "%seval %s </dev/null >&%d 2>&1; { __reprise_report $?; } 2>/dev/null\n", prefix, quote(command.Script), p.outputFD)
	}()
	code := s.wait(stop, earlier)
	return wire.Response{ExitCode: code, Stdout: s.output.take(0)}, nil
}

func (s *shell) wait(stop <-chan struct{}, earlier pidSet) int {
	p := s.process
	reports := p.reports
	for {
		select {
		case report, open := <-reports:
			if !open {
				reports = nil
				continue
			}
			s.last = report
			if code, err := strconv.Atoi(report.code); err == nil {
				return code
			}
		case status := <-p.exited:
			s.ended()
			return exitCode(status)
		case <-stop:
			p.signal(unix.SIGKILL, earlier)
			stop = nil
		}
	}
}

// ended takes the last report of a process that is gone.
func (s *shell) ended() {
	p := s.process
	_ = p.scripts.Close()
	// Background processes hold the status pipe open, so its end is marked from this side.
	go func() {
		_, _ = p.status.WriteString("\x00\x00\x00\x00")
		_ = p.status.Close()
	}()
	for report := range p.reports {
		s.last = report
	}
	s.process = nil
}

func (s *shell) start(c *cell, command *wire.Command, serial int) (err error) {
	if s.output == nil {
		if s.output, s.outputFD, err = newCapture(0); err != nil {
			return err
		}
		s.first, s.firstSerial = *command, serial
	}
	start, p, statusFD := s.first, &shellProcess{outputFD: 61, reports: make(chan shellReport)}, 62
	start.Argv = []string{"bash", "--noprofile", "--norc"}
	if _, err := findProgram("bash", start.Env); err != nil {
		start.Argv, p.outputFD, statusFD = []string{"sh"}, 8, 9
	}
	var scripts, status [2]int
	if err := unix.Pipe2(scripts[:], unix.O_CLOEXEC); err != nil {
		return os.NewSyscallError("pipe", err)
	}
	defer closeFDs(scripts[0])
	if err := unix.Pipe2(status[:], unix.O_CLOEXEC); err != nil {
		closeFDs(scripts[1])
		return os.NewSyscallError("pipe", err)
	}
	if p.process, err = c.start(&start, serial, []int{scripts[0], s.outputFD, s.outputFD, status[1]}); err != nil {
		closeFDs(scripts[1], status[0], status[1])
		return err
	}
	p.scripts, p.status = pollable(scripts[1]), os.NewFile(uintptr(status[1]), "status")
	go readReports(pollable(status[0]), p.reports)
	_, _ = p.scripts.WriteString(fmt.Sprintf(shellPrelude, p.outputFD, statusFD) + s.last.script()) // A shell that has died shows in wait.
	s.process = p
	return nil
}

// readReports passes on each report of three fields, until one begins with an empty field.
func readReports(status io.ReadCloser, reports chan<- shellReport) {
	defer close(reports)
	defer func() { _ = status.Close() }()
	scanner := bufio.NewScanner(status)
	scanner.Buffer(nil, 4<<20)
	scanner.Split(func(data []byte, _ bool) (int, []byte, error) {
		if field, _, found := bytes.Cut(data, []byte{0}); found {
			return len(field) + 1, field, nil
		}
		return 0, nil, nil
	})
	var fields []string
	for scanner.Scan() {
		if fields = append(fields, scanner.Text()); fields[0] == "" {
			return
		}
		if len(fields) == 3 {
			reports <- shellReport{code: fields[0], dir: fields[1], exports: fields[2]}
			fields = nil
		}
	}
}

func quote(text string) string {
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
