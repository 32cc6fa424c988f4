package plan

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/lease"
)

// inputLife is how long the cache keeps a copy of an input after it was last asked for.
const inputLife = 24 * time.Hour

func inputsDir(cache string) string { return filepath.Join(cache, "inputs") }

func (in Input) dir(cache string) string {
	return filepath.Join(inputsDir(cache), digest(in.Digest, in.File)[:32])
}

// fetch returns the path of a sound copy of an input under cache, which stays for inputLife.
func (in Input) fetch(ctx context.Context, store blob.Store, cache string) (string, error) {
	if err := os.MkdirAll(inputsDir(cache), 0o700); err != nil {
		return "", err
	}
	all, err := lease.Lock(inputsDir(cache), syscall.LOCK_SH)
	if err != nil {
		return "", err
	}
	defer func() { _ = all.Close() }()
	path, err := in.copyInto(ctx, store, cache)
	if err != nil {
		return "", err
	}
	return path, os.Chtimes(in.dir(cache), time.Now(), time.Now())
}

// fetch returns the path of a sound copy of an input under cache. It locks the copy, so that no
// sweep of the cache removes it for as long as the plan is in use.
func (p *Plan) fetch(ctx context.Context, store blob.Store, in Input, cache string) (string, error) {
	path, err := in.fetch(ctx, store, cache)
	if err != nil {
		return "", err
	}
	held, err := lease.Lock(in.dir(cache), syscall.LOCK_SH)
	if err != nil {
		return "", err
	}
	p.held = append(p.held, held)
	return path, nil
}

// sweepInputs removes the old copies that no process uses, and what killed ones left half-made.
// It does nothing while another process fetches an input.
func sweepInputs(cache string) {
	stale := func(entry fs.FileInfo) bool {
		return entry.Name()[0] == '.' || time.Since(entry.ModTime()) >= inputLife
	}
	lease.Sweep(inputsDir(cache), syscall.LOCK_EX|syscall.LOCK_NB, stale, func(path string) error {
		// A folder that was half removed under its own name would pass for whole.
		trash := filepath.Join(inputsDir(cache), ".trash-"+rand.Text())
		return errors.Join(os.Rename(path, trash), os.RemoveAll(trash))
	})
}
