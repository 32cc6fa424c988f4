package hostfs

import (
	"bytes"
	"crypto/sha256"
	"encoding/gob"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/moby/sys/atomicwriter"
)

// settleTime is longer than a tick of any file system's clock. A file that changed more recently
// could change again without its change time moving.
const settleTime = 2 * time.Second

// digests remembers the SHA-256 of files from one process to the next. It is only a cache: if its
// file cannot be read or written, the files are read again.
type digests struct {
	file string

	mu sync.Mutex
	// known is what the last scan used, and used is what this one has.
	known, used map[version][sha256.Size]byte
	added       bool
}

// version names a file's content for as long as it is unchanged. No user can set a change time.
type version struct {
	Inode, Size uint64
	Changed     int64
}

func (d *digests) load() {
	d.used, d.added = map[version][sha256.Size]byte{}, false
	if d.known != nil {
		return
	}
	data, err := os.ReadFile(d.file)
	if err != nil || gob.NewDecoder(bytes.NewReader(data)).Decode(&d.known) != nil {
		d.known = nil
	}
}

func (d *digests) save() {
	d.known = d.used
	var data bytes.Buffer
	if d.added && gob.NewEncoder(&data).Encode(d.known) == nil {
		_ = atomicwriter.WriteFile(d.file, data.Bytes(), 0o600)
	}
}

// of returns the digest of the regular file at path, which e describes.
func (d *digests) of(path string, e *entry) (digest [sha256.Size]byte, err error) {
	key := version{e.stat.Ino, e.stat.Size, nanoseconds(e.stat.Ctime)}
	digest, known := d.known[key]
	if !known {
		settled := time.Since(time.Unix(0, key.Changed)) > settleTime
		if digest, err = digestFile(path); err != nil || !settled {
			return digest, err
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.used[key], d.added = digest, d.added || !known
	return digest, nil
}

func digestFile(path string) (digest [sha256.Size]byte, err error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return digest, err
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return [sha256.Size]byte(hash.Sum(nil)), err
}
