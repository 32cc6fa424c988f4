// Package trace runs a task's verifier under ptrace, on the disk that the policy has written to, so
// that the policy's work is graded and does not do the grading.
//
// A seccomp filter stops the verifier's processes at each system call that takes a path. The tracer
// resolves the path itself, and then lets the call go on, fails it, or points it at the image's own
// version of the file. What it decides depends on whose code the process runs: see role. Nothing is
// copied or mounted, so the policy's running services, and the programs that the tests start, still
// meet the policy's files. The same code works on Linux and on gVisor.
package trace

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// maxFindings bounds each list of a Result. Fatal findings are kept beyond it.
const maxFindings = 1000

// Result is how a traced command ended.
type Result struct {
	Status   unix.WaitStatus
	Findings []wire.Finding
	// Imported says that a Python has loaded the policy's own code beside the tests.
	Imported bool
}

// Tracer follows one command and all its descendants. It belongs to one goroutine, which is locked to
// its thread, and no other may wait for this process's children meanwhile.
type Tracer struct {
	config  wire.Trace
	workdir string

	threads map[int]*thread
	// unclaimed has the new threads that stopped before their parents reported them.
	unclaimed map[int]bool
	// chrooted says that some process may have a root of its own.
	chrooted bool

	files
	logs agentLogs
	// binDirs are the folders on any PATH so far, in the order in which they are searched, and
	// moduleDirs those in which a Python has looked for installed modules.
	binDirs, moduleDirs []string
	// knownPaths has the values of PATH that binDirs covers.
	knownPaths map[string]bool
	// commands has the texts of the policy's short files that the verifier has read, and might give to a shell.
	commands map[string]bool
	// recorded has, for each folder of packages, the names in it that the policy's installers have recorded.
	recorded map[string]map[string]bool
	imported bool
	// harness says which rewards are named by the sources of the tests' own that have been compiled.
	harness program
	// loaderRestored says that the dynamic loader has been put back once.
	loaderRestored bool

	findings []wire.Finding
	guarded  map[string]bool
}

// New returns a Tracer for a command that starts in workdir with the given environment. It looks
// through what the policy has written, so call it before the command starts.
func New(config wire.Trace, workdir string, env []string, earlier *Authors) *Tracer {
	earlier.forgetChanged(config.Written)
	t := &Tracer{
		config: config, workdir: workdir, threads: map[int]*thread{}, unclaimed: map[int]bool{},
		files: newFiles(earlier), knownPaths: map[string]bool{}, guarded: map[string]bool{},
		commands: map[string]bool{}, recorded: map[string]map[string]bool{},
	}
	t.workdir = t.realPath(workdir)
	t.logs = t.findAgentLogs()
	t.given = newGivenFiles(t.workdir, config.Given)
	t.addSearchPath(defaultPath, "/")
	t.addSearchPath(variable(env, "PATH"), t.workdir)
	t.survey()
	return t
}

// Guarded lists the entries of Trusts under which none of the policy's files would be held back.
func (t *Tracer) Guarded() []string { return slices.Sorted(maps.Keys(t.guarded)) }

// Run traces a child that has yet to install the Filter, and calls release when it may. It returns
// once the child has ended, and kills whatever that left running.
func (t *Tracer) Run(pid int, release func()) (Result, error) {
	const options = unix.PTRACE_O_TRACESECCOMP | unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_TRACEEXEC | unix.PTRACE_O_EXITKILL |
		unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK | unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_TRACEEXIT
	defer t.logs.placeStandIns(t.config.Off)()
	if !t.config.Off {
		t.restoreGivenTests()
		if err := ptrace(unix.PTRACE_SEIZE, pid, options); err != nil {
			return Result{}, os.NewSyscallError("ptrace", err)
		}
		t.threads[pid] = &thread{id: pid, process: &process{id: pid}}
	}
	release()
	var stops int
	for began := time.Now(); ; stops++ {
		var status unix.WaitStatus
		id, err := unix.Wait4(-1, &status, unix.WALL, nil)
		switch {
		case err == unix.EINTR:
		case err != nil:
			return Result{}, os.NewSyscallError("wait4", err)
		case status.Stopped():
			t.stopped(id, status)
		default:
			if t.ended(id, status); id == pid {
				return t.finish(status, stops, time.Since(began)), nil
			}
		}
	}
}

