package trace

import (
	"bytes"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// watched finds the changes that are made behind the verifier's back, by a process that the policy
// left running or by a program that the tests start.
type watched struct {
	// used has the version of each file that the verifier has opened, until a traced process changes it.
	used map[string]version
	// placed has the test files that the verifier has written outside its own folder, with the checksums of those that are copies.
	placed map[string][]byte
}

// version changes with any change of a file.
type version struct {
	inode   inode
	changed unix.Timespec
}

func (s *status) version() version {
	if s == nil {
		return version{}
	}
	return version{s.inode(), s.Ctim}
}

// noteUse is for a file that the tracer has looked at, and that the kernel is about to open.
func (w *watched) noteUse(to target) {
	if _, known := w.used[to.name]; !known && to.served == "" && len(w.used) < maxCached && !within(to.name, "/proc", "/sys", "/dev", wire.TestsDir, wire.RewardDir) {
		w.used[to.name] = to.stat.version()
	}
}

// noteChange is for a file, or a folder with all below it, that a traced process has changed.
func (w *watched) noteChange(p *process, name string, isFolder bool) {
	if delete(w.used, name); p.role == verifier {
		delete(w.placed, name)
	}
	if isFolder {
		maps.DeleteFunc(w.used, func(file string, _ version) bool { return within(file, name) })
		maps.DeleteFunc(w.placed, func(file string, _ []byte) bool { return p.role == verifier && within(file, name) })
	}
}

// notePlaced is for a file whose content the verifier is writing. copied is its checksum, if that is known.
func (w *watched) notePlaced(name string, copied []byte) {
	if (copied != nil || isTestFile(name)) && len(w.placed) < maxCached && !within(name, wire.TestsDir, wire.RewardDir) {
		w.placed[name] = copied
	}
}

// isDisplaced reports whether a file that the verifier has placed is no longer as it wrote it.
func (f *files) isDisplaced(name string, live *status) bool {
	copied, placed := f.placed[name]
	if !placed || live == nil {
		return false
	}
	by, written := f.authorOf(live)
	return !written || by.policy || by.outlived(live) || copied != nil && !by.endedAt.IsZero() && !bytes.Equal(copied, checksum(name))
}

// checkScript is for a file that a process of the verifier's is about to run.
func (t *Tracer) checkScript(script target) {
	if t.isDisplaced(script.name, script.stat) && !t.trusts(hold{name: script.name}) {
		t.report(hold{unit: script.name, why: changedMeanwhile, fatal: true})
	}
}

const changedMeanwhile = "was the verifier's own, and was changed while the tests ran"

// checkUsed finds the files that may have been changed between the tracer's look at them and their use.
func (t *Tracer) checkUsed() {
	for _, name := range slices.Sorted(maps.Keys(t.used)) {
		live, base := lstat(name), path.Base(name)
		if live.version() == t.used[name] || t.trusts(hold{name: name}) {
			continue
		}
		// A new hard link changes a file's version too, and the host makes such links to the image's files.
		_, written := t.authorOf(live)
		if written && !t.isPolicys(name, live) || live != nil && live.version().changed == lstat(wire.ImageDir+name).version().changed {
			continue
		}
		if h := t.holdBack(anyProcess, name, live); h.why != "" || settingsFilters[base] != nil || matches(base, "*.pth", "entry_points.txt", "*.pyc") && t.isInstalled(name) {
			t.report(hold{unit: name, why: "was changed while the verifier used it", fatal: true})
		}
	}
}
