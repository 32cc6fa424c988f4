package agents

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/reprise/reprise/episodes/agents/internal/bundle"
	"github.com/reprise/reprise/internal/lease"
)

// lockRetry is how often an install looks whether another of the same Source has ended.
const lockRetry = 100 * time.Millisecond

// Install returns a definition's installation, and makes it first if there is none. It runs npm or pip,
// but nothing that they fetch. Of several processes that want one agent, one installs it and the others wait.
func (c Cache) Install(ctx context.Context, d Definition, log *slog.Logger) (Installation, error) {
	if found, ok := c.Find(d); ok {
		return found, nil
	}
	return c.Register(ctx, d, log)
}

// Register is Install, and also makes the definition the one that its name and version resolve to.
func (c Cache) Register(ctx context.Context, d Definition, log *slog.Logger) (made Installation, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("installing the agent %s: %w", d.Label(), err)
		}
	}()
	draft, err := lease.New(c.dir(), ".draft-", 0o700, lease.RemoveAll)
	if err != nil {
		return made, err
	}
	defer func() { err = errors.Join(err, draft.Close()) }()
	lock, err := awaitLock(ctx, filepath.Join(c.dir(), "."+d.key()+".lock"))
	if err != nil {
		return made, err
	}
	defer func() { _ = lock.Close() }()
	made, ok := c.withSource(d)
	if !ok {
		log.Info("installing the agent " + d.Label())
		if made, err = c.build(ctx, d.Source, draft.Path); err != nil {
			return made, err
		}
	}
	made.Definition, made.InstalledAt = d, time.Now().UTC()
	record := filepath.Join(draft.Path, "record")
	if err := os.WriteFile(record, []byte(encode(made)), 0o600); err != nil {
		return made, err
	}
	return made, os.Rename(record, c.recordPath(d))
}

// withSource finds an installation whose archive the definition can use, so that a change to how an agent is started fetches nothing.
func (c Cache) withSource(d Definition) (Installation, bool) {
	for _, found := range c.List() {
		if found.Definition.key() == d.key() {
			return found, true
		}
	}
	return Installation{}, false
}

// build makes an archive in the folder draft, and moves it into place.
func (c Cache) build(ctx context.Context, s Source, draft string) (made Installation, err error) {
	tree := filepath.Join(draft, "files")
	err = bundle.Build(ctx, tree, bundle.Contents{
		Mount: FilesDir, NPM: s.NPM, PyPI: s.PyPI, Local: s.Files, LocalDigest: s.FilesDigest, Runtimes: s.Runtimes, Programs: s.Programs,
	})
	if err != nil {
		return made, err
	}
	file, err := os.Create(tree + ".tar")
	if err != nil {
		return made, err
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	if err := errors.Join(bundle.Pack(ctx, io.MultiWriter(file, hash), tree), file.Sync()); err != nil {
		return made, err
	}
	made.Digest = fmt.Sprintf("%x", hash.Sum(nil))
	if made.Size, err = file.Seek(0, io.SeekCurrent); err != nil {
		return made, err
	}
	archive, _ := c.Archive(made.Digest)
	return made, os.Rename(file.Name(), archive)
}

// awaitLock makes a file if need be, and locks it. Closing it ends the lock.
func awaitLock(ctx context.Context, path string) (*os.File, error) {
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return nil, err
	}
	for {
		lock, err := lease.Lock(path, syscall.LOCK_EX|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return lock, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(lockRetry):
		}
	}
}
