package plan

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/datasets/samples"
)

func TestEveryPassOverAnInputStopsWhenCancelled(t *testing.T) {
	dir := t.TempDir()
	questions, replies := filepath.Join(dir, "set.jsonl"), filepath.Join(dir, "samples.jsonl")
	if err := errors.Join(
		os.WriteFile(questions, []byte(`{"id": "a", "question": "2 + 2?", "answer": "4"}`), 0o600),
		os.WriteFile(replies, []byte(strings.Repeat(`{"task_id": "a", "completion": "4"}`+"\n", 3)), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	set, err := datasets.Load(t.Context(), questions)
	if err != nil {
		t.Fatal(err)
	}
	file, err := samples.Read(t.Context(), replies, "")
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, hashing := fileInput(ctx, replies)
	_, copying := fileContent(replies).copyTo(ctx, io.Discard)
	_, reading := samples.Read(ctx, replies, "")
	searching := (&Plan{samplePaths: []string{replies}}).searchInputs(ctx, map[string]string{"KEY": "a long enough value"})
	for pass, err := range map[string]error{
		"hashing": hashing, "copying": copying, "reading": reading, "checking": file.Check(ctx, set.Index()), "searching for keys": searching,
	} {
		if !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %v", pass, err)
		}
	}
}
