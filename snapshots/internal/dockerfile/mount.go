package dockerfile

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"github.com/reprise/reprise/snapshots/internal/rootfs"
)

// Mount returns a Copy that does to an image what mounting does: it puts a file or folder of from in the
// place of whatever is at target. An empty source gives an empty folder.
func Mount(from *Stage, source, target string) *Copy {
	c := &Copy{From: from, dest: target, replace: true}
	if source != "" {
		c.sources = []string{source}
	}
	return c
}

// MountFolder is Mount for a path below a folder of the host. The path has no links in it, and may be missing.
func MountFolder(ctx context.Context, dir, source, target string) (*Copy, error) {
	files, err := scan(ctx, dir, func(name string, _ fs.FileInfo) bool {
		return source == "." || strings.HasPrefix(source+"/", name+"/") || strings.HasPrefix(name, source+"/")
	})
	if err != nil {
		return nil, err
	}
	if _, err := files.Stat(source); errors.Is(err, fs.ErrNotExist) {
		return Mount(nil, "", target), nil
	}
	c := Mount(nil, source, target)
	return c, c.takeContext(files)
}

// Target returns the path that the Copy writes to.
func (c *Copy) Target() string { return c.dest }

// replaceAt is copier.all for a Mount. The name is resolved.
func (c *copier) replaceAt(name string, matches []match) error {
	if name == "/" {
		return errors.New("nothing can be mounted on /")
	}
	if err := c.makeFolder(path.Dir(name)); err != nil {
		return err
	}
	c.out.Edit = nil
	if err := c.out.Text(path.Join(path.Dir(name), ".wh."+path.Base(name)), "", 0); err != nil {
		return err
	}
	c.edit(c.Copy.From == nil)
	if len(matches) == 0 {
		return c.add(name, &rootfs.File{Type: tar.TypeDir, Mode: 0o755, ModTime: rootfs.Epoch})
	}
	return matches[0].file.Walk(name, c.add)
}

// mount plans one --mount of a RUN. It returns nil for one that needs nothing done.
func (s *stagePlanner) mount(m *instructions.Mount) (c *Copy, err error) {
	switch target := s.absolute(m.Target); {
	case m.Type == instructions.MountTypeSecret || m.Type == instructions.MountTypeSSH:
		if m.Required {
			return nil, fmt.Errorf("--mount=type=%s,required is not supported: a build is given no secrets", m.Type)
		}
		return nil, nil // Docker too mounts nothing unless it is given one.
	case m.Type == instructions.MountTypeCache && m.From == "":
		return nil, nil
	case target == "/":
		return nil, errors.New("--mount needs a target other than /")
	case m.Type == instructions.MountTypeTmpfs:
		c = Mount(nil, "", target)
		c.chmod = "1777"
	case m.From != "":
		c = Mount(nil, path.Join("/", m.Source), target)
		c.From, err = s.copySource(m.From, s.index)
	default:
		c = Mount(nil, path.Join(".", m.Source), target)
		err = c.takeContext(s.context)
	}
	return c, err
}
