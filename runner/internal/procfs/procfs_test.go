package procfs

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
)

func TestOnlyProcessesAreListed(t *testing.T) {
	t.Parallel()
	proc, names := t.TempDir(), []string{"0", "-1", "self", "9p"}
	var want []int
	for pid := 1; pid <= 300; pid++ { // They take more than one read.
		names, want = append(names, strconv.Itoa(pid)), append(want, pid)
	}
	for _, name := range names {
		if err := os.Mkdir(filepath.Join(proc, name), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	if got := slices.Sorted(PIDs(proc)); !slices.Equal(got, want) {
		t.Errorf("got %v, want 1 to %d", got, len(want))
	}
}
