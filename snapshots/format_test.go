package snapshots

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

// testdata/format1.tar was written by the first release, and must never be written again.
func TestAStoreOfFormatVersion1KeepsItsSnapshots(t *testing.T) {
	dir := t.TempDir()
	check(t, exec.Command(testenv.Tool(t, "tar"), "-xf", "testdata/format1.tar", "--no-same-owner", "-C", dir).Run())
	store, err := Open(dir)
	check(t, err)
	defer func() { check(t, store.Close()) }()
	snapshot, err := store.Snapshot(t.Context(), "key", "label", func(context.Context, string) error { return errors.New("it was not found") })
	check(t, err)
	if memory := got(os.ReadFile(filepath.Join(snapshot.Dir, "memory"))); string(memory) != "kept" {
		t.Errorf("the snapshot holds %q", memory)
	}
}
