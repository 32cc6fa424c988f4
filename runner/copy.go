package runner

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/reprise/reprise/runner/internal/wire"
)

// CopyFrom makes a file or folder what it is in a cell of another sandbox, where it may be missing.
func (c *Cell) CopyFrom(ctx context.Context, from *Cell, name string) error {
	return c.CopyFromExcept(ctx, from, name, nil)
}

// CopyFromExcept is CopyFrom without the files of a folder for which skip, if set, is true. It is given their paths from that folder.
func (c *Cell) CopyFromExcept(ctx context.Context, from *Cell, name string, skip func(string) bool) error {
	name = path.Clean(name)
	all, packing := io.Pipe()
	sent := make(chan error, 1)
	go func() {
		err := from.Get(ctx, name, packing)
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		_ = packing.CloseWithError(err)
		sent <- err
	}()
	kept := all
	if skip != nil {
		var filtering *io.PipeWriter
		kept, filtering = io.Pipe()
		go func() {
			err := filterTar(filtering, all, skip)
			_, _ = all.CloseWithError(err), filtering.CloseWithError(err)
		}()
	}
	err := c.put(ctx, wire.Put{Dir: path.Dir(name), Clear: name}, kept)
	_ = kept.CloseWithError(err)
	return cmp.Or(<-sent, err)
}

// filterTar copies a tar that Get has written, and reads it to its end.
func filterTar(w io.Writer, r io.Reader, skip func(string) bool) error {
	in, out := tar.NewReader(r), tar.NewWriter(w)
	for {
		header, err := in.Next()
		if err == io.EOF {
			_, err = io.Copy(io.Discard, r)
			return cmp.Or(err, out.Close())
		} else if err != nil {
			return err
		}
		if _, below, _ := strings.Cut(path.Clean(header.Name), "/"); below != "" && skip(below) {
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
