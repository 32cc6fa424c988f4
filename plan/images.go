package plan

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/reprise/reprise/datasets/taskfiles"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/snapshots"
)

// buildFolder is the name under which a folder with a Dockerfile is packed.
const buildFolder = "image"

// buildContent packs a folder with a Dockerfile.
func buildContent(dir string) content {
	return func(w io.Writer) error {
		archive := tar.NewWriter(w)
		if err := taskfiles.Archive(archive, taskfiles.Dir(dir), buildFolder); err != nil {
			return fmt.Errorf("%s: %w", dir, err)
		}
		return archive.Close()
	}
}

// LocalImages identifies the archives, and the folders with a Dockerfile, that the plan names as images on
// this host. It refuses any other folder, whose owners and special files might not survive the journey.
func (p *Plan) LocalImages(ctx context.Context) (map[string]Input, error) {
	images := map[string]Input{}
	for _, c := range p.Combinations {
		name := c.Settings.Episode.Image
		info, err := os.Stat(name)
		if _, seen := images[name]; seen || name == "host" || err != nil {
			continue
		}
		switch {
		case !info.IsDir():
			images[name], err = fileInput(ctx, name)
		case snapshots.IsBuildFolder(name):
			images[name], err = buildContent(name).copyTo(ctx, io.Discard)
		default:
			err = fmt.Errorf("--image %s is a folder, which workers cannot see; give them an archive of it: tar -C %[1]s -cf image.tar ./", name)
		}
		if err != nil {
			return nil, err
		}
	}
	return images, nil
}

// UploadImages copies the launch's Images into a store, unless they are there and sound.
func (l *Launch) UploadImages(ctx context.Context, store blob.Store) error {
	for name, in := range l.Images {
		write := fileContent(name)
		if in.File == "" {
			write = buildContent(name)
		}
		if err := in.upload(ctx, store, write); err != nil {
			return fmt.Errorf("copying %s into the run: %w", name, err)
		}
	}
	return nil
}

// Load makes the launch's plan, in which its Images stand for the files that the user named.
func (l *Launch) Load(ctx context.Context, store blob.Store, cache string) (*Plan, error) {
	p, err := Load(ctx, store, l.Spec, cache)
	if err != nil {
		return nil, err
	}
	l.pinDownloads(p)
	archives := store
	if l.AgentStore != "" {
		if archives, err = blob.Open(ctx, l.AgentStore); err != nil {
			return nil, err
		}
	}
	if err := p.FindAgents(ctx, archives, cache); err != nil {
		return nil, err
	}
	for name, in := range l.Images {
		path, err := p.fetch(ctx, store, in, cache)
		if err != nil {
			return nil, err
		}
		if in.File == "" {
			path = filepath.Join(path, buildFolder)
		}
		for _, c := range p.Combinations {
			if c.Settings.Episode.Image == name {
				c.Settings.Episode.Image = path
			}
		}
	}
	return p, nil
}
