package trace

import (
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// maxLinks is how many links the kernel follows in one path.
const maxLinks = 40

// target is where a path leads.
type target struct {
	// name is the clean, absolute path without links, and stat the status of what is served for it.
	name string
	stat *status
	// missing, if set, is why there is no such file, in place of ENOENT.
	missing unix.Errno
	// served is the path that the kernel must be given in place of the process's own, or is empty.
	served string
	// held lists what was held back on the way.
	held []hold
	// throughLogs says that one of the agentLogs, or their folder, was served on the way.
	throughLogs bool
	// policyLink is the last link of the policy's on the way.
	policyLink string
	// ownFD says that the path ends in one of the process's descriptors, and other that it leads into
	// the process with that id.
	ownFD bool
	other int
	// unknown says that the path leads somewhere without a name, or with one that is too long. The
	// kernel then has the last word.
	unknown bool
}

// lookup is a path to resolve, and how.
type lookup struct {
	// th is the thread that asks, or nil for the tracer itself.
	th *thread
	// A relative path starts at dir.
	dir, path string
	follow    bool
	// guard has the policy's files held back, as they are from the verifier.
	guard bool
	// standIn asks for what the disk has in place of one of the agentLogs.
	standIn bool
}

// realPath resolves a path for the tracer itself.
func (t *Tracer) realPath(name string) string {
	return t.resolve(lookup{dir: "/", path: name, follow: true}).name
}

// resolve walks a path as the kernel would.
func (t *Tracer) resolve(l lookup) (to target) {
	root := "/"
	if t.chrooted && l.th != nil {
		root, _ = os.Readlink(l.th.proc("root"))
	}
	at, rest := l.dir, strings.Split(l.path, "/")
	if path.IsAbs(l.path) {
		at = root
	}
	if !path.IsAbs(at) {
		return target{unknown: true}
	}
	if l.guard && !path.IsAbs(l.path) && at != "/" { // The folder itself may be held back.
		at, rest = "/", append(strings.Split(strings.TrimPrefix(at, wire.ImageDir), "/"), rest...)
	}
	// source is the file that is served for at. Below a folder of the image's, all else is the image's too.
	source, links := at, 0
	for to.stat = &(status{Mode: unix.S_IFDIR}); len(rest) > 0; {
		part := rest[0]
		rest = rest[1:]
		switch {
		case part == "" || part == "." || part == ".." && at == root && to.stat.isDir():
			continue
		case !to.stat.isDir():
			if to.stat != nil {
				to.missing = unix.ENOTDIR
			}
			to.name, to.stat = path.Join(append([]string{at, part}, rest...)...), nil
			return to.redirected("")
		case at == "/proc" && l.th != nil && (part == "self" || part == "thread-self"):
			part = strconv.Itoa(l.th.id)
		}
		next := path.Join(at, part)
		if len(next)+len(wire.ImageDir) >= unix.PathMax {
			to.name, to.unknown = next, true
			return to
		}
		source = t.serve(l, &to, next, source != at && part != "..")
		if !to.stat.isLink() || !l.follow && len(rest) == 0 {
			at = next
			continue
		}
		destination, _ := os.Readlink(source)
		if source == next && t.isPolicys(next, to.stat) {
			to.policyLink = next
		}
		isMagic := t.throughProcess(l.th, &to, next, len(rest) == 0)
		if links++; links > maxLinks || isMagic && (!path.IsAbs(destination) || strings.HasSuffix(destination, " (deleted)") && len(rest) == 0) {
			to.name, to.unknown = next, true
			return to
		}
		if isMagic {
			at = "/"
		} else if path.IsAbs(destination) {
			at = root
		}
		source, to.stat, rest = at, &status{Mode: unix.S_IFDIR}, append(strings.Split(destination, "/"), rest...)
	}
	to.name = at
	if base := path.Base(at); base == "mem" || base == "environ" {
		t.throughProcess(l.th, &to, at, false)
	}
	return to.redirected(source)
}

// redirected sets served, if the kernel would not arrive at source by itself.
func (to target) redirected(source string) target {
	if len(to.held) > 0 || to.throughLogs {
		to.served = source
	}
	return to
}

// serve sets to.stat for one more element of a path, and returns the file that it is the status of.
func (t *Tracer) serve(l lookup, to *target, name string, inImage bool) (source string) {
	if l.th != nil && !l.standIn {
		if source := t.logs.source(name); source != "" {
			to.stat, to.throughLogs = lstat(source), true
			return source
		}
	}
	if inImage {
		to.stat = t.image(name)
		return wire.ImageDir + name
	}
	to.stat = lstat(name)
	changed := l.guard && t.isPolicys(name, to.stat)
	if !changed && (!l.guard || !t.isRewritten(name, to.stat)) {
		return name
	}
	h := t.holdBack(l.th.process, name, to.stat)
	if h.why == "" {
		return name
	}
	h.same = !changed
	to.held, to.stat = append(to.held, h), lstat(h.serve)
	return h.serve
}

// isOthers reports whether a path in /proc belongs to a process that the thread is kept from.
func (t *Tracer) isOthers(th *thread, name string) bool {
	var to target
	t.throughProcess(th, &to, name, false)
	return to.other != 0
}

// throughProcess notes a path's use of a process's folder in /proc, and reports whether name is in one.
func (t *Tracer) throughProcess(th *thread, to *target, name string, isLast bool) bool {
	parts := strings.Split(name, "/")
	if len(parts) < 4 || parts[1] != "proc" {
		return false
	}
	id, err := strconv.Atoi(parts[2])
	if err != nil {
		return false
	}
	switch owner := t.threads[id]; {
	case th == nil || owner == nil || owner.role < th.role:
		to.other = id
	default:
		to.ownFD = isLast && parts[len(parts)-2] == "fd"
	}
	return true
}
