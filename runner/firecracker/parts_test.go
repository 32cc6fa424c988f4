package firecracker

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/internal/testenv"
)

func TestCloneHasTheSameBytes(t *testing.T) {
	from, to := filepath.Join(t.TempDir(), "from"), filepath.Join(t.TempDir(), "to")
	rapid.Check(t, func(t *rapid.T) {
		file, err := os.Create(from)
		if err != nil {
			t.Fatal(err)
		}
		offsets := rapid.Int64Range(0, 1<<20)
		for _, at := range rapid.SliceOfN(offsets, 0, 5).Draw(t, "offsets") {
			_, _ = file.WriteAt(bytes.Repeat([]byte{byte(at % 3)}, rapid.IntRange(1, 300<<10).Draw(t, "length")), at)
		}
		_, _, _ = file.Truncate(offsets.Draw(t, "size")), file.Close(), os.Remove(to)
		err = clone(from, to)
		want, _ := os.ReadFile(from)
		if got, _ := os.ReadFile(to); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("the clone differs, or %v", err)
		}
	})
}

func TestEmptyDiskOfAnySizeIsAFewBlocks(t *testing.T) {
	mkfs, err := findMkfs()
	if err != nil {
		testenv.Missing(t, "%v", err)
	}
	for _, room := range []int64{1 << 20, 256 << 20, 64 << 30} {
		made, copied := filepath.Join(t.TempDir(), "made"), filepath.Join(t.TempDir(), "copied")
		if err := (&Backend{host: host{mkfs: mkfs}}).makeDisk(t.Context(), made, room); err != nil {
			t.Fatal(err)
		}
		var stat syscall.Stat_t
		if err := clone(made, copied); err != nil || syscall.Stat(copied, &stat) != nil {
			t.Fatal(err)
		}
		if stat.Size < room || stat.Blocks*512 > 512<<10 {
			t.Errorf("a disk with room for %d bytes has a length of %d and holds %d", room, stat.Size, stat.Blocks*512)
		}
	}
}

func TestConsoleIsBoundedAndEndsAtAPanic(t *testing.T) {
	var c console
	for range 1000 {
		_, _ = fmt.Fprintln(&c, strings.Repeat("chatter", 100))
	}
	_, _ = fmt.Fprint(&c, "the cause\r\nKernel panic - no init\r\n", strings.Repeat("trace\r\n", 500))
	if said := c.String(); len(c.tail) > consoleKept || len(said) > consoleShown || !strings.HasSuffix(said, "the cause\nKernel panic - no init") {
		t.Errorf("kept %d bytes, and says %q", len(c.tail), said)
	}
}

func TestMissingPartsAreNamedWithTheirCures(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	expect := func(err error, parts ...string) {
		t.Helper()
		for _, part := range parts {
			if !strings.Contains(fmt.Sprint(err), part) {
				t.Errorf("got %v, want %q in it", err, part)
			}
		}
	}
	expect(Check(Config{Kernel: dir + "/absent"}), "firecracker is not on PATH", "release 1.16 or later", "guest kernel")
	expect(checkKVM(dir+"/kvm"), "modprobe kvm_intel")
	if err := os.WriteFile(dir+"/firecracker", []byte("#!/bin/sh\necho Firecracker v1.9.1\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	expect(Check(Config{}), "version 1.9.1, which is too old")
}

func TestSweepEndsAMonitorThatWasNeverTiedToItsOwner(t *testing.T) {
	program, _, err := findRelease("firecracker")
	if err != nil {
		t.Skip(err)
	}
	work := t.TempDir()
	v := &vmm{dir: filepath.Join(work, monitorsDir, "1"), cmd: exec.CommandContext(t.Context(), program, "--api-sock", apiSocket)}
	v.cmd.Dir, v.api = v.path(""), newAPI(v.path(apiSocket))
	defer v.api.close()
	for _, step := range []func() error{
		func() error { return os.MkdirAll(v.cmd.Dir, 0o700) }, v.cmd.Start,
		func() error { return v.retry(context.Background(), v.api.ping) }, func() error { return sweep(work) },
	} {
		if err := step(); err != nil {
			t.Fatal(err)
		}
	}
	if _ = v.cmd.Wait(); !killed(v.cmd.ProcessState) {
		t.Errorf("the monitor ended with %v", v.cmd.ProcessState)
	}
}
