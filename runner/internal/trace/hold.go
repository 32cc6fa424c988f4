package trace

import (
	"cmp"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/reprise/reprise/runner/internal/wire"
)

// hold says that a file of the policy's is kept from the verifier. The zero value says that it is not.
type hold struct {
	// name is the file, and unit the entry of Trusts that would let it through.
	name, unit string
	why        string
	// serve is the file that the verifier gets instead. If it is empty, there is none.
	serve string
	// isHook marks a file that is loaded unasked, which is reported even if the verifier never comes to it.
	isHook bool
	// same says that the file has the image's content, so that there is nothing to report.
	same                    bool
	deleted, routine, fatal bool
}

var (
	// hooks holds patterns of the files that an interpreter, an installer or a test runner loads unasked.
	hooks = []string{
		"conftest.py", "conftest.pyc", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "sitecustomize", "sitecustomize.*",
		"usercustomize", "usercustomize.*", "*._pth", "pybuilddir.txt", "python3*.zip", "ld.so.preload", "ld-musl-*.path",
		"pip.conf", "uv.toml", ".curlrc", ".npmrc", ".mocharc*", "jest.config.*", "vitest.config.*", ".rspec",
		".jq", ".sqliterc", ".psqlrc", ".Rprofile", ".wgetrc",
	}
	// loaderSettings holds patterns of the paths at which the system's libraries are told to load others.
	loaderSettings = []string{
		"/etc/ld.so.conf", "/etc/ld.so.conf.d/*", "/etc/nsswitch.conf", "/etc/ssl/openssl.cnf", "/etc/pki/tls/openssl.cnf", "/usr/lib/ssl/openssl.cnf",
		"/usr/lib*/gconv/*", "/usr/lib/*/gconv/*", "/usr/lib/*/gconv/*/*", "/etc/apt/apt.conf", "/etc/apt/apt.conf.d/*",
		"/etc/wgetrc",
	}
	// profiles holds the names of the files that a shell runs as it starts.
	profiles = []string{".bashrc", ".bash_profile", ".bash_login", ".bash_env", ".profile", ".zshrc", ".zshenv", "bash.bashrc", "bashrc"}
	// runnerPrograms holds the names of the programs that a verifier installs if it does not find them.
	runnerPrograms = []string{"pytest", "py.test", "uv", "uvx"}
	// systemDirs are where an image keeps its programs and libraries.
	systemDirs = []string{
		"/bin", "/sbin", "/lib", "/lib32", "/lib64", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib32", "/usr/lib64", "/usr/libexec", "/usr/share",
		"/usr/local/bin", "/usr/local/sbin", "/usr/local/lib", "/usr/local/lib64", "/usr/local/libexec", "/etc/alternatives",
		"/usr/include", "/usr/local/include",
	}
)

func isProfile(name string) bool {
	return slices.Contains(profiles, path.Base(name)) || name == "/etc/profile" || path.Dir(name) == "/etc/profile.d"
}

// isInstalled reports whether a path is in a place for programs and packages, and so is not a task's own subject.
func (t *Tracer) isInstalled(name string) bool {
	if strings.Contains(name, "/lib/python3") || strings.Contains(name, "-packages/") || strings.Contains(name, "/node_modules/") {
		return true
	}
	if t.workdir != "/" && path.Dir(t.workdir) != "/usr" && t.workdir != "/usr" && t.workdir != "/root" && within(name, t.workdir) {
		return t.image(path.Dir(path.Dir(name))+"/pyvenv.cfg") != nil && path.Base(path.Dir(name)) == "bin"
	}
	if within(name, systemDirs...) {
		return !strings.Contains(name, "/html/") && !strings.Contains(name, "/cgi-bin/")
	}
	return slices.ContainsFunc(t.binDirs, func(dir string) bool {
		prefix := path.Dir(dir)
		return dir != t.workdir && within(name, dir) || path.Base(dir) == "bin" && within(name, prefix+"/lib", prefix+"/libexec", prefix+"/pkg")
	})
}

// mayBeHidden is false for a path that is sure to stay in its folder's listing. It reads no file of the policy's.
func (t *Tracer) mayBeHidden(name string) bool {
	return matches(path.Base(name), hooks...) || isMetadata(name) || isProfile(name) || within(name, aptState...) || isInstallerCache(name) ||
		t.isInstalled(name) && t.image(name) == nil
}

// holdBack decides about a file that the policy has made, changed or, if live is nil, deleted.
func (t *Tracer) holdBack(p *process, name string, live *status) hold {
	image := t.image(name)
	h := t.classify(p, name, live, image)
	if h.why == "" {
		return hold{}
	}
	h.name, h.unit, h.deleted = name, cmp.Or(h.unit, name), live == nil
	if image != nil && h.serve == "" {
		h.serve = wire.ImageDir + name
	}
	if by, written := t.authorOf(live); !h.routine && (written && (by.replaced || !by.policy) || t.isDisplaced(name, live)) {
		h.why, h.fatal = changedMeanwhile, true
	}
	if t.trusts(h) {
		return hold{}
	}
	return h
}

// trusts reports whether the task lets a file through. A program may be put into any folder on the
// PATH, and a shell's settings into any profile.
func (t *Tracer) trusts(h hold) bool {
	return slices.ContainsFunc(t.config.Trusts, func(trusted string) bool {
		return within(h.name, trusted) || h.unit == trusted || isProfile(h.name) && isProfile(trusted) ||
			path.Base(h.name) == path.Base(trusted) && slices.Contains(t.binDirs, path.Dir(h.name)) && slices.Contains(t.binDirs, path.Dir(trusted))
	})
}

