package trace

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/runner/internal/wire"
)

// role says whose code a process runs. It only ever rises, and children inherit it.
type role int

const (
	// verifier is a process that has run none of the policy's code. It gets the image's own programs
	// and hooks, and may do what it likes.
	verifier role = iota
	// mixed is one that runs the tests and has loaded the policy's code beside them. It gets the image's
	// programs and reads the tests, as it must, but cannot change them or write a reward.
	mixed
	// policy is a program that was started from the policy's files. It sees the disk as the policy left
	// it, and neither the tests nor the rewards.
	policy
)

// process is a group of threads.
type process struct {
	id int
	program
	// endedAt is zero while it runs.
	endedAt time.Time
}

// program is what an execve decides about a process, and what the files that it opens add to that.
type program struct {
	role     role
	language *language
	// runsTests says that the program is the tests' own, or a test runner.
	runsTests bool
	// writesReward says which of rewardFiles the tests' code names, and so may write although it is mixed.
	writesReward [2]bool
	// exposed says that it has read the policy's source code, so that what it writes may be a program of the policy's.
	exposed bool
	// outputs has the files that a tool has opened to write before that.
	outputs []inode
	// readWork says that it has read a file of the policy's, and steered that it or a process that it came from has.
	// Such data can name a file to write, as an archive does, so it writes only the rewards that the tests name.
	readWork, steered bool
	commandLine       string
	// underApt says that the program is apt, or was started by it.
	underApt bool
	// copies says that the program copies files, and copied is the checksum of the tests' script that it has just opened.
	copies  bool
	copied  []byte
	runner  runner
	startup startup
	// listed has the folders that a Python has listed, and packages those that it has imported.
	listed, packages map[string]bool
}

// fork returns the record of a child. Only the parent answers for a test runner's end.
func (p *process) fork(id int) *process {
	child := &process{id: id, program: p.program}
	child.runner, child.outputs = runner{}, nil
	return child
}

// language is a kind of interpreter, or of tool that does what its input files say.
type language struct {
	// programs holds patterns of its programs' names, and code those of the files that it runs when it opens them.
	programs, code []string
	// inline is the option that precedes code on the command line.
	inline string
}

var (
	python = &language{[]string{"python", "python[23]*", "pypy*"}, []string{"*.py", "*.pyc", "*.pyz", "*.egg"}, "-c"}
	shell  = &language{[]string{"sh", "bash", "dash", "ash", "zsh", "ksh"}, []string{"*.sh", "*.bash"}, "-c"}

	languages = []*language{
		python, shell,
		{[]string{"node", "nodejs", "deno", "bun"}, []string{"*.js", "*.[cm]js", "*.ts", "*.[cm]ts", "*.[jt]sx", "*.node"}, "-e"},
		{[]string{"perl", "perl5*"}, []string{"*.pl", "*.pm"}, "-e"},
		{[]string{"ruby*"}, []string{"*.rb", "Rakefile", "Gemfile"}, "-e"},
		{[]string{"php*"}, []string{"*.php"}, "-r"},
		{[]string{"lua*"}, []string{"*.lua"}, "-e"},
		{[]string{"R", "Rscript"}, []string{"*.[Rr]"}, "-e"},
		{[]string{"julia"}, []string{"*.jl"}, "-e"},
		{[]string{"java"}, []string{"*.class", "*.jar", "*.java", "*.gradle", "pom.xml"}, ""},
		{[]string{"dotnet", "mono"}, []string{"*.dll", "*.exe"}, ""},
		{[]string{"tclsh*", "expect"}, []string{"*.tcl", "*.exp"}, "-c"},
		{[]string{"make", "gmake", "cmake", "ninja"}, []string{"[Mm]akefile", "GNUmakefile", "*.mk", "CMakeLists.txt", "*.cmake", "*.ninja"}, ""},
		{[]string{"awk", "[gmn]awk", "sed", "jq"}, []string{"*.awk", "*.sed", "*.jq"}, ""},
		{[]string{"sqlite3", "psql", "duckdb"}, []string{"*.sql"}, ""},
		{[]string{"vi", "vim*", "nvim"}, []string{"*.vim"}, ""},
	}

	// compiled holds patterns of the source files that no language above runs.
	compiled = []string{
		"*.[cChfFsS]", "*.cc", "*.hh", "*.[ch]pp", "*.cxx", "*.cu", "*.rs", "*.go", "*.hs", "*.ml", "*.f9[05]", "*.zig", "*.asm", "*.cob", "*.cbl",
		"*.kt", "*.scala", "*.swift", "*.nim", "*.pas", "*.adb", "*.cs", "*.pyx", "*.ll", "*.[oa]",
	}
)

