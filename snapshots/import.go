package snapshots

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"github.com/reprise/reprise/snapshots/internal/rootfs"
)

// platform is what an image must be built for.
var platform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

// fileImage reads an image from a file or folder, going by its content.
func (s *Store) fileImage(ctx context.Context, name string) (*Image, error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, err
	}
	var files *rootfs.FS
	var img *Image
	if !info.IsDir() {
		if img, err = s.tarImage(ctx, name, info); err == nil {
			files, err = s.index(img)
		}
	} else if exists(filepath.Join(name, "oci-layout")) || exists(filepath.Join(name, "manifest.json")) {
		files, err = rootfs.Scan(ctx, name, nil)
	} else {
		return s.folderImage(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	if len(files.Root().Names()) == 0 {
		return nil, errors.New("it holds no files")
	}
	contents, err := readLayout(files)
	switch {
	case err != nil:
		return nil, err
	case contents != nil:
		return s.layeredImage(ctx, name, contents.config, len(contents.layers), func(_ context.Context, i int) (io.ReadCloser, error) {
			return files.Open(contents.layers[i])
		})
	case img == nil:
		return s.folderImage(ctx, name)
	}
	return img, nil
}

// identity changes whenever the file does.
func identity(info fs.FileInfo) string {
	st := info.Sys().(*syscall.Stat_t)
	return fmt.Sprint(st.Dev, st.Ino, st.Size, st.Mtim, st.Ctim)
}

func (s *Store) flatImage(ctx context.Context, name, key string, write func(io.Writer) error) (*Image, error) {
	digest, err := s.layer(ctx, object{key: key, label: name}, write)
	return &Image{Recipe: digestPrefix + digest, name: name, layers: []string{digest}}, err
}

func (s *Store) tarImage(ctx context.Context, name string, info fs.FileInfo) (*Image, error) {
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is neither a file nor a folder")
	}
	return s.flatImage(ctx, name, sum("tar", identity(info)), func(w io.Writer) error {
		f, err := os.Open(name)
		if err != nil {
			return err
		}
		return decompress(w, f)
	})
}

// decompress copies r to w, and closes it.
func decompress(w io.Writer, r io.ReadCloser) error {
	defer func() { _ = r.Close() }()
	plain, err := rootfs.Decompress(r)
	if err != nil {
		return err
	}
	defer func() { _ = plain.Close() }()
	_, err = io.Copy(w, plain)
	return err
}

// folderImage takes the caller's own files for root's, as they would be in the caller's sandbox.
func (s *Store) folderImage(ctx context.Context, dir string) (*Image, error) {
	state := sha256.New()
	files, err := rootfs.Scan(ctx, dir, func(name string, info fs.FileInfo) bool {
		_, _ = fmt.Fprintln(state, name, identity(info))
		return true
	})
	if err != nil {
		return nil, err
	}
	if len(files.Root().Names()) == 0 {
		return nil, errors.New("it holds no files")
	}
	return s.flatImage(ctx, dir, sum("folder", state.Sum(nil)), func(w io.Writer) error {
		files.ReadXattrs(dir)
		out := rootfs.NewWriter(w)
		out.Edit = func(h *tar.Header) {
			if h.Uid == os.Geteuid() && h.Uid != 0 {
				h.Uid, h.Gid = 0, 0
			}
		}
		if err := files.Root().Walk(".", out.Add); err != nil {
			return err
		}
		return out.Close()
	})
}

