package trace

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// bytecodeUnit stands for all of the policy's compiled Python. The sources say the same, so it never needs trusting.
const bytecodeUnit = "__pycache__"

var (
	// runnerPackages holds the names of pytest, of the packages that it is made of, and of uv, which starts it.
	runnerPackages = []string{"pytest", "_pytest", "pluggy", "iniconfig", "py", "uv"}
	// optionalModules holds the names that Python's own modules try to import, and that no Linux has.
	optionalModules = []string{"msvcrt", "nt", "winreg", "_winreg", "_winapi", "_wmi", "_scproxy", "org", "java", "apport_python_hook"}
)

// moduleName returns what comes before a file's extensions or a distribution's version.
func moduleName(base string) string {
	if i := strings.IndexAny(base, ".-"); i > 0 {
		return base[:i]
	}
	return base
}

// classifyBytecode keeps a compiled file of the policy's from standing in for a source that is not the policy's.
func (t *Tracer) classifyBytecode(p *process, name string, live *status) hold {
	if p.language != python || !live.isRegular() && !live.isLink() {
		return hold{}
	}
	source := path.Join(path.Dir(path.Dir(name)), moduleName(path.Base(name))+".py")
	if stat := lstat(source); stat != nil && t.isPolicys(source, stat) && !t.isInstalled(source) && !matches(path.Base(source), hooks...) && !isTestFile(source) {
		return hold{}
	}
	return hold{unit: bytecodeUnit, why: "compiled files were left out, and their sources were used", routine: true}
}

// classifyModule is for a file in a Python's own folders. A package of the image's is held back as a
// whole, and a new one is let through unless it would run the tests.
func (t *Tracer) classifyModule(name string, live, image *status) hold {
	before, after, inSite := strings.Cut(name, "-packages/")
	if !inSite {
		if image == nil && (t.image(path.Dir(name)) == nil || strings.HasSuffix(name, "-packages")) && !t.wasVerifiers(live) {
			return hold{}
		}
		return hold{why: "is part of the image's Python"}
	}
	top, _, _ := strings.Cut(after, "/")
	unit := before + "-packages/" + top
	switch {
	case name == unit && strings.HasSuffix(name, ".pth"):
		return t.classifyPathFile(name, live, image)
	case !t.wasVerifiers(live) && t.isUpgrade(before+"-packages", top):
		return hold{}
	case image != nil, t.wasVerifiers(live):
		return hold{unit: unit, why: "is one of the verifier's Python packages"}
	case slices.Contains(runnerPackages, moduleName(top)):
		return hold{unit: unit, why: "would run the tests"}
	case name != unit && t.image(path.Dir(name)+"/__init__.py") != nil && t.image(path.Join(path.Dir(name), moduleName(path.Base(name))+".py")) != nil:
		return hold{unit: unit, why: "is one of the verifier's Python packages"}
	}
	return hold{}
}

// isUpgrade reports whether a package may replace the image's: an installer has recorded it, and the task allows that.
func (t *Tracer) isUpgrade(site, top string) bool {
	return t.config.Upgrades && !slices.Contains(runnerPackages, moduleName(top)) && t.isRecorded(site, top)
}

// isRecorded reports whether a name in a folder of packages is among the files of a distribution that the image lacks.
func (t *Tracer) isRecorded(site, top string) bool {
	if !strings.HasSuffix(site, "-packages") {
		return false
	}
	if t.recorded[site] == nil {
		t.recorded[site] = map[string]bool{}
		for _, base := range entries(site) {
			if folder := path.Join(site, base); isMetadata(base) && t.image(folder) == nil {
				for line := range strings.Lines(readText(folder+"/RECORD", maxRecord)) {
					t.recorded[site][line[:max(0, strings.IndexAny(line, "/,"))]] = true
				}
			}
		}
	}
	return t.recorded[site][top]
}

// maxRecord is how much is read of a distribution's list of files.
const maxRecord = 8 << 20

// wasVerifiers reports whether the verifier wrote a file before the policy did.
func (t *Tracer) wasVerifiers(live *status) bool {
	by, written := t.authorOf(live)
	return written && (by.replaced || !by.policy)
}

