package dockerfile

import (
	"context"
	"io/fs"
)

// CopyFolder returns the Copy of all that dir holds into the folder dest. No .dockerignore applies.
func CopyFolder(ctx context.Context, dir, dest string) (*Copy, error) {
	files, err := scan(ctx, dir, func(string, fs.FileInfo) bool { return true })
	if err != nil {
		return nil, err
	}
	c := &Copy{sources: []string{"."}, dest: dest, intoFolder: true}
	return c, c.takeContext(files)
}
