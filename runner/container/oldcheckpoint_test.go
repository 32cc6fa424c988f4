package container_test

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/container"
	"github.com/reprise/reprise/snapshots"
)

// testdata/checkpoint1.tar.gz is an entry of the cache from a release that stored each checkpoint whole.
// It must never be written again.
const oldCheckpoint = "65622c5ea76e7f95735800d5eaa5044d873529fec3a8cc53a975f641d5ea78ea"

// installOldCheckpoint puts it under the key of another checkpoint, since a key depends on the host's image.
func installOldCheckpoint(t *testing.T, cache string, other *runner.Snapshot) {
	entries := filepath.Join(cache, "store/entries/checkpoint")
	testenv.Must(t, exec.Command(testenv.Tool(t, "tar"), "-xzf", "testdata/checkpoint1.tar.gz", "--no-same-owner", "-C", entries).Run())
	keys, err := filepath.Glob(filepath.Join(cache, "store/keys/checkpoint-*"))
	testenv.Must(t, err)
	for _, key := range keys {
		if target, _ := os.Readlink(key); strings.HasSuffix(other.ID, filepath.Base(target)) {
			testenv.Must(t, os.Remove(key))
			testenv.Must(t, os.Symlink(filepath.Join(entries, oldCheckpoint), key))
		}
	}
}

func TestAnEarlierReleasesCheckpointRestoresAndIsBuiltOn(t *testing.T) {
	r, _ := open(t, container.Config{})
	start, err := r.Prepare(t.Context(), runner.Environment{Image: image(), Interactive: true})
	testenv.Must(t, err)
	runID := rand.Text()
	t.Cleanup(func() {
		store, err := snapshots.Open(r.CacheDir())
		testenv.Must(t, err)
		_, _ = store.Remove(runID) // What stays is small.
		_, _ = store.Remove(oldCheckpoint)
		testenv.Must(t, store.Close())
	})
	// goOn runs a script in a sandbox of from, and keeps the state after it.
	goOn := func(from *runner.Snapshot, script, name string) (string, *runner.Snapshot) {
		sandbox, err := from.Restore(t.Context())
		testenv.Must(t, err)
		defer func() { testenv.Must(t, sandbox.Close()) }()
		cell, err := sandbox.Policy(t.Context())
		testenv.Must(t, err)
		result, err := cell.Shell(t.Context(), script, nil, time.Minute)
		testenv.Must(t, err)
		kept, err := sandbox.Keep(t.Context(), runID, runID+name)
		testenv.Must(t, err)
		kept.Release()
		return strings.TrimSpace(result.Stdout.Text()), kept
	}
	_, other := goOn(start, ":", "0")
	installOldCheckpoint(t, r.CacheDir(), other)
	const script = `echo $PWD $kept $(stat -c '%a %h' link; cat folder/file; ls /usr/bin/tac 2>/dev/null); echo more >>link`
	for i, want := range []string{"/old yes 640 2 first", "/old yes 640 2 first more"} {
		checkpoint, err := start.Kept(t.Context(), runID+"01"[i:i+1])
		testenv.Must(t, err)
		if got, _ := goOn(checkpoint, script, "12"[i:i+1]); got != want {
			t.Errorf("after %d more steps the sandbox says %q, want %q", i, got, want)
		}
		checkpoint.Release()
	}
}