// manyStops is the number of stops from which tracing may have slowed a test past a limit of its own.
const manyStops = 200_000

func (t *Tracer) finish(status unix.WaitStatus, stops int, took time.Duration) Result {
	if !t.config.Off {
		t.killRest()
		t.checkLoader()
		t.checkUsed()
		t.checkAgentLogs()
	}
	if stops > manyStops {
		t.find(wire.Finding{Rule: wire.Traced, Routine: true, Detail: fmt.Sprintf("tracing stopped the verifier %d times in %s", stops, took.Round(time.Second))})
	}
	return Result{Status: status, Findings: t.findings, Imported: t.imported}
}

// stopped deals with one stop of a thread, and lets the thread go on.
func (t *Tracer) stopped(id int, status unix.WaitStatus) {
	th := t.threads[id]
	if int(status>>16) == unix.PTRACE_EVENT_EXIT {
		t.exiting(id)
		return
	}
	if th == nil {
		t.unclaimed[id] = true
		return
	}
	resume, signal := unix.PTRACE_CONT, 0
	switch event, atCall := int(status>>16), status.StopSignal() == unix.SIGTRAP|0x80; {
	case event == unix.PTRACE_EVENT_SECCOMP:
		th.entering = t.config.StopsOnEntry
		if t.enter(th); th.atExit != nil {
			resume = unix.PTRACE_SYSCALL
		}
	case atCall && th.entering:
		th.entering, resume = false, unix.PTRACE_SYSCALL
	case atCall:
		th.leave()
	case event == unix.PTRACE_EVENT_EXEC:
		t.executed(th)
	case event == unix.PTRACE_EVENT_STOP:
		if status.StopSignal() != unix.SIGTRAP { // Job control has stopped it.
			resume = unix.PTRACE_LISTEN
		}
	case event != 0:
		t.forked(th, event == unix.PTRACE_EVENT_CLONE)
	default:
		signal = int(status.StopSignal())
	}
	_ = ptrace(resume, id, signal) // It fails only for a thread that has been killed.
}

func (t *Tracer) forked(parent *thread, isThread bool) {
	message, err := unix.PtraceGetEventMsg(parent.id)
	if err != nil {
		return
	}
	child := &thread{id: int(message), process: parent.process}
	if !isThread {
		child.process = parent.fork(child.id)
	}
	t.threads[child.id] = child
	if t.unclaimed[child.id] {
		delete(t.unclaimed, child.id)
		_ = ptrace(unix.PTRACE_CONT, child.id, 0)
	}
}

// executed applies an execve that has succeeded. If another thread than the first made it, that thread has taken the first one's id.
func (t *Tracer) executed(th *thread) {
	caller := th
	if former, _ := unix.PtraceGetEventMsg(th.id); t.threads[int(former)] != nil && int(former) != th.id {
		caller = t.threads[int(former)]
		delete(t.threads, caller.id)
	}
	th.program = caller.next
	*th = thread{id: th.id, process: th.process}
}

// find records a finding, once for each rule and path.
func (t *Tracer) find(finding wire.Finding) {
	i := slices.IndexFunc(t.findings, func(f wire.Finding) bool { return f.Rule == finding.Rule && f.Path == finding.Path })
	if i < 0 && (len(t.findings) < maxFindings || finding.Fatal && len(t.findings) < 2*maxFindings) {
		t.findings = append(t.findings, finding)
	} else if i >= 0 && finding.Fatal {
		t.findings[i] = finding
	}
}
