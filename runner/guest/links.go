package guest

import (
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/reprise/reprise/runner/internal/wire"
)

// links lists the symbolic links that were made in the sandbox.
func (a *agent) links() (links []string) {
	for _, l := range a.layers {
		_ = l.walk(func(name string, info fs.FileInfo) error { // A link that is too deep matters only through one that is not.
			if info.Mode()&fs.ModeSymlink != 0 {
				links = append(links, path.Join("/", l.at, name))
			}
			return nil
		})
	}
	return links
}

func unlink(request *wire.Unlink) (response wire.Response, err error) {
	for _, link := range request.Links {
		// A link inside one of the folders is covered by the cell's own, whose files must stay.
		if within(link, request.Folders) || !leadsInto(link, request.Folders) {
			continue
		}
		if err := os.RemoveAll(link); err != nil {
			return response, err
		}
		response.Changes = append(response.Changes, wire.Change{Path: link, Kind: "deleted"})
	}
	return response, nil
}

// leadsInto follows a path, whose end need not exist, and reports whether it enters one of the
// folders. The links of a process in /proc count too: where they lead depends on who asks.
func leadsInto(name string, folders []string) bool {
	at, rest := "/", strings.Split(name, "/")
	for hops := 0; len(rest) > 0 && hops <= 40; {
		next := path.Join(at, rest[0])
		rest = rest[1:]
		if within(next, folders) {
			return true
		}
		target, err := os.Readlink(next)
		if err != nil {
			at = next
			continue
		}
		if within(at, []string{"/proc"}) && (path.Base(next) == "root" || path.Base(next) == "cwd") {
			return true
		}
		if hops++; path.IsAbs(target) {
			at = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return false
}
