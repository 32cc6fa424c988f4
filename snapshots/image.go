package snapshots

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/reprise/reprise/snapshots/internal/cache"
	"github.com/reprise/reprise/snapshots/internal/rootfs"
)

const (
	layerFile   = "layer.tar"
	defaultPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// Image is a root file system with the settings of the processes in it. It must not be changed,
// and is good only with the Store that made it and that Store's views.
type Image struct {
	// Digest identifies the bytes of the image.
	Digest string
	// Recipe identifies what it was made from. It is the same after a rebuild and on another machine.
	Recipe string
	// Env holds NAME=value pairs, among them PATH.
	Env []string
	// User is as in a Dockerfile's USER, and Workdir is absolute. Either may be empty.
	User, Workdir string
	// Process is not part of Digest.
	Process Process

	name string
	// host is set if the image lies above the host's system folders.
	host *host
	// layers are digests, lowest first.
	layers []string
	// shell and triggers are a Dockerfile's SHELL and ONBUILD.
	shell, triggers []string
	// grafts are other images, each by the folder of this one at which it shows.
	grafts map[string]*Image
}

// Image returns the image that ref names: "host"; the path of an OCI layout, a "docker save"
// archive, or a root file system as a tar or a folder; or else a registry reference. A reference
// is pulled only if it is not in the store. A ref gives one answer for as long as the Store is open,
// except that "host" follows RefreshHost.
func (s *Store) Image(ctx context.Context, ref string) (*Image, error) {
	whole := s.withLayers()
	switch {
	case ref != "host" && (looksLikePath(ref) || exists(ref)):
		return whole.loadOnce(ctx, "path", ref, whole.fileImage)
	case s.noLayers: // A view from Manifests can then still identify it.
		return s.Named(ctx, ref)
	}
	return whole.Named(ctx, ref)
}

// Named returns "host" or a registry's image. It is for a name that a task gives, which is never
// taken for a path, since a task has no claim on the host's files.
func (s *Store) Named(ctx context.Context, name string) (*Image, error) {
	if name == "host" {
		return s.withLayers().hostImage(ctx)
	}
	return s.loadOnce(ctx, "name", name, s.pull)
}

func (s *Store) loadOnce(ctx context.Context, space, ref string, load func(context.Context, string) (*Image, error)) (*Image, error) {
	valid := func(img *Image) bool {
		s.touchLayers(ctx, img.layers...)
		return s.hasLayers(img)
	}
	return s.images.Get(ctx, space+" "+ref, valid, func() (*Image, error) {
		img, err := load(ctx, ref)
		if err != nil {
			return nil, fmt.Errorf("image %s: %w", ref, err)
		}
		img.name = ref
		return img.seal(), nil
	})
}

// hasLayers is false if the store's folder was emptied under a running process.
func (l *local) hasLayers(img *Image) bool {
	return !slices.ContainsFunc(img.layers, func(digest string) bool { return !l.usable(cache.Ref{Kind: kindLayer, Name: digest}) })
}

func looksLikePath(ref string) bool {
	return ref == "" || strings.ContainsAny(ref[:1], "./~") ||
		slices.Contains([]string{".tar", ".gz", ".tgz", ".zst", ".xz", ".bz2"}, filepath.Ext(ref))
}

// seal completes an image once its layers and settings are final.
func (img *Image) seal() *Image {
	if !slices.ContainsFunc(img.Env, func(pair string) bool { return strings.HasPrefix(pair, "PATH=") }) {
		img.Env = append([]string{defaultPath}, img.Env...)
	}
	img.Env = slices.Clip(img.Env)
	img.Digest = digestPrefix + sum(img.files(len(img.layers)), img.Env, img.User, img.Workdir)
	return img
}

// files identifies the file system that the first n layers make.
func (img *Image) files(n int) string {
	if len(img.grafts) > 0 {
		return img.graftedFiles(n)
	}
	if img.host != nil {
		return sum(img.host.id, img.layers[:n])
	}
	return sum(img.layers[:n])
}

// next returns a copy of the image to change and seal. The instruction goes into its recipe.
func (img *Image) next(instruction ...any) *Image {
	next := *img
	next.Recipe = digestPrefix + sum(img.Recipe, sum(instruction...))
	next.Env, next.layers = slices.Clone(img.Env), slices.Clone(img.layers)
	return &next
}

// index reads the headers of the image's layers.
func (l *local) index(img *Image) (*rootfs.FS, error) {
	fs := rootfs.New()
	if img.host != nil {
		for _, name := range img.host.folders {
			fs.Above(name, filepath.Join(img.host.root, name), img.host.hidden)
		}
	}
	for i, digest := range img.layers {
		if err := fs.Apply(filepath.Join(l.cache.Path(cache.Ref{Kind: kindLayer, Name: digest}), layerFile)); err != nil {
			return nil, fmt.Errorf("image %s, layer %d: %w", img.name, i+1, err)
		}
	}
	return fs, l.indexGrafts(fs, img)
}

// layer returns the digest of the layer with o's key. If need be, write supplies it as a plain tar.
func (s *Store) layer(ctx context.Context, o object, write func(io.Writer) error) (string, error) {
	o.kind = kindLayer
	o.build = func(ctx context.Context, dir string) error {
		f, err := os.Create(filepath.Join(dir, layerFile))
		if err != nil {
			return err
		}
		out := bufio.NewWriterSize(f, 1<<18)
		err = pipe(write, func(r io.Reader) error { return rootfs.Normalize(ctx, out, r) })
		if err == nil {
			err = out.Flush()
		}
		return errors.Join(err, f.Close())
	}
	ref, err := s.object(ctx, o)
	return ref.Name, err
}

// pipe feeds what write writes to read, and returns the error of whichever failed first.
func pipe(write func(io.Writer) error, read func(io.Reader) error) error {
	r, w := io.Pipe()
	group, failed := errgroup.WithContext(context.Background())
	// A failure breaks the pipe only after the group has recorded it, so the error that this causes
	// at the other end always comes second.
	context.AfterFunc(failed, func() { _ = r.CloseWithError(context.Cause(failed)) })
	group.Go(func() error {
		if err := read(bufio.NewReaderSize(r, 1<<17)); err != nil {
			return err
		}
		_, err := io.Copy(io.Discard, r)
		return err
	})
	group.Go(func() error {
		out := bufio.NewWriterSize(w, 1<<17)
		if err := write(out); err != nil {
			return err
		}
		return errors.Join(out.Flush(), w.Close())
	})
	return group.Wait()
}

// Step is a command that changes an image's files, or else a download.
type Step struct {
	Image         *Image
	Argv, Env     []string
	Workdir, User string
	// Offline denies the command the build's network.
	Offline bool
	// URL is set for a download, which has no Image or Argv.
	URL string
}

// RunFunc runs a step in a sandbox, and writes what changed to layer as an uncompressed OCI layer:
// a tar in which ".wh." files mark deletions. For a download it writes the body of the response.
type RunFunc func(ctx context.Context, step Step, layer io.Writer) error

// Extend returns step.Image with the changes that the step makes, and its settings as they were.
// It calls run only if the store does not have them.
func (s *Store) Extend(ctx context.Context, step Step, run RunFunc) (*Image, error) {
	if step.Image == nil || len(step.Argv) == 0 {
		return nil, errors.New("a build step needs an image and a command")
	}
	command := sum("RUN", step.Argv, step.Env, step.Workdir, step.User)
	if step.Offline {
		command = sum(command, "offline")
	}
	o := object{key: sum(step.Image.Digest, command), label: brief("RUN", step.Argv[len(step.Argv)-1]), shared: true}
	digest, err := s.onlineLayer(ctx, o, func(w io.Writer) error { return run(ctx, step, w) })
	if err != nil {
		return nil, err
	}
	img := step.Image.next(command)
	img.layers = append(img.layers, digest)
	return img.seal(), nil
}

// brief makes a label of one short line.
func brief(words ...string) string {
	return fmt.Sprintf("%.60s", strings.Join(strings.Fields(strings.Join(words, " ")), " "))
}
