package plan

import (
	"context"
	"fmt"
	"os"

	"github.com/reprise/reprise/internal/blob"
)

// LocalImages identifies the archives on this host that the plan names as images. It refuses a
// folder, whose owners and special files might not survive the journey.
func (p *Plan) LocalImages(ctx context.Context) (map[string]Input, error) {
	images := map[string]Input{}
	for _, c := range p.Combinations {
		name := c.Settings.Episode.Image
		info, err := os.Stat(name)
		if _, seen := images[name]; seen || name == "host" || err != nil {
			continue
		}
		if info.IsDir() {
			return nil, fmt.Errorf("--image %s is a folder, which workers cannot see; give them an archive of it: tar -C %[1]s -cf image.tar ./", name)
		}
		if images[name], err = fileInput(ctx, name); err != nil {
			return nil, err
		}
	}
	return images, nil
}

// UploadImages copies the launch's Images into a store, unless they are there and sound.
func (l *Launch) UploadImages(ctx context.Context, store blob.Store) error {
	for name, in := range l.Images {
		if err := in.upload(ctx, store, fileContent(name)); err != nil {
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
		for _, c := range p.Combinations {
			if c.Settings.Episode.Image == name {
				c.Settings.Episode.Image = path
			}
		}
	}
	return p, nil
}
