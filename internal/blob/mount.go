package blob

import (
	"context"
	"fmt"
	"io"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// mounted is a folder on a file system that may be unmounted for a while. The bare mount point would
// look like a store that has lost its objects, and would take writes, so the store is then unavailable.
type mounted struct {
	*folder
	point string
}

// guardMount returns the folder itself if it is on the root file system.
func guardMount(f *folder) Store {
	for dir := f.root; dir != "/"; dir = filepath.Dir(dir) {
		resolved, err := filepath.EvalSymlinks(dir)
		if err != nil {
			continue // The folder has yet to be made.
		}
		for ; resolved != "/"; resolved = filepath.Dir(resolved) {
			if isMountPoint(resolved) {
				return mounted{f, resolved}
			}
		}
		break
	}
	return f
}

func isMountPoint(dir string) bool {
	var own, parent unix.Stat_t
	return unix.Stat(dir, &own) == nil && unix.Stat(filepath.Dir(dir), &parent) == nil && own.Dev != parent.Dev
}

// whileMounted makes a call, and trusts its result only if the file system was there before and after.
func (m mounted) whileMounted(call func() error) error {
	if isMountPoint(m.point) {
		if err := call(); isMountPoint(m.point) {
			return err
		}
	}
	return fmt.Errorf("%w: %s is not mounted, or does not answer", ErrUnavailable, m.point)
}

func (m mounted) Get(ctx context.Context, key string) (file io.ReadSeekCloser, err error) {
	if file, err = m.folder.Get(ctx, key); err != nil {
		return nil, m.whileMounted(func() error { return err })
	}
	return file, nil
}

func (m mounted) ReadFile(ctx context.Context, key string) (data []byte, err error) {
	err = m.whileMounted(func() error { data, err = m.folder.ReadFile(ctx, key); return err })
	return data, err
}

func (m mounted) Exists(ctx context.Context, key string) (found bool, err error) {
	err = m.whileMounted(func() error { found, err = m.folder.Exists(ctx, key); return err })
	return found, err
}

func (m mounted) List(ctx context.Context, prefix string) (entries []Entry, err error) {
	err = m.whileMounted(func() error { entries, err = m.folder.List(ctx, prefix); return err })
	return entries, err
}

func (m mounted) Create(ctx context.Context, key string, data []byte) error {
	return m.whileMounted(func() error { return m.folder.Create(ctx, key, data) })
}

func (m mounted) Put(ctx context.Context, key string, data []byte) error {
	return m.whileMounted(func() error { return m.folder.Put(ctx, key, data) })
}

func (m mounted) Upload(ctx context.Context, key string, r io.Reader, size int64) error {
	return m.whileMounted(func() error { return m.folder.Upload(ctx, key, r, size) })
}

func (m mounted) Delete(ctx context.Context, keys ...string) error {
	return m.whileMounted(func() error { return m.folder.Delete(ctx, keys...) })
}

func (m mounted) Check(ctx context.Context) error {
	return m.whileMounted(func() error { return m.folder.Check(ctx) })
}
