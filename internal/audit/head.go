package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"strings"

	"github.com/moby/sys/atomicwriter"

	"github.com/reprise/reprise/internal/blob"
)

const (
	headsDir  = "heads"
	logSuffix = ".jsonl"
)

// head is a position in a log, and the content of its head file.
type head struct {
	Version int `json:"version"`
	anchor
	Bytes int64 `json:"bytes"`
	// Sealed spares later processes from reading the log to see whether it needs a seal.
	Sealed bool `json:"sealed,omitempty"`
}

func headPath(log string) string { return path.Join(headsDir, log+".json") }

// Commit syncs the records so far, uploads them if the log has somewhere to, and moves the head past
// them, so that cutting them off shows. It costs two syncs, which concurrent calls share.
func (l *Log) Commit(ctx context.Context) error {
	if l == nil {
		return nil
	}
	wanted := l.position().Records
	l.commitMu.Lock()
	defer l.commitMu.Unlock()
	if l.committed.Records >= wanted {
		return nil
	}
	end, file, err := l.sync()
	if err != nil {
		return fmt.Errorf("sync the audit log: %w", err)
	}
	if l.config.Bucket != nil {
		// A segment is named for its first record. After a failure it is sent again, perhaps longer.
		segment := make([]byte, end.Bytes-l.committed.Bytes)
		if _, err := file.ReadAt(segment, l.committed.Bytes); err != nil {
			return fmt.Errorf("read the audit log back: %w", err)
		}
		if err := l.config.Bucket.Put(ctx, fmt.Sprintf("%s.%012d%s", end.Log, l.committed.Records, logSuffix), segment); err != nil {
			return fmt.Errorf("upload the audit log: %w", err)
		}
	}
	if err := l.publish(ctx, end); err != nil {
		return fmt.Errorf("store the audit log's head: %w", err)
	}
	l.committed = end
	return nil
}

// publish writes the local head last, since it says what needs no upload again.
func (l *Log) publish(ctx context.Context, h head) error {
	data, err := json.Marshal(h)
	if err != nil {
		return err
	}
	data = append(data, '\n')
	if l.config.Bucket != nil {
		if err := l.config.Bucket.Put(ctx, headPath(h.Log), data); err != nil {
			return err
		}
	}
	name := filepath.Join(l.config.Dir, headPath(h.Log))
	if atomicwriter.WriteFile(name, data, 0o644) != nil {
		// This costs one more sync, but makes a deleted cache's folder again, and knows one that is unmounted.
		return l.local.Put(context.WithoutCancel(ctx), headPath(h.Log), data)
	}
	if h.Records > 0 {
		return nil
	}
	return blob.SyncDir(filepath.Dir(name)) // An old head is harmless, but a missing one is not.
}

// readHeads returns the heads that can be read, and a problem for each of the others.
func readHeads(ctx context.Context, store blob.Store) (heads []head, problems []Problem) {
	entries, err := store.List(ctx, headsDir+"/")
	if err != nil {
		return nil, []Problem{{File: headsDir, Cause: err.Error()}}
	}
	for _, entry := range entries {
		log, found := strings.CutSuffix(strings.TrimPrefix(entry.Key, headsDir+"/"), ".json")
		if !found || strings.HasPrefix(log, ".") || strings.Contains(log, "/") {
			continue
		}
		if h, err := readHead(ctx, store, log); err != nil {
			problems = append(problems, Problem{File: headPath(log), Cause: err.Error()})
		} else {
			heads = append(heads, h)
		}
	}
	return heads, problems
}

func readHead(ctx context.Context, store blob.Store, log string) (head, error) {
	file, err := store.Get(ctx, headPath(log))
	if err != nil {
		return head{}, err
	}
	defer func() { _ = file.Close() }()
	var h head
	switch err := json.NewDecoder(io.LimitReader(file, 4096)).Decode(&h); {
	case h.Version > version:
		return h, errNewer(h.Version)
	case err != nil:
		return h, fmt.Errorf("it is not a head file: %w", err)
	case h.Version != version || h.Log != log || h.Records < 0 || h.Bytes < 0:
		return h, errors.New("it is not this log's head file")
	}
	return h, nil
}
