package blob

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

func TestAnotherHostLeavesAnUploadAlone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	a, b := open(t, testenv.Mount(t, dir)), open(t, testenv.Mount(t, dir))
	r, w := io.Pipe()
	go func() {
		_, _ = w.Write([]byte("ha"))
		_, _ = w.Write([]byte("lf")) // Once this is read, the first half is in the file.
		_ = w.CloseWithError(b.Put(t.Context(), "other", nil))
	}()
	must(t, a.Upload(t.Context(), "slow", r, 4))
}

func TestAnObjectThatWasDeletedWhileOpenIsNotListed(t *testing.T) {
	t.Parallel()
	mount := testenv.Mount(t, t.TempDir())
	s := open(t, mount)
	must(t, s.Create(t.Context(), "journal/a", nil))
	reader, err := os.Open(filepath.Join(mount, "journal/a"))
	must(t, err)
	defer func() { _ = reader.Close() }()
	must(t, s.Delete(t.Context(), "journal/a"))
	if got := keys(t, s, "journal/"); got != "" {
		t.Errorf("listed %q", got)
	}
}
