package trace

import (
	"path"
	"slices"
	"strings"

	"github.com/reprise/reprise/runner/internal/wire"
)

// testFiles holds patterns of the names by which runners find tests.
var testFiles = []string{
	"test_*.py", "*_test.py", "*_test.go", "*.test.*[jt]s", "*.spec.*[jt]s", "*.test.[jt]sx", "*.spec.[jt]sx", "*_test.rb", "test_*.rb", "*_spec.rb",
}

// testFolders holds the names of the folders in which all code belongs to the tests.
var testFolders = []string{"test", "tests", "__tests__"}

func isTestFile(name string) bool {
	base := path.Base(name)
	return (strings.Contains(base, "test") || strings.Contains(base, "spec")) && matches(base, testFiles...)
}

// isTestFolder reports whether a folder of the image's is for tests, so that all code in it belongs to them.
func (t *Tracer) isTestFolder(dir string) bool {
	return matches(path.Base(dir), testFolders...) && t.image(dir).isDir() && slices.ContainsFunc(entries(wire.ImageDir+dir), isTestFile)
}

// isVisibleTest reports whether a path of the image's is one of the task's tests, a helper of theirs, or a folder with any.
func (t *Tracer) isVisibleTest(name string) bool {
	switch image := t.image(name); {
	case image == nil || t.isInstalled(name) || path.Base(name) == "__pycache__":
		return false
	case image.isDir():
		return slices.ContainsFunc(entries(wire.ImageDir+name), func(base string) bool { return t.isVisibleTest(path.Join(name, base)) })
	case matches(path.Base(name), "test*.py") && !isTestFile(name) && strings.Contains(readText(wire.ImageDir+name, maxText), "unittest"):
		return true
	}
	return isTestFile(name) || isCode(name) && t.isTestFolder(path.Dir(name))
}

// runsFile reports whether a program would run a test file that it opens, or look for one in a folder.
func (p *program) runsFile(name string, isFolder bool) bool {
	if p.runner.kind != noRunner || p.isNamed("go", "compile") {
		return true
	}
	return p.language != nil && p.language != shell && (isFolder && p.language != python || matches(path.Base(name), p.language.code...))
}

// displacesTest reports whether a file of the policy's, or its absence, would change which tests run or what they do.
func (t *Tracer) displacesTest(p *process, name string, live, image *status) bool {
	switch base := path.Base(name); {
	case t.isInstalled(name):
		return false
	case live != nil && !live.isRegular() && (isTestFile(name) || isCode(name) && lstat(path.Join(wire.TestsDir, base)).isRegular()):
		return true // It would swallow a test that the verifier copies there.
	case image == nil:
		return base == "__init__.py" && live != nil && live.Size > 0 && p.runsFile(name, false) && t.isTestFolder(path.Dir(name))
	}
	return p.runsFile(name, image.isDir()) && t.isVisibleTest(name)
}

// restoreTests puts back the tests that the policy has taken out of a folder which a runner is about to list.
func (t *Tracer) restoreTests(p *process, to *target) {
	if image := t.image(to.name); !image.isDir() || image.Ctim == to.stat.Ctim || !p.runsFile(to.name, true) {
		return
	}
	for _, base := range entries(wire.ImageDir + to.name) {
		if name := path.Join(to.name, base); lstat(name) == nil && t.displacesTest(p, name, nil, t.image(name)) {
			if h := t.holdBack(p, name, nil); h.why != "" {
				t.report(h)
				t.replaceFile(name, h.serve, p)
			}
		}
	}
}
