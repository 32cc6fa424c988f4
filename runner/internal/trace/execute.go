package trace

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

const (
	// defaultPath has the folders that are taken to be on a PATH, whatever a verifier's is.
	defaultPath = "/root/.local/bin:/root/.cargo/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// maxShebang is how much of a script's first line the kernel reads, and maxInterpreters how deep it goes.
	maxShebang, maxInterpreters = 256, 4
	maxBinDirs                  = 256
)

// variable returns the value of an environment variable.
func variable(env []string, name string) (value string) {
	for _, entry := range env {
		if rest, found := strings.CutPrefix(entry, name+"="); found {
			value = rest
		}
	}
	return value
}

// addSearchPath notes the folders of a PATH. New ones are taken to be searched first.
func (t *Tracer) addSearchPath(value, workdir string) {
	if t.knownPaths[value] || len(t.binDirs) > maxBinDirs {
		return
	}
	t.knownPaths[value] = true
	var added []string
	for _, dir := range strings.Split(value, ":") {
		if slices.Contains(t.binDirs, dir) {
			continue
		}
		to := t.resolve(lookup{dir: workdir, path: dir, follow: true})
		if to.policyLink != "" && path.IsAbs(dir) { // It stays guarded under its own name.
			to.name = path.Clean(dir)
		}
		if !slices.Contains(t.binDirs, to.name) && !slices.Contains(added, to.name) {
			added = append(added, to.name)
		}
	}
	t.binDirs = append(added, t.binDirs...)
}

// enterExecute decides what a process becomes by an execve, and has the kernel start the image's
// own program, and the image's own interpreter for a script.
func (t *Tracer) enterExecute(th *thread, a access, to target) unix.Errno {
	th.next = program{role: th.role, runner: th.runner}
	if th.role == policy {
		return 0
	}
	if to.stat == nil && !to.unknown {
		return unix.ENOENT
	}
	argv, pointers := th.texts(th.argument(a.argument + 1))
	env, _ := th.texts(th.argument(a.argument + 2))
	known, workdir := len(t.binDirs), th.openPath(unix.AT_FDCWD)
	if t.addSearchPath(variable(env, "PATH"), workdir); len(t.binDirs) > known {
		var errno unix.Errno
		if to, errno = t.admit(&a); errno != 0 {
			return errno
		}
	}
	t.checkLoader()

	// As the kernel would, put each script's interpreter in front of it.
	name, rest := a.path, argv[min(1, len(argv)):]
	var front []string
	var replaceArgv bool
	for range maxInterpreters {
		if t.refuseDeleted(to) {
			return unix.ENOENT
		}
		interpreter := shebang(cmp.Or(to.served, to.name))
		if interpreter == nil || t.isWork(to) {
			break
		}
		next := access{lookup: lookup{th: th, dir: workdir, path: interpreter[0], follow: true}, action: execute}
		nextTo, errno := t.admit(&next)
		if errno != 0 {
			return errno
		}
		front = slices.Concat(interpreter, []string{name}, front[min(1, len(front)):])
		replaceArgv = replaceArgv || to.served != "" || nextTo.served != ""
		name, to = interpreter[0], nextTo
	}
	if front == nil {
		front = []string{name}
	}
	t.start(th, to, slices.Concat(front, rest), workdir)
	if th.next.role == policy && t.disinherit(th, true) {
		return 0
	}
	if th.next.role == policy && !replaceArgv {
		to.served = ""
	}
	if th.next.role == policy {
		th.onExit(func(result int64) {
			if result == -int64(unix.ENOEXEC) { // A shell goes on to run such a file by itself.
				th.role = policy
			}
		})
	}
	memory := th.scratch()
	if replaceArgv {
		var array []uint64
		for _, text := range front {
			array = append(array, memory.putText(text))
		}
		array = slices.Concat(array, pointers[min(1, len(pointers)):], []uint64{0})
		th.replace(a.argument+1, memory.put(th.words(array)))
	}
	if replaceArgv || to.served != "" {
		th.replace(a.argument, memory.putText(cmp.Or(to.served, to.name)))
	}
	return 0
}

// refuseDeleted reports whether the policy has deleted a program. A verifier that needs it cannot run.
func (t *Tracer) refuseDeleted(to target) bool {
	i := slices.IndexFunc(to.held, func(h hold) bool { return h.deleted })
	if i >= 0 {
		t.find(wire.Finding{Rule: wire.OwnPrograms, Fatal: true, Path: to.held[i].unit, Detail: "was deleted, and the verifier needs it"})
	}
	return i >= 0
}

// shebang returns the interpreter that a script names, with its argument if it has one, or else nil.
func shebang(name string) []string {
	line, isScript := strings.CutPrefix(readText(name, maxShebang), "#!")
	line, _, _ = strings.Cut(line, "\n")
	if line = strings.TrimSpace(line); !isScript || line == "" {
		return nil
	}
	if i := strings.IndexAny(line, " \t"); i > 0 {
		return []string{line[:i], strings.TrimSpace(line[i:])}
	}
	return []string{line}
}