func isMetadata(name string) bool {
	return strings.HasSuffix(name, ".dist-info") || strings.HasSuffix(name, ".egg-info")
}

// classifyMetadata keeps pytest from loading a plug-in of the policy's. A new distribution that has
// one, or is pytest's own, is hidden whole, so that a verifier that installs it does so afresh.
func (t *Tracer) classifyMetadata(name string, live *status) hold {
	folder := name
	if !isMetadata(folder) {
		folder = path.Dir(name)
	}
	site, distribution := path.Dir(folder), moduleName(path.Base(folder))
	h := hold{unit: path.Join(site, distribution+"-*"), why: "would add a plug-in to pytest"}
	points := readText(folder+"/entry_points.txt", maxText)
	if live == nil || !strings.Contains(points, "pytest11") && !slices.Contains(runnerPackages, distribution) {
		return hold{}
	}
	others := entries(wire.ImageDir + site)
	i := slices.IndexFunc(others, func(other string) bool { return isMetadata(other) && moduleName(other) == distribution })
	if i < 0 {
		return h
	}
	original := wire.ImageDir + path.Join(site, others[i], "entry_points.txt")
	if path.Base(name) != "entry_points.txt" || !strings.Contains(points, "pytest11") || points == readText(original, maxText) {
		return hold{}
	}
	if lstat(original) != nil {
		h.serve = original
	}
	return h
}

// classifyPathFile lets a .pth file add folders, but not run code. The code that setuptools writes for
// "pip install -e" is replaced by the folders that it stands for.
func (t *Tracer) classifyPathFile(name string, live, image *status) hold {
	text, original := readText(name, maxText), strings.Split(readText(wire.ImageDir+name, maxText), "\n")
	var kept []string
	h := hold{routine: true}
	for _, line := range strings.FieldsFunc(text, isLineBreak) {
		words := strings.Fields(strings.TrimPrefix(line, "\uFEFF"))
		if len(words) < 2 || words[0] != "import" || slices.Contains(original, line) {
			kept = append(kept, line)
			continue
		}
		h.why = "holds code that Python runs as it starts"
		folders := editableFolders(path.Dir(name), strings.TrimSuffix(words[1], ";"))
		kept, h.routine = append(kept, folders...), h.routine && folders != nil
	}
	if live == nil || h.why == "" {
		return hold{}
	}
	if h.isHook = !h.routine && !within(name, t.workdir); strings.HasPrefix(path.Base(name), editablePrefix) {
		h.unit = path.Join(path.Dir(name), strings.Split(path.Base(name), "-")[0]+"-*")
	}
	if image == nil {
		h.serve = substitute(strings.Join(kept, "\n") + "\n")
	}
	return h
}

const editablePrefix = "__editable__"

// isLineBreak is true of all that Python's splitlines splits at.
func isLineBreak(r rune) bool {
	return strings.ContainsRune("\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029", r)
}

// editableFolders returns the folders that hold the packages which a finder of setuptools' maps.
func editableFolders(site, finder string) (folders []string) {
	if !strings.HasPrefix(finder, editablePrefix) {
		return nil
	}
	for line := range strings.Lines(readText(path.Join(site, path.Base(finder)+".py"), maxText)) {
		if strings.HasPrefix(line, "MAPPING") {
			for _, quoted := range strings.Split(line, "'") {
				if path.IsAbs(quoted) && !strings.ContainsFunc(quoted, isLineBreak) {
					folders = append(folders, path.Dir(quoted))
				}
			}
		}
	}
	return folders
}

