package firecracker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// drawChain makes a chain in root out of random writes, and returns it with the bytes at its end.
func drawChain(t *rapid.T, root string) (chain []string, want []byte) {
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	const size = 4 * chunkSize
	live, err := os.Create(filepath.Join(root, "live"))
	must(err)
	defer func() { must(live.Close()) }()
	must(live.Truncate(size))
	for link := range rapid.IntRange(1, 5).Draw(t, "links") {
		for range rapid.IntRange(0, 4).Draw(t, "writes") {
			at := rapid.Int64Range(0, size-1).Draw(t, "offset")
			length := rapid.Int64Range(1, size-at).Draw(t, "length")
			if fill := rapid.IntRange(-1, 2).Draw(t, "fill"); fill < 0 {
				must(unix.Fallocate(int(live.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, at, length))
			} else {
				_, err = live.WriteAt(bytes.Repeat([]byte{byte(fill)}, int(length)), at)
				must(err)
			}
		}
		dir, err := os.MkdirTemp(root, "")
		must(errors.Join(err, os.WriteFile(filepath.Join(dir, stateFile), fmt.Append(nil, link), 0o600)))
		for _, name := range []string{memoryFile, diskFile} {
			if link == 0 {
				must(clone(live.Name(), filepath.Join(dir, name)))
			} else {
				must(compare(context.Background(), chain, name, live, filepath.Join(dir, name+patchSuffix)))
			}
		}
		chain = append(chain, dir)
	}
	want, err = os.ReadFile(live.Name())
	must(err)
	return chain, want
}

func TestMergeGivesTheBytesAtTheEndOfASoundChainOnly(t *testing.T) {
	root := filepath.Join(t.TempDir(), "chain")
	rapid.Check(t, func(t *rapid.T) {
		if err := errors.Join(os.RemoveAll(root), os.Mkdir(root, 0o700)); err != nil {
			t.Fatal(err)
		}
		merge := func(chain ...string) ([]byte, error) {
			dir, _ := os.MkdirTemp(root, "")
			if err := new(Backend).Merge(context.Background(), chain, dir); err != nil {
				return nil, err
			}
			return os.ReadFile(filepath.Join(dir, diskFile))
		}
		chain, want := drawChain(t, root)
		if got, err := merge(chain...); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("the merged disk differs, or %v", err)
		}
		if len(chain) < 3 {
			return
		}
		if _, err := merge(chain[0], chain[2]); !errors.Is(err, errBadPatch) {
			t.Fatalf("a chain with a gap gave %v", err)
		}
		path := filepath.Join(chain[1], diskFile+patchSuffix)
		patch, _ := os.ReadFile(path)
		_ = os.WriteFile(path, patch[1:], 0o600)
		if _, err := merge(chain...); !errors.Is(err, errBadPatch) {
			t.Fatalf("a patch that lacks a byte gave %v", err)
		}
	})
}
