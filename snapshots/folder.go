package snapshots

import (
	"context"
	"fmt"

	"github.com/reprise/reprise/snapshots/internal/dockerfile"
)

// AddFolder returns the image with what the host's folder dir holds copied into dest, as root's files.
func (s *Store) AddFolder(ctx context.Context, img *Image, dir, dest string) (*Image, error) {
	files, err := dockerfile.CopyFolder(ctx, dir, dest)
	if err == nil {
		img, err = s.copy(ctx, dir, files, (&Image{}).seal(), img)
	}
	if err != nil {
		return nil, fmt.Errorf("copying %s to %s: %w", dir, dest, err)
	}
	return img, nil
}

// WithLinks has every build, folder and volume under ctx take some of the host's symbolic links for what they lead to.
// Each key is such a link, and its value the file or folder. Both have no link above them, and they must not loop.
func WithLinks(ctx context.Context, links map[string]string) context.Context {
	return dockerfile.WithLinks(ctx, links)
}

// FolderRecipe identifies the files that AddFolder would take from dir.
func FolderRecipe(ctx context.Context, dir string) (string, error) {
	files, err := dockerfile.CopyFolder(ctx, dir, "/")
	if err != nil {
		return "", fmt.Errorf("%s: %w", dir, err)
	}
	return digestPrefix + sum(files.Recipe()), nil
}