// layeredImage makes an image from its OCI configuration. listed is the number of layers in the
// manifest, and open is called for those that the store lacks.
func (s *Store) layeredImage(ctx context.Context, name string, config []byte, listed int, open func(context.Context, int) (io.ReadCloser, error)) (*Image, error) {
	file, err := v1.ParseConfigFile(bytes.NewReader(config))
	if err != nil {
		return nil, fmt.Errorf("its configuration: %w", err)
	}
	if (file.OS != "" && file.OS != platform.OS) || (file.Architecture != "" && file.Architecture != platform.Architecture) {
		return nil, fmt.Errorf("it is for %s/%s, and this host is %s", file.OS, file.Architecture, platform)
	}
	c := file.Config
	img := &Image{
		Recipe: fmt.Sprintf("%s%x", digestPrefix, sha256.Sum256(config)), Env: c.Env, User: c.User,
		layers: make([]string, len(file.RootFS.DiffIDs)), shell: c.Shell, triggers: c.OnBuild,
	}
	img.Process = Process{Entrypoint: c.Entrypoint, Cmd: c.Cmd}
	if h := c.Healthcheck; h != nil {
		img.Process.Health = Healthcheck{Test: h.Test, Interval: h.Interval, Timeout: h.Timeout, StartPeriod: h.StartPeriod, Retries: h.Retries}
	}
	for port := range c.ExposedPorts {
		img.Process.Expose(port)
	}
	if c.WorkingDir != "" {
		img.Workdir = path.Join("/", c.WorkingDir)
	}
	if s.whole != nil { // Only the manifest is wanted.
		img.layers = nil
		return img, nil
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	for i, want := range file.RootFS.DiffIDs {
		group.Go(func() (err error) {
			img.layers[i], err = s.layer(ctx, object{key: sum("diff", want.String()), label: name}, func(w io.Writer) error {
				if i >= listed {
					return errors.New("the manifest does not list it")
				}
				r, err := open(ctx, i)
				if err != nil {
					return err
				}
				h := sha256.New()
				if err = decompress(io.MultiWriter(w, h), r); err == nil && hex.EncodeToString(h.Sum(nil)) != want.Hex {
					err = fmt.Errorf("it is damaged: its digest is not %s", want)
				}
				return err
			})
			if err != nil {
				return fmt.Errorf("layer %d: %w", i+1, err)
			}
			s.touchLayers(ctx, img.layers[i])
			return nil
		})
	}
	return img, group.Wait()
}

// layout is the one image in an OCI layout or a "docker save" archive.
type layout struct {
	config []byte
	// layers are file names.
	layers []string
}

// readLayout returns nil if files are of neither kind.
func readLayout(files *rootfs.FS) (*layout, error) {
	var saved []struct {
		Config string
		Layers []string
	}
	if readJSON(files, "manifest.json", &saved) == nil && len(saved) > 0 && saved[0].Config != "" {
		if len(saved) > 1 {
			return nil, fmt.Errorf("it holds %d images; save only one", len(saved))
		}
		config, err := files.ReadFile(saved[0].Config)
		return &layout{config, saved[0].Layers}, err
	}
	if files.Root().Child("oci-layout") == nil {
		return nil, nil
	}
	name := "index.json"
	for range 8 {
		var node struct {
			Manifests, Layers []v1.Descriptor
			Config            *v1.Descriptor
		}
		if err := readJSON(files, name, &node); err != nil {
			return nil, err
		}
		if node.Config != nil {
			return readManifest(files, *node.Config, node.Layers)
		}
		fitting := map[v1.Hash]bool{}
		for _, d := range node.Manifests {
			if d.Platform == nil || d.Platform.Satisfies(platform) {
				name, fitting[d.Digest] = blobName(d), true
			}
		}
		if len(fitting) != 1 {
			return nil, fmt.Errorf("it holds %d images for %s, and must hold one", len(fitting), platform)
		}
	}
	return nil, errors.New("its indexes are nested more than 8 deep")
}

func readManifest(files *rootfs.FS, config v1.Descriptor, layers []v1.Descriptor) (*layout, error) {
	data, err := files.ReadFile(blobName(config))
	if err != nil {
		return nil, err
	}
	if fmt.Sprintf("%x", sha256.Sum256(data)) != config.Digest.Hex {
		return nil, fmt.Errorf("%s is damaged", blobName(config))
	}
	l := &layout{config: data}
	for _, d := range layers {
		l.layers = append(l.layers, blobName(d))
	}
	return l, nil
}

func blobName(d v1.Descriptor) string { return path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex) }

func readJSON(files *rootfs.FS, name string, v any) error {
	data, err := files.ReadFile(name)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}
