package snapshots

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/reprise/reprise/snapshots/internal/dockerfile"
	"github.com/reprise/reprise/snapshots/internal/rootfs"
)

// runMounted runs a RUN on mounted, which is onto with its mounts copied in. It returns onto with
// what the command changed outside those mounts.
func (b *builder) runMounted(ctx context.Context, r *dockerfile.Run, mounted, onto *Image) (*Image, error) {
	step := Step{Image: mounted, Argv: r.Argv, Env: r.Env, Workdir: r.Workdir, User: r.User, Offline: r.Offline}
	if len(r.Mounts) == 0 {
		return b.Extend(ctx, step, b.run)
	}
	img, err := b.Extend(ctx, step, func(ctx context.Context, step Step, layer io.Writer) error {
		files, err := b.index(mounted)
		if err != nil {
			return err
		}
		targets := make([]string, len(r.Mounts))
		for i, mount := range r.Mounts {
			if targets[i], _, err = files.Resolve(mount.Target()); err != nil {
				return err
			}
		}
		return pipe(func(w io.Writer) error { return b.run(ctx, step, w) }, func(r io.Reader) error { return copyOutside(layer, r, targets) })
	})
	if err != nil {
		return nil, err
	}
	img.layers = slices.Delete(img.layers, len(onto.layers), len(mounted.layers))
	return img.seal(), nil
}

// copyOutside copies a layer, less its entries and deletions at or below any of some absolute paths.
func copyOutside(w io.Writer, r io.Reader, targets []string) error {
	in, out := tar.NewReader(r), tar.NewWriter(w)
	for {
		header, err := in.Next()
		if err == io.EOF {
			return out.Close()
		} else if err != nil {
			return err
		}
		dir, base := path.Split(path.Join("/", header.Name))
		name := dir + strings.TrimPrefix(base, ".wh.") + "/"
		if slices.ContainsFunc(targets, func(target string) bool { return strings.HasPrefix(name, target+"/") }) {
			continue
		}
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.Copy(out, in); err != nil {
			return err
		}
	}
}

// download returns onto with a fetched file in its root, which only root can read, as in Docker.
func (b *builder) download(ctx context.Context, d *dockerfile.Download, onto *Image) (*Image, error) {
	digest, err := b.onlineLayer(ctx, object{key: sum("ADD", *d), label: brief("ADD", d.URL), shared: true}, func(w io.Writer) error {
		scratch, err := b.cache.Draft()
		if err != nil {
			return err
		}
		defer scratch.Close()
		body, err := os.CreateTemp(scratch.Dir, "")
		if err != nil {
			return err
		}
		defer func() { _ = body.Close() }()
		hash := sha256.New()
		if err := b.run(ctx, Step{URL: d.URL}, io.MultiWriter(body, hash)); err != nil {
			return err
		}
		if got := hex.EncodeToString(hash.Sum(nil)); d.SHA256 != "" && got != d.SHA256 {
			return fmt.Errorf("%s has the checksum sha256:%s, not sha256:%s", d.URL, got, d.SHA256)
		}
		return writeAlone(w, d.Name, body)
	})
	if err != nil {
		return nil, err
	}
	img := onto.next("ADD", *d)
	img.layers = append(img.layers, digest)
	return img.seal(), nil
}

// writeAlone writes a tar of one file.
func writeAlone(w io.Writer, name string, file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	out := tar.NewWriter(w)
	if err := out.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: info.Size(), ModTime: rootfs.Epoch}); err != nil {
		return err
	}
	if _, err := io.Copy(out, io.NewSectionReader(file, 0, info.Size())); err != nil {
		return err
	}
	return out.Close()
}
