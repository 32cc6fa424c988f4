package plan

import (
	"context"
	"crypto/rand"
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

// fetch is that of an Input, but the copy stays for as long as the plan does.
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
// What it cannot remove now, a later sweep will.
func sweepInputs(cache string) {
	all, err := lease.Lock(inputsDir(cache), syscall.LOCK_EX|syscall.LOCK_NB)
	if err != nil {
		return
	}
	defer func() { _ = all.Close() }()
	entries, _ := all.ReadDir(0)
	for _, entry := range entries {
		if info, err := entry.Info(); err != nil || entry.Name()[0] != '.' && time.Since(info.ModTime()) < inputLife {
			continue
		}
		path, trash := filepath.Join(all.Name(), entry.Name()), filepath.Join(all.Name(), ".trash-"+rand.Text())
		if unused, err := lease.Lock(path, syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
			// A folder that was half removed under its own name would pass for whole.
			_, _, _ = os.Rename(path, trash), os.RemoveAll(trash), unused.Close()
		}
	}
}
