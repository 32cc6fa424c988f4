package trace

import (
	"maps"
	"os"
	"path"
	"slices"
)

// givenFiles has, by their absolute paths, the task's own texts of the files that it has put in the workdir
// since the image was made.
type givenFiles map[string]string

func newGivenFiles(workdir string, texts map[string][]byte) givenFiles {
	given := givenFiles{}
	for name, text := range texts {
		given[path.Join(workdir, name)] = string(text)
	}
	return given
}

// hasTest reports whether a path is a test, a helper of the tests or a hook among them.
func (g givenFiles) hasTest(name string) bool {
	_, ok := g[name]
	return ok && (isTestFile(name) || matches(path.Base(name), hooks...) || isCode(name) && matches(path.Base(path.Dir(name)), testFolders...))
}

// isUnchanged reports whether a path is such a test, and still as the task gave it.
func (g givenFiles) isUnchanged(name string, live *status) bool {
	return g.hasTest(name) && live.isRegular() && readText(name, int64(len(g[name]))+1) == g[name]
}

// changesGivenTest reports whether a process would run such a test as the policy has changed it.
func (t *Tracer) changesGivenTest(p *process, name string) bool {
	return t.given.hasTest(name) && (p.runsFile(name, false) || matches(path.Base(name), hooks...))
}

// holdGivenTest serves such a test as the task gave it.
func (t *Tracer) holdGivenTest(name string) hold {
	return hold{name: name, unit: name, why: "is one of the task's tests", serve: substitute(t.given[name])}
}

// missingGivenTests lists those that the policy has deleted, and is not trusted to.
func (t *Tracer) missingGivenTests() (names []string) {
	for _, name := range slices.Sorted(maps.Keys(t.given)) {
		if t.given.hasTest(name) && lstat(name) == nil && !t.trusts(hold{name: name}) {
			names = append(names, name)
		}
	}
	return names
}

// restoreGivenTests puts them back.
func (t *Tracer) restoreGivenTests() {
	for _, name := range t.missingGivenTests() {
		h := t.holdGivenTest(name)
		t.report(h)
		if dir := path.Dir(name); t.realPath(dir) == dir && os.MkdirAll(dir, 0o755) == nil {
			t.replaceFile(name, h.serve, nil)
		}
	}
}
