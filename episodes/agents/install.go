package agents

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/reprise/reprise/episodes/agents/internal/bundle"
	"github.com/reprise/reprise/internal/lease"
)

// layoutVersion is raised when the same Source would give another archive.
const layoutVersion = 1

// lockRetry is how often an install looks whether another of the same agent has ended.
const lockRetry = 100 * time.Millisecond

// Cache is the path of Reprise's cache, as the place where agents are installed.
//
// Its folder "agents" holds each archive under its digest, and a record for each name, version and
// Source. Both appear by a rename, the record last, and an archive never changes. So a reader needs no
// lock, and a killed install leaves only a draft, which the next one removes. Nothing collects them.
type Cache string

// Installation is the record of an installed agent.
type Installation struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// Digest is the SHA-256 of the archive, in hex, and Size is its length.
	Digest      string    `json:"sha256"`
	Size        int64     `json:"size"`
	InstalledAt time.Time `json:"installed_at"`
}

func (c Cache) dir() string { return filepath.Join(string(c), "agents") }

// Archive returns the path of the archive that has a digest, and whether it is there.
func (c Cache) Archive(digest string) (path string, ok bool) {
	path = filepath.Join(c.dir(), filepath.Base(digest)+".tar")
	_, err := os.Stat(path)
	return path, err == nil
}

// recordPath does not depend on how the agent is started, so a change to that needs no new install.
func (c Cache) recordPath(d Definition) string {
	d.Files = ""
	return filepath.Join(c.dir(), fmt.Sprintf("%s-%s.json", d.Label(), shortDigest([]any{layoutVersion, runtime.GOARCH, d.Source})))
}

// Find returns a definition's installation, if it has one.
func (c Cache) Find(d Definition) (Installation, bool) { return c.read(c.recordPath(d)) }

func (c Cache) read(record string) (found Installation, ok bool) {
	data, err := os.ReadFile(record)
	if err != nil || json.Unmarshal(data, &found) != nil {
		return found, false
	}
	archive, _ := c.Archive(found.Digest)
	info, err := os.Stat(archive)
	return found, err == nil && info.Size() == found.Size
}

// List returns the installations, by name and version.
func (c Cache) List() []Installation {
	all := []Installation{}
	entries, _ := os.ReadDir(c.dir()) // There is no folder before the first install.
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		if found, ok := c.read(filepath.Join(c.dir(), entry.Name())); ok {
			all = append(all, found)
		}
	}
	return all
}

// Install returns a definition's installation, and makes it first if there is none. It runs npm or pip,
// but nothing that they fetch. Of several processes that want one agent, one installs it and the others wait.
func (c Cache) Install(ctx context.Context, d Definition, log *slog.Logger) (Installation, error) {
	if found, ok := c.Find(d); ok {
		return found, nil
	}
	log.Info("installing the agent " + d.Label())
	found, err := c.install(ctx, d)
	if err != nil {
		return found, fmt.Errorf("installing the agent %s: %w", d.Label(), err)
	}
	return found, nil
}

func (c Cache) install(ctx context.Context, d Definition) (_ Installation, err error) {
	draft, err := lease.New(c.dir(), ".draft-", 0o700, lease.RemoveAll)
	if err != nil {
		return Installation{}, err
	}
	defer func() { err = errors.Join(err, draft.Close()) }()
	lock, err := awaitLock(ctx, c.recordPath(d)+".lock")
	if err != nil {
		return Installation{}, err
	}
	defer func() { _ = lock.Close() }()
	if found, ok := c.Find(d); ok {
		return found, nil
	}
	tree := filepath.Join(draft.Path, "files")
	err = bundle.Build(ctx, tree, bundle.Contents{
		Mount: FilesDir, NPM: d.NPM, PyPI: d.PyPI, Local: d.Files, LocalDigest: d.FilesDigest, Runtimes: d.Runtimes, Programs: d.Programs,
	})
	if err != nil {
		return Installation{}, err
	}
	return c.publish(ctx, d, tree)
}

// publish packs a tree beside itself, and moves the archive and then its record into place.
func (c Cache) publish(ctx context.Context, d Definition, tree string) (Installation, error) {
	made := Installation{Name: d.Name, Version: d.Version, InstalledAt: time.Now().UTC()}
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
	if err := os.Rename(file.Name(), archive); err != nil {
		return made, err
	}
	if err := os.WriteFile(tree+".json", []byte(encode(made)), 0o600); err != nil {
		return made, err
	}
	return made, os.Rename(tree+".json", c.recordPath(d))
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