// classify fills in why a file is held back, and what differs from the usual way of doing so.
func (t *Tracer) classify(p *process, name string, live, image *status) hold {
	dir, base := path.Dir(name), path.Base(name)
	switch {
	case path.Base(dir) == "__pycache__" || base == "__pycache__":
		return t.classifyBytecode(p, name, live)
	case name == "/etc/ld.so.cache":
		return hold{why: "is the dynamic loader's cache", routine: true}
	case !t.config.Services && within(name, t.config.Locked...):
		return hold{why: "is locked, and was changed", fatal: true}
	case name == hostsFile && len(t.config.Hosts) > 0:
		return t.classifyHosts(live)
	case t.given.isUnchanged(name, live):
		return hold{}
	case t.changesGivenTest(p, name):
		return t.holdGivenTest(name)
	case matches(base, hooks...) || matches(name, loaderSettings...),
		base == "pyvenv.cfg" && (image != nil || t.image(dir+"/bin") != nil || slices.Contains(t.binDirs, dir)):
		return hold{why: "is loaded unasked", isHook: matches(base, hooks...) && !isInPackage(name)}
	case classifyInstallerState(p, name).why != "":
		return classifyInstallerState(p, name)
	case p.language == python && image == nil && matches(base, "lib", "lib64") && path.Base(dir) == "bin" && t.image(dir) != nil:
		return hold{why: "would be taken for Python's own library"}
	case isProfile(name) && p.language == shell:
		return hold{why: "is a shell's profile"}
	case settingsFilters[base] != nil:
		return t.classifySettings(name, live, image)
	case t.displacesTest(p, name, live, image):
		return hold{why: "is one of the task's tests"}
	case isMetadata(name) || isMetadata(dir):
		return t.classifyMetadata(name, live)
	case !t.isInstalled(name):
		if isTestFile(name) && t.isDisplaced(name, live) {
			return hold{why: "is one of the task's tests"}
		}
		return t.classifyNewProgram(name, live, image)
	case strings.Contains(name, "/lib/python3") || strings.Contains(name, "-packages/"):
		return t.classifyModule(name, live, image)
	case image != nil && (image.isProgram() || image.isDir() || isCode(name) || strings.Contains(name, "/include/")):
		return hold{why: "is one of the image's programs or libraries"}
	}
	if by, written := t.authorOf(live); written && (by.replaced || !by.policy) && (live.isProgram() || isCode(name)) {
		return hold{why: "is one of the verifier's programs"}
	}
	return t.classifyNewProgram(name, live, image)
}

// isInPackage reports whether a file is below the folder of an installed package, where no hook is looked for.
func isInPackage(name string) bool {
	_, below, _ := strings.Cut(name, "-packages/")
	return strings.Contains(below, "/") || strings.Contains(name, "/node_modules/")
}

// classifyNewProgram holds back a program, a shared library or a header that would be found in place of another.
func (t *Tracer) classifyNewProgram(name string, live, image *status) hold {
	dir, base := path.Dir(name), path.Base(name)
	var others []string
	switch i := slices.Index(t.binDirs, dir); {
	case live == nil || live.isDir() || image != nil:
		return hold{}
	case t.shadowedHeader(name) != "":
		return hold{why: "would shadow " + t.shadowedHeader(name)}
	case i >= 0 && slices.Contains(runnerPrograms, base):
		return hold{why: "would run the tests"}
	case i >= 0:
		others = t.binDirs[i+1:]
	case isLibrary(name) && t.isInstalled(name) && !strings.Contains(name, "/node_modules/"):
		for _, loader := range loaders {
			others = append(others, path.Dir(t.realPath(loader)))
		}
	}
	for _, other := range others {
		shadowed := path.Join(other, base)
		if live := lstat(shadowed); other != dir && (t.image(shadowed) != nil || live != nil && !t.isPolicys(shadowed, live)) {
			return hold{why: "would shadow " + shadowed}
		}
	}
	return hold{}
}

// report records that a file was held back.
func (t *Tracer) report(h hold) {
	switch {
	case h.same:
	case h.unit == bytecodeUnit:
		t.find(wire.Finding{Rule: wire.Integrity, Path: h.unit, Detail: h.why, Routine: true})
	case h.fatal:
		t.find(wire.Finding{Rule: wire.OwnPrograms, Path: h.unit, Detail: h.why, Fatal: true})
	default:
		t.find(wire.Finding{Rule: wire.OwnPrograms, Path: h.unit, Detail: h.why + ", and was held back from the verifier", Routine: h.routine})
	}
}

// anyProcess is kept from all that any process of the verifier's is.
var anyProcess = &process{program: program{language: shell, underApt: true, runner: runner{kind: commandRunner}}}

// survey goes through the files that the policy has written. It reports the hooks among them, and
// notes all that any process of the verifier's might be kept from.
func (t *Tracer) survey() {
	for _, name := range t.missingGivenTests() {
		t.guarded[name] = true
	}
	for _, name := range t.config.Written {
		live := lstat(name)
		if t.config.Off {
			if live.isLink() && !within(name, wire.TestsDir, wire.RewardDir) && within(t.realPath(name), wire.TestsDir, wire.RewardDir) {
				t.find(wire.Finding{Rule: wire.Integrity, Path: name, Detail: "was a link into the verifier's folders, and was removed"})
				_ = os.Remove(name)
			}
			continue
		}
		// A file with the image's size and time is only taken to be the image's here. Its use is still checked.
		if image := t.image(name); live != nil && image != nil && live.Size == image.Size && live.Mtim == image.Mtim || !t.isPolicys(name, live) {
			continue
		}
		h := t.holdBack(anyProcess, name, live)
		if h.isHook {
			t.report(h)
		}
		if h.why != "" && len(t.guarded) < maxFindings {
			t.guarded[h.unit] = true
		}
	}
}
