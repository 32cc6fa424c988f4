package snapshots

import (
	"context"
	"io"
	"path/filepath"

	"github.com/reprise/reprise/snapshots/internal/dockerfile"
)

// IsBuildFolder reports whether an image's reference is a folder with a Dockerfile, which is built, and not read as it is.
// A root file system may have a Dockerfile too, and is told by its /etc/passwd and /bin.
func IsBuildFolder(ref string) bool {
	return ref != "host" && ref != "" && exists(filepath.Join(ref, "Dockerfile")) &&
		(!exists(filepath.Join(ref, "etc/passwd")) || !exists(filepath.Join(ref, "bin")))
}

// Outline returns the image that Build would make, without its files: it is good only for its Recipe, and as a base for Store.Recipe.
func (s *Store) Outline(ctx context.Context, source Dockerfile) (*Image, error) {
	b, last, err := s.plan(ctx, source, nil)
	if err != nil {
		return nil, err
	}
	set := last.Settings
	recipe := sum(b.recipe(last, map[*dockerfile.Stage]string{}), set.Process.Entrypoint, set.Process.Health)
	return &Image{Recipe: digestPrefix + recipe, Env: set.Env, User: set.User, Workdir: set.Workdir, Process: set.Process, shell: set.Shell}, nil
}

// CopiedFiles calls visit for each regular file that a Dockerfile copies from its folder straight into the image, or into a
// stage that it descends from. where names the instruction. It pulls nothing.
func CopiedFiles(ctx context.Context, source Dockerfile, visit func(where, name string, size int64, copyTo func(io.Writer) error) error) error {
	unknown := func(string) (dockerfile.Settings, error) { return dockerfile.Settings{}, nil }
	stage, err := dockerfile.Plan(ctx, source, dockerfile.Options{Image: unknown})
	if err != nil {
		return nil // The build says what is wrong.
	}
	for ; stage != nil && err == nil; stage = stage.Parent {
		for _, op := range stage.Ops {
			if err == nil && op.Copy != nil {
				err = op.Copy.EachFile(func(name string, size int64, copyTo func(io.Writer) error) error {
					return visit(op.Where, name, size, copyTo)
				})
			}
		}
	}
	return err
}
