package trace

import (
	"io/fs"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/overlay"
)

// enterFolderMove is for the rename of a folder that the image has. An overlay refuses that, so the
// folder is lifted and the call made again. What the verifier moves keeps its standing at the new path,
// where the image no longer vouches for it.
func (t *Tracer) enterFolderMove(th *thread, from, to string) {
	var trusted []string
	if th.role == verifier {
		trusted = t.settleFolder(th.process, from)
	}
	own := th.registers
	th.onExit(func(result int64) {
		holdsLocked := slices.ContainsFunc(t.config.Locked, func(name string) bool { return within(name, from) })
		switch {
		case result == -int64(unix.EXDEV) && !holdsLocked && lift(from, to):
			t.noteChange(th.process, from, true)
			th.registers = own
			th.registers.rewind()
			th.storeRegisters()
		case result == 0:
			for _, name := range trusted {
				t.credit(to+name[len(from):], author{process: th.process})
			}
		}
	})
}

// settleFolder puts back the files in a folder that the verifier would not have been shown, and
// returns those that are the image's.
func (t *Tracer) settleFolder(p *process, dir string) (trusted []string) {
	_ = filepath.WalkDir(dir, func(name string, _ fs.DirEntry, _ error) error {
		live := lstat(name)
		_, written := t.authorOf(live)
		switch {
		case live == nil:
		case t.isPolicys(name, live):
			if h := t.holdBack(p, name, live); h.why != "" {
				t.report(h)
				t.replaceFile(name, h.serve, p)
			}
		case !written:
			trusted = append(trusted, name)
		}
		return nil
	})
	return trusted
}

// lift reports whether a rename that gave EXDEV would now succeed.
func lift(from, to string) bool {
	var parents [2]int
	for i, name := range []string{from, to} {
		fd, err := unix.Open(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return false
		}
		defer func() { _ = unix.Close(fd) }()
		parents[i] = fd
	}
	if !overlay.SameMount(parents[0], parents[1]) {
		return false
	}
	lifted, _ := overlay.Lift(parents[0], path.Base(from))
	return lifted
}
