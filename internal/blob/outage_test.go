package blob

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestACommandWaitsOutAShortOutage(t *testing.T) {
	a := newAccount(t)
	s, said := open(t, "s3://bucket"), new(strings.Builder)
	a.busy.Store(6)
	if _, err := s.ReadFile(t.Context(), "key"); !Temporary(err) {
		t.Errorf("without waiting: %v", err)
	}
	_, err := s.ReadFile(WaitOutOutages(t.Context(), slog.New(slog.NewTextHandler(said, nil))), "key")
	if err != nil || !strings.Contains(said.String(), "answered 503") {
		t.Errorf("%v, after saying %q", err, said)
	}
}

func TestANetworkFolderThatIsAwayIsTemporary(t *testing.T) {
	for errno, want := range map[syscall.Errno]bool{syscall.ESTALE: true, syscall.ENOTCONN: true, syscall.ENOSPC: false, syscall.EACCES: false} {
		if err := fmt.Errorf("write: %w", &os.PathError{Op: "open", Path: "run", Err: errno}); Temporary(err) != want {
			t.Errorf("%v: temporary is not %v", err, want)
		}
	}
}

func TestACutAnswerIsAskedForAgain(t *testing.T) {
	a := newAccount(t)
	a.cut.Store(maxCutAnswers - 1)
	a.wantSigned(open(t, "s3://bucket"), "signed")
}

func TestAGateways404IsNoMissingObject(t *testing.T) {
	newAccount(t)
	s := open(t, "s3://bucket")
	_, readErr := s.ReadFile(t.Context(), "gateway")
	_, existsErr := s.Exists(t.Context(), "gateway")
	for _, err := range []error{readErr, existsErr, s.Create(t.Context(), "gateway", nil)} {
		if !Temporary(err) || errors.Is(err, fs.ErrNotExist) {
			t.Error(err)
		}
	}
}

func TestAnUnmountedFolderIsUnavailableAndNotEmpty(t *testing.T) {
	t.Parallel()
	point := t.TempDir()
	if err := syscall.Mount("tmpfs", point, "tmpfs", 0, ""); err != nil {
		t.Skip("mounting needs root:", err)
	}
	s := open(t, filepath.Join(point, "run"))
	must(t, errors.Join(s.Put(t.Context(), "a", nil), syscall.Unmount(point, syscall.MNT_DETACH)))
	_, readErr := s.ReadFile(t.Context(), "a")
	_, listErr := s.List(t.Context(), "")
	for _, err := range []error{readErr, listErr, s.Put(t.Context(), "b", nil)} {
		if !Temporary(err) {
			t.Error(err)
		}
	}
	if left, _ := os.ReadDir(point); len(left) > 0 {
		t.Errorf("the bare mount point has %v", left)
	}
}
