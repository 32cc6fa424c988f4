package holes

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestDataCoversEachWriteInWholeUnits(t *testing.T) {
	const unit, length = 1 << 20, 9<<20 + 5
	file, err := os.Create(filepath.Join(t.TempDir(), "sparse"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	for _, at := range []int64{2*unit + 9000, 2*unit + 90000, 5*unit - 1, length - 2} {
		if _, err := file.WriteAt([]byte("xy"), at); err != nil {
			t.Fatal(err)
		}
	}
	spans, size, err := Data(file, unit)
	if want := []Span{{2 * unit, 3 * unit}, {4 * unit, 6 * unit}, {9 * unit, length}}; err != nil || size != length || !slices.Equal(spans, want) {
		t.Errorf("the data of %d bytes is %v, want %v: %v", size, spans, want, err)
	}
}
