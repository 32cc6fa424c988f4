package audit

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/reprise/reprise/internal/blob"
)

func TestALogOutlivesAFileSystemThatForgetsItsFile(t *testing.T) {
	t.Parallel()
	dir := auditDir(t)
	l := write(t, Config{Dir: dir}, 3)
	must(t, os.Truncate(l.path(), l.committed.Bytes+10))
	_ = l.noteFault(&os.PathError{Op: "sync", Path: l.path(), Err: syscall.ESTALE})
	must(t, l.Append(Entry{Source: "agent", Action: "bash"}))
	must(t, l.Close(t.Context()))
	if got := outcomeIn(t, dir, l.Head()); got != "[closed] []" || l.end.Records != 6 {
		t.Errorf("%s, with %d records", got, l.end.Records)
	}
}

func TestAnUploadedLogOutlivesItsLocalFolder(t *testing.T) {
	t.Parallel()
	dir, cache := auditDir(t), filepath.Join(t.TempDir(), "cache")
	bucket, err := blob.Open(t.Context(), dir)
	must(t, err)
	l := write(t, Config{Dir: cache, Bucket: bucket}, 3)
	must(t, os.RemoveAll(cache))
	must(t, l.Close(t.Context()))
	if got := outcomeIn(t, dir, l.Head()); got != "[closed] []" {
		t.Error(got)
	}
}
