package trace

import (
	"maps"
	"os"
	"path"
	"slices"
	"strings"
)

// givenTest returns the task's own text of a test, or of a helper of the tests, that came after the image.
func (t *Tracer) givenTest(name string) (text string, ok bool) {
	data, ok := t.config.Given[strings.TrimPrefix(name, strings.TrimSuffix(t.workdir, "/")+"/")]
	isTest := ok && (isTestFile(name) || isCode(name) && matches(path.Base(path.Dir(name)), testFolders...))
	return string(data), isTest
}

// isAsGiven reports whether a path is such a test, and unchanged.
func (t *Tracer) isAsGiven(name string) bool {
	text, ok := t.givenTest(name)
	return ok && lstat(name).isRegular() && readText(name, int64(len(text))+1) == text
}

// changesGivenTest reports whether a process would run such a test as the policy has changed it.
func (t *Tracer) changesGivenTest(p *process, name string) bool {
	_, ok := t.givenTest(name)
	return ok && p.runsFile(name, false) && !t.isAsGiven(name)
}

// holdGivenTest serves such a test as the task gave it.
func (t *Tracer) holdGivenTest(name string) hold {
	text, _ := t.givenTest(name)
	return hold{name: name, unit: name, why: "is one of the task's tests", serve: substitute(text)}
}

// missingGivenTests lists those that the policy has deleted, and is not trusted to.
func (t *Tracer) missingGivenTests() (names []string) {
	for _, given := range slices.Sorted(maps.Keys(t.config.Given)) {
		name := path.Join(t.workdir, given)
		if _, ok := t.givenTest(name); ok && lstat(name) == nil && !t.trusts(hold{name: name}) {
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
