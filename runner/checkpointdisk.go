package runner

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/reprise/reprise/runner/internal/diff"
	"github.com/reprise/reprise/runner/internal/patch"
	"github.com/reprise/reprise/runner/internal/wire"
)

// A checkpoint without memory is a tar of /dev/shm and of how the disk differs from the image, and a script that
// gives a new shell the old one's state. In a chain, all but the base have a patch in place of the tar.
const (
	layerFile = "layer.tar"
	shellFile = "shell.sh"
)

// sentLayer is a layer that the guest has sent, and can send edits to.
type sentLayer struct {
	name string
	size int64
}

// saveDisk writes a checkpoint without memory, as changes to the end of chain if there is one.
func (s *Sandbox) saveDisk(ctx context.Context, chain []string, dir string) error {
	state, err := s.shellScript(ctx)
	if err != nil {
		return err
	}
	last, next := s.chain.layer, sentLayer{name: rand.Text()}
	switch {
	case len(chain) == 0:
		next.size, err = s.saveLayer(ctx, next.name, dir)
	case last.name == "":
		next.size, err = s.saveLayerAgainst(ctx, next.name, chain, dir)
	default:
		next.size, err = s.saveLayerEdits(ctx, next.name, last, dir)
	}
	s.chain.layer = next
	return errors.Join(err, os.WriteFile(filepath.Join(dir, shellFile), []byte(state), 0o600))
}

func (s *Sandbox) maxLayer() int64 { return 2*s.from.spec.Limits.Disk + s.from.spec.Limits.Memory }

// saveLayer writes the whole layer, which the guest remembers under name, and returns its size.
func (s *Sandbox) saveLayer(ctx context.Context, name, dir string) (int64, error) {
	file, err := os.Create(filepath.Join(dir, layerFile))
	if err != nil {
		return 0, err
	}
	size, err := s.downloadLayer(ctx, name, file)
	return size, errors.Join(err, file.Close())
}

func (s *Sandbox) downloadLayer(ctx context.Context, name string, w io.Writer) (int64, error) {
	limited := &limitedWriter{w, s.maxLayer(), errSwollen}
	err := s.download(ctx, wire.Request{Layer: &wire.Layer{Name: name}}, limited)
	return s.maxLayer() - limited.left, err
}

// saveLayerAgainst is for a guest that did not send the chain's last layer. It sends all, and the host makes the patch.
func (s *Sandbox) saveLayerAgainst(ctx context.Context, name string, chain []string, dir string) (int64, error) {
	old, err := patch.Index(ctx, chain, layerFile, diff.Records, dir)
	if err != nil {
		return 0, err
	}
	w, err := patch.Create(dir, layerFile)
	if err != nil {
		return 0, err
	}
	differ := diff.New(old, diff.Records, w)
	size, err := s.downloadLayer(ctx, name, differ)
	if err == nil {
		_, err = differ.Finish()
	}
	return size, errors.Join(err, w.Close())
}

// saveLayerEdits makes a patch of the guest's own edits to the last layer.
func (s *Sandbox) saveLayerEdits(ctx context.Context, name string, last sentLayer, dir string) (int64, error) {
	w, err := patch.Create(dir, layerFile)
	if err != nil {
		return 0, err
	}
	received, sent := io.Pipe()
	downloaded := make(chan error)
	go func() {
		err := s.download(ctx, wire.Request{Layer: &wire.Layer{Name: name, Since: last.name}}, sent)
		_ = sent.CloseWithError(err) // It never fails.
		downloaded <- err
	}()
	size, err := diff.Replay(bufio.NewReader(received), w, last.size, s.maxLayer())
	if errors.Is(err, diff.ErrTooLarge) {
		err = errSwollen
	} else if errors.Is(err, diff.ErrMalformed) {
		err = fmt.Errorf("%w: %w", ErrUnpackable, err)
	}
	_ = received.CloseWithError(err)
	if failure := <-downloaded; failure != nil {
		err = failure
	}
	return size, errors.Join(err, w.Close())
}

// mergeDisk is Merger.Merge for checkpoints without memory.
func mergeDisk(ctx context.Context, chain []string, dir string) error {
	state, err := os.ReadFile(filepath.Join(chain[len(chain)-1], shellFile))
	if err != nil {
		return err
	}
	return errors.Join(patch.Merge(ctx, chain, layerFile, dir), os.WriteFile(filepath.Join(dir, shellFile), state, 0o600))
}

// restoreDisk puts back the files of the checkpoint that the sandbox is from, if it is from one.
func (s *Sandbox) restoreDisk(ctx context.Context) error {
	if s.from.dir == "" {
		return nil
	}
	dir, err := s.from.wholeDir(ctx)
	if err != nil {
		return err
	}
	state, err := os.ReadFile(filepath.Join(dir, shellFile))
	if err != nil {
		return err
	}
	s.shellState = string(state)
	layer, err := os.Open(filepath.Join(dir, layerFile))
	if err != nil {
		return err
	}
	defer func() { _ = layer.Close() }()
	open := s.Inspector
	if env := s.from.env; env.Compose != nil {
		open = s.restorer
	} else if env.Interactive && !env.restricted() { // This cell is needed anyway, and can write all that was written.
		open = s.Policy
	}
	cell, err := open(ctx)
	if err != nil {
		return err
	}
	err = cell.put(ctx, wire.Put{Dir: "/", Layer: true}, layer)
	if errors.As(err, new(guestError)) || errors.As(err, new(BrokenError)) {
		return fmt.Errorf("%w: restoring a checkpoint: %v", ErrUnpackable, err)
	}
	return err
}

// restorer returns the cell that puts back the files of all containers. Open it before they are arranged,
// since a file cannot be replaced while it is mounted.
func (s *Sandbox) restorer(ctx context.Context) (*Cell, error) {
	return s.open(ctx, "restorer", wire.Cell{SeesServices: true})
}

func (s *Sandbox) openRestorer(ctx context.Context) (err error) {
	if s.from.env.Compose != nil {
		_, err = s.restorer(ctx)
	}
	return err
}

// errSwollen refuses what a sparse file in the guest would swell into.
var errSwollen = fmt.Errorf("%w: %w", ErrUnpackable, BrokenError(wire.DiskFull))

// limitedWriter fails with tooMuch once more than left bytes are written.
type limitedWriter struct {
	w       io.Writer
	left    int64
	tooMuch error
}

func (l *limitedWriter) Write(p []byte) (int, error) {
	l.left -= int64(len(p))
	if l.left < 0 {
		return 0, l.tooMuch
	}
	return l.w.Write(p)
}
