package dockerfile

import (
	"archive/tar"
	"io"

	"github.com/reprise/reprise/snapshots/internal/rootfs"
)

// EachFile calls visit for each regular file that the Copy takes from the Dockerfile's folder.
func (c *Copy) EachFile(visit func(name string, size int64, copyTo func(io.Writer) error) error) error {
	if c.context == nil {
		return nil
	}
	matches, err := c.match(c.context)
	for i := 0; err == nil && i < len(matches); i++ {
		err = matches[i].file.Walk(matches[i].name, func(name string, f *rootfs.File) error {
			if f.Type != tar.TypeReg {
				return nil
			}
			return visit(name, f.Size, f.CopyTo)
		})
	}
	return err
}
