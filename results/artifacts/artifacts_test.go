package artifacts

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newRun stores episodes whose artifacts, at the given paths, all hold "text".
func newRun(t *testing.T, paths map[string][]string) *store.Store {
	run, err := store.Open(t.Context(), t.TempDir())
	must(t, err)
	digest := episodes.ArtifactDigest([]byte("text"))
	must(t, run.PutArtifact(t.Context(), digest, []byte("text")))
	for id, names := range paths {
		record := episodes.Record{Episode: episodes.Row{EpisodeID: id, Verdict: episodes.Fail, Reward: new(0.0)}}
		for _, name := range names {
			record.Events = append(record.Events, episodes.Event{EpisodeID: id, Kind: "artifact", Target: name, Detail: fmt.Sprintf(`{"size":4,"digest":%q}`, digest)})
		}
		must(t, run.Commit(t.Context(), id, []episodes.Record{record}))
	}
	_, err = run.Flush(t.Context())
	must(t, err)
	return run
}

func TestAnEpisodeIsNamedByItsIdOrAUniquePrefix(t *testing.T) {
	run := newRun(t, map[string][]string{"a-1": {"x"}, "a-10": {"x", "y"}, "b-1": {"x", "y", "z"}})
	for episode, want := range map[string]int{"": 6, "a-1": 1, "a-10": 2, "b": 3, "a": 0, "c": 0} {
		if files, err := List(t.Context(), run, episode); len(files) != want || errors.Is(err, ErrNoMatch) != (want == 0) {
			t.Errorf("%q has %d files, want %d: %v", episode, len(files), want, err)
		}
	}
}

func TestACopyStaysInItsFolderAndFindsDamage(t *testing.T) {
	run, outside := newRun(t, map[string][]string{"e": {"../escaped", "/escaped", "link/escaped", "sound/file"}}), t.TempDir()
	dir := filepath.Join(outside, "out")
	must(t, errors.Join(os.Mkdir(dir, 0o755), os.Symlink("..", filepath.Join(dir, "link"))))
	files, err := List(t.Context(), run, "e")
	must(t, err)
	written, err := Copy(t.Context(), run, files, dir, false)
	text, _ := os.ReadFile(filepath.Join(dir, "sound/file"))
	if entries, _ := os.ReadDir(outside); written != 1 || err == nil || len(entries) != 1 || string(text) != "text" {
		t.Errorf("wrote %d files, with %v outside and %q inside: %v", written, entries, text, err)
	}
	must(t, os.WriteFile(filepath.Join(run.Location(), "artifacts", files[0].Digest[len("sha256:"):]), []byte("tex"), 0o644))
	if written, err := Copy(t.Context(), run, files, t.TempDir(), true); written != 0 || !errors.Is(err, store.ErrCorrupt) {
		t.Errorf("wrote %d damaged files: %v", written, err)
	}
}