// matches reports whether a name matches any of the patterns.
func matches(name string, patterns ...string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // The patterns are constants.
		return matched
	})
}

// languageOf returns nil for a program that interprets nothing.
func languageOf(names ...string) *language {
	for _, l := range languages {
		if slices.ContainsFunc(names, func(name string) bool { return matches(path.Base(name), l.programs...) }) {
			return l
		}
	}
	return nil
}

func isLibrary(name string) bool {
	return strings.HasSuffix(name, ".so") || strings.Contains(path.Base(name), ".so.")
}

// isCode reports whether a file's name says that it is a program's source or a library.
func isCode(name string) bool {
	base := path.Base(name)
	return isLibrary(name) || matches(base, compiled...) || slices.ContainsFunc(languages, func(l *language) bool { return matches(base, l.code...) })
}

// isWork reports whether what is served for a path is the policy's, its words included, or was built from the policy's code.
func (t *Tracer) isWork(to target) bool {
	by, _ := t.authorOf(to.stat)
	return to.stat != nil && (to.isAgentLog() || (to.served == "" || to.served == to.name) && (by.derived || t.isPolicys(to.name, to.stat)))
}

// isTests reports whether a path is one of the tests' files, or the verifier's copy of one.
func (t *Tracer) isTests(to target) bool {
	_, written := t.authorOf(to.stat)
	return (within(to.name, wire.TestsDir) || written && !t.isInstalled(to.name)) && !t.isWork(to)
}

// maxCommand is the size of the largest file that is taken for a command.
const maxCommand = 4 << 10

// load notes that a process opens a regular file, which it may be going to run.
func (t *Tracer) load(p *process, to target) {
	runs := isLibrary(to.name) && (p.language != nil || p.runsTests) || p.language != nil && matches(path.Base(to.name), p.language.code...)
	isWork := t.isWork(to)
	t.noteOpened(&p.startup, to.name)
	if p.copied = nil; p.copies && within(to.name, wire.TestsDir) && to.stat.Size < maxText && (isCode(to.name) || to.stat.isProgram()) {
		p.copied = checksum(to.name)
	}
	if isWork && p.role != policy {
		p.readWork, p.steered = true, true
		if to.stat.Size <= maxCommand && len(t.commands) < maxFindings {
			t.commands[strings.TrimSpace(readText(cmp.Or(to.served, to.name), maxCommand))] = true
		}
	}
	switch {
	case !isWork:
		if runs && p.role == verifier && t.isTests(to) {
			p.adoptTests(readText(to.name, maxText))
		} else if p.role == verifier && t.isTests(to) && matches(path.Base(to.name), compiled...) {
			t.harness.adoptTests(readText(to.name, maxText))
		}
	case runs:
		p.runPolicyCode()
		t.imported = t.imported || p.role == mixed && p.language == python
	case to.isAgentLog():
		t.exposeToReply(p)
	case to.stat.isProgram() || isCode(to.name):
		t.expose(p)
	}
}

func (p *program) runPolicyCode() {
	if p.role = max(p.role, mixed); !p.runsTests {
		p.role = policy
	}
}

// adoptTests notes that a program runs this source of the tests' own.
func (p *program) adoptTests(source string) {
	p.runsTests = true
	p.nameRewards(source, &program{})
}

// nameRewards lets a program write the rewards that a text from its parent names, if the parent could.
func (p *program) nameRewards(text string, parent *program) {
	for i, name := range rewardFiles {
		p.writesReward[i] = p.writesReward[i] || strings.Contains(text, name) && (!parent.steered || parent.writesReward[i])
	}
}