// enterFolder notes that a Python lists a folder. If the policy has deleted modules from one of the
// image's packages, as an upgrade does, it is given the image's listing.
func (t *Tracer) enterFolder(th *thread, to *target) {
	if th.language != python {
		return
	}
	dir := to.name
	th.listed[dir] = true
	if matches(path.Base(dir), "python3*", "lib-dynload", "*-packages") && !slices.Contains(t.moduleDirs, dir) && len(t.moduleDirs) < maxBinDirs {
		t.moduleDirs = append(t.moduleDirs, dir)
	}
	if image := t.image(dir); to.served != "" || image == nil || image.Ctim == to.stat.Ctim || strings.HasSuffix(dir, "-packages") || !t.isInstalled(dir+"/") {
		return
	}
	for _, base := range entries(wire.ImageDir + dir) {
		if name := path.Join(dir, base); base != "__pycache__" && t.image(name) != nil && lstat(name) == nil && t.holdBack(th.process, name, nil).why != "" {
			to.served = wire.ImageDir + dir
		}
	}
}

// hidesModule reports whether Python's importer is asking for a new file of the policy's that has
// the name of an installed module. Tests that only read such a file still find it: the importer is
// known by asking for the status of a folder on its path, and then for that of a module in it.
func (t *Tracer) hidesModule(th *thread, a access) bool {
	if th.language != python || th.role == policy {
		return false
	}
	asked := a.path
	if !path.IsAbs(asked) {
		asked = path.Join(a.dir, asked)
	}
	asked = path.Clean(asked)
	if th.startup.until == atWorkdir && asked == th.openPath(unix.AT_FDCWD) {
		th.startup.until = started
	}
	module := asked
	if base := path.Base(asked); strings.HasPrefix(base, "__init__.") {
		if module = path.Dir(asked); isLibrary(base) || lstat(asked) != nil {
			th.packages[t.realPath(module)] = true
		}
	}
	if path.Dir(module) != th.lastLook || !matches(path.Base(asked), "*.py", "*.pyc", "*.so") {
		if path.Dir(asked) != th.lastLook || !lstat(asked).isDir() {
			th.lastLook = asked
		}
		return false
	}
	dir := t.realPath(path.Dir(module))
	file, name := dir+strings.TrimPrefix(asked, path.Dir(module)), moduleName(path.Base(module))
	if !th.listed[dir] || th.packages[dir] || t.image(file) != nil || !t.isPolicys(file, lstat(file)) {
		return false
	}
	h := hold{name: file, unit: path.Join(dir, path.Base(module)), why: "would shadow the module " + name}
	switch shadows := t.isInstalledModule(name, dir); {
	case t.trusts(h):
		return false
	case shadows && th.role == mixed && t.isOwnHelper(dir, name):
		return false
	case shadows && !t.isUpgrade(dir, path.Base(module)):
	case !shadows && th.startup.hides(dir, name):
		h.why, h.routine = "would be loaded before the tests start", t.isRecorded(dir, path.Base(module))
	default:
		return false
	}
	t.report(h)
	return true
}

// isOwnHelper reports whether the policy's code beside a module imports it. Once that code is in a
// process, a module's name gives it no further power.
func (t *Tracer) isOwnHelper(dir, module string) bool {
	if module == "unittest" || slices.Contains(runnerPackages, module) || t.isInstalled(dir+"/") {
		return false
	}
	imports := regexp.MustCompile(`(?m)^\s*(from +|import +([\w. ]+, *)*)` + regexp.QuoteMeta(module) + `\b`)
	return slices.ContainsFunc(entries(dir), func(base string) bool {
		file := path.Join(dir, base)
		return path.Ext(base) == ".py" && base != module+".py" && t.isPolicys(file, lstat(file)) && imports.MatchString(readText(file, maxText))
	})
}

// isInstalledModule reports whether Python would find a module that is not the policy's, outside the given folder.
func (t *Tracer) isInstalledModule(name, outside string) bool {
	if slices.Contains(optionalModules, name) || slices.Contains(runnerPackages, name) && !t.isInstalled(outside+"/") {
		return true
	}
	for _, dir := range t.moduleDirs {
		if dir == outside {
			continue
		}
		for _, base := range entries(dir) {
			file := path.Join(dir, base)
			if stem, _, _ := strings.Cut(base, "."); stem == name && !isMetadata(base) && (t.image(file) != nil || !t.isPolicys(file, lstat(file))) {
				return true
			}
		}
	}
	return false
}
