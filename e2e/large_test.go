package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestLargeSamplesAreCommittedInSmallBatches(t *testing.T) {
	t.Parallel()
	const attempts, size = 32, 1 << 20 // A run's first batch has room for so many episodes.
	u := newUser(t)
	u.write("sum.jsonl", `{"question": "1 + 1?", "answer": 2}`)
	sample := fmt.Sprintf(`{"task_id": 0, "completion": "<think>%s</think>#### 2"}`+"\n", strings.Repeat("Hm. ", size/4))
	u.write("samples.jsonl", strings.Repeat(sample, attempts))
	const command = "run sum.jsonl --policy samples:samples.jsonl --concurrency 1 --out run"

	// Running out of room for the samples is no fault of theirs, and starts no run.
	u.spawn("sh", "-c", `ulimit -f 4096; exec "$0" `+command, u.binary).exits(1).says("keeping the rows in a temporary file in", "file too large")
	if _, err := os.Stat(u.path("run")); err == nil {
		t.Error("the run has a folder")
	}

	u.run(0, command)
	u.allPass("run", attempts)
	manifests, _ := filepath.Glob(u.path("run/manifests/*"))
	batches := 0
	for _, name := range manifests {
		manifest, err := os.ReadFile(name)
		u.must(err)
		batches += strings.Count(string(manifest), "journal/")
	}
	// A batch is full after four, and may have begun another few by then.
	if batches < attempts/8 {
		t.Errorf("%d MiB were committed in %d batches", attempts*size>>20, batches)
	}
}
