package downloads

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/reprise/reprise/internal/blob"
)

// copyTimeout limits the copying of one body from a bucket.
const copyTimeout = time.Hour

func bodyKey(digest string) string { return "bodies/" + digest[:2] + "/" + digest }

// Draft is a body that is being received. It is in a file without a name, which Close or a kill removes.
type Draft struct {
	set  *Set
	file *os.File
	hash hash.Hash
	size int64
}

// NewDraft returns an empty Draft, which the caller closes.
func (s *Set) NewDraft() (*Draft, error) {
	err := os.MkdirAll(s.scratch, 0o700)
	var file *os.File
	if err == nil {
		file, err = os.CreateTemp(s.scratch, "draft-")
	}
	if err != nil {
		return nil, s.failed(context.Background(), err)
	}
	_ = os.Remove(file.Name())
	return &Draft{set: s, file: file, hash: sha256.New()}, nil
}

func (d *Draft) Write(p []byte) (int, error) {
	n, err := d.file.Write(p)
	d.hash.Write(p[:n])
	d.size += int64(n)
	return n, d.set.failed(context.Background(), err)
}

// From returns what has been written so far, from an offset on.
func (d *Draft) From(offset int64) *io.SectionReader {
	return io.NewSectionReader(d.file, offset, d.size-offset)
}

// Size counts the bytes written.
func (d *Draft) Size() int64 { return d.size }

// SHA256 returns their digest, in hexadecimal.
func (d *Draft) SHA256() string { return fmt.Sprintf("%x", d.hash.Sum(nil)) }

// Close frees the draft's space.
func (d *Draft) Close() error { return d.file.Close() }

var errWrongBody = errors.New("does not have the digest that it is named for")

// Body opens an entry's body, all of which has been found to have its digest. The caller closes it.
func (s *Set) Body(ctx context.Context, entry *Entry) (io.ReadSeekCloser, error) {
	name := blob.Join(s.location, bodyKey(entry.SHA256))
	if blob.IsBucket(s.location) {
		name = blob.Join(s.scratch, bodyKey(entry.SHA256))
	}
	if file := s.openVerified(name, entry.SHA256); file != nil {
		return file, nil
	}
	// The check outlives a client that tires of waiting for it, and so is done when that asks again.
	check := s.checks.DoChan(entry.SHA256, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), copyTimeout)
		defer cancel()
		return nil, s.check(ctx, name, entry)
	})
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case result := <-check:
		if result.Err != nil {
			return nil, result.Err
		}
	}
	file, err := os.Open(name)
	return file, s.failed(ctx, err)
}

// check verifies the local file of a body, which for a bucket it first copies if need be.
func (s *Set) check(ctx context.Context, name string, entry *Entry) error {
	err := s.verify(name, entry.SHA256)
	if err != nil && blob.IsBucket(s.location) {
		if err = s.copyBody(ctx, entry); err == nil {
			err = s.verify(name, entry.SHA256)
		}
	}
	if body := blob.Join(s.location, bodyKey(entry.SHA256)); errors.Is(err, fs.ErrNotExist) {
		err = s.damaged(entry.name, fmt.Errorf("its body %s is missing", body))
	} else if errors.Is(err, errWrongBody) {
		err = s.damaged(entry.name, fmt.Errorf("its body %s %w", body, err))
	}
	return s.failed(context.Background(), err)
}

func (s *Set) copyBody(ctx context.Context, entry *Entry) error {
	local, err := blob.Open(ctx, s.scratch)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.scratch, 0o700); err != nil {
		return err
	}
	body, err := s.store.Get(ctx, bodyKey(entry.SHA256))
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	return local.Upload(ctx, bodyKey(entry.SHA256), io.LimitReader(body, entry.Size+1), -1)
}

// fileVersion differs once a file has been written or replaced.
type fileVersion struct {
	inode   uint64
	size    int64
	changed syscall.Timespec
}

func versionOf(file *os.File) (fileVersion, error) {
	var stat syscall.Stat_t
	err := syscall.Fstat(int(file.Fd()), &stat)
	return fileVersion{stat.Ino, stat.Size, stat.Ctim}, err
}

func (s *Set) verify(name, digest string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	version, err := versionOf(file)
	if err != nil {
		return err
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return err
	}
	if fmt.Sprintf("%x", hash.Sum(nil)) != digest {
		return errWrongBody
	}
	s.verified.Store(digest, version)
	return nil
}

// openVerified returns nil unless the file is as it was when it was verified.
func (s *Set) openVerified(name, digest string) *os.File {
	file, err := os.Open(name)
	if err != nil {
		return nil
	}
	known, _ := s.verified.Load(digest)
	if version, err := versionOf(file); err == nil && known == any(version) {
		return file
	}
	_ = file.Close()
	return nil
}
