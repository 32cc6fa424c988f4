package guest

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/reprise/reprise/runner/internal/wire"
)

// These bound the memory and the time that a task's files can cost whoever collects them.
const (
	maxCollectEntries = 50_000
	maxCollectPath    = 1024
)

// collection is the answer to one wire.Collect while it is being made. All its files are reached
// through now and was, so no link that the task makes meanwhile leads anywhere else.
type collection struct {
	*wire.Collect
	// now is the sandbox's folder and was the image's. Either may be nil.
	now, was *os.Root
	// top is the name in now of what was asked for, if that is not now itself.
	top      string
	excluded *regexp.Regexp
	files    []wire.File
	// entries counts those that have been looked at.
	entries int
}

// collect answers a Get that names no cell. The guest is outside the sandbox's limits, so doing
// this here cannot break one.
func (g *guest) collect(stream *stream, get *wire.Get) {
	c := &collection{Collect: get.Collect}
	defer c.close()
	var dir string
	err := g.inside(func() (err error) {
		if !c.Changed {
			return c.open(get.Path)
		}
		dir, err = c.openViews(get.Path)
		return err
	})
	if reply(stream, wire.Response{}, err); err != nil {
		return
	}
	if c.Changed {
		c.findChanges(g.layers, dir)
	} else {
		c.find(c.now, c.top, ".")
	}
	stream.sendChunks(c.send)
}

// collectInCell answers a Get for files that only this cell sees.
func collectInCell(stream *stream, get *wire.Get) {
	c := &collection{Collect: get.Collect}
	defer c.close()
	err := c.open(get.Path)
	if reply(stream, wire.Response{}, err); err == nil {
		c.find(c.now, c.top, ".")
		stream.sendChunks(c.send)
	}
}

// openBeneathRoot opens a folder whose path has no links in it. Should one have appeared, it cannot be
// one of those in /proc that lead out of the sandbox's root.
func openBeneathRoot(dir string) (*os.Root, error) {
	root, err := os.OpenRoot("/")
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	return root.OpenRoot(path.Join(".", dir) + "/.") // With the dot, a FIFO is not opened.
}

// open gets ready to find what is at a path. It follows links as far as the folder that holds that.
func (c *collection) open(name string) (err error) {
	if c.Exclude != "" {
		if c.excluded, err = regexp.Compile(c.Exclude); err != nil {
			return err
		}
	}
	name = path.Clean(name)
	dir, err := filepath.EvalSymlinks(path.Dir(name))
	if err != nil {
		return err
	} else if within(path.Join(dir, path.Base(name)), []string{wire.ServicesDir}) { // No cell of the policy's sees that.
		return os.ErrNotExist
	}
	if c.now, err = openBeneathRoot(dir); err != nil {
		return err
	}
	c.top = path.Join(".", path.Base(name))
	_, err = c.now.Lstat(c.top)
	return err
}

func (c *collection) close() {
	closeRoots(c.now, c.was)
}

func closeRoots(roots ...*os.Root) {
	for _, root := range roots {
		if root != nil {
			_ = root.Close()
		}
	}
}

// find lists what is at and beneath an entry of dir, under the given name.
func (c *collection) find(dir *os.Root, entry, name string) {
	info, err := dir.Lstat(entry)
	switch {
	case err != nil || !c.admit(name):
	case info.Mode().IsRegular():
		c.files = append(c.files, wire.File{Name: []byte(name), Now: versionOf(info)})
	case info.IsDir():
		folder := subfolder(dir, entry)
		defer closeRoots(folder)
		for _, child := range childNames(folder) {
			if name := path.Join(name, child); c.excluded == nil || !c.excluded.MatchString("./"+name) {
				c.find(folder, child, name)
			}
		}
	default:
		c.leaveOut(name, describeIrregular(dir, entry, info))
	}
}

// admit reports whether there is room to look at one more entry.
func (c *collection) admit(name string) bool {
	c.entries++
	switch {
	case c.entries == maxCollectEntries+1:
		c.leaveOut(".", fmt.Sprintf("all after the first %d entries", maxCollectEntries))
	case c.entries > maxCollectEntries:
	case len(name) > maxCollectPath:
		c.leaveOut(name[:maxCollectPath], fmt.Sprintf("a path of over %d bytes", maxCollectPath))
	default:
		return true
	}
	return false
}

