package audit

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/lease"
	"github.com/reprise/reprise/internal/redact"
)

// Config sets up a Log.
type Config struct {
	// Dir is the run's audit folder. With a Bucket it is a local folder that serves this run alone.
	Dir      string
	Redactor *redact.Redactor
	// Bucket, if set, is the audit folder that all processes share. Commit puts the records since the
	// last one there, and then the head.
	Bucket blob.Store
	// Sink, if set, also gets each record, as one of the run with RunID.
	Sink  Sink
	RunID string
}

// Log is one process's audit log. It is safe for concurrent use, and nil records nothing.
type Log struct {
	config Config
	// local reads config.Dir.
	local blob.Store

	commitMu  sync.Mutex
	committed head

	mu sync.Mutex
	// file is locked for as long as it is open, which tells others that its writer lives. If it is
	// lost, it is opened again and given the unsynced records.
	file     *os.File
	lost     bool
	unsynced []byte
	end      head
	// broken is set if a failed write could not be undone.
	broken error
	line   []byte
}

// User names the one who runs this process.
var User = sync.OnceValue(func() string {
	if current, err := user.Current(); err == nil {
		return current.Username
	}
	return "uid " + strconv.Itoa(os.Getuid())
})

// Open starts a new log, after sealing those in the folder whose processes have died.
func Open(ctx context.Context, config Config) (*Log, error) {
	if err := os.MkdirAll(filepath.Join(config.Dir, headsDir), 0o755); err != nil {
		return nil, err
	}
	local, err := blob.Open(ctx, config.Dir)
	if err != nil {
		return nil, err
	}
	if err := recoverLogs(ctx, config, local); err != nil {
		return nil, fmt.Errorf("seal earlier audit logs: %w", err)
	}
	name := fmt.Sprintf("%s-%d-%s", time.Now().UTC().Format("20060102T150405Z"), os.Getpid(), strings.ToLower(rand.Text()[:8]))
	name += lease.Mark(config.Dir)
	path := filepath.Join(config.Dir, name+logSuffix)
	file, err := os.OpenFile(path+".new", os.O_RDWR|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	l := &Log{config: config, local: local, file: file, end: head{Version: version, anchor: anchor{Log: name}}}
	l.committed = l.end
	if err := l.start(ctx, path); err != nil {
		_ = os.Remove(file.Name())
		_ = file.Close()
		return nil, fmt.Errorf("start the audit log: %w", err)
	}
	return l, nil
}

// start sees to it that the log is never visible without its lock, its first record or its head.
func (l *Log) start(ctx context.Context, path string) error {
	if err := syscall.Flock(int(l.file.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	lease.KeepAlive(l.file)
	if err := l.publish(ctx, l.end); err != nil {
		return err
	}
	host, _ := os.Hostname()
	if err := l.appendOwn(ctx, opened, fmt.Sprintf("%s:%d", host, os.Getpid()), 0); err != nil {
		return err
	}
	if err := errors.Join(l.file.Sync(), os.Rename(l.file.Name(), path)); err != nil {
		return err
	}
	if err := blob.SyncDir(l.config.Dir); err != nil {
		return err
	}
	return l.Commit(ctx)
}

// Append writes a record with one system call. It outlives this process at once, and a crash of the
// host from the next Commit on. If Append fails, the log is as it was.
func (l *Log) Append(e Entry) error {
	if l == nil {
		return nil
	}
	if e.Action == "" || strings.HasPrefix(e.Action, "audit.") {
		return fmt.Errorf("audit: %q cannot be the action of a record", e.Action)
	}
	e.User = cmp.Or(e.User, User())
	for _, field := range []*any{&e.Parameters, &e.Result, &e.Controls} {
		if err := l.clean(field); err != nil {
			return fmt.Errorf("audit %s: %w", e.Action, err)
		}
	}
	for _, field := range []*string{&e.Agent, &e.User, &e.Approval} {
		*field = l.config.Redactor.String(*field)
	}
	return l.write(&e, false)
}

// clean redacts a value, and then bounds it.
func (l *Log) clean(field *any) error {
	if *field == nil {
		return nil
	}
	data, err := encode(*field)
	if err != nil {
		return err
	}
	data = l.config.Redactor.JSON(data)
	*field = json.RawMessage(data)
	if len(data) > maxField {
		*field = map[string]any{"start": string(data[:maxField/8]), "bytes": len(data), "sha256": digest(data)}
	}
	return nil
}

func (l *Log) appendOwn(ctx context.Context, action, result string, torn int64) error {
	own := ownParameters{Log: l.name(), Torn: torn}
	all := l.config.Bucket
	if all == nil { // A log that is closed because its context has ended still names the others.
		all, ctx = l.local, context.WithoutCancel(ctx)
	}
	// A head that cannot be read is for Verify to report, and does not stop the run.
	heads, _ := readHeads(ctx, all)
	for _, other := range heads {
		if other.Log != own.Log && other.Records > 0 {
			own.Others = append(own.Others, other.anchor)
		}
	}
	entry := Entry{User: User(), Source: "system", Action: action, Parameters: own, Result: result}
	return l.write(&entry, action != opened)
}

func (l *Log) write(e *Entry, seal bool) error {
	fields, err := encode(e)
	if err != nil {
		return err
	}
	if len(fields) > maxLine/2 {
		return fmt.Errorf("audit: a record of %d bytes is too large", len(fields))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.end.Sealed {
		return fmt.Errorf("audit log: %w", os.ErrClosed)
	}
	file, err := l.openFile()
	if err != nil || l.broken != nil {
		return cmp.Or(err, l.broken)
	}
	line := fmt.Appendf(l.line[:0], `{"version":%d,"seq":%d,"time":"`, version, l.end.Records)
	now := time.Now().UTC()
	line = now.AppendFormat(line, "2006-01-02T15:04:05.000000Z")
	line = fmt.Appendf(line, `",%s,"prev":"%s"`, fields[1:len(fields)-1], l.end.Hash)
	hash := digest(line)
	l.line = append(append(append(line, hashField...), hash...), lineEnd...)
	if _, err := file.Write(l.line); err != nil {
		err = l.noteFault(fmt.Errorf("write the audit log: %w", err))
		if file.Truncate(l.end.Bytes) != nil {
			l.broken = err
		}
		return err
	}
	if sink := l.config.Sink; sink != nil {
		sink(Written{
			RunID: l.config.RunID, Log: l.end.Log, Seq: l.end.Records, Time: now, Action: e.Action, Episode: e.Episode,
			Prev: l.end.Hash, Hash: hash, Line: string(l.line[:len(l.line)-1]),
		})
	}
	l.end.Records, l.end.Hash, l.end.Bytes = l.end.Records+1, hash, l.end.Bytes+int64(len(l.line))
	l.end.Sealed, l.unsynced = seal, append(l.unsynced, l.line...)
	return nil
}

func (l *Log) position() head {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.end
}

func (l *Log) name() string { return l.position().Log }

// Head returns the hash of the latest record. After Close it vouches for this whole log, and for
// the folder's other logs as far as they had come. It stays valid when the run is resumed.
func (l *Log) Head() string {
	if l == nil {
		return ""
	}
	return l.position().Hash
}

// Close seals and commits the log.
func (l *Log) Close(ctx context.Context) error {
	if l == nil {
		return nil
	}
	return errors.Join(l.appendOwn(ctx, closed, "closed", 0), l.Commit(ctx), l.file.Close())
}
