package dockerfile

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/sys/user"

	"github.com/reprise/reprise/snapshots/internal/rootfs"
)

// Copy is a COPY, an ADD, or the making of a WORKDIR: a layer that needs no sandbox.
type Copy struct {
	// From is the stage that the files come from, or nil for the Dockerfile's folder.
	From *Stage

	sources      []string
	texts        []instructions.SourceContent
	dest         string
	intoFolder   bool
	chown, chmod string
	unpack       bool
	// replace is set for a Mount.
	replace bool

	context        *rootfs.FS
	content, modes []byte
}

// Recipe identifies the instruction and the content that it takes from the Dockerfile's folder.
func (c *Copy) Recipe() string {
	recipe := fmt.Sprintf("%q %#v %q %t %q %q %t %x", c.sources, c.texts, c.dest, c.intoFolder, c.chown, c.chmod, c.unpack, c.content)
	if c.replace {
		return recipe + " mount"
	}
	return recipe
}

// Key is the Recipe with the exact modes of the files.
func (c *Copy) Key() string { return c.Recipe() + string(c.modes) }

// Places are the file systems that a Copy works with.
type Places struct {
	// From holds the files of Copy.From, if that is set. Onto is what the layer will be applied to.
	From, Onto *rootfs.FS
	// Scratch is a folder for temporary files.
	Scratch string
}

// Write writes the layer as a tar.
func (c *Copy) Write(ctx context.Context, w io.Writer, places Places) error {
	if c.From == nil {
		places.From = c.context
	}
	matches, err := c.match(places.From)
	if err != nil {
		return err
	}
	cp := &copier{Copy: c, Places: places, ctx: ctx, out: rootfs.NewWriter(w), made: map[string]bool{}}
	if cp.owner, err = lookUpOwner(places.Onto, c.chown); err != nil {
		// WORKDIR may follow a USER whose account a later step adds.
		if len(c.sources)+len(c.texts) > 0 {
			return err
		}
	}
	if cp.mode, err = parseMode(c.chmod); err != nil {
		return err
	}
	dest, existing, err := places.Onto.Resolve(c.dest)
	if err != nil {
		return err
	}
	cp.folder, cp.file = dest, ""
	if !c.intoFolder && !existing.IsDir() && len(matches)+len(c.texts) == 1 {
		cp.file = dest
	}
	if c.replace {
		err = cp.replaceAt(dest, matches)
	} else {
		err = cp.all(matches)
	}
	if err != nil {
		return err
	}
	return cp.out.Close()
}

// copier is the state of one Copy.Write.
type copier struct {
	*Copy
	Places
	ctx   context.Context
	out   *rootfs.Writer
	owner *user.ExecUser
	mode  func(*tar.Header)
	// folder is where things go; but if file is set, a lone file gets that name.
	folder, file string
	made         map[string]bool
}

func (c *copier) all(matches []match) error {
	if c.file == "" {
		if err := c.makeFolder(c.folder); err != nil {
			return err
		}
	}
	for _, m := range matches {
		if err := c.one(m); err != nil {
			return err
		}
	}
	for _, text := range c.texts {
		name, err := c.place(text.Path)
		if err != nil {
			return err
		}
		c.edit(true)
		if err := c.out.Text(name, text.Data, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func (c *copier) one(m match) error {
	fromContext := c.Copy.From == nil
	if m.file.IsDir() {
		return c.contents(m.file, fromContext)
	}
	if c.unpack && isArchive(m.file) {
		archive, err := c.openArchive(m.file)
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		return c.contents(archive.Root(), false)
	}
	name, err := c.place(m.name)
	if err != nil {
		return err
	}
	c.edit(fromContext)
	return c.add(name, m.file)
}

// place returns the name that a file gets, having made its folder.
func (c *copier) place(source string) (string, error) {
	if c.file == "" {
		return path.Join(c.folder, path.Base(source)), nil
	}
	return c.file, c.makeFolder(path.Dir(c.file))
}

// contents copies what a folder holds.
func (c *copier) contents(folder *rootfs.File, toRoot bool) error {
	if err := c.makeFolder(c.folder); err != nil {
		return err
	}
	c.edit(toRoot)
	return folder.Walk(c.folder, func(name string, f *rootfs.File) error {
		if f == folder {
			return nil
		}
		// A folder is merged with the one that a link leads to, such as /bin with /usr/bin.
		if resolved, old, err := c.Onto.Resolve(name); err == nil && f.IsDir() && old.IsDir() {
			name = resolved
		}
		return c.add(name, f)
	})
}

func (c *copier) add(name string, f *rootfs.File) error {
	if strings.Contains(name, "/.wh.") {
		return fmt.Errorf(`%s: an image cannot hold a name that starts with ".wh."`, name)
	}
	c.made[name] = f.IsDir()
	return c.out.Add(name, f)
}

// edit sets the owner and mode of what is written next.
func (c *copier) edit(toRoot bool) {
	c.out.Edit = func(h *tar.Header) {
		if c.owner != nil {
			h.Uid, h.Gid = c.owner.Uid, c.owner.Gid
		} else if toRoot {
			h.Uid, h.Gid = 0, 0
		}
		c.mode(h)
	}
}

// makeFolder writes those of a resolved name's folders that are missing.
func (c *copier) makeFolder(name string) error {
	_, old, err := c.Onto.Resolve(name)
	if err != nil || old.IsDir() || c.made[name] {
		return err
	} else if old != nil {
		return fmt.Errorf("%s is not a folder", name)
	}
	if err := c.makeFolder(path.Dir(name)); err != nil {
		return err
	}
	folder := &rootfs.File{Type: tar.TypeDir, Mode: 0o755, ModTime: rootfs.Epoch}
	if c.owner != nil {
		folder.UID, folder.GID = c.owner.Uid, c.owner.Gid
	}
	c.out.Edit = nil
	return c.add(name, folder)
}

// decompressed calls read with the plain content of a file.
func decompressed(f *rootfs.File, read func(io.Reader) error) error {
	r, err := f.Open()
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }()
	plain, err := rootfs.Decompress(r)
	if err != nil {
		return err
	}
	return errors.Join(read(plain), plain.Close())
}

func isArchive(f *rootfs.File) bool {
	return decompressed(f, func(r io.Reader) error {
		_, err := tar.NewReader(r).Next()
		return err
	}) == nil
}

func (c *copier) openArchive(f *rootfs.File) (*rootfs.FS, error) {
	out, err := os.CreateTemp(c.Scratch, "")
	if err != nil {
		return nil, err
	}
	err = decompressed(f, func(r io.Reader) error { return rootfs.Normalize(c.ctx, out, r) })
	if err = errors.Join(err, out.Close()); err != nil {
		return nil, err
	}
	files := rootfs.New()
	return files, files.Apply(out.Name())
}