func (c *collection) leaveOut(name, reason string) {
	c.files = append(c.files, wire.File{Name: []byte(name), LeftOut: reason})
}

func describeIrregular(dir *os.Root, entry string, info fs.FileInfo) string {
	if target, err := dir.Readlink(entry); err == nil {
		return fmt.Sprintf("a link to %.200q", target)
	}
	if info.Mode().Type() == fs.ModeNamedPipe {
		return "a FIFO"
	}
	return "a socket or a device"
}

// subfolder returns nil unless the entry of dir, which may be nil, is a folder itself.
func subfolder(dir *os.Root, entry string) *os.Root {
	if info := lstatIn(dir, entry); info == nil || !info.IsDir() {
		return nil
	}
	folder, _ := dir.OpenRoot(entry + "/.")
	return folder
}

// lstatIn returns nil if there is no such entry, or no dir.
func lstatIn(dir *os.Root, entry string) fs.FileInfo {
	if dir == nil {
		return nil
	}
	info, _ := dir.Lstat(entry)
	return info
}

// childNames returns the sorted names in a folder, which may be nil: enough of them to exceed maxCollectEntries.
func childNames(dir *os.Root) []string {
	if dir == nil {
		return nil
	}
	folder, err := dir.Open(".")
	if err != nil {
		return nil
	}
	defer func() { _ = folder.Close() }()
	names, _ := folder.Readdirnames(maxCollectEntries + 1)
	slices.Sort(names)
	return names
}

// versionOf returns nil for all but a regular file or a link.
func versionOf(info fs.FileInfo) *wire.FileVersion {
	if info == nil || !info.Mode().IsRegular() && info.Mode().Type() != fs.ModeSymlink {
		return nil
	}
	return &wire.FileVersion{Mode: info.Mode(), Size: info.Size()}
}

// sendOrder puts small files first. Among changes, it puts the image's own files before new ones, and
// those near the top before the depths of an installed package.
func (c *collection) sendOrder(a, b wire.File) int {
	rank := func(f wire.File) int {
		if !c.Changed || f.Was != nil {
			return 0
		}
		return 1 + strings.Count(string(f.Name), "/")
	}
	return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Bytes(), b.Bytes()))
}

// send writes the files that the budget allows, and names some of the others.
func (c *collection) send(w io.Writer) error {
	slices.SortStableFunc(c.files, c.sendOrder)
	bytes, files, leftOut := c.Bytes, c.Files, 0
	for _, file := range c.files {
		switch {
		case file.LeftOut != "":
		case file.Bytes() > bytes || file.Bytes() < 0:
			file.LeftOut = wire.OverCap
		case files == 0:
			file.LeftOut = fmt.Sprintf("over the limit of %d files", c.Files)
		default:
			bytes, files = bytes-file.Bytes(), files-1
		}
		if file.LeftOut != "" {
			if leftOut++; leftOut > wire.MaxLeftOut {
				continue
			}
		}
		if err := c.sendFile(w, file); err != nil {
			return err
		}
	}
	if leftOut <= wire.MaxLeftOut {
		return nil
	}
	return wire.Send(w, wire.File{Name: []byte("."), LeftOut: fmt.Sprintf("%d more files", leftOut-wire.MaxLeftOut)})
}

// sendFile cuts or pads a file that has changed since it was found to the size that it had then.
func (c *collection) sendFile(w io.Writer, file wire.File) error {
	var contents []io.Reader
	for i, version := range []*wire.FileVersion{file.Was, file.Now} {
		if version == nil || file.LeftOut != "" {
			continue
		}
		content := openContent([]*os.Root{c.was, c.now}[i], path.Join(c.top, string(file.Name)))
		if content == nil {
			file.LeftOut, contents = "it could not be read", nil
			break
		}
		defer func() { _ = content.Close() }()
		contents = append(contents, io.LimitReader(io.MultiReader(content, zeros{}), version.Size))
	}
	if err := wire.Send(w, file); err != nil {
		return err
	}
	return copyAll(w, io.MultiReader(contents...))
}

// openContent returns a regular file's bytes or a link's target, or else nil.
func openContent(dir *os.Root, name string) io.ReadCloser {
	info := lstatIn(dir, name)
	if info == nil {
		return nil
	}
	if file := openRegular(dir, name, info); file != nil {
		return file
	}
	if target, err := dir.Readlink(name); err == nil {
		return io.NopCloser(strings.NewReader(target))
	}
	return nil
}
