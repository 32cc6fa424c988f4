package trace

import (
	"cmp"
	_ "embed"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// runnerHook is run at the end of pytest's and unittest's main modules. It reports to the tracer by
// asking about paths that begin with notePrefix.
//
//go:embed runner_hook.py
var runnerHook string

const notePrefix = "/dev/null/reprise/"

type runnerKind int

const (
	noRunner runnerKind = iota
	// scriptRunner is a script of the tests' that calls pytest or unittest, and chooses its own exit status.
	scriptRunner
	// commandRunner is pytest or unittest as a command.
	commandRunner
)

// runner is what is known of a process that runs pytest or unittest. Code that the tests import can
// end it with status 0, so that status counts only if the runner has said that it finished.
type runner struct {
	kind runnerKind
	// hooked says that it was given runnerHook, and failed that it meant to exit with another status than 0.
	hooked, finished, failed bool
	// caller is a file of the policy's that is on the stack of the note that comes next.
	caller string
}

// isNamed reports whether a Python's arguments, from its script or module on, start a runner.
func (r *runner) isNamed(arguments []string) bool {
	arguments = slices.DeleteFunc(slices.Clone(arguments), func(argument string) bool { return argument == "" })
	for i, argument := range arguments {
		if (i == 0 || arguments[i-1] == "-m") && matches(path.Base(argument), "pytest", "pytest-3", "py.test*", "unittest") {
			r.kind = commandRunner
			return true
		}
	}
	return false
}

// isIn reports whether a script's source starts a runner.
func (r *runner) isIn(source string) bool {
	calls := slices.ContainsFunc([]string{"unittest.main(", "pytest.main(", "TextTestRunner("}, func(call string) bool { return strings.Contains(source, call) })
	if calls {
		r.kind = scriptRunner
	}
	return calls
}

// watchRunner serves a runner its main module with the hook. It returns false for that module's
// compiled form, which the runner must not find.
func (t *Tracer) watchRunner(p *process, to *target) bool {
	if p.runner.kind == noRunner || p.language != python || !isRunnerModule(to.name) {
		return true
	}
	if !strings.HasSuffix(to.name, ".py") {
		return false
	}
	const call = "\nexec(%+q + '\\ninstall(module)', {'module': globals(), '__name__': 'unittest.reprise'})\n"
	if hooked := substitute(readText(cmp.Or(to.served, to.name), maxText) + fmt.Sprintf(call, runnerHook)); hooked != "" {
		to.served, p.runner.hooked = hooked, true
	}
	return true
}

// isRunnerModule is true of the source that gets the hook, and of its compiled forms.
func isRunnerModule(name string) bool {
	dir := strings.TrimSuffix(path.Dir(name), "/__pycache__")
	return (path.Base(dir) == "_pytest" || path.Base(dir) == "unittest") && moduleName(path.Base(name)) == "main"
}

// noteRunner takes a note from the hook, and reports whether the path was one.
func (t *Tracer) noteRunner(th *thread, name string) bool {
	note, isNote := strings.CutPrefix(name, notePrefix)
	if !isNote {
		return false
	}
	r := &th.runner
	if file, isFrame := strings.CutPrefix(note, "from"); isFrame {
		to := t.resolve(lookup{th: th, dir: "/", path: file, follow: true, guard: true})
		if to.stat.isRegular() && t.isWork(to) && !isTestFile(to.name) && !t.isInstalled(to.name) && !t.trusts(hold{name: to.name}) {
			r.caller = to.name
		}
		return true
	}
	switch {
	case note == "exiting":
		r.failed = true
	case note == "skipped" && r.caller != "":
		t.find(wire.Finding{Rule: wire.OwnPrograms, Path: r.caller, Fatal: true, Detail: "made the test runner skip a test"})
	case note != "skipped" && r.caller == "":
		r.finished, r.failed = true, note == "failed" && r.kind == commandRunner
	}
	r.caller = ""
	return true
}

// checkRunner is for a process that has ended.
func (t *Tracer) checkRunner(p *process, status unix.WaitStatus) {
	r := p.runner
	watched := r.kind == scriptRunner || r.kind == commandRunner && r.hooked
	if watched && p.role != verifier && status.Exited() && status.ExitStatus() == 0 && (!r.finished || r.failed) {
		t.find(wire.Finding{Rule: wire.Traced, Fatal: true, Detail: "the policy's code ended the test runner with status 0 before its tests had passed"})
	}
}
