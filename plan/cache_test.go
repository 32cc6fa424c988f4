package plan

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/blob"
)

func TestASweepTakesOnlyOldInputsThatNoPlanHolds(t *testing.T) {
	cache, p := t.TempDir(), &Plan{}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	store, err := blob.Open(t.Context(), t.TempDir())
	must(err)
	stays := map[string]bool{}
	for _, state := range []string{"fresh", "held", "old"} {
		source := filepath.Join(t.TempDir(), state)
		must(os.WriteFile(source, []byte(state), 0o600))
		in, err := fileInput(t.Context(), source)
		must(err)
		must(in.upload(t.Context(), store, fileContent(source)))
		path, err := in.fetch(t.Context(), store, cache)
		must(err)
		if state == "held" {
			_, err = p.fetch(t.Context(), store, in, cache)
			must(err)
		}
		if state != "fresh" {
			must(os.Chtimes(in.dir(cache), time.Time{}, time.Now().Add(-2*inputLife)))
		}
		stays[path] = state != "old"
	}
	debris := filepath.Join(inputsDir(cache), ".download-1")
	must(os.WriteFile(debris, nil, 0o600))
	stays[debris] = false
	sweepInputs(cache)
	for path, want := range stays {
		if _, err := os.Stat(path); (err == nil) != want {
			t.Errorf("%s: %v", path, err)
		}
	}
	runtime.KeepAlive(p)
}

func TestOnlyADeletionMakesAPlanRestoreItsInputs(t *testing.T) {
	cache, p, source := t.TempDir(), &Plan{}, filepath.Join(t.TempDir(), "tasks.jsonl")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	store, err := blob.Open(t.Context(), t.TempDir())
	must(err)
	must(os.WriteFile(source, []byte("tasks"), 0o600))
	in, err := fileInput(t.Context(), source)
	must(err)
	must(in.upload(t.Context(), store, fileContent(source)))
	path, err := p.fetch(t.Context(), store, in, cache)
	must(err)
	before, err := p.RestoreInputs(t.Context(), store, cache)
	must(err)

	_, err = new(Plan).fetch(t.Context(), store, in, cache)
	must(err)
	if !before.Intact() {
		t.Error("another plan's use of the input is taken for a deletion")
	}

	must(os.RemoveAll(cache))
	if before.Intact() {
		t.Error("the deletion is not noticed")
	}
	after, err := p.RestoreInputs(t.Context(), store, cache)
	must(err)
	if text, err := os.ReadFile(path); string(text) != "tasks" || !after.Intact() {
		t.Errorf("the restored input holds %q (%v), and is intact: %v", text, err, after.Intact())
	}
}