// start fills in th.next for a binary and its command line.
func (t *Tracer) start(th *thread, binary target, argv []string, workdir string) {
	next := &th.next
	if th.role == mixed {
		next.runsTests, next.writesReward = true, th.writesReward
	} else {
		next.runner = runner{}
	}
	next.underApt = th.underApt || isApt(binary.name)
	next.steered, next.commandLine, next.copies = th.steered, strings.Join(argv, " "), matches(path.Base(argv[0]), "cp", "mv")
	if next.language = languageOf(binary.name, argv[0]); next.language == python {
		next.listed, next.packages = map[string]bool{}, map[string]bool{}
	}
	if next.language != nil {
		t.startScript(th, argv[1:], workdir)
	}
	if next.language == python {
		next.startup = newStartup(next, argv[1:])
	}
	if next.language == nil || next.language.inline == "" {
		next.nameRewards(next.commandLine, &th.program)
	}
	t.noteUse(binary)
	t.checkScript(binary)
	switch {
	case th.role == verifier && t.isHarness(binary):
		next.role, next.runsTests, next.writesReward = mixed, true, t.harness.writesReward
	case binary.unknown || t.isWork(binary) && next.language == nil:
		next.role = policy
	case t.isWork(binary):
		next.runPolicyCode()
	case next.language == nil && t.isTests(binary):
		next.runsTests = true
	}
}

// startScript looks at what an interpreter is told to run.
func (t *Tracer) startScript(th *thread, arguments []string, workdir string) {
	next := &th.next
	for i := 0; i < len(arguments); i++ {
		argument, value := arguments[i], ""
		if i+1 < len(arguments) {
			value = arguments[i+1]
		}
		isOption := strings.HasPrefix(argument, "-") && argument != "-"
		// Short options may be joined, as in "bash -ec".
		endsIn := func(option string) bool {
			return isOption && option != "" && len(argument) <= 5 && argument[1] != '-' && strings.HasSuffix(argument, option[1:])
		}
		switch {
		case endsIn(next.language.inline) && t.isPolicysCommand(th.process, value):
			next.role = policy
			return
		case endsIn(next.language.inline):
			// The tests wrote this code. It is a wrapper around the policy's unless it uses their folders.
			if next.runsTests = false; strings.Contains(value, wire.TestsDir) || strings.Contains(value, wire.RewardDir) || next.runner.isIn(value) {
				next.runsTests = true
			}
			next.nameRewards(next.commandLine, &th.program)
			return
		case next.language == python && (endsIn("-m") || strings.HasPrefix(argument, "-m")):
			next.runsTests = next.runner.isNamed(append([]string{argument[strings.Index(argument, "m")+1:]}, arguments[i+1:]...))
			return
		case next.language == python && (argument == "-X" || argument == "-W"), next.language == shell && endsIn("-o"):
			i++
		case argument == "-":
			i = len(arguments)
		case !isOption:
			interpreter := &thread{id: th.id, process: &process{program: *next}}
			t.startFile(th, t.resolve(lookup{th: interpreter, dir: workdir, path: argument, follow: true, guard: true}), arguments[i:])
			return
		}
	}
	// The code comes on standard input, from the policy's file or else from the tests' own script.
	if input := t.resolve(lookup{dir: "/", path: th.proc("fd/0"), follow: true}); input.stat.isRegular() && !input.unknown && t.isWork(input) {
		next.role = policy
	} else if next.language.inline != "" && th.role == verifier {
		next.runsTests = true
		next.nameRewards(strings.Join(rewardFiles, " "), &th.program)
	}
}

// isPolicysCommand reports whether code that a process gives to an interpreter has come from the policy's files: it
// is all that one of them holds, or a tool that has read one, as Git reads its settings, did not get it from its caller.
func (t *Tracer) isPolicysCommand(p *process, code string) bool {
	isTool := p.readWork && p.language == nil && !p.runsTests
	return t.commands[strings.TrimSpace(code)] || isTool && !strings.Contains(p.commandLine, code) && !p.runsCommands()
}

// runsCommands is true of the tools that build a command from their arguments.
func (p *program) runsCommands() bool {
	return p.isNamed("xargs", "find", "sudo", "su", "runuser", "parallel")
}

// startFile is for an interpreter's first operand, which is usually a script. arguments begins with it.
func (t *Tracer) startFile(th *thread, script target, arguments []string) {
	next := &th.next
	if script.stat.isRegular() {
		next.startup.script = script.name
	}
	switch t.checkScript(script); {
	case !script.stat.isRegular():
	case t.isWork(script):
		next.role = policy
	case t.isTests(script), next.language != shell && t.isVisibleTest(script.name):
		source := readText(cmp.Or(script.served, script.name), maxText)
		next.adoptTests(source + strings.Join(arguments, " "))
		next.runner.isIn(source)
	default:
		next.runsTests = next.runner.isNamed(arguments) || next.runsTests && t.isInstalled(script.name)
	}
}

// checkLoader puts back the image's dynamic loader and C library, which belong together. The kernel
// opens the loader by itself, so it cannot be held back as other files are.
func (t *Tracer) checkLoader() {
	for _, name := range loaders {
		if t.image(path.Dir(name)) == nil {
			continue
		}
		asker := lookup{th: &thread{process: &process{}}, dir: "/", path: name, follow: true, guard: true}
		to := t.resolve(asker)
		if len(to.held) == 0 {
			continue
		}
		for _, h := range to.held {
			h.fatal = t.loaderRestored || lstat(h.serve).isDir()
			t.report(h)
			t.replaceFile(h.name, h.serve, nil)
		}
		t.loaderRestored = true
		for _, base := range entries(wire.ImageDir + path.Dir(to.name)) {
			library := path.Join(path.Dir(to.name), base)
			if matches(base, cLibrary...) && t.isPolicys(library, lstat(library)) {
				t.replaceFile(library, wire.ImageDir+library, nil)
			}
		}
	}
}

// cLibrary holds patterns of the files that must be of the loader's own release.
var cLibrary = []string{"libc.so.*", "libm.so.*", "libpthread.so.*", "libdl.so.*", "librt.so.*", "libresolv.so.*", "libutil.so.*", "libnss_*", "lib*-2.[0-9][0-9].so"}
