package runner

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"time"

	"github.com/reprise/reprise/datasets/taskfiles"
	"github.com/reprise/reprise/runner/internal/wire"
)

// AddTests makes the Verifier cell's TestsDir hold what the image has there, with a tar unpacked on top.
// Whatever the policy has done to its own folder of that name makes no difference.
func (c *Cell) AddTests(ctx context.Context, archive io.Reader) error {
	r, w := io.Pipe()
	sent := make(chan error, 1)
	go func() {
		err := c.Get(ctx, wire.ImageDir+TestsDir, w)
		_ = w.CloseWithError(err)
		sent <- err
	}()
	packed := bufio.NewReader(r)
	if !startsWithFolder(packed) { // The image has none, or has a link or a file in its place.
		_, _ = io.Copy(io.Discard, r)
		if err := <-sent; err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return c.Replace(ctx, TestsDir, archive)
	}
	err := c.put(ctx, wire.Put{Dir: path.Dir(TestsDir), Clear: TestsDir}, packed)
	_ = r.CloseWithError(err)
	if err := cmp.Or(<-sent, err); err != nil {
		return err
	}
	return c.Put(ctx, TestsDir, archive)
}

// PutAgentLogs has the Verifier cell's commands find files in /logs/agent, by their names there. They are
// read-only and on no disk. Whatever the policy has at those names makes no difference, and its other files stay.
func (c *Cell) PutAgentLogs(ctx context.Context, files map[string][]byte) error {
	return c.Replace(ctx, wire.HostLogsDir, taskfiles.Flat(tar.Header{Mode: 0o644, ModTime: time.Now()}, files))
}

// startsWithFolder looks at a tar's first entry, and consumes nothing.
func startsWithFolder(packed *bufio.Reader) bool {
	start, _ := packed.Peek(packed.Size())
	header, err := tar.NewReader(bytes.NewReader(start)).Next()
	return err == nil && header.Typeflag == tar.TypeDir
}
