package plan

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/lease"
	"github.com/reprise/reprise/snapshots"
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

// cachedInputs are the copies that a plan reads for as long as its run goes on.
type cachedInputs struct {
	mu sync.Mutex
	// held keeps the copies from being swept, until the plan is garbage.
	held      []*os.File
	witnesses map[Input]snapshots.Witness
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
	lease.KeepAlive(held)
	p.copies.held = append(p.copies.held, held)
	if p.copies.witnesses == nil {
		p.copies.witnesses = map[Input]snapshots.Witness{}
	}
	// Every fetch, by any process, touches the folder itself, so what is watched is its first entry.
	const emptyArchiveSize = 1024
	if first, err := held.Readdirnames(1); err == nil {
		p.copies.witnesses[in] = snapshots.NewWitness(filepath.Join(held.Name(), first[0]))
	} else if in.Size > emptyArchiveSize {
		return "", fmt.Errorf("%s was emptied as it was opened: %w", held.Name(), err)
	}
	return path, nil
}

// RestoreInputs copies those inputs of a loaded plan that have been deleted into cache again, under
// the same paths. It is cheap if there are none. An episode that ends with the Witness broken may
// have missed its task's files.
func (p *Plan) RestoreInputs(ctx context.Context, store blob.Store, cache string) (all snapshots.Witness, err error) {
	p.copies.mu.Lock()
	defer p.copies.mu.Unlock()
	for in, witness := range p.copies.witnesses {
		if !witness.Intact() { // The deletion may still be going on, and spoil a try.
			_, err = backoff.Retry(ctx, func() (string, error) { return p.fetch(ctx, store, in, cache) }, backoff.WithMaxTries(3))
		}
		if err != nil {
			return "", err
		}
		all += p.copies.witnesses[in]
	}
	return all, nil
}

// sweepInputs removes the old copies that no process uses, and what killed ones left half-made.
// It does nothing while another process fetches an input.
func sweepInputs(cache string) {
	stale := func(entry fs.FileInfo) bool {
		return entry.Name()[0] == '.' || time.Since(entry.ModTime()) >= inputLife
	}
	lease.Sweep(inputsDir(cache), syscall.LOCK_EX|syscall.LOCK_NB, stale, func(path string) error {
		// A folder that was half removed under its own name would pass for whole.
		trash := filepath.Join(inputsDir(cache), ".trash-"+rand.Text()+lease.Mark(inputsDir(cache)))
		return errors.Join(os.Rename(path, trash), os.RemoveAll(trash))
	})
}
