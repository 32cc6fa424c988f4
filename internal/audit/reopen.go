package audit

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/lease"
)

// A network file system that has been away may have forgotten the open file, and what was not synced
// of it. So a Log keeps its records until they are synced, and can write them again.

// noteFault marks the file as lost if an error says so, and returns the error. l.mu must be held.
func (l *Log) noteFault(err error) error {
	l.lost = l.lost || blob.Temporary(err)
	return err
}

// openFile returns the log's file, which it opens again if that was lost. l.mu must be held.
func (l *Log) openFile() (*os.File, error) {
	if !l.lost {
		return l.file, nil
	}
	file, err := os.OpenFile(filepath.Join(l.config.Dir, l.end.Log+logSuffix), os.O_RDWR|os.O_APPEND|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, fmt.Errorf("%w: open the audit log again: %w", blob.ErrUnavailable, err)
	}
	// A Commit may still be using the old file, which is left for the garbage collector to close.
	_ = syscall.Flock(int(l.file.Fd()), syscall.LOCK_UN)
	err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if err == nil {
		err = file.Truncate(l.end.Bytes - int64(len(l.unsynced)))
	}
	if err == nil {
		_, err = file.Write(l.unsynced)
	}
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("%w: write the audit log again: %w", blob.ErrUnavailable, err)
	}
	lease.KeepAlive(file)
	l.file, l.lost, l.broken = file, false, nil
	return file, nil
}

// sync makes the records so far durable, and returns their end and the file that has them.
func (l *Log) sync() (head, *os.File, error) {
	l.mu.Lock()
	end := l.end
	file, err := l.openFile()
	l.mu.Unlock()
	if err != nil {
		return end, nil, err
	}
	err = file.Sync()
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		l.unsynced = l.unsynced[len(l.unsynced)-int(l.end.Bytes-end.Bytes):]
	}
	return end, file, l.noteFault(err)
}
