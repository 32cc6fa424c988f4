package backends

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/testenv"
)

func TestBenchMeasuresRealSandboxesAndLeavesNothing(t *testing.T) {
	t.Setenv("REPRISE_GUEST", testenv.Guest(t))
	cache := t.TempDir()
	b, err := RunBench(t.Context(), Config{Name: "container", Cache: cache}, 50*time.Millisecond)
	testenv.Must(t, err)
	if b.Restore.Count < minRestores || b.Restore.MinMS <= 0 || b.Restore.MaxMS < b.Restore.MedianMS || b.Throughput.PerSecond <= 0 ||
		b.Density.PrivateMiB <= 0 || b.Density.ProportionalMiB < b.Density.PrivateMiB || b.Density.Sandboxes > maxBenchSandboxes ||
		b.Host.Kernel == "" || b.Host.FileSystem == "" {
		t.Errorf("got %+v", b)
	}
	if text, _ := json.Marshal(b); strings.Contains(string(text), cache) {
		t.Errorf("the report has a path: %s", text)
	}
	if left, _ := filepath.Glob(cache + "/*/*"); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestAKernelsFoldersAreLeftOutOfTheReport(t *testing.T) {
	t.Parallel()
	for _, path := range []string{"/home/ann lee/boot/vmlinuz-6.1", "ann/vmlinuz-6.1", "vmlinuz-6.1"} {
		if got := withoutFolders("jailed, guest kernel " + path); got != "jailed, guest kernel vmlinuz-6.1" {
			t.Errorf("%s: got %q", path, got)
		}
	}
}
