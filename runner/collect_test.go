package runner

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/runner/internal/wire"
)

func TestNoAnswerOfAGuestNamesAFileOutsideItsFolder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var stream bytes.Buffer
		var want []string
		honest := true
		for range rapid.IntRange(0, 4).Draw(t, "files") {
			elements := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "\xff\n", "..", ""}), 1, 3).Draw(t, "name")
			data := rapid.StringMatching(`[a-z]{0,9}`).Draw(t, "data")
			size := rapid.SampledFrom([]int64{int64(len(data)), int64(len(data)), int64(len(data)), -1, 1 << 60}).Draw(t, "size")
			if err := wire.Send(&stream, wire.File{Name: []byte(strings.Join(elements, "/")), Now: &wire.FileVersion{Size: size}}); err != nil {
				t.Fatal(err)
			}
			stream.WriteString(data)
			want = append(want, strings.Join(elements, "/")+"="+data)
			honest = honest && size == int64(len(data)) && !slices.Contains(elements, "..") && !slices.Contains(elements, "")
		}
		files, err := readFiles(&stream, 3)
		var got []string
		for _, file := range files {
			got = append(got, file.Name+"="+string(file.Now.Data))
		}
		if honest = honest && len(want) <= 3; honest && !slices.Equal(got, want) || honest == errors.Is(err, errBadCollection) {
			t.Fatalf("sent %q, got %q and %v", want, got, err)
		}
	})
}
