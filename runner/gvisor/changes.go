package gvisor

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/reprise/reprise/internal/lease"
	"github.com/reprise/reprise/runner/internal/diff"
	"github.com/reprise/reprise/runner/internal/patch"
)

// runsc writes only whole images. A checkpoint keeps a patch of each of their files: of pagesFile, the pages that the
// image before it has nowhere, and of the others all, compressed. Those describe the kernel's objects, which are
// numbered anew each time.
const (
	pagesFile = "pages.img"
	// markFile holds the mark of the frozenPages that a checkpoint was made with.
	markFile = "mark"
)

// frozenPages spares a machine from reading its chain again for each checkpoint.
type frozenPages struct {
	mark  string
	index diff.Index
}

// FreezeChanges implements runner.ChangeFreezer. It compares images, so the machine may be in any state.
func (m *machine) FreezeChanges(ctx context.Context, chain []string, dir string) (err error) {
	image, err := os.MkdirTemp(m.dir, "image")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lease.RemoveAll(image)) }()
	before, err := m.pagesAt(ctx, chain, image)
	if err != nil {
		return err
	}
	if err := m.Freeze(ctx, image); err != nil {
		return err
	}
	files, err := os.ReadDir(image)
	if err != nil {
		return err
	}
	m.frozen = frozenPages{mark: rand.Text()}
	for _, file := range files {
		if path := filepath.Join(image, file.Name()); file.Name() == pagesFile {
			m.frozen.index, err = patch.Make(path, before, diff.Pages, dir)
		} else {
			_, err = patch.Make(path, diff.Index{}, diff.Pages, dir)
		}
		if err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(dir, markFile), []byte(m.frozen.mark), 0o600)
}

// pagesAt returns the index of the pages at the end of a chain.
func (m *machine) pagesAt(ctx context.Context, chain []string, scratch string) (diff.Index, error) {
	if mark, err := os.ReadFile(filepath.Join(chain[len(chain)-1], markFile)); err == nil && string(mark) == m.frozen.mark {
		return m.frozen.index, nil
	}
	index, err := patch.Index(ctx, chain, pagesFile, diff.Pages, scratch)
	if errors.Is(err, fs.ErrNotExist) { // This runsc lays its images out otherwise, and they are only compressed.
		return diff.Index{}, nil
	}
	return index, err
}

// Merge implements runner.Merger.
func (b *Backend) Merge(ctx context.Context, chain []string, dir string) error {
	files, err := os.ReadDir(chain[len(chain)-1])
	for _, file := range files {
		if name, isPatch := strings.CutSuffix(file.Name(), patch.Suffix); isPatch && err == nil {
			err = patch.Merge(ctx, chain, name, dir)
		}
	}
	return err
}
