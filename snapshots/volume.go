package snapshots

import (
	"context"

	"github.com/reprise/reprise/snapshots/internal/dockerfile"
)

// Volume is the first content of a mount: a file or folder to put into an image.
type Volume struct {
	// Path is in Image if that is set, and otherwise relative to Dir, a folder of the host, with no
	// links in it. If it is missing there, or both are unset, the Volume is an empty folder.
	Image     *Image
	Dir, Path string
}

func (v Volume) plan(ctx context.Context, target string) (*dockerfile.Copy, error) {
	switch {
	case v.Image != nil:
		return dockerfile.Mount(new(dockerfile.Stage), v.Path, target), nil
	case v.Dir != "":
		return dockerfile.MountFolder(ctx, v.Dir, v.Path, target)
	}
	return dockerfile.Mount(nil, "", target), nil
}

// Recipe identifies the files of a Volume that is on the host.
func (v Volume) Recipe(ctx context.Context) (string, error) {
	c, err := v.plan(ctx, "")
	if err != nil {
		return "", err
	}
	return sum(c.Recipe()), nil
}

// Place returns onto with a volume in the place of whatever is at target.
func (s *Store) Place(ctx context.Context, onto *Image, target string, v Volume) (*Image, error) {
	c, err := v.plan(ctx, target)
	if err != nil {
		return nil, err
	}
	from := v.Image
	if from == nil {
		from = Scratch()
	}
	return s.copy(ctx, brief("volume", target), c, from, onto)
}

// Seed returns what a new volume starts with when it is mounted at each candidate's Path in its Image,
// in that order. As in Docker, that is the first such folder that holds anything.
func (s *Store) Seed(candidates []Volume) (seed Volume, err error) {
	for _, candidate := range candidates {
		files, err := s.index(candidate.Image)
		if err != nil {
			return Volume{}, err
		}
		folder, _ := files.Stat(candidate.Path) // The image need not have it.
		if folder.IsDir() && len(folder.Names()) > 0 {
			return candidate, nil
		} else if folder.IsDir() {
			seed = candidate // It still gives the owner and mode.
		}
	}
	return seed, nil
}
