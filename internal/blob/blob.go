// Package blob keeps named objects in a folder or an S3-compatible bucket.
package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Store is a flat set of objects, safe for use by many processes at once. A key is a relative path
// with forward slashes. An object appears whole or not at all, and is durable once its write returns.
// A missing object is fs.ErrNotExist, and a full disk is syscall.ENOSPC.
type Store interface {
	// Get opens an object for streaming.
	Get(ctx context.Context, key string) (io.ReadSeekCloser, error)
	// ReadFile returns a whole object.
	ReadFile(ctx context.Context, key string) ([]byte, error)
	// Exists reports whether there is an object under key.
	Exists(ctx context.Context, key string) (bool, error)
	// Create stores data unless the key is taken, which is fs.ErrExist. When a bucket's answer is
	// lost and the request repeated, it may be this very call that took the key.
	Create(ctx context.Context, key string, data []byte) error
	// Put stores data, replacing what was there.
	Put(ctx context.Context, key string, data []byte) error
	// Upload is Put for an object too big for memory. size is -1 if it is not known.
	Upload(ctx context.Context, key string, r io.Reader, size int64) error
	// List returns the objects whose keys start with prefix, at any depth, sorted by key.
	List(ctx context.Context, prefix string) ([]Entry, error)
	// Delete removes objects, in no given order. One that is missing is no error.
	Delete(ctx context.Context, keys ...string) error
	// Check proves that the store can be reached and written, and that Create is exclusive.
	Check(ctx context.Context) error
}

// Entry describes a listed object.
type Entry struct {
	Key      string
	Size     int64
	Modified time.Time
}

// ErrUnavailable marks a fault that may pass: the store is down, overloaded or out of reach.
var ErrUnavailable = errors.New("the store is unavailable")

// ErrCredentials marks credentials for a bucket that cannot be had, or are refused. The fault is also
// Temporary while they may yet be renewed.
var ErrCredentials = errors.New("no valid credentials")

// Temporary reports whether the same call may succeed later, with no change to this process.
func Temporary(err error) bool {
	if errors.As(err, new(*fs.PathError)) || errors.As(err, new(*os.LinkError)) {
		// NFS and Lustre answer thus while their server is away, or has forgotten this host.
		switch errno, _ := errors.AsType[syscall.Errno](err); errno {
		case syscall.ESTALE, syscall.EIO, syscall.ETIMEDOUT, syscall.ENOTCONN, syscall.ECONNABORTED, syscall.EHOSTDOWN, syscall.ESHUTDOWN:
			return true
		}
	}
	return errors.Is(err, ErrUnavailable)
}

// Open returns the store at a folder or at s3://bucket/prefix. It creates and contacts nothing.
//
// A bucket's server and credentials are those that the AWS SDK finds. The role of the instance is
// among them only if REPRISE_S3_INSTANCE_ROLE is true.
func Open(ctx context.Context, location string) (Store, error) {
	switch {
	case IsBucket(location):
		return openBucket(ctx, location)
	case location == "":
		return nil, errors.New("no location given: name a folder or s3://bucket/prefix")
	case strings.Contains(location, "://"):
		return nil, fmt.Errorf("%s: unknown kind of store: name a folder or s3://bucket/prefix", location)
	}
	root, err := filepath.Abs(location)
	if err != nil {
		return nil, err
	}
	return guardMount(&folder{root: root}), nil
}

// IsBucket reports whether a location names a bucket rather than a folder.
func IsBucket(location string) bool { return strings.HasPrefix(location, "s3://") }

// Join returns the location of a key, or of a group of keys, under another location.
func Join(location, key string) string {
	if IsBucket(location) {
		return strings.TrimRight(location, "/") + "/" + key
	}
	return filepath.Join(location, key)
}

func checkKey(key string) error {
	if key == "." || !fs.ValidPath(key) {
		return fmt.Errorf("key %q is not a relative path: %w", key, fs.ErrInvalid)
	}
	return nil
}
