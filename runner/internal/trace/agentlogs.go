package trace

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// agentLogs are the files that the host has put in wire.HostLogsDir. The verifier is served them in
// wire.AgentLogsDir, whatever is on the disk there, so the policy can neither plant nor race them, nor keep
// them out by filling the disk. The disk gets only empty stand-ins, which put their names in the folder's listing.
type agentLogs struct {
	// dir is wire.AgentLogsDir without the image's links, and names and versions are those of the files.
	dir      string
	names    []string
	versions []version
}

// findAgentLogs lists the files to serve.
func (t *Tracer) findAgentLogs() agentLogs {
	logs := agentLogs{dir: path.Join(t.realPath(path.Dir(wire.AgentLogsDir)), path.Base(wire.AgentLogsDir))}
	logs.names = slices.DeleteFunc(entries(wire.HostLogsDir), func(name string) bool {
		return t.config.KeepsAgentLogs && lstat(path.Join(logs.dir, name)).isRegular()
	})
	for _, name := range logs.names {
		logs.versions = append(logs.versions, lstat(path.Join(wire.HostLogsDir, name)).version())
	}
	return logs
}

// source returns the file that is served for a path, or "" if that is the disk's own.
func (l agentLogs) source(name string) string {
	dir, base := path.Split(name)
	switch {
	case len(l.names) == 0:
	case name == l.dir && !lstat(l.dir).isDir():
		return wire.HostLogsDir
	case path.Clean(dir) == l.dir && (slices.Contains(l.names, base) || !lstat(l.dir).isDir()):
		return path.Join(wire.HostLogsDir, base)
	}
	return ""
}

// placeStandIns returns a function that removes them again. For a command that is not traced they are links to
// the files themselves. Every failure is ignored, since it is the policy's doing and only hides a name.
func (l agentLogs) placeStandIns(asLinks bool) (remove func()) {
	if len(l.names) == 0 {
		return func() {}
	}
	if !lstat(l.dir).isDir() {
		_ = os.Remove(l.dir)
		_ = os.Mkdir(l.dir, 0o755)
	}
	fd, err := unix.Open(l.dir, unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return func() {}
	}
	var placed []string
	for _, name := range l.names {
		if stat := lstat(path.Join(l.dir, name)); stat.isRegular() && !asLinks {
			continue
		} else if stat.isDir() {
			_ = os.RemoveAll(path.Join(l.dir, name))
		}
		_ = unix.Unlinkat(fd, name, 0)
		if placed = append(placed, name); asLinks {
			_ = unix.Symlinkat(path.Join(wire.HostLogsDir, name), fd, name)
		} else if file, err := unix.Openat(fd, name, unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o644); err == nil {
			_ = unix.Close(file)
		}
	}
	return func() {
		for _, name := range placed {
			_ = unix.Unlinkat(fd, name, 0)
		}
		_ = unix.Close(fd)
	}
}

// isAgentLog reports whether the kernel would be led to one of the host's files, or to their folder.
func (to target) isAgentLog() bool { return within(cmp.Or(to.served, to.name), wire.HostLogsDir) }

// exposeToReply is for a process that reads one of the host's files. Tests take code out of a reply, so what
// it writes is made from the policy's code, also where a shell has redirected its output.
func (t *Tracer) exposeToReply(p *process) {
	t.expose(p)
	output, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/1", p.id))
	if live := lstat(output); live.isRegular() {
		if by, written := t.authorOf(live); written {
			by.derived = true
			t.authors[live.inode()] = by
		}
	}
}

// checkAgentLogs finds a change that no traced call has made, as through a descriptor that was passed to another process.
func (t *Tracer) checkAgentLogs() {
	for i, name := range t.logs.names {
		if lstat(path.Join(wire.HostLogsDir, name)).version() != t.logs.versions[i] {
			t.report(hold{unit: path.Join(wire.AgentLogsDir, name), why: changedMeanwhile, fatal: true})
		}
	}
}

// refuseAgentLog keeps the host's files from being changed by anyone.
func refuseAgentLog(a *access) unix.Errno {
	switch {
	case !a.writes:
		return 0
	case a.action == rename || a.action == link: // mv then copies the file.
		return unix.EXDEV
	case a.action == create:
		return unix.EEXIST
	}
	return unix.EROFS
}
