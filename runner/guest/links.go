package guest

import (
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// links lists the symbolic links that were made in the sandbox. A link whose own path is too long to
// open is left out, since it matters only through one that is not.
func (g *guest) links() (links []string) {
	_ = walkLayers(g.layers, func(l layer, e entry) error {
		if name := path.Join("/", l.at, e.path); e.Mode()&fs.ModeSymlink != 0 && len(name) < unix.PathMax {
			links = append(links, name)
		}
		return nil
	})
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
		response.Paths = append(response.Paths, link)
	}
	return response, nil
}

// leadsInto follows a path, whose end need not exist, and reports whether it enters one of the
// folders. The links of a process in /proc count too: where they lead depends on who asks.
// So does a path that grows too long to follow.
func leadsInto(name string, folders []string) bool {
	at, rest := "/", strings.Split(name, "/")
	for hops := 0; len(rest) > 0 && hops <= 40; {
		next := path.Join(at, rest[0])
		rest = rest[1:]
		if within(next, folders) || len(next) >= unix.PathMax {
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
