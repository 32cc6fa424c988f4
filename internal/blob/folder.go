package blob

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/lease"
)

// tempDir holds files while they are written, each locked by its writer.
const tempDir = ".tmp"

// removeWidth is how many files a Delete removes at once.
const removeWidth = 32

type folder struct {
	root string
	// swept also sets mark, which ends the names in tempDir.
	swept sync.Once
	mark  string
}

func (f *folder) path(ctx context.Context, key string) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	return filepath.Join(f.root, key), checkKey(key)
}

func (f *folder) Get(ctx context.Context, key string) (io.ReadSeekCloser, error) {
	name, err := f.path(ctx, key)
	if err != nil {
		return nil, err
	}
	return os.Open(name)
}

func (f *folder) ReadFile(ctx context.Context, key string) ([]byte, error) {
	name, err := f.path(ctx, key)
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(name)
	if errors.Is(err, unix.ESTALE) { // Another host has replaced or deleted it since it was opened.
		return os.ReadFile(name)
	}
	return data, err
}

func (f *folder) Exists(ctx context.Context, key string) (bool, error) {
	name, err := f.path(ctx, key)
	if err != nil {
		return false, err
	}
	info, err := os.Stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil && !info.IsDir(), err
}

func (f *folder) Create(ctx context.Context, key string, data []byte) error {
	return f.write(ctx, key, bytes.NewReader(data), -1, renameIfAbsent)
}

func (f *folder) Put(ctx context.Context, key string, data []byte) error {
	return f.write(ctx, key, bytes.NewReader(data), -1, os.Rename)
}

func (f *folder) Upload(ctx context.Context, key string, r io.Reader, size int64) error {
	return f.write(ctx, key, r, size, os.Rename)
}

func (f *folder) write(ctx context.Context, key string, r io.Reader, size int64, move func(from, to string) error) error {
	name, err := f.path(ctx, key)
	if err != nil {
		return err
	}
	temp, err := f.newTemp()
	if err != nil {
		return fmt.Errorf("write %s: %w", name, err)
	}
	defer func() {
		_ = temp.Close() // First, or NFS would keep the file under another name for a moment.
		_ = os.Remove(temp.Name())
	}()
	n, err := io.Copy(temp, r)
	if err == nil && size >= 0 && n != size {
		err = fmt.Errorf("got %d bytes, not %d", n, size)
	}
	if err == nil {
		err = temp.Sync()
	}
	if err == nil {
		err = inDir(filepath.Dir(name), func() error { return move(temp.Name(), name) })
	}
	if err == nil {
		err = SyncDir(filepath.Dir(name))
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", name, err)
	}
	return nil
}

func (f *folder) newTemp() (temp *os.File, err error) {
	dir := filepath.Join(f.root, tempDir)
	f.swept.Do(func() {
		f.mark = lease.Mark(dir)
		sweep(dir)
	})
	err = inDir(dir, func() (err error) {
		temp, err = os.OpenFile(filepath.Join(dir, rand.Text()+f.mark), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		return err
	})
	if err == nil {
		// Where locks don't work the sweeper gets none either, and leaves the file.
		_ = unix.Flock(int(temp.Fd()), unix.LOCK_EX)
	}
	return temp, err
}

// sweep removes the files of writers that died. A new, empty file may not be locked yet.
// A writer on another host needs no heartbeat beside its writes.
func sweep(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || info.Size() == 0 && time.Since(info.ModTime()) < time.Minute || lease.Elsewhere(filepath.Join(dir, entry.Name())) {
			continue
		}
		temp, err := os.OpenFile(filepath.Join(dir, entry.Name()), os.O_WRONLY, 0)
		if err != nil {
			continue
		}
		if unix.Flock(int(temp.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			_ = os.Remove(temp.Name())
		}
		_ = temp.Close()
	}
}

// inDir runs do, making dir if that is what it lacks. Delete may prune dir again at any moment.
func inDir(dir string, do func() error) error {
	err := do()
	for try := 0; try < 10 && errors.Is(err, fs.ErrNotExist); try++ {
		parent := filepath.Dir(dir)
		err = inDir(parent, func() error { return os.Mkdir(dir, 0o777) })
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if err = SyncDir(parent); err == nil {
			err = do()
		}
	}
	return err
}

func renameIfAbsent(from, to string) error {
	err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) {
		return link(from, to) // NFS has no such rename.
	}
	return err
}

// link is os.Link, but for one case: if a reply is lost, NFS repeats the call, which then finds its own link.
func link(from, to string) error {
	err := os.Link(from, to)
	if errors.Is(err, fs.ErrExist) {
		source, errSource := os.Lstat(from)
		target, errTarget := os.Lstat(to)
		if errSource == nil && errTarget == nil && os.SameFile(source, target) {
			return nil
		}
	}
	return err
}

// SyncDir makes the names in a folder durable.
func SyncDir(name string) error {
	dir, err := os.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // Emptied and pruned since.
	}
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	if err := dir.Sync(); !errors.Is(err, unix.EINVAL) {
		return err
	}
	return nil
}

// isDeleted reports whether a name is one that NFS or FUSE gives to a file that was deleted while it was open.
func isDeleted(name string) bool { return deletedName.MatchString(name) }

var deletedName = regexp.MustCompile(`^\.(nfs|fuse_hidden)[0-9a-f]{16,}$`)

func (f *folder) List(ctx context.Context, prefix string) ([]Entry, error) {
	start := path.Dir(prefix)
	if !fs.ValidPath(start) {
		return nil, checkKey(start)
	}
	var entries []Entry
	err := fs.WalkDir(os.DirFS(f.root), start, func(key string, d fs.DirEntry, err error) error {
		var info fs.FileInfo
		switch {
		case err != nil:
		case d.IsDir() && key != start && (key == tempDir || !strings.HasPrefix(key, prefix)):
			return fs.SkipDir
		case d.IsDir() || !strings.HasPrefix(key, prefix) || isDeleted(d.Name()):
			return ctx.Err()
		default:
			if info, err = d.Info(); err == nil {
				entries = append(entries, Entry{key, info.Size(), info.ModTime()})
			}
		}
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESTALE) {
			return nil
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", f.root, err)
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries, nil
}

// Delete works on several objects at once, since on a shared folder each takes round trips.
func (f *folder) Delete(ctx context.Context, keys ...string) error {
	var removers errgroup.Group
	removers.SetLimit(removeWidth)
	var changed sync.Map
	for _, key := range keys {
		removers.Go(func() error {
			name, err := f.path(ctx, key)
			if err != nil {
				return err
			}
			if err := os.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			// Top-level folders stay, since readers glob them.
			dir := path.Dir(key)
			for strings.Contains(dir, "/") && unix.Rmdir(filepath.Join(f.root, dir)) == nil {
				dir = path.Dir(dir)
			}
			changed.Store(dir, true)
			return nil
		})
	}
	err := removers.Wait()
	for dir := range changed.Range {
		err = cmp.Or(err, SyncDir(filepath.Join(f.root, dir.(string))))
	}
	return err
}

func (f *folder) Check(ctx context.Context) error {
	if err := probe(ctx, f); err != nil {
		return fmt.Errorf("folder %s cannot be used: %w", f.root, err)
	}
	return nil
}
