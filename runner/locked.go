package runner

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
)

// LockedDigests returns the SHA-256 of each of the environment's Locked paths, over the names,
// modes, owners, links and contents at and below it. A path that does not exist has "missing".
func (s *Sandbox) LockedDigests(ctx context.Context) (map[string]string, error) {
	digests := map[string]string{}
	for _, name := range s.from.env.Locked {
		cell, err := s.Inspector(ctx)
		if err != nil {
			return nil, err
		}
		r, w := io.Pipe()
		sum := make(chan string)
		go func() { sum <- archiveDigest(r) }()
		err = cell.Get(ctx, name, w)
		_ = w.Close()
		if digests[name] = <-sum; errors.Is(err, fs.ErrNotExist) {
			digests[name] = "missing"
		} else if err != nil {
			return nil, err
		}
	}
	return digests, nil
}

// archiveDigest reads r to its end.
func archiveDigest(r io.Reader) string {
	hash, archive := sha256.New(), tar.NewReader(r)
	for {
		h, err := archive.Next()
		if err != nil {
			_, _ = io.Copy(io.Discard, r)
			return fmt.Sprintf("%x", hash.Sum(nil))
		}
		_, _ = fmt.Fprintf(hash, "%q %c %o %d %d %q %d\n", h.Name, h.Typeflag, h.Mode, h.Uid, h.Gid, h.Linkname, h.Size)
		_, _ = io.Copy(hash, archive)
	}
}
