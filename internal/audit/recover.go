package audit

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/lease"
)

// recoverLogs seals the logs whose processes died.
func recoverLogs(ctx context.Context, config Config, local blob.Store) error {
	heads, _ := readHeads(ctx, local)
	for _, h := range heads {
		if h.Sealed {
			continue
		}
		if err := recoverLog(ctx, config, local, h.Log); err != nil {
			return err
		}
	}
	return nil
}

// recoverLog leaves a log alone if it has been tampered with, so that a seal cannot hide that.
func recoverLog(ctx context.Context, config Config, local blob.Store, name string) error {
	file, err := os.OpenFile(filepath.Join(config.Dir, name+logSuffix), os.O_RDWR|os.O_APPEND|syscall.O_NOFOLLOW, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if lease.Elsewhere(file.Name()) || syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
		return nil // Its writer lives.
	}
	committed, unreadable := readHead(ctx, local, name)
	c := readChain(ctx, local, name, []string{name + logSuffix})
	if unreadable != nil || c.problem != nil || len(c.hashes) == 0 || c.reaches(committed.anchor) != nil || committed.Bytes > c.bytes {
		return nil
	}
	l := &Log{config: config, local: local, file: file, committed: committed}
	l.end = head{Version: version, anchor: anchor{name, len(c.hashes), c.head()}, Bytes: c.bytes, Sealed: c.sealed()}
	if !c.sealed() {
		if err := file.Truncate(c.bytes); err != nil {
			return err
		}
		if err := l.appendOwn(ctx, recovered, "its process ended without closing it", c.torn); err != nil {
			return err
		}
	}
	return l.Commit(ctx)
}
