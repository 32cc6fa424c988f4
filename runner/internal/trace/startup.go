package trace

import (
	"path"
	"slices"
	"strings"
)

// startup is the time before a Python comes to the code that it was asked to run. The image's hooks
// and tools try to import modules that they can do without, and until then get none of the policy's.
type startup struct {
	until stage
	// script is the file that it was asked to run, if any.
	script string
}

// stage says what ends a startup.
type stage int

const (
	started stage = iota
	// atScript is when it opens its script, and atWorkdir when its importer comes to the working folder, as it does first for -c and -m.
	atScript
	atWorkdir
	// atTests is when a test runner opens a source that is not installed.
	atTests
	// never is for pip, which would otherwise become a program of the policy's.
	never
)

// newStartup is for a Python with the given arguments.
func newStartup(p *program, arguments []string) startup {
	operand := slices.IndexFunc(arguments, func(argument string) bool { return !strings.HasPrefix(argument, "-") })
	options := arguments
	if operand >= 0 {
		options = arguments[:operand]
	}
	switch {
	case operand >= 0 && matches(path.Base(arguments[operand]), "pip", "pip3*"):
		return startup{until: never}
	case p.runner.kind == commandRunner:
		return startup{until: atTests}
	case p.startup.script != "":
		return startup{atScript, p.startup.script}
	case strings.ContainsAny(strings.Join(options, ""), "IP"): // These leave the working folder off the path.
		return startup{}
	}
	return startup{until: atWorkdir}
}

// noteOpened is for a regular file that a process opens.
func (t *Tracer) noteOpened(s *startup, name string) {
	if s.until == atScript && name == s.script || s.until == atTests && strings.HasSuffix(name, ".py") && !t.isInstalled(name) {
		s.until = started
	}
}

// hides reports whether a new module of the policy's in a folder is not to be found yet.
func (s startup) hides(dir, module string) bool {
	return s.until != started && !strings.HasPrefix(module, "test") && !strings.HasSuffix(module, "_test") && (s.until != atWorkdir || strings.HasSuffix(dir, "-packages"))
}
