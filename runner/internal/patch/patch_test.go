package patch

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/reprise/reprise/runner/internal/diff"
)

const name = "file"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func noise(random *rand.Rand, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(random.Int()), byte(random.Int()), byte(random.Int())}).Read(data)
	return data
}

// history is a chain of the versions of one file.
type history struct {
	t     *testing.T
	cut   diff.Cut
	chain []string
}

// add returns the size of what it has stored.
func (h *history) add(data []byte) int64 {
	whole := h.t.TempDir()
	check(h.t, os.WriteFile(filepath.Join(whole, name), data, 0o600))
	if len(h.chain) == 0 {
		h.chain = []string{whole}
		return int64(len(data))
	}
	dir := h.t.TempDir()
	old, err := Index(h.t.Context(), h.chain, name, h.cut, dir)
	check(h.t, err)
	_, err = Make(filepath.Join(whole, name), old, h.cut, dir)
	check(h.t, err)
	h.chain = append(h.chain, dir)
	info, err := os.Stat(filepath.Join(dir, name+Suffix))
	check(h.t, err)
	return info.Size()
}

func (h *history) merged() ([]byte, error) {
	dir := h.t.TempDir()
	if err := Merge(h.t.Context(), h.chain, name, dir); err != nil {
		return nil, err
	}
	return os.ReadFile(filepath.Join(dir, name))
}

func TestEveryVersionIsMergedAsItWas(t *testing.T) {
	for unit, cut := range map[int]diff.Cut{4096: diff.Pages, diff.RecordSize: diff.Records} {
		random, h := rand.New(rand.NewPCG(uint64(unit), 0)), &history{t: t, cut: cut}
		data := noise(random, 1<<20)
		h.add(data)
		for step := range 30 {
			at, length := random.IntN(len(data)/unit+1)*unit, random.IntN(1<<18/unit)*unit
			part := slices.Clone(data[at:min(at+length, len(data))])
			switch step % 6 {
			case 0:
				data = slices.Insert(data, at, noise(random, length)...)
			case 1:
				data = slices.Delete(data, at, at+len(part))
			case 2:
				data = slices.Concat(part, data, part)
			case 3:
				data = slices.Insert(data, at, make([]byte, length)...)
			case 4:
				copy(data[at:], noise(random, 100))
			}
			if step == 20 { // The new bytes fill several blocks, and end in the middle of a chunk.
				data = append(data[:at], noise(random, 2*blockSize+7)...)
			}
			size := h.add(data)
			if step != 20 && size > int64(length)+3<<16 {
				t.Errorf("version %d, in units of %d: a change of %d bytes takes %d", step, unit, length, size)
			}
			if got, err := h.merged(); err != nil || !bytes.Equal(got, data) {
				t.Fatalf("version %d, in units of %d, differs: %v", step, unit, err)
			}
		}
		h.add(nil)
		if got, err := h.merged(); err != nil || len(got) > 0 {
			t.Errorf("an empty version has %d bytes: %v", len(got), err)
		}
	}
}

func TestADamagedChainIsAnError(t *testing.T) {
	random, h := rand.New(rand.NewPCG(1, 0)), &history{t: t, cut: diff.Pages}
	data := noise(random, 8192)
	h.add(data)
	h.add(append(data, 1, 2, 3))
	path := filepath.Join(h.chain[1], name+Suffix)
	sound, err := os.ReadFile(path)
	check(t, err)
	for size := range sound {
		check(t, os.WriteFile(path, sound[:size], 0o600))
		if _, err := h.merged(); !errors.Is(err, errDamaged) {
			t.Errorf("a patch cut to %d bytes: %v", size, err)
		}
	}
	check(t, errors.Join(os.WriteFile(path, sound, 0o600), os.Truncate(filepath.Join(h.chain[0], name), 5000)))
	if _, err := h.merged(); !errors.Is(err, errDamaged) {
		t.Errorf("a base that is too short: %v", err)
	}
}
